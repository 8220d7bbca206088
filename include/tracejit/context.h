/* The context: it owns everything else, keeps the first error, and counts random numbers.
 *
 * Errors. A call that fails records why and returns NULL (or false, or zero). From then on, until the error
 * is cleared, every call that can fail does so at once, and every call accepts NULL for a handle. So calls
 * nest, and a program looks once, at the end.
 *
 * Ownership. Tensors and returned strings belong to the innermost open scope, or to the context if none is
 * open. Modules, functions and trainers last until they are freed, or else as long as the context. Arguments
 * are never taken over, and strings and lists are copied. A `user` pointer stays the caller's, and must last
 * as long as what it was given to; an allocator's, also until all that tj_run and tj_to_dlpack gave is freed.
 *
 * Threads. A context and what it owns belong to one thread at a time. The exceptions say so; the main one is
 * tj_run. Contexts share nothing, so each thread may have its own. */
#ifndef TRACEJIT_CONTEXT_H
#define TRACEJIT_CONTEXT_H

#include <tracejit/macros.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_context tj_context;

/** What runs a function. Eager ops run on the CPU: interpreted, or compiled if they are large or repeated,
 *  unless the context's device is TJ_REFERENCE. */
typedef enum tj_device {
    TJ_DEVICE_DEFAULT = 0,
    TJ_CPU = 1,      /**< machine code made by LLVM */
    TJ_CUDA = 2,     /**< kernels made by NVRTC; an error, never the CPU, if there is no GPU */
    TJ_REFERENCE = 3 /**< the interpreter that the others are checked against */
} tj_device;

/** Which float32 products a GPU may round to TF32, which has 10 bits of mantissa, to use its tensor cores. */
typedef enum tj_tf32 {
    TJ_TF32_DEFAULT = 0,
    TJ_TF32_CONVOLUTIONS = 1, /**< but not matmuls, as in PyTorch */
    TJ_TF32_NEVER = 2,
    TJ_TF32_ALWAYS = 3
} tj_tf32;

typedef enum tj_log_level {
    TJ_LOG_INFO = 1,   /**< a function was traced, imported or compiled */
    TJ_LOG_WARNING = 2 /**< something is slower than it looks, such as compiling again for new weights */
} tj_log_level;

/** Hears one line, on whichever thread it happened. It must not call into the library. */
typedef void (*tj_log)(void *user, tj_log_level level, const char *message);

typedef enum tj_compile_stage {
    TJ_COMPILE_BEGUN = 1,   /**< the graph is being lowered, so its kernels are not counted yet */
    TJ_COMPILE_KERNELS = 2, /**< `done` of the `total` distinct kernels have their code */
    TJ_COMPILE_ENDED = 3    /**< whether or not it succeeded */
} tj_compile_stage;

/** Hears how far a compile has come that a call is waiting for, on that call's thread: each stage in turn,
 * and the second any number of times. A program from the cache is no compile. It must not call into the
 * library. */
typedef void (*tj_progress)(void *user, tj_compile_stage stage, int done, int total);

/** The caller's own thread pool. It calls task(job, i) once for each i below `count`, on any threads and in
 * any order, and returns when all have returned. The calls need not run at the same time, and none waits for
 * another. `count` is at most the context's `threads`. It is called by each thread that is loading a file or
 * running a function, which may be several at once, or one of the pool's own. */
typedef void (*tj_parallel_for)(void *user, void (*task)(void *job, int index), void *job, int count);

typedef struct tj_context_options {
    size_t struct_size;
    tj_device device; /**< for functions that name none; TJ_CPU */
    int threads;      /**< as many as the affinity and the CPU quota of the process allow */
    uint64_t seed;    /**< as tj_seed */
    const char
        *cache_folder;      /**< for compiled kernels: TRACEJIT_CACHE_DIR or the user's cache; "" for none */
    tj_allocator allocator; /**< the C library's */
    tj_log log;             /**< the library never prints */
    void *log_user;
    int gpu;                      /**< the ordinal of the GPU that TJ_CUDA means */
    tj_tf32 tf32;                 /**< for functions that do not say; TJ_TF32_CONVOLUTIONS */
    tj_parallel_for parallel_for; /**< with one, the library starts no threads of its own */
    void *parallel_user;
    /** Uses the files that it loads where they lie, which saves copying each. Nobody may then write into one
     * while anything from it lives: results would change, and after a truncation reading raises SIGBUS.
     * Replacing it by a rename, as tj_save does, is safe. */
    bool map_files;
    tj_progress progress;
    void *progress_user;
} tj_context_options;

/** A new context, for the caller to free; NULL if there is no memory. Cheap: threads and compilers start when
 *  first needed. Thread-safe. */
#define tj_context_new(...) tj_context_new_with(TJ_OPTIONS(tj_context_options, __VA_ARGS__))
tj_context *tj_context_new_with(const tj_context_options *options);

/** Frees the context and all that it owns. No call may be running. */
void tj_context_free(tj_context *context);

/** The first error, or NULL if there is none. A NULL context is out of memory. Valid until it is cleared. */
const tj_error *tj_context_error(const tj_context *context);

/** Forgets the error, so that the context can be used again. */
void tj_clear_error(tj_context *context);

/** Records an error of the caller's own, as printf would write it, unless there is one already. Returns NULL,
 *  so that a model can `return tj_fail(...)`. */
#define tj_fail(context, status, ...) tj_fail_at(TJ_HERE, context, status, __VA_ARGS__)
tj_tensor *tj_fail_at(const char *place, tj_context *context, tj_status status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/** Starts the random numbers again. With the same seed, new modules get the same weights, and a model draws
 *  the same numbers eagerly, traced, and on every device. */
void tj_seed(tj_context *context, uint64_t seed);

/** A scope is a mark: what is made after it can be freed at once. */
typedef struct tj_scope {
    tj_context *context;
    size_t mark;
} tj_scope;

/** The mark as of now. It allocates nothing, and need not be ended. */
tj_scope tj_scope_begin(tj_context *context);

/** Frees the tensors and strings made since the scope began, except `keep` (which may be NULL or a tuple),
 *  and returns `keep`. Works after an error too. A loop may end one scope many times:
 *
 *      for (int i = 0; i < steps; i++) x = tj_scope_end(scope, step(x));
 */
tj_tensor *tj_scope_end(tj_scope scope, tj_tensor *keep);

TJ_END_DECLARATIONS

#endif
