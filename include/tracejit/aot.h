/* Compiling ahead of time: an object file, its header and its weights, for a program that links only libc and
 * libm. aot_call.h is how that program calls it. Errors, ownership and threads are as context.h says. */
#ifndef TRACEJIT_AOT_H
#define TRACEJIT_AOT_H

#include <tracejit/aot_call.h>
#include <tracejit/function.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_aot_options {
    size_t struct_size;
    /** "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64" or "aarch64-dotprod", for Linux; the
     * host's level */
    const char *target;
    const char *prefix; /**< of the object's symbols; made from the file's name */
    /** A tensor or a tuple, in order; placeholders will do. Its extents fix the function's dynamic axes,
     * which makes faster code, except for those that it marks with tj_dynamic too. Without it, all stay
     * dynamic. */
    tj_tensor *inputs;
} tj_aot_options;

/** tj_compile_ahead(function, "model.o", .target = "aarch64"): writes model.o, model.h and model.weights from
 * its first graph and its weights as they are now. Of the function's compile options, `exact`, `verify` and
 * `live_weights` count. It needs LLVM, but no C compiler. Nothing is kept or changed, and a failure leaves
 * the old files whole. */
#define tj_compile_ahead(function, ...) tj_compile_ahead_with(function, TJ_LAST_(tj_aot_options, __VA_ARGS__))
bool tj_compile_ahead_with(tj_function *function, const char *path, const tj_aot_options *options);

TJ_END_DECLARATIONS

#endif
