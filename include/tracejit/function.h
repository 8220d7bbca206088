/* Functions: graphs that have been traced or loaded, bound to a module's weights, and compiled when first
 * called.
 *
 *     tj_context *context = tj_context_new();
 *     tj_function *model = tj_load(context, "model.onnx");
 *     tj_tensor *y = tj_call(model, tj_from_data(context, TJ_FLOAT32, TJ_LIST(1, 4), x));
 *     if (!y) fprintf(stderr, "%s\n", tj_context_error(context)->message);
 *
 * A function never uses stale weights: if they change, its next call compiles again. Any number of threads
 * may be in tj_run at once; for the rest, and for ownership, see context.h. */
#ifndef TRACEJIT_FUNCTION_H
#define TRACEJIT_FUNCTION_H

#include <tracejit/module.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_function tj_function;

/* ---- Making. Each function is the caller's to free. */

typedef struct tj_trace_options {
    size_t struct_size;
    const char *name; /**< "forward" */
    /** A call that breaks a guard or has other shapes is traced again, instead of failing; every trace is
     * kept, up to 1,024. Tracing uses the context, so meanwhile other threads may only be in tj_run. */
    bool retrace;
    bool writes_inputs; /**< what the code writes to an input reaches the caller, as a script's does */
} tj_trace_options;

/** tj_trace(module, forward, example): records `forward`. The example gives the inputs' dtypes and shapes,
 * with their names and dynamic axes (tj_named, tj_dynamic). Nothing is computed unless the code reads a value
 * back, so placeholders will do; state and random numbers stay as they were. */
#define tj_trace(module, forward, ...) \
    tj_trace_at(TJ_HERE, module, forward, TJ_LAST_(tj_trace_options, __VA_ARGS__))
tj_function *tj_trace_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *example,
                         const tj_trace_options *options);

typedef struct tj_load_options {
    size_t struct_size;
    /** By name or in order. A placeholder fixes a shape that the file leaves dynamic, and a tensor with data
     * is an example. A file that cannot give a graph without examples is imported when it is called, and
     * again whenever no earlier graph fits; that uses the context as `retrace` does. */
    tj_tensor *inputs;
    const char *method; /**< the file's first, or "forward" */
} tj_load_options;

/** tj_load(context, path): a .tjm, .tjir, .onnx, .pt2, .pt or script file, told apart by content, with a
 * new module for its weights. What is loaded does not change when the file does. */
#define tj_load(context, ...) tj_load_with(context, TJ_LAST_(tj_load_options, __VA_ARGS__))
tj_function *tj_load_with(tj_context *context, const char *path, const tj_load_options *options);

/** tj_load_memory(context, bytes, size): the same from memory, which is copied. It cannot have external data.
 */
#define tj_load_memory(context, bytes, ...) \
    tj_load_memory_with(context, bytes, TJ_LAST_(tj_load_options, __VA_ARGS__))
tj_function *tj_load_memory_with(tj_context *context, const void *bytes, size_t size,
                                 const tj_load_options *options);

/** Another method of the file that `function` was loaded from, on the same weights. */
tj_function *tj_method(tj_function *function, const char *name);

/** What tj_load would have given with these `inputs`, on the same weights, without opening the file again. It
 * is the caller's to free, and uses the context as tj_load does. */
tj_function *tj_reload(tj_function *function, tj_tensor *inputs);

typedef struct tj_cut_options {
    size_t struct_size;
    /** Names between commas, as tj_inspect takes them: of outputs, of modules, or of values in the graph's
     * text. */
    const char *outputs; /**< the function's own */
    const char *inputs;  /**< those of the function's own that are still needed follow these */
    /** The part gets a module of its own, with copies of just the weights that it uses, and keeps the mode
     * that it has now. Otherwise it shares the function's module. */
    bool copy;
} tj_cut_options;

/** tj_cut(function, .outputs = "avgpool"): the part that computes those values, from the values of `inputs`
 * if there are any. Its ports have those names. It is cut from the first graph; one that only ends at modules
 * or outputs, and is no copy, is traced or imported again whenever the function would be. */
