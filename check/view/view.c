/* tj_view: gathers what a diagram shows, and writes it in the format that the path asks for. */
#include <tracejit/debug.h>

#include "check/trace/trial.h"
#include "check/view/diagram.h"
#include "support/file.h"
#include "support/utf8.h"
#include "tracer/function/overload.h"

#include <string.h>

static bool has_ending(const char *path, const char *ending) {
    return strlen(path) >= strlen(ending) && strcmp(path + strlen(path) - strlen(ending), ending) == 0;
}

static const tj_kernel_profile *measure(tj_function *function, tj_tensor *input) {
    if (!input)
        env_fail(context_env(function->context), TJ_ERROR_ARGUMENT,
                 "a profile needs an input to call the function on");
    tj_function *timed =
        scoped_function(tj_compile(function, .device = TJ_CPU, .profile = true, .return_writes = true));
    for (int call = 0; call < PROFILED_CALLS; call++)
        observe_call(timed, input);
    return tj_function_profile(timed);
}

static void draw(tj_function *function, const char *path, const tj_view_options *options) {
    const BoundGraph *bound = function_bound_graph(function);
    Diagram diagram = {context_arena(function_context(function))};
    Bindings extents = {.arena = diagram.arena};
    if (!diagram.arena || !bind_example(&extents, bound->graph, options->input)) return;
    Env *env = diagram.arena->env;
    diagram.name = printable_copy(diagram.arena, options->title ? options->title : bound->graph->name);
    bool as_page = has_ending(path, ".html");
    if (options->profile) diagram.profile = measure(function, options->input);
    AUTO_RELEASE Graph *compiled = as_page && !env_failed(env) ? overload_graph(function->first, env) : NULL;
    SCRATCH_TEXT(text, env);
    if (diagram_build(&diagram, bound->graph, compiled, &extents))
        (as_page ? diagram_write_html : diagram_write_dot)(&diagram, &text);
    if (!env_failed(env)) file_replace(env, path, text.bytes, text.length);
}

bool tj_view_with(tj_function *function, const char *path, const tj_view_options *options) {
    tj_context *context = function_context(function);
    tj_view_options chosen;
    if (!context_ok(context) || !options_read(context_env(context), &chosen, sizeof chosen, options))
        return false;
    if (!path || !(has_ending(path, ".html") || has_ending(path, ".dot")))
        return env_fail(context_env(context), TJ_ERROR_ARGUMENT, "%s: the name must end in .html or .dot",
                        path ? path : "");
    if (chosen.profile && has_ending(path, ".dot"))
        return env_fail(context_env(context), TJ_ERROR_ARGUMENT, "%s: only .html can show a profile", path);
    tj_scope scope = tj_scope_begin(context);
    draw(chosen.profile && chosen.input ? function_for_input(function, chosen.input) : function, path,
         &chosen);
    tj_scope_end(scope, NULL);
    return context_ok(context);
}
