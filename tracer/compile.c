/* Handing a graph to the back end of a device. */
#include "tracer/compile.h"

#include "runtime/interpreter.h"

bool check_device(Env *env, tj_device device) {
    return (unsigned)device <= TJ_REFERENCE ||
           env_fail(env, TJ_ERROR_ARGUMENT, "%d is not a device", (int)device);
}

static bool no_compiler(Env *env) {
    return env_fail(env, TJ_ERROR_BACKEND, "this build has only the reference device");
}

Executable *compile_graph(tj_context *context, Env *env, const Graph *graph,
                          const tj_compile_options *options) {
    (void)context;
    return options->device == TJ_REFERENCE || no_compiler(env) ? interpreter_new(env, graph) : NULL;
}

bool list_compiled(tj_context *context, const Graph *graph, const tj_compile_options *options,
                   tj_listing listing, Text *text) {
    (void)context, (void)graph, (void)options, (void)listing;
    return no_compiler(text->env);
}

bool profile_compiled(Executable *executable, const tj_compile_options *options, Arena *arena,
                      tj_kernel_profile **first) {
    (void)executable, (void)options, (void)first;
    return no_compiler(arena->env);
}

void release_compilers(tj_context *context) {
    (void)context;
}