#define tj_cut(...) tj_cut_with(TJ_LAST_(tj_cut_options, __VA_ARGS__))
tj_function *tj_cut_with(tj_function *function, const tj_cut_options *options);

/** The function without the inputs that the items of `weights` are named for. They become the parameters of a
 * new module, which shares their elements, so they are packed once and can be replaced by tj_set_weights. It
 * is made from the first graph, and is the caller's to free. */
tj_function *tj_bind(tj_function *function, tj_tensor *weights);

typedef struct tj_compile_options {
    size_t struct_size;
    tj_device device;      /**< the context's */
    bool exact;            /**< no FMA contraction, reordered sums, Winograd or TF32 */
    bool verify;           /**< checks the graph after each pass */
    bool profile;          /**< times each kernel, for tj_function_profile */
    bool live_weights;     /**< for weights that change: they are packed again, and nothing is compiled */
    const char *vectors;   /**< "avx512", "avx2", "sse2" or "neon"; the host's */
    tj_tf32 tf32;          /**< the context's */
    int cuda_architecture; /**< what listings for TJ_CUDA are for, since they need no GPU; 80, which is sm_80
                            */
    /** Leaves the inputs alone. What a script would write to one is a further output, named INPUT.next. */
    bool return_writes;
    /** The first call compiles for every shape that the function takes, so no later one waits for a compile.
     * The kernel cache then serves all shapes on a machine without LLVM. */
    bool general;
    /** Shapes that come often get no code of their own. So the same calls give the same bits in every run,
     * and none of them does a part of a compile. */
    bool repeatable;
} tj_compile_options;

/** tj_compile(function): the same graph on the same weights, compiled with these options. Machine code is
 * made for the shapes of the first call, then for all shapes once another comes, and then for each shape that
 * comes often. */
#define tj_compile(...) tj_compile_with(TJ_LAST_(tj_compile_options, __VA_ARGS__))
tj_function *tj_compile_with(tj_function *function, const tj_compile_options *options);

/** No call of it may be running. What was made from it stays valid. */
void tj_function_free(tj_function *function);

/** tj_save(function, path): writes the graph and the weights as .tjm, .tjir or .onnx, going by the path's
 * ending; or the weights alone as .safetensors. A failure leaves the old file whole. */
bool tj_save(tj_function *function, const char *path);

/* ---- Calling */

/** Calls it on a tensor or a tuple, in order, and gives a tensor or a tuple with the outputs' names. In
 * recorded code its graph is inlined. A call that fails changes no state. What a script writes to an input is
 * written to that tensor. */
#define tj_call(function, input) tj_call_at(TJ_HERE, function, input)
tj_tensor *tj_call_at(const char *place, tj_function *function, tj_tensor *input);

/** Dense row-major elements in the caller's own memory. */
typedef struct tj_array {
    void *data;
    tj_dtype dtype;
    int rank;
    int64_t shape[TJ_MAX_RANK];
    tj_device device; /**< TJ_CUDA if `data` is on the GPU, or is to be allocated there */
    void *owner;      /**< set by the library in an output that it allocated */
} tj_array;

/** Stops the calls that were given it. It starts as all zeros, and can be zeroed again between calls. */
typedef struct tj_cancel {
    unsigned char private_state;
} tj_cancel;

/** Thread-safe, and safe in a signal handler. */
void tj_request_cancel(tj_cancel *cancel);

typedef struct tj_run_options {
    size_t struct_size;
    tj_error *error;         /**< written if the call fails */
    const tj_cancel *cancel; /**< makes it end with TJ_ERROR_CANCELLED */
    /** The CUstream or cudaStream_t that orders the call; the default stream. If all arrays are on the GPU,
     * the call may return before its kernels have run. */
    void *stream;
} tj_run_options;

/** tj_run(function, inputs, input_count, outputs, output_count, .error = &error): calls it on the caller's
 * memory. An output with data must have the right dtype and shape and overlap nothing. One without is filled
 * in and allocated, for tj_array_release. An input whose port is `written` is written to, as in PyTorch, and
 * must overlap no other; `return_writes` avoids that.
 *
 *  Thread-safe while nothing else uses the module; it leaves the context's error alone. After the first call
 * on a shape it allocates nothing and takes no lock, except while a shape that comes often is getting code of
 * its own (see `repeatable`), and that calls which update state or draw random numbers take turns. A call
 * that fails changes no state. */
