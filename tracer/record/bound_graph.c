/* Bound graphs: binding a graph's ports to a module, and going to and from the models that files hold. */
#include "tracer/record/bound_graph.h"
#include "ir/rewrite.h"
#include "support/span.h"
#include "tracer/module/metadata.h"
#include "tracer/module/tree.h"

#include <stdlib.h>
#include <string.h>

static void destroy_bound_graph(Shared *shared) {
    graph_free(((BoundGraph *)shared)->graph);
}

BoundGraph *bound_graph_retain(BoundGraph *bound) {
    return (BoundGraph *)shared_retain((Shared *)bound);
}

void bound_graph_release(BoundGraph *bound) {
    shared_release((Shared *)bound);
}

/* Returns the bound graph, or releases it if there has been an error. */
static BoundGraph *unless_failed(BoundGraph *bound) {
    return shared_keep_if(!bound || !env_failed(graph_env(bound->graph)), bound);
}

BoundGraph *bound_graph_bind(tj_module *module, Graph *graph, tj_tensor *const *weights) {
    BoundGraph *bound = graph && weights ? ARENA_NEW(&graph->arena, BoundGraph, 1) : NULL;
    if (!bound) {
        graph_free(graph);
        return NULL;
    }
    shared_init(&bound->shared, destroy_bound_graph);
    bound->module = module_retain_in(&graph->arena, module);
    bound->graph = graph;
    bound->weights = arena_copy(&graph->arena, weights, (size_t)graph->inputs.count, sizeof *weights);
    for (int i = 0; bound->weights && i < graph->inputs.count; i++)
        arena_retain(&graph->arena, weights[i]);
    return unless_failed(bound);
}

bool bound_graph_guard_mode(BoundGraph *bound, ModeGuard guard) {
    Arena *arena = &bound->graph->arena;
    if (guard.place && !(guard.place = arena_string(arena, guard.place))) return false;
    return module_retain_in(arena, guard.module) && VEC_PUSH(arena, &bound->modes, guard);
}

const ModeGuard *bound_graph_broken_mode(const BoundGraph *bound) {
    for (int i = 0; i < bound->modes.count; i++)
        if (bound->modes.at[i].module->options.training != bound->modes.at[i].training)
            return &bound->modes.at[i];
    return NULL;
}

static const char *mode_name(bool training) {
    return training ? "training" : "eval";
}

bool mode_guard_fail(Env *env, const ModeGuard *guard) {
    Label module = {0};
    label_append(&module, *guard->module->path ? "module \"%s\"" : "the module%s", guard->module->path);
    env_fail(env, TJ_ERROR_GUARD, "the trace assumed that %s is in %s mode, but it is in %s mode",
             module.text, mode_name(guard->training), mode_name(!guard->training));
    return guard->place ? env_locate(env, "%s", guard->place) : false;
}

/* ---- State that changes its form */

bool bound_graph_guard_phase(BoundGraph *bound, PhaseGuard guard) {
    Arena *arena = &bound->graph->arena;
    return module_retain_in(arena, guard.module) && VEC_PUSH(arena, &bound->phases, guard);
}

bool phase_guard_fail(Env *env) {
    return env_fail(env, TJ_ERROR_GUARD, "the graph was made before a call changed the script's attributes");
}

bool bound_graph_reshapes(const BoundGraph *bound, int input) {
    if (!bound->weights[input] || !bound->weights[input]->weight.varies) return false;
    const Graph *graph = bound->graph;
    const Type *type = type_of(graph->body->parameters.at[input]);
    int output = ports_find(&graph->outputs, false, graph->inputs.at[input].name);
    return !type_is_static(type) ||
           (output >= 0 && !type_equal(type, type_of(graph->body->results.at[output])));
}

bool check_state_is_settled(Env *env, const BoundGraph *bound) {
    static const char advice[] =
        "so that this one graph cannot serve every call; if the first calls settle that, make them and use "
        "what tj_reload, or reload in Python, then gives, or run `tracejit export --after-calls N`";
    for (int i = 0; i < bound->graph->inputs.count; i++)
        if (bound_graph_reshapes(bound, i))
            return env_fail(env, TJ_ERROR_UNSUPPORTED, "a call changes the shape of \"%s\", %s",
                            bound->graph->inputs.at[i].name, advice);
    for (int i = 0; i < bound->phases.count; i++) {
        const PhaseGuard *guard = &bound->phases.at[i];
        if (!phase_is_accepted(guard, guard->next) || !phase_is_accepted(guard, guard->module->phase))
            return env_fail(env, TJ_ERROR_UNSUPPORTED,
                            "a call changes what the script's attributes hold, as from None to a tensor, %s",
                            advice);
    }
    return true;
}

/* ---- Names */

