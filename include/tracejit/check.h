/* Checks that a graph, and everything that is made from it, computes what the model does.
 *
 *     const tj_check_report *report = tj_check(module, forward, example, .gradients = true);
 *     if (report && !report->passed) fprintf(stderr, "%s\n", report->message);
 *
 * A mismatch is not an error: it gives a report that has not `passed`. NULL means that the check could not be
 * made, and the context says why. Reports belong to the current scope. A check leaves the module's weights,
 * its mode and the context's random numbers as they were. Threads, and the ownership of arguments, are as
 * context.h says. */
#ifndef TRACEJIT_CHECK_H
#define TRACEJIT_CHECK_H

#include <tracejit/autocast.h>
#include <tracejit/graph.h>

TJ_BEGIN_DECLARATIONS

/** Later releases may add fields at the end. */
typedef struct tj_check_report {
    bool passed;
    bool sensitive; /**< always false */
    int runs;       /**< sets of inputs that were tried */

    /** The worst error of each stage: the distance of an element from the expected one, relative to its own
     * size or to that of the terms that were added up for it. Negative for a stage that did not run. */
    double traced_error;     /**< the graph against eager execution */
    double optimized_error;  /**< after each pass, against the graph */
    double compiled_error;   /**< on the device, against the graph */
    double reimported_error; /**< saved and loaded, against the graph */
    double gradient_error;   /**< the worst of the first three stages, for the gradients */
    double autocast_error;   /**< the graph in mixed precision against float32, over the float outputs */

    /** The first mismatch. All are NULL if the check passed, and the last three may be NULL anyway. */
    const char *message; /**< all that follows, with the worst element, as one line */
    /** "trace", "autocast", the name of a pass, "compile", "reimport", "gradient", "differences", "against",
     * or "inconclusive" for outputs that prove nothing */
    const char *stage;
    const char *op;    /**< the first whose result differs */
    const char *place; /**< its source line, or its node in a file */
    const char *module;

    /** Proved outputs that rounding leaves without a correct digit, such as the gradient of a bias before a
     * norm, which is zero. The errors above leave them out. The check is inconclusive if a result of the
     * model is among them, or every gradient. */
    int swamped_outputs;
    const char *first_swamped; /**< the name of one, or NULL */
    /** The most outputs of one comparison that missed the tolerance, and passed because each kernel on the
     * way to them was within rounding of the interpreter on the same operands. */
    int proved_outputs;
} tj_check_report;

typedef struct tj_check_options {
    size_t struct_size;
    tj_device device; /**< what the compiled stage runs on; the context's */
    int runs;         /**< sets of inputs in each mode; 3. The first is the example itself. */
    uint64_t seed;    /**< of the other inputs */
    bool gradients;   /**< also for every floating-point input and parameter */
    bool one_mode;    /**< only the module's present mode, rather than training and eval */
    /** If given, the error that every stage is held to, with no proof past it. Otherwise 1e-4, or 1e-9 for
     * float64. Against float32 or another framework, half precision has 1e-2 for float16 and 5e-2 for
     * bfloat16. */
    double tolerance;
    /** Gives the inputs of run 1, 2, ... Without it, dynamic axes get other extents, floats are drawn from
     * the range of the example's, and other elements from among the example's own, so that indices stay
     * valid. */
    tj_tensor *(*make_input)(void *user, tj_context *context, int run);
    void *user;
    /** On a mismatch, the smallest graph that shows it goes here as graph.tjir, with input_0.npy, ... */
    const char *failure_folder;
    const tj_pass *passes; /**< one's own, to be checked after the library's */
    int pass_count;
    /** For tj_check and tj_check_function: TJ_FLOAT16 or TJ_BFLOAT16 compares the graph under tj_autocast
     * with the plain one, naming the first op that overflows. The later stages are then about the mixed
     * graph. */
    tj_dtype autocast;
    const tj_autocast_options *autocast_lists;
    int opset; /**< for tj_roundtrip through ONNX; 17 */
    /** The gradient of each custom op is held against central differences of its kernel, and a mismatch has
     * the stage "differences". If this is positive, inputs are moved by it, and not by steps that suit their
     * size. */
    double difference_step;
    bool no_differences; /**< for a gradient that is not meant to be the slope, such as a straight-through one
                          */
    const char *written; /**< set by the macro, so that a `tolerance` of 0 means zero: see macros.h */
} tj_check_options;

/** tj_check(module, forward, example): traces `forward`, and compares eager execution with the graph; then
 * the graph with itself after each pass, compiled, and saved and loaded, which must give the same bits.
 * Updates of state count as outputs. The example needs data. A run that breaks a guard is traced again. */
#define tj_check(module, forward, ...) \
    tj_check_at(TJ_HERE, module, forward, TJ_LAST_WRITTEN_(tj_check_options, __VA_ARGS__))
const tj_check_report *tj_check_at(const char *place, tj_module *module, tj_forward forward,
                                   tj_tensor *example, const tj_check_options *options);

/** tj_check_function(function, example): the same without the eager stage, for a function that has no C code.
 * Extents that its guards or ops refuse are passed over. */
#define tj_check_function(function, ...) \
    tj_check_function_with(function, TJ_LAST_WRITTEN_(tj_check_options, __VA_ARGS__))
const tj_check_report *tj_check_function_with(tj_function *function, tj_tensor *example,
                                              const tj_check_options *options);

/** tj_roundtrip(function, path, example): saves the function at `path`, whose ending picks the format, loads
 * it, and compares. Through .tjm and .tjir the graph, the weights and the outputs must be identical. ONNX has
 * other ops, so there the weights must be identical and the outputs within the tolerance. There are two calls
 * or more, each from the state that the last one left, and the new state counts among the outputs. The file
 * stays. */
#define tj_roundtrip(function, path, ...) \
    tj_roundtrip_with(function, path, TJ_LAST_WRITTEN_(tj_check_options, __VA_ARGS__))
const tj_check_report *tj_roundtrip_with(tj_function *function, const char *path, tj_tensor *example,
                                         const tj_check_options *options);

/** tj_check_against(function, input, expected): compares values inside the graph with tensors from elsewhere,
 * such as another framework, and reports the first that differs. Each item of `expected` is named for an
 * output, a value or a module, which stands for its last value; a name that is none of these is an error. */
#define tj_check_against(function, input, ...) \
    tj_check_against_with(function, input, TJ_LAST_WRITTEN_(tj_check_options, __VA_ARGS__))
const tj_check_report *tj_check_against_with(tj_function *function, tj_tensor *input, tj_tensor *expected,
                                             const tj_check_options *options);

TJ_END_DECLARATIONS

#endif
