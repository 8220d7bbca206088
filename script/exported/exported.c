/* A function's source that records an exported program. */
#include "script/exported/exported.h"

#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "serialize/reading/reading.h"
#include "tracer/module/module.h"

#include <string.h>
#include <tracejit/ops.h>

typedef struct ExportedSource {
    Source source;
    const ExportedProgram *program;
    tj_script *library; /* without code of its own: it keeps the ops that have been parsed */
} ExportedSource;

static Evaluation evaluation_for(const ExportedSource *exported, tj_module *module) {
    tj_context *context = exported->library->context;
    return (Evaluation){.arena.env = context_env(context),
                        .context = context,
                        .script = exported->library,
                        .root = module,
                        .module = module};
}

/* A functional program gives the next values of what it mutates as outputs. Any output may be a view of such
 * an input, so all are read before the first is written. */
static tj_tensor *finish_outputs(Replay *replay, Items results) {
    Evaluation *eval = &replay->eval;
    const ExportedPort *ports = replay->program->outputs;
    bool writes = false;
    for (int i = 0; i < results.count; i++)
        writes |= ports[i].written >= 0;
    Tensors outputs = {0};
    for (int i = 0; i < results.count && eval_ok(eval); i++) {
        if (writes && results.at[i].kind == ITEM_TENSOR)
            results.at[i] = call_op(eval, "clone", POSITIONAL(results.at[i]));
        if (ports[i].written < 0) flatten_item(eval, results.at[i], ports[i].name, &outputs);
    }
    eval->no_grad = true;
    for (int i = 0; i < results.count && eval_ok(eval); i++)
        if (ports[i].written >= 0)
            call_op(eval, "copy_", POSITIONAL(replay->inputs.at[ports[i].written], results.at[i]));
    check_stored_unchanged(eval);
    return eval_ok(eval) ? tensor_group(eval->context, outputs.at, outputs.count) : NULL;
}

typedef enum Outcome {
    OUTCOME_FINAL,
    OUTCOME_MAY_WORK_FIXED,    /* the graph failed, and some axis was dynamic */
    OUTCOME_MAY_WORK_ON_VALUES /* it failed otherwise */
} Outcome;

static BoundGraph *record(const ExportedSource *exported, Request *request, bool fixed, Outcome *outcome) {
    Replay replay = {evaluation_for(exported, request->module), exported->program};
    Evaluation *eval = &replay.eval;
    *outcome = OUTCOME_FINAL;
    if (!recording_begin(request->module, "forward")) return NULL;
    recording_allow_input_writes(eval->context);
    replay.nodes_left = replay_allowance(replay.program);
    replay.examples.arena = &eval->arena;
    tj_tensor *outputs = NULL;
    if (replay_inputs(&replay, &request->options, fixed)) {
        eval->examples = &replay.examples;
        outputs = finish_outputs(&replay, replay_graph(&replay, replay.program->graph, replay.inputs));
        tj_status status = eval_env(eval)->error.status;
        if (!outputs && status != TJ_ERROR_MEMORY && !eval->exhausted && replay.examples.values.count)
            *outcome = OUTCOME_MAY_WORK_FIXED;
        else if (!outputs && status == TJ_ERROR_ARGUMENT && !eval->raised)
            *outcome = OUTCOME_MAY_WORK_ON_VALUES;
    }
    arena_free(&eval->arena);
    return recording_end(exported->library->context, outputs);
}

/* Whether some size depends on data, which the op table may have to read from an example. */
static bool has_sizes_from_data(const ExportedProgram *program) {
    for (int i = 0; i < program->ranges.count; i++)
        if (*program->ranges.at[i].symbol == 'u') return true;
    for (int i = 0; i < program->graph->inputs.count; i++) {
        const ExportedArgument *input = &program->graph->inputs.at[i];
        if (input->kind == ARGUMENT_VALUE && input->value->kind != EXPORTED_TENSOR) return true;
    }
    return false;
}

/* The op table takes what it must know of a size from the examples, or from the export's, under a guard. A
 * call that breaks such a guard has the program recorded again. So does each shape, if an op needs fixed
 * ones. */
static BoundGraph *make_bound_graph(Source *source, Request *request) {
    const ExportedSource *exported = (const ExportedSource *)source;
    Env *env = source->arena.env;
    if (request->method && strcmp(request->method, "forward") != 0)
        return env_fail_null(env, TJ_ERROR_ARGUMENT, "an exported program has no method \"%s\"",
                             request->method);
    request->report.used_examples = true;
    Outcome outcome;
    BoundGraph *bound = record(exported, request, false, &outcome);
    if (outcome == OUTCOME_MAY_WORK_FIXED) {
        env_clear(env);
        bound = record(exported, request, true, &outcome);
    }
    request->report.needs_examples = outcome == OUTCOME_MAY_WORK_ON_VALUES &&
                                     !request->options.argument_count &&
                                     has_sizes_from_data(exported->program);
    return bound;
}

static bool prepare(const ExportedSource *exported, tj_module *module) {
    Evaluation eval = evaluation_for(exported, module);
    bool prepared = check_targets(&eval, exported->program) &&
                    (add_exported_weights(module, exported->program) || blame_the_file(eval_env(&eval)));
    arena_free(&eval.arena);
    return prepared;
}

tj_function *exported_load(tj_context *context, ExportedProgram *program, const tj_load_options *options) {
    AUTO_RELEASE ExportedProgram *owned = program;
    AUTO_RELEASE ExportedSource *exported =
        owned ? arena_object_new(context_env(context), sizeof *exported) : NULL;
    if (!exported) return NULL;
    exported->source.make = make_bound_graph;
    exported->program = arena_retain(&exported->source.arena, owned);
    exported->library = arena_adopt(&exported->source.arena, script_new(context));
    tj_module *module = context_ok(context) ? module_new(context, NULL) : NULL;
    tj_function *function =
        module && prepare(exported, module)
            ? function_from_source(module, &exported->source, options->method, options->inputs)
            : NULL;
    module_release(module);
    return function;
}