static tj_tensor *weight_for_port(tj_module *module, const BoundGraph *like, const Value *value, Port port) {
    int index = like ? ports_find(&like->graph->inputs, false, port.name) : -1;
    tj_tensor *weight = index >= 0 ? like->weights[index] : module_find_weight(module, port.name);
    Env *env = &module->tree->context->env;
    if (!weight)
        env_fail(env, TJ_ERROR_ARGUMENT, "the graph needs a weight \"%s\", which the module does not have",
                 port.name);
    else if (!type_equal(&weight->type, &value->type) && !(index >= 0 && weight->weight.varies))
        env_fail(env, TJ_ERROR_ARGUMENT, "the graph needs \"%s\" as %s, but it is %s", port.name,
                 type_label(&value->type).text, type_label(&weight->type).text);
    return weight;
}

BoundGraph *bound_graph_new(tj_module *module, Graph *graph, const BoundGraph *like) {
    if (!graph) return NULL;
    tj_tensor **weights = ARENA_NEW(&graph->arena, tj_tensor *, (size_t)graph->inputs.count);
    for (int i = 0; weights && i < graph->inputs.count; i++) {
        Port port = graph->inputs.at[i];
        if (port.kind == PORT_PARAMETER || port.kind == PORT_BUFFER)
            weights[i] = weight_for_port(module, like, graph->body->parameters.at[i], port);
    }
    BoundGraph *bound = bound_graph_bind(module, graph, weights);
    for (int i = 0; bound && like && i < like->modes.count; i++)
        bound_graph_guard_mode(bound, like->modes.at[i]);
    for (int i = 0; bound && like && i < like->phases.count; i++)
        bound_graph_guard_phase(bound, like->phases.at[i]);
    for (int i = 0; bound && like && i < like->writes.count; i++)
        bound_graph_add_write(bound, like->graph->inputs.at[like->writes.at[i].input].name,
                              like->graph->outputs.at[like->writes.at[i].output].name);
    return unless_failed(bound);
}

/* For the random state, and for weights of other modules. */
static const char *spare_name(tj_module *module, Arena *arena, const char *name) {
    while (name && module_find_weight(module, name))
        name = arena_format(arena, "%s_", name);
    return name;
}

static void rename_ports(tj_module *module, Graph *graph, tj_tensor *const *weights, const Map *names,
                         Arena *scratch) {
    Map renamed = {0};
    for (int i = 0, outside = 0; i < graph->inputs.count && !env_failed(scratch->env); i++) {
        Port *port = &graph->inputs.at[i];
        if (port->kind == PORT_ARGUMENT) continue;
        const char *name = weights[i] ? map_get_pointer(names, weights[i]) : NULL;
        if (!name)
            name = spare_name(module, scratch,
                              weights[i] ? arena_format(scratch, "outside.%d", outside++) : "random");
        char *kept = arena_string(&graph->arena, name);
        if (!kept || !map_put_string(scratch, &renamed, port->name, kept)) return;
        port->name = graph->body->parameters.at[i]->name = kept;
    }
    for (int i = 0; i < graph->outputs.count && !env_failed(scratch->env); i++) {
        Port *port = &graph->outputs.at[i];
        if (port->kind != PORT_ARGUMENT) port->name = map_get_string(&renamed, port->name);
    }
}

bool name_state_ports(tj_module *module, Graph *graph, tj_tensor *const *weights) {
    SCRATCH_ARENA(scratch, graph_env(graph));
    Inventory inventory = module_inventory(module, &scratch);
    Map names = {0};
    for (int i = 0; i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (!item->alias) map_put_pointer(&scratch, &names, item->weight, (void *)item->name);
    }
    rename_ports(module, graph, weights, &names, &scratch);
    return !env_failed(scratch.env);
}

/* ---- Models. A module's types and guarded mode, and a weight's flags, are properties whose key ends in its
 * path. */

static const char TYPE_KEY[] = "type:", MODE_KEY[] = "mode:", FROZEN_KEY[] = "frozen:",
                  OPTIONAL_KEY[] = "optional:";
/* This one ends in an input's name, and its value is the output that is written there. */
static const char WRITES_KEY[] = "writes:";

static void put_property(Model *model, const char *prefix, const char *path, const char *value) {
    const char *key = arena_format(&model->arena, "%s%s", prefix, path);
    if (key) model_set_property(model, key, value);
}

static void export_module(const BoundGraph *bound, NamedModule item, Model *model) {
    SCRATCH_TEXT(types, model->arena.env);
    for (int i = 0; i < item.module->types.count; i++)
        text_format(&types, "%s%s", i ? " " : "", item.module->types.at[i]);
    if (types.length) put_property(model, TYPE_KEY, item.name, text_string(&types));
    for (int i = 0; i < bound->modes.count; i++)
        if (bound->modes.at[i].module == item.module)
            put_property(model, MODE_KEY, item.name, mode_name(bound->modes.at[i].training));
}

static int compare_properties(const void *a, const void *b) {
    return strcmp(((const Property *)a)->key, ((const Property *)b)->key);
}

