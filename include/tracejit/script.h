/* Script: models written in TorchScript's subset of Python, whose branches and loops stay in the graph.
 *
 *     tj_script *script = tj_script_new(context, "def halve(x):\n"
 *                                                "    while x.abs().max() > 1:\n"
 *                                                "        x = x / 2\n"
 *                                                "    return x\n");
 *     tj_function *halve = tj_script_function(script);
 *
 * tj_load reads script files and TorchScript archives. Ownership and threads are as context.h says. A
 * script's errors have several lines, of which the last gives the file, line, column and cause. */
#ifndef TRACEJIT_SCRIPT_H
#define TRACEJIT_SCRIPT_H

#include <tracejit/function.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_script tj_script;

typedef struct tj_script_options {
    size_t struct_size;
    const char *name; /**< for messages; "script" */
    /** The function, the module class or the variable to run. By default it is `model`, or without that the
     * last function or module class in the text. */
    const char *entry;
} tj_script_options;

/** tj_script_new(context, text): parses a copy of the text. The current scope owns the script; functions that
 * are made from it keep it alive. */
#define tj_script_new(context, ...) tj_script_new_with(context, TJ_LAST_(tj_script_options, __VA_ARGS__))
tj_script *tj_script_new_with(tj_context *context, const char *text, const tj_script_options *options);

/** Lets the script call C code as `name(x, ...)`, with tensors, for a tensor or a tuple. `forward` gets the
 * child of that name of the script's module. */
bool tj_script_define(tj_script *script, const char *name, tj_forward forward);

/** The same for a traced or loaded function, whose module becomes that child. The function must last for as
 * long as the script, and what is made from it, is used. */
bool tj_script_link(tj_script *script, const char *name, tj_function *function);

typedef struct tj_script_call_options {
    size_t struct_size;
    const char *method; /**< of a module, or another function of the text; "forward", or the entry itself */
} tj_script_call_options;

/** tj_script_apply(module, script, input): runs the script as tj_apply runs C code: now, or as part of the
 * recording. Its weights are those of `module`, made on first use. Tuples, lists and dicts flatten in order.
 */
#define tj_script_apply(module, script, ...) \
    tj_script_apply_with(module, script, TJ_LAST_(tj_script_call_options, __VA_ARGS__))
tj_tensor *tj_script_apply_with(tj_module *module, tj_script *script, tj_tensor *input,
                                const tj_script_call_options *options);

/** tj_script_function(script): what tj_load would give for the text, for the caller to free. */
#define tj_script_function(...) tj_script_function_with(TJ_LAST_(tj_load_options, __VA_ARGS__))
tj_function *tj_script_function_with(tj_script *script, const tj_load_options *options);

TJ_END_DECLARATIONS

#endif
