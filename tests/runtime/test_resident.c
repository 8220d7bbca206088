/* Dropping a library's pages. The library is zlib, which nothing else in this program touches. */
#include "support/resident.h"
#include "tests/testing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

static size_t page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* False also where the system does not tell. */
static bool is_mapped(const void *address) {
    uint64_t entry = 0;
    int pagemap = open("/proc/self/pagemap", O_RDONLY);
    if (pagemap < 0) return false;
    bool is_read =
        pread(pagemap, &entry, sizeof entry, (off_t)((uintptr_t)address / page_size() * sizeof entry)) > 0;
    close(pagemap);
    return is_read && entry >> 63;
}

static void a_dropped_page_comes_back_from_its_file(void **state) {
    (void)state;
    const volatile char *version = zlibVersion();
    assert_int_equal(version[0], ZLIB_VERSION[0]);
    if (!is_mapped((const void *)version)) skip();
    library_drop_pages((const void *)version);
    assert_false(is_mapped((const void *)version));
    assert_int_equal(version[0], ZLIB_VERSION[0]);
}

/* As a debugger sets a breakpoint. */
static void patch(char *address, char byte) {
    char *page = address - (uintptr_t)address % page_size();
    assert_int_equal(mprotect(page, page_size(), PROT_READ | PROT_WRITE), 0);
    *address = byte;
    assert_int_equal(mprotect(page, page_size(), PROT_READ | PROT_EXEC), 0);
}

static void a_patched_page_stays(void **state) {
    (void)state;
    char *version = (char *)zlibVersion();
    patch(version, '!');
    library_drop_pages(version);
    assert_int_equal(*(volatile char *)version, '!');
    patch(version, ZLIB_VERSION[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dropped_page_comes_back_from_its_file),
        cmocka_unit_test(a_patched_page_stays),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
