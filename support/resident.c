#include "support/resident.h"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

void heap_drop_free_pages(void) {
#ifdef __GLIBC__
    (void)malloc_trim(0);
#endif
}

/* Bits of an entry of /proc/self/pagemap. */
#define PAGE_IS_PRESENT (UINT64_C(1) << 63)
#define PAGE_IS_SWAPPED (UINT64_C(1) << 62)
#define PAGE_IS_FILES (UINT64_C(1) << 61)

enum { PAGES_AT_ONCE = 512 };

/* Even a read-only segment may have such pages: where a debugger has set a breakpoint, or the host has moved
 * code into huge pages. Dropping one would lose what it holds. */
static bool is_private_copy(uint64_t entry) {
    return (entry & (PAGE_IS_PRESENT | PAGE_IS_SWAPPED)) && !(entry & PAGE_IS_FILES);
}

static void drop_file_pages(int pagemap, char *start, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)start % page;
    size_t left = size > skipped ? (size - skipped) / page : 0;
    start += skipped;
    while (left) {
        uint64_t entries[PAGES_AT_ONCE];
        size_t count = left < PAGES_AT_ONCE ? left : PAGES_AT_ONCE, bytes = count * sizeof *entries;
        if (pread(pagemap, entries, bytes, (off_t)((uintptr_t)start / page * sizeof *entries)) !=
            (ssize_t)bytes)
            return;
        for (size_t first = 0, end = 0; first < count; first = ++end) {
            bool has_file_page = false;
            for (; end < count && !is_private_copy(entries[end]); end++)
                has_file_page |= (entries[end] & PAGE_IS_FILES) != 0;
            if (has_file_page) (void)madvise(start + first * page, (end - first) * page, MADV_DONTNEED);
        }
        start += count * page;
        left -= count;
    }
}

typedef struct Library {
    uintptr_t address, base;
    const ElfW(Phdr) * segments;
    int segment_count;
} Library;

static int find_library(struct dl_phdr_info *info, size_t size, void *user) {
    (void)size;
    Library *library = user;
    for (const ElfW(Phdr) *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD &&
            library->address - (info->dlpi_addr + segment->p_vaddr) < segment->p_memsz) {
            *library = (Library){library->address, info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum};
            return 1;
        }
    return 0;
}

void library_drop_pages(const void *address) {
    Library library = {(uintptr_t)address};
    int pagemap =
        dl_iterate_phdr(find_library, &library) ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    if (pagemap < 0) return;
    for (int i = 0; i < library.segment_count; i++) {
        const ElfW(Phdr) *segment = &library.segments[i];
        char *start = (char *)address + (ptrdiff_t)(library.base + segment->p_vaddr - library.address);
        if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W))
            drop_file_pages(pagemap, start, segment->p_filesz);
    }
    close(pagemap);
}