static bool export_tree(const BoundGraph *bound, Model *model) {
    SCRATCH_ARENA(scratch, model->arena.env);
    Inventory inventory = module_inventory(bound->module, &scratch);
    for (int i = 0; i < inventory.modules.count; i++)
        export_module(bound, inventory.modules.at[i], model);
    for (int i = 0; i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (!item->alias && item->weight->weight.frozen) put_property(model, FROZEN_KEY, item->name, "true");
        if (!item->alias && item->weight->weight.optional)
            put_property(model, OPTIONAL_KEY, item->name, "true");
    }
    for (int i = 0; i < bound->writes.count; i++)
        put_property(model, WRITES_KEY, bound->graph->inputs.at[bound->writes.at[i].input].name,
                     bound->graph->outputs.at[bound->writes.at[i].output].name);
    module_export_metadata(bound->module, model);
    /* Modules without weights come back in another order, and a model that is saved again should keep its
     * bytes. */
    if (model->properties.count)
        qsort(model->properties.at, (size_t)model->properties.count, sizeof(Property), compare_properties);
    return !env_failed(scratch.env);
}

Model *bound_graph_to_model(const BoundGraph *bound) {
    if (!bound) return NULL;
    Env *env = graph_env(bound->graph);
    const ModeGuard *broken = bound_graph_broken_mode(bound);
    if (broken) mode_guard_fail(env, broken);
    Model *model = !env_failed(env) && check_state_is_settled(env, bound) ? model_new(env) : NULL;
    Graph *graph = model ? graph_clone(env, bound->graph) : NULL;
    bool ok = graph && model_add_graph(model, graph) &&
              name_state_ports(bound->module, graph, bound->weights) &&
              module_export_weights(bound->module, model) && export_tree(bound, model);
    for (int i = 0; ok && i < graph->inputs.count; i++) {
        const char *name = graph->inputs.at[i].name;
        if (!bound->weights[i]) continue;
        ok = check_weight_type(env, bound, i) &&
             (model_weight(model, name) || model_add_tensor(model, name, bound->weights[i]));
    }
    return shared_keep_if(ok, model);
}

bool check_weight_type(Env *env, const BoundGraph *bound, int input) {
    const Type *wanted = &bound->graph->body->parameters.at[input]->type,
               *actual = &bound->weights[input]->type;
    if (type_equal(wanted, actual)) return true;
    bool converted = wanted->dtype != actual->dtype;
    return env_fail(env, TJ_ERROR_GUARD, "the graph assumed that \"%s\" is %s, but it has become %s",
                    bound->graph->inputs.at[input].name,
                    converted ? tj_dtype_name(wanted->dtype) : type_label(wanted).text,
                    converted ? tj_dtype_name(actual->dtype) : type_label(actual).text);
}

static void import_weights(tj_module *module, const Model *model) {
    for (int i = 0; i < model->weights.count && context_ok(module->tree->context); i++) {
        const Weight *weight = model->weights.at[i];
        tj_tensor *tensor = module_find_weight(module, weight->name);
        if (!tensor)
            tensor = module_add_weight(module, weight->name, weight->kind, &weight->type, weight->data);
        for (int j = 0; j < weight->aliases.count; j++)
            tj_tie_at(NULL, module, weight->aliases.at[j], tensor);
    }
}

static void import_types(tj_module *module, const char *types, Arena *scratch) {
    for (const char *type; module && (type = next_word(scratch, &types, " "));)
        module = tj_add_type(module, type);
}

static void import_property(BoundGraph *bound, Property property, Arena *scratch) {
    const char *path;
    tj_tensor *weight;
    module_import_metadata_property(bound->module, property);
    if ((path = after_prefix(property.key, TYPE_KEY)))
        import_types(tj_child(bound->module, "%s", path), property.value, scratch);
    if ((path = after_prefix(property.key, FROZEN_KEY)) && (weight = module_find_weight(bound->module, path)))
        weight->weight.frozen = true;
    if ((path = after_prefix(property.key, OPTIONAL_KEY)) &&
        (weight = module_find_weight(bound->module, path)))
        weight->weight.optional = true;
    if ((path = after_prefix(property.key, WRITES_KEY))) bound_graph_add_write(bound, path, property.value);
    tj_module *guarded =
        (path = after_prefix(property.key, MODE_KEY)) ? tj_child(bound->module, "%s", path) : NULL;
    if (!guarded) return;
    guarded->options.training = strcmp(property.value, mode_name(true)) == 0;
    bound_graph_guard_mode(bound, (ModeGuard){guarded, guarded->options.training, NULL});
}

BoundGraph *bound_graph_from_model(tj_module *module, const Model *model, const char *graph_name) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context) || !model) return NULL;
    const Graph *graph = graph_name            ? model_graph(model, graph_name)
                         : model->graphs.count ? model->graphs.at[0]
                                               : NULL;
    if (!graph)
        return env_fail_null(&context->env, TJ_ERROR_ARGUMENT, "the model has no method \"%s\"",
                             graph_name ? graph_name : "forward");
    import_weights(module, model);
    BoundGraph *bound =
        context_ok(context) ? bound_graph_new(module, graph_clone(&context->env, graph), NULL) : NULL;
    SCRATCH_ARENA(scratch, &context->env);
    for (int i = 0; bound && i < model->properties.count; i++)
        import_property(bound, model->properties.at[i], &scratch);
    return unless_failed(bound);
}
