/* A block's threads are fibres. Each runs until it meets a barrier or an instruction of the whole warp, and a
 * warp runs as far as it can before the next one starts, which is the order least kind to a missing barrier.
 */
#include "tests/cuda/stand_in/machine.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = (64 << 10) + 320 /* staggered, so that the stacks do not share cache sets */ };

/* Callers must not learn which registers such a function seems to keep. */
#if __has_attribute(noipa)
#define OPAQUE __attribute__((noipa))
#else
#define OPAQUE __attribute__((noinline))
#endif

typedef enum State { STATE_READY, STATE_AT_WARP, STATE_AT_BARRIER, STATE_DONE } State;

/* For the compiler's own setjmp, which, unlike swapcontext, makes no system call. */
typedef struct Place {
    void *words[5];
} Place;

typedef struct Fibre {
    Place start, current;
    State state;
    unsigned meetings;
} Fibre;

typedef struct Coordinate {
    unsigned x;
} Coordinate;

Coordinate threadIdx, blockIdx, gridDim;

static Fibre fibres[MOST_THREADS];
static char *stacks;
static Place scheduler;
static const Module *running;
static const uint64_t *running_arguments;
static char fault_message[300];
static _Alignas(16) char tables[MOST_THREADS / WARP_LANES][2][WARP_TABLE_BYTES];

static OPAQUE _Noreturn void jump(Place *to) {
    __builtin_longjmp(to->words, 1);
}

static OPAQUE void switch_to(Place *from, Place *to) {
    if (!__builtin_setjmp(from->words)) jump(to);
}

static void pause_thread(State state) {
    fibres[threadIdx.x].state = state;
    switch_to(&fibres[threadIdx.x].current, &scheduler);
}

/* This frame stays for good, and every thread of its number starts from it. */
static void fibre_base(void) {
    if (__builtin_setjmp(fibres[threadIdx.x].start.words)) running->entry(running_arguments);
    fibres[threadIdx.x].state = STATE_DONE;
    jump(&scheduler);
}

static OPAQUE void enter_new_fibre(ucontext_t *context) {
    if (!__builtin_setjmp(scheduler.words)) setcontext(context);
}

static bool make_fibres(void) {
    void *memory = mmap(NULL, (size_t)MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static ucontext_t context;
    if (memory == MAP_FAILED || getcontext(&context) != 0) return false;
    stacks = memory;
    for (threadIdx.x = 0; threadIdx.x < MOST_THREADS; threadIdx.x++) {
        context.uc_stack =
            (stack_t){.ss_sp = stacks + (size_t)threadIdx.x * STACK_BYTES, .ss_size = STACK_BYTES};
        makecontext(&context, fibre_base, 0);
        enter_new_fibre(&context);
    }
    return true;
}

int thread_number(void) {
    return (int)threadIdx.x;
}

bool is_on_a_stack(uintptr_t address) {
    return address - (uintptr_t)stacks < (size_t)MOST_THREADS * STACK_BYTES;
}

void fault(const char *format, ...) {
    int length = snprintf(fault_message, sizeof fault_message, "%s, block %u, thread %u: ", running->name,
                          blockIdx.x, threadIdx.x);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(fault_message + length, sizeof fault_message - (size_t)length, format, arguments);
    va_end(arguments);
    jump(&scheduler);
}

void __syncthreads(void);

void __syncthreads(void) {
    pause_thread(STATE_AT_BARRIER);
}

/* There are two, so a lane may fill the next while others still read the last. */
void *warp_table(void) {
    return tables[threadIdx.x / WARP_LANES][fibres[threadIdx.x].meetings % 2];
}

void meet_warp(void) {
    fibres[threadIdx.x].meetings++;
    pause_thread(STATE_AT_WARP);
}

/* The state in which all of the warp's lanes end up, or STATE_READY if they part ways or one faults. */
static State run_warp(unsigned first) {
    for (;;) {
        for (unsigned thread = first; thread < first + WARP_LANES; thread++) {
            threadIdx.x = thread;
            switch_to(&scheduler, &fibres[thread].current);
            if (fault_message[0]) return STATE_READY;
        }
        State state = fibres[first].state;
        for (unsigned thread = first; thread < first + WARP_LANES; thread++)
            if (fibres[thread].state != state) return STATE_READY;
        if (state != STATE_AT_WARP) return state;
    }
}

static bool run_block(unsigned threads) {
    for (unsigned thread = 0; thread < threads; thread++) {
        fibres[thread].current = fibres[thread].start;
        fibres[thread].meetings = 0;
        forget_copies((int)thread);
    }
    for (;; memory_pass_barrier()) {
        State state = run_warp(0);
        for (unsigned first = WARP_LANES; state != STATE_READY && first < threads; first += WARP_LANES)
            if (run_warp(first) != state) return false;
        if (state != STATE_AT_BARRIER) return state == STATE_DONE;
    }
}

const char *run_grid(const Module *module, unsigned blocks, unsigned threads, unsigned shared_bytes,
                     const uint64_t *arguments) {
    if (!stacks && !make_fibres()) return "there is no memory for the threads' stacks";
    running = module;
    running_arguments = arguments;
    fault_message[0] = '\0';
    gridDim.x = blocks;
    /* Last first, since no kernel may count on their order. */
    for (unsigned left = blocks; left > 0; left--) {
        blockIdx.x = left - 1;
        memory_begin_block(module->gpu, shared_bytes);
        if (!run_block(threads))
            return fault_message[0] ? fault_message
                                    : "only some threads reach a barrier or a warp's instruction";
    }
    return NULL;
}
