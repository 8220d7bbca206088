/* The memory of the GPU, and the checks on it. Kernels are compiled to report each load and store, which must
 * be aligned and in bounds. In shared memory, two threads may not touch a byte between the same two barriers
 * unless both read, and nothing may be read before it has been written. */
#include "tests/cuda/stand_in/machine.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ALLOCATIONS = 1 << 14, ALIGNMENT = 256, SEVERAL = -1, RECENT = 4 };

typedef struct Allocation {
    uintptr_t start;
    size_t size;
    int gpu;
} Allocation;

/* Times count barriers and blocks. */
typedef struct Cell {
    uint32_t written, read;
    int16_t writer, reader;
    bool in_flight;
} Cell;

_Alignas(16) unsigned char shared_memory[MOST_SHARED_BYTES];

static Allocation allocations[MOST_ALLOCATIONS];
static int allocation_count, recent[RECENT], next_recent, block_gpu;
static size_t allocated, shared_size;
static Cell cells[MOST_SHARED_BYTES];
static uint32_t now, block_start;

void *memory_allocate(size_t size, int gpu) {
    void *memory = NULL;
    if (size > stand_in.memory || allocated + size > stand_in.memory ||
        allocation_count == MOST_ALLOCATIONS || posix_memalign(&memory, ALIGNMENT, size + ALIGNMENT) != 0)
        return NULL;
    memset(memory, 0xff, size); /* NaN in every floating-point type */
    allocations[allocation_count++] = (Allocation){(uintptr_t)memory, size, gpu};
    allocated += size;
    return memory;
}

bool memory_release(void *memory) {
    for (int i = 0; i < allocation_count; i++) {
        if (allocations[i].start != (uintptr_t)memory) continue;
        allocated -= allocations[i].size;
        allocations[i] = allocations[--allocation_count];
        allocations[allocation_count] = (Allocation){0};
        free(memory);
        return true;
    }
    return false;
}

static bool holds(const Allocation *allocation, const void *start, size_t size) {
    size_t offset = (uintptr_t)start - allocation->start;
    return offset < allocation->size && size <= allocation->size - offset;
}

int memory_owner(const void *start, size_t size) {
    for (int i = 0; i < RECENT; i++)
        if (holds(&allocations[recent[i]], start, size)) return allocations[recent[i]].gpu;
    for (int i = 0; i < allocation_count; i++) {
        if (!holds(&allocations[i], start, size)) continue;
        recent[next_recent = (next_recent + 1) % RECENT] = i;
        return allocations[i].gpu;
    }
    return -1;
}

void memory_begin_block(int gpu, unsigned shared_bytes) {
    block_gpu = gpu;
    shared_size = shared_bytes;
    block_start = ++now;
}

void memory_pass_barrier(void) {
    now++;
}

static void check_cell(size_t offset, Access access, int16_t thread) {
    Cell *cell = &cells[offset];
    if (cell->in_flight && cell->written >= block_start && access != ACCESS_WRITE_LANDS)
        fault("a race on byte %zu of shared memory, which thread %d is still copying to", offset,
              cell->writer);
    if (cell->written == now && cell->writer != thread)
        fault("a race on byte %zu of shared memory, which thread %d has written", offset, cell->writer);
    if (access == ACCESS_READ) {
        if (cell->written < block_start)
            fault("a race, or a read of byte %zu of shared memory, which nobody has written", offset);
        cell->reader = cell->read == now && cell->reader != thread ? SEVERAL : thread;
        cell->read = now;
        return;
    }
    if (cell->read == now && cell->reader != thread)
        fault("a race on byte %zu of shared memory, which another thread has read", offset);
    cell->written = now;
    cell->writer = thread;
    cell->in_flight = access == ACCESS_WRITE_SOON;
}

static __attribute__((noinline)) void check_off_stack(const void *address, size_t size, size_t alignment,
                                                      Access access) {
    size_t offset = (uintptr_t)address - (uintptr_t)shared_memory;
    if ((uintptr_t)address & (alignment - 1)) fault("a misaligned access of %zu bytes", size);
    if (offset < shared_size && offset + size <= shared_size) {
        int16_t thread = (int16_t)thread_number();
        for (size_t i = 0; i < size; i++)
            check_cell(offset + i, access, thread);
    } else if (memory_owner(address, size) != block_gpu) {
        fault("a %s of %zu bytes out of bounds", access == ACCESS_READ ? "read" : "write", size);
    }
}

void check_access(const void *address, size_t size, size_t alignment, Access access) {
    if (!is_on_a_stack((uintptr_t)address)) check_off_stack(address, size, alignment, access);
}

/* What -fsanitize=kernel-address calls, under the names that the linker's --wrap gives. */
#define REPORTS(kind, size, access)                                  \
    void __wrap___asan_##kind##size##_noabort(const void *address);  \
    void __wrap___asan_##kind##size##_noabort(const void *address) { \
        check_access(address, size, size, access);                   \
    }
#define REPORTS_ALL(kind, access)                                            \
    REPORTS(kind, 1, access)                                                 \
    REPORTS(kind, 2, access)                                                 \
    REPORTS(kind, 4, access)                                                 \
    REPORTS(kind, 8, access)                                                 \
    REPORTS(kind, 16, access)                                                \
    void __wrap___asan_##kind##N_noabort(const void *address, size_t size);  \
    void __wrap___asan_##kind##N_noabort(const void *address, size_t size) { \
        check_access(address, size, 1, access);                              \
    }

REPORTS_ALL(load, ACCESS_READ)
REPORTS_ALL(store, ACCESS_WRITE)
