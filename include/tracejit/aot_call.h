/* How a program calls a model that was compiled ahead of time. Every generated header has a copy of this
 * text, and needs no other file of tracejit's.
 *
 * An object keeps nothing of a call, allocates nothing and starts no thread. Any number of threads may call
 * it at once on the same weights and inputs, each with its own tj_aot_call, workspace and outputs. */
#ifndef TRACEJIT_AOT_CALL_H
#define TRACEJIT_AOT_CALL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TJ_AOT_MAX_RANK 12
#define TJ_AOT_MAX_THREADS 1024
/** The weights start at a multiple of this. */
#define TJ_AOT_WEIGHTS_ALIGNMENT 64

/** Later releases may add kinds. */
typedef enum tj_aot_status {
    TJ_AOT_OK = 0,
    TJ_AOT_ERROR_ARGUMENT = 1, /**< a wrong shape, count or pointer; an index out of range; a failed assert */
    TJ_AOT_ERROR_WEIGHTS = 2,  /**< they are missing, another object's, cut short or damaged */
    TJ_AOT_ERROR_ROOM = 4,     /**< the workspace or an output is smaller than is now said to be needed */
    TJ_AOT_ERROR_LIMIT = 5,    /**< a size overflows, or a tensor has more than 2^40 elements */
    TJ_AOT_ERROR_PROCESSOR = 6, /**< it lacks instructions that the object uses */
    TJ_AOT_ERROR_GUARD = 7,     /**< the call broke an assumption that was recorded with the graph */
    TJ_AOT_ERROR_CANCELLED = 9
} tj_aot_status;

/** Dense row-major elements in the caller's memory, aligned to their size. */
typedef struct tj_aot_array {
    void *data;
    size_t size;                    /**< the bytes at `data` */
    int64_t shape[TJ_AOT_MAX_RANK]; /**< the caller sets an input's, and the object an output's */
    size_t needed;                  /**< set by the object: the bytes that an output takes */
} tj_aot_array;

typedef void (*tj_aot_work)(void *job, int index);
/** Calls work(job, i) once for each i below `count`, on any threads and in any order, and returns when all
 * have returned. No call waits for another, and those that start early take over the work of late ones. */
typedef void (*tj_aot_parallel_for)(void *user, tj_aot_work work, void *job, int count);

/** Start with `tj_aot_call call = {sizeof call}`. Later releases may add fields at the end. */
typedef struct tj_aot_call {
    size_t struct_size;

    const void *weights; /**< the whole file; it is only read, and never copied */
    size_t weights_size;

    const tj_aot_array *inputs;
    tj_aot_array
        *outputs; /**< they overlap nothing but as `is_state` says; after a failure they mean nothing */
    int input_count, output_count;

    void *workspace; /**< with any alignment and contents; nothing in it is kept for the next call */
    size_t workspace_size;
    size_t workspace_needed; /**< set by the object */

    int threads; /**< the `count` that `parallel_for` gets; 0 means 1. Results do not depend on it. */
    tj_aot_parallel_for parallel_for; /**< NULL does all the work on the calling thread */
    void *parallel_user;
    /** If it is not NULL, any thread may store a non-zero byte there to stop the call at its next kernel. */
    const volatile unsigned char *cancel;

    char message[512]; /**< set by the object: a failure's cause and source location, or "" */
} tj_aot_call;

/** An input or an output. Later releases may add fields at the end. */
typedef struct tj_aot_port {
    const char *name;
    const char *dtype; /**< "float32" */
    const char *type;  /**< "f32[batch, 3]" */
    size_t element_size;
    int rank;
    /** State, such as the random counter, is an input NAME and, if it changes, an output NAME.next for the
     * next call's input. Such an input without data has the value that it had when it was compiled,
     * except that the random counter must be given: it starts as the uint64 pair {seed, 0}. The output may
     * have the input's own data, which is then updated in place, and which a call that fails leaves as it
     * was. */
    int is_state;
    int64_t shape[TJ_AOT_MAX_RANK]; /**< -1 where it is dynamic */
} tj_aot_port;

/** What an object says of itself, as PREFIX_model. Later releases may add fields at the end. */
typedef struct tj_aot_model {
    size_t struct_size;
    const char *name;   /**< the prefix */
    const char *target; /**< "x86-64-v3" */
    size_t weights_size;
    const tj_aot_port *const *inputs;
    const tj_aot_port *const *outputs;
    int input_count, output_count;

    /** PREFIX_verify, to call once: checks the processor, and every byte of the weights. */
    tj_aot_status (*verify)(tj_aot_call *call);
    /** PREFIX_plan: from the inputs' shapes and `threads`, sets `workspace_needed`, and `shape` and `needed`
     * of each output. An extent that only a run can tell is -1; `needed` is then 0, and the workspace a
     * guess. */
    tj_aot_status (*plan)(tj_aot_call *call);
    /** PREFIX_run: sets the same, and computes the outputs. It checks the processor, and of the weights the
     * length and the header, which has their digest. After TJ_AOT_ERROR_ROOM, enlarge what is too small and
     * call it again.
     */
    tj_aot_status (*run)(tj_aot_call *call);
} tj_aot_model;

#ifdef __cplusplus
}
#endif

#endif
