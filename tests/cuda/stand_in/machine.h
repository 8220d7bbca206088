/* The parts of the stand-in, as they see each other. One lock, in driver.c, covers all of them. */
#pragma once

#include "tests/cuda/stand_in/stand_in.h"

#include <stdint.h>

/* Shared memory is that of the smallest GPUs from sm_80 on, since the kernels are the same for all of them.
 */
enum { WARP_LANES = 32, MOST_THREADS = 1024, MOST_SHARED_BYTES = 99 << 10 };

extern StandIn stand_in;

/* ---- compiler.c */
typedef void (*Entry)(const uint64_t *arguments);

typedef struct Module {
    struct Module *next; /* while it waits to be built */
    char *source, name[80];
    int gpu, argument_count, most_threads, most_shared_bytes;
    Entry entry;
} Module;

/* NULL if the image is not one of the stand-in's. */
Module *module_new(const char *image);
void module_free(Module *module);
/* Builds all waiting modules as one library, since starting the compiler costs more than a kernel does. */
bool modules_build(void);

/* ---- streams.c. Work waits in its stream until the host waits for it, or for something that follows it.
 * Streams are ordered by events alone, as non-blocking ones are. */
typedef struct Work {
    struct Work *next;
    const void *stream;
    long number, after;             /* it follows the work of that number, if that is not zero */
    void (*run)(struct Work *work); /* NULL for a mere mark */
} Work;

/* The work starts a block from malloc, which is freed once it has run. Returns its number. */
long stream_push(const void *stream, Work *work);
void stream_finish(const void *stream);
void streams_finish_all(void);

/* ---- threads.c */
/* NULL, or what went wrong. */
const char *run_grid(const Module *module, unsigned blocks, unsigned threads, unsigned shared_bytes,
                     const uint64_t *arguments);
/* These are for the running thread. */
_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
int thread_number(void);
bool is_on_a_stack(uintptr_t address);
/* Room in which the lanes of a warp leave things for each other; it can be read after the next meeting. */
void *warp_table(void);
enum { WARP_TABLE_BYTES = 2048 };
void meet_warp(void);

/* ---- memory.c */
void *memory_allocate(size_t size, int gpu);
bool memory_release(void *memory);
/* The GPU of the allocation that holds all of the range, or -1. */
int memory_owner(const void *start, size_t size);
void memory_begin_block(int gpu, unsigned shared_bytes);
void memory_pass_barrier(void);

typedef enum Access { ACCESS_READ, ACCESS_WRITE, ACCESS_WRITE_SOON, ACCESS_WRITE_LANDS } Access;

/* Faults unless the running thread may do this. */
void check_access(const void *address, size_t size, size_t alignment, Access access);
extern unsigned char shared_memory[MOST_SHARED_BYTES];

/* ---- instructions.c */
void forget_copies(int thread);