#define tj_run(function, inputs, input_count, outputs, ...) \
    tj_run_with(function, inputs, input_count, outputs, TJ_LAST_(tj_run_options, __VA_ARGS__))
tj_status tj_run_with(tj_function *function, const tj_array *inputs, int input_count, tj_array *outputs,
                      int output_count, const tj_run_options *options);

/** The `output_count` that tj_run wants with these inputs, or -1 with the cause in `error`, which may be
 * NULL. A file that has no graph yet, as a .pt before its first call, is imported for them. A function that
 * has graphs may be run to see which one fits, but no state changes. Threads are as for tj_run. */
int tj_count_outputs(tj_function *function, const tj_array *inputs, int input_count, tj_error *error);

/** Frees an output that tj_run allocated and zeroes the struct; leaves any other alone. Thread-safe. */
void tj_array_release(tj_array *array);

/* ---- Asking. With several traces or imports, the answer is about the first. */

/** The module with its weights, which lasts as long as the function. */
tj_module *tj_function_module(const tj_function *function);

/** An input or an output. Later releases may add fields at the end. */
typedef struct tj_port {
    const char *name;
    tj_dtype dtype;
    int rank;
    int64_t shape[TJ_MAX_RANK];          /**< -1 where it is dynamic */
    const char *axis_names[TJ_MAX_RANK]; /**< there, such as "batch" or "2 * n"; elsewhere NULL */
    bool written;                        /**< an input that a call writes to */
} tj_port;

/** -1 while a file has no graph for want of inputs: see tj_count_outputs and tj_reload. These four are
 * thread-safe. */
int tj_function_input_count(const tj_function *function);
int tj_function_output_count(const tj_function *function);
/** NULL past the last. A port lasts as long as the function. */
const tj_port *tj_function_input(const tj_function *function, int index);
const tj_port *tj_function_output(const tj_function *function, int index);

typedef enum tj_statistic {
    TJ_STATISTIC_GRAPHS = 1,           /**< traces or imports so far */
    TJ_STATISTIC_KERNELS = 2,          /**< distinct ones in use */
    TJ_STATISTIC_KERNELS_COMPILED = 3, /**< of those, the ones that no cache had */
    TJ_STATISTIC_UNCOMPILED_OPS = 4,   /**< nodes that the interpreter runs: all on TJ_REFERENCE, else none */
    TJ_STATISTIC_LAUNCHES = 5          /**< of kernels, by all calls */
} tj_statistic;

/** Summed over all its graphs, as of the calls so far. */
int64_t tj_function_statistic(tj_function *function, tj_statistic statistic);

typedef enum tj_listing {
    TJ_LISTING_GRAPH = 1, /**< as .tjir text, without the weights */
    TJ_LISTING_KERNELS = 2,
    TJ_LISTING_LLVM = 3,
    TJ_LISTING_ASSEMBLY = 4,
    TJ_LISTING_CUDA = 5,
    TJ_LISTING_PTX = 6
} tj_listing;

/** The graph, or what the compiler makes of it, in a string that the current scope owns. */
const char *tj_function_listing(tj_function *function, tj_listing listing);

/** Later releases may add fields at the end. */
typedef struct tj_kernel_profile {
    const struct tj_kernel_profile *next; /**< in running order */
    const char *name;
    const char *ops;    /**< the source ops fused into it */
    const char *module; /**< or "" */
    int64_t calls;
    double seconds;      /**< over all calls */
    double flops, bytes; /**< of one call */
} tj_kernel_profile;

/** The first kernel of a function that was compiled with `profile` and has been called, in a list that the
 * current scope owns. NULL if there are none, or on failure. No call may be running. */
const tj_kernel_profile *tj_function_profile(tj_function *function);

TJ_END_DECLARATIONS

#endif
