/* A recording from its beginning to its end: inputs, what it captures from outside, random numbers, and
 * outputs. */
#include "tracer/record/recording.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "tracer/core/objects.h"

#include <inttypes.h>

bool recording_begin(tj_module *module, const char *name) {
    tj_context *context = tj_module_context(module);
    Recording *recording = context_ok(context) ? ENV_NEW(&context->env, Recording, 1) : NULL;
    Graph *graph = recording ? graph_new(&context->env, name ? name : "forward") : NULL;
    if (!graph) {
        if (recording) env_free(&context->env, recording);
        return false;
    }
    *recording = (Recording){.context = context,
                             .outer = context->recording,
                             .outer_op_scope = context->op_scope,
                             .enclosure = enclosure_begin(context),
                             .first_serial = context->tensor_count,
                             .arena = {.env = &context->env},
                             .b = builder_at_end(graph, graph->body),
                             .hints = {.arena = &recording->arena}};
    recording->module = module_retain_in(&recording->arena, module);
    context->recording = recording;
    context->op_scope = NULL;
    return true;
}

size_t recording_bytes(const tj_context *context) {
    const Recording *recording = context->recording;
    if (!recording) return 0;
    const Graph *graph = recording->b.graph;
    /* A recording's tensors last until it ends. */
    return recording->arena.total + graph->arena.total + (size_t)graph->arrays.count * sizeof(Array) +
           (context->tensor_count - recording->first_serial) * sizeof(tj_tensor);
}

const char *recording_string(Recording *recording, const char *string) {
    char *copy = map_get_string(&recording->strings, string);
    if (copy) return copy;
    copy = arena_string(builder_arena(&recording->b), string);
    return copy && map_put_string(&recording->arena, &recording->strings, string, copy) ? copy : NULL;
}

/* Retains `source`, which may be NULL. */
static Value *add_port(Recording *recording, PortKind kind, const char *name, const Type *type,
                       tj_tensor *source) {
    if (!VEC_PUSH(&recording->arena, &recording->sources, arena_retain(&recording->arena, source)))
        return NULL;
    return graph_add_input(recording->b.graph, kind, name, type);
}

/* A tensor that was there before any region, and that lasts as long as the recording. */
static tj_tensor *top_level_tensor(Recording *recording, Value *value) {
    tj_tensor *tensor = value ? tensor_new(recording->context, TENSOR_RECORDED, &value->type) : NULL;
    if (!tensor) return NULL;
    tensor->recording = recording;
    tensor->value = value;
    return arena_adopt(&recording->arena, tensor);
}

/* What it appends comes before the `if` or `loop` of any region that is open. */
static Builder top_level_builder(const Recording *recording) {
    return builder_at_end(recording->b.graph, recording->b.graph->body);
}

/* ---- Inputs */

static bool names_an_argument(const Graph *graph, const char *name) {
    return ports_find(&graph->inputs, true, name) >= 0 || ports_find(&graph->outputs, true, name) >= 0;
}

static const char *unused_name(Recording *recording, const char *wanted, const char *stem, int index) {
    const Graph *graph = recording->b.graph;
    if (wanted && !names_an_argument(graph, wanted)) return wanted;
    const char *name = arena_format(&recording->arena, "%s_%d", stem, index);
    while (name && names_an_argument(graph, name))
        name = arena_format(&recording->arena, "%s_", name);
    return name;
}

bool recording_hint(tj_context *context, const char *symbol, int64_t extent) {
    if (!context_ok(context)) return false;
    Dim known;
    if (bindings_lookup(&context->recording->hints, symbol, &known) && known.constant != extent)
        return env_fail(&context->env, TJ_ERROR_ARGUMENT,
                        "the axes named \"%s\" differ: %" PRId64 " and %" PRId64, symbol, known.constant,
                        extent);
    return bindings_set(&context->recording->hints, symbol, extent);
}

tj_tensor *recording_input(tj_context *context, const char *name, const Type *type, Array *example) {
    if (!context_ok(context)) return NULL;
    Recording *recording = context->recording;
    AUTO_RELEASE tj_tensor *source = NULL;
    if (example) {
        Type example_type = type_of_array(example);
        if (!(source = tensor_new(context, TENSOR_DATA, &example_type))) return NULL;
        source->array = array_retain(example);
        for (int axis = 0; axis < type->rank && axis < example->rank; axis++)
            if (dim_symbol_name(type->dims[axis]))
                recording_hint(context, dim_symbol_name(type->dims[axis]), example->shape[axis]);
    }
    const char *port_name =
        unused_name(recording, name, "input", ports_count(&recording->b.graph->inputs, PORT_ARGUMENT));
    tj_tensor *input =
        top_level_tensor(recording, add_port(recording, PORT_ARGUMENT, port_name, type, source));
    if (!input) return NULL;
    if (name) input->name = recording_string(recording, name);
    if (!recording->inputs_writable)
        input->unwritable = "its input, which the caller would not see: clone it";
    else
        VEC_PUSH(&recording->arena, &recording->writable_inputs, (Capture){NULL, input, input->value});
    return tensor_scoped(tensor_retain(input));
}

void recording_allow_input_writes(tj_context *context) {
    context->recording->inputs_writable = true;
}

static tj_tensor *input_like(tj_context *context, tj_tensor *example, bool fixed) {
    if (!tensor_check(context, example)) return NULL;
    if (!type_is_static(&example->type))
        return env_fail_null(&context->env, TJ_ERROR_ARGUMENT, "an example must have a shape, not %s",
                             type_label(&example->type).text);
    Type type = example->type;
    for (int axis = 0; !fixed && axis < type.rank; axis++) {
        const char *symbol = example->axis_names[axis];
        if (symbol && recording_hint(context, symbol, type.dims[axis].constant))
            type.dims[axis] = dim_symbol(&context->recording->arena, symbol);
    }
    return recording_input(context, example->name, &type,
                           tj_has_data(example) ? tensor_array(example) : NULL);
}

tj_tensor *recording_inputs_like(tj_context *context, tj_tensor *example, bool fixed) {
    if (!example) env_fail(&context->env, TJ_ERROR_ARGUMENT, "the example is NULL");
    tj_tensor **inputs = ARENA_NEW(&context->recording->arena, tj_tensor *, (size_t)tj_count(example));
    for (int i = 0; inputs && i < tj_count(example); i++)
        inputs[i] = input_like(context, tj_item(example, i), fixed);
    return tensor_group(context, inputs, tj_count(example));
}

/* ---- From outside */

tj_tensor *recording_capture(Recording *recording, tj_tensor *root) {
    return recording_capture_as(recording, root, &root->type);
}

tj_tensor *recording_capture_as(Recording *recording, tj_tensor *root, const Type *type) {
    Env *env = &recording->context->env;
    if (root->kind == TENSOR_RECORDED) {
        if (root->recording == recording) return root;
        return env_fail_null(env, TJ_ERROR_ARGUMENT, "a tensor is used outside the trace that made it");
    }
    tj_tensor *inner = map_get_pointer(&recording->inner_of, root);
    if (inner) return inner;
    Value *port = NULL;
    if (tensor_is_weight(root)) {
        port = add_port(recording, root->weight.kind, NULL, type, root);
        inner = top_level_tensor(recording, port);
    } else if (tensor_materialize(env, root)) {
        Builder top = top_level_builder(recording);
        inner = top_level_tensor(recording, build_constant(&top, root->array));
        if (inner) inner->unwritable = "a tensor that was made outside the trace: make it a buffer";
    }
    if (!inner || !arena_retain(&recording->arena, root) ||
        !VEC_PUSH(&recording->arena, &recording->captures, (Capture){root, inner, port}))
        return NULL;
    return map_put_pointer(&recording->arena, &recording->inner_of, root, inner) ? inner : NULL;
}

bool recording_replace_capture(Recording *recording, tj_tensor *weight, Value *value) {
    tj_tensor *old = recording_capture(recording, weight), *inner = top_level_tensor(recording, value);
    if (!old || !inner) return false;
    for (int i = 0; i < recording->captures.count; i++)
        if (recording->captures.at[i].inner == old) recording->captures.at[i].inner = inner;
    return map_put_pointer(&recording->arena, &recording->inner_of, weight, inner);
}

bool recording_guard_mode(Recording *recording, tj_module *module, bool training, const char *place) {
    for (int i = recording->modes.count - 1; i >= 0; i--)
        if (recording->modes.at[i].module == module) return true;
    ModeGuard guard = {module, training, place ? recording_string(recording, place) : NULL};
    return module_retain_in(&recording->arena, module) &&
           VEC_PUSH(&recording->arena, &recording->modes, guard);
}

/* ---- Random numbers */

/* The counter is a tensor, so that regions carry it as they do any other write. */
static bool open_random_port(Recording *recording) {
    if (recording->random_counter) return true;
    tj_tensor *state = recording->context->random;
    Builder top = top_level_builder(recording);
    Value *port = add_port(recording, PORT_RANDOM, NULL, &state->type, state);
    recording->random_key = build_index(&top, port, 0, dim_const(0));
    recording->first_counter = build_index(&top, port, 0, dim_const(1));
    recording->random_counter = top_level_tensor(recording, recording->first_counter);
    return recording->random_counter != NULL;
}

static Value *random_state(Recording *recording) {
    Builder *b = &recording->b;
    if (!open_random_port(recording)) return NULL;
    Value *key = build_unsqueeze(b, recording->random_key, 0);
    Value *counter = build_unsqueeze(b, recording->random_counter->value, 0);
    return build_concat(b, VALUES(key, counter), 0);
}

Draw tracer_draw(tj_context *context) {
    if (!context_ok(context)) return (Draw){0};
    Builder *b = tracer_builder(context);
    Recording *recording = context->recording;
    if (!recording) {
        Array *next = array_copy(&context->env, context->random->array);
        if (!next) return (Draw){0};
        array_release(tensor_exchange(context->random, next));
        uint64_t *state = next->data;
        Value *key = build_int(b, TJ_UINT64, (int64_t)state[0]);
        return (Draw){key, build_int(b, TJ_UINT64, (int64_t)state[1]++)};
    }
    if (!open_random_port(recording)) return (Draw){0};
    Draw draw = {recording->random_key, recording->random_counter->value};
    recording_assign(recording, recording->random_counter, build_with(b, OP_ADD, draw.counter, 1));
    return draw;
}

/* ---- Inlining */

static bool inline_inputs(Recording *recording, const BoundGraph *bound, tj_tensor *input, Value **values) {
    tj_context *context = recording->context;
    const Graph *callee = bound->graph;
    const ModeGuard *broken = bound_graph_broken_mode(bound);
    if (broken) return mode_guard_fail(&context->env, broken);
    for (int i = 0; i < bound->modes.count; i++) {
        const ModeGuard *guard = &bound->modes.at[i];
        recording_guard_mode(recording, guard->module, guard->training, guard->place);
    }
    for (int i = 0; i < bound->phases.count; i++)
        if (!recording_guard_phase(context, bound->phases.at[i])) return false;
    for (int i = 0; i < callee->inputs.count; i++)
        if (bound_graph_reshapes(bound, i))
            return env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                            "a graph that changes the shape of \"%s\" cannot be part of a trace",
                            callee->inputs.at[i].name);
    int wanted = ports_count(&callee->inputs, PORT_ARGUMENT);
    if (tj_count(input) != wanted)
        return env_fail(&context->env, TJ_ERROR_ARGUMENT, "\"%s\" takes %d inputs, not %d", callee->name,
                        wanted, tj_count(input));
    for (int i = 0, next = 0; i < callee->inputs.count; i++) {
        if (callee->inputs.at[i].kind == PORT_RANDOM)
            values[i] = random_state(recording);
        else
            values[i] = tensor_value(context, bound->weights[i] ? bound->weights[i] : tj_item(input, next++));
    }
    return context_ok(context);
}

static void write_inlined_input(tj_context *context, tj_tensor *input, int index, Value *value) {
    for (int i = 0; i < tj_count(input); i++)
        if (i != index && tensor_root(tj_item(input, i)) == tensor_root(tj_item(input, index)))
            env_fail(&context->env, TJ_ERROR_ARGUMENT,
                     "the function writes to input %d, which shares memory with input %d: clone it", index,
                     i);
    tensor_write(context, tj_item(input, index), value);
}

tj_tensor *recording_inline(tj_context *context, const BoundGraph *bound, tj_tensor *input) {
    if (!context_ok(context)) return NULL;
    Recording *recording = context->recording;
    const Graph *callee = bound->graph;
    Value **inputs = ARENA_NEW(&recording->arena, Value *, (size_t)callee->inputs.count);
    Value **outputs = ARENA_NEW(&recording->arena, Value *, (size_t)callee->outputs.count);
    tj_tensor **results = ARENA_NEW(&recording->arena, tj_tensor *, (size_t)callee->outputs.count);
    if (!context_ok(context) || !inline_inputs(recording, bound, input, inputs) ||
        !build_inlined(&recording->b, callee, (Values){inputs, callee->inputs.count}, outputs))
        return NULL;
    int count = 0;
    for (int i = 0; i < callee->outputs.count; i++) {
        Port port = callee->outputs.at[i];
        int written = bound_graph_written_input(bound, i);
        if (written >= 0)
            write_inlined_input(context, input, argument_number(callee, written), outputs[i]);
        else if (port.kind == PORT_ARGUMENT)
            results[count++] = tj_named(tensor_from_value(context, outputs[i]), port.name);
        else if (port.kind == PORT_RANDOM)
            recording_assign(recording, recording->random_counter,
                             build_index(&recording->b, outputs[i], 0, dim_const(1)));
        else
            tensor_write(context, bound->weights[ports_find(&callee->inputs, false, port.name)], outputs[i]);
    }
    return tensor_group(context, results, count);
}

/* ---- The end */

/* The sources without the examples and the random state. */
static tj_tensor **bound_weights(Recording *recording) {
    tj_tensor **weights = ARENA_NEW(&recording->arena, tj_tensor *, (size_t)recording->sources.count);
    for (int i = 0; weights && i < recording->sources.count; i++) {
        tj_tensor *source = recording->sources.at[i];
        if (source && tensor_is_weight(source)) weights[i] = source;
    }
    return weights;
}

/* What tensor_sever and tensor_mark give has the elements that were there. */
static bool is_written(const Capture *capture) {
    const Value *value = capture->inner->value;
    for (const Node *node = value->node; node; node = value->node) {
        bool is_mark = node->op == OP_STRAIGHT_THROUGH && node->inputs[0] == node->inputs[1];
        if (!is_mark && value != capture->inner->severed) break;
        value = node->inputs[0];
    }
    return value != capture->port;
}

static void add_state_outputs(Recording *recording) {
    Graph *graph = recording->b.graph;
    for (int i = 0; i < recording->captures.count; i++) {
        const Capture *capture = &recording->captures.at[i];
        if (!capture->port || !is_written(capture)) continue;
        Port port = graph->inputs.at[capture->port->index];
        graph_add_output(graph, port.kind, port.name, capture->inner->value);
    }
    for (int i = 0; i < graph->inputs.count; i++)
        if (graph->inputs.at[i].kind == PORT_RANDOM)
            graph_add_output(graph, PORT_RANDOM, graph->inputs.at[i].name, random_state(recording));
}

static void add_written_outputs(Recording *recording) {
    Graph *graph = recording->b.graph;
    for (int i = 0; i < recording->writable_inputs.count; i++) {
        const Capture *input = &recording->writable_inputs.at[i];
        if (!is_written(input)) continue;
        const char *name =
            arena_format(&recording->arena, "%s.next", graph->inputs.at[input->port->index].name);
        graph_add_output(graph, PORT_ARGUMENT, unused_name(recording, name, "next", i), input->inner->value);
    }
}

/* `output` is the first that add_written_outputs made. */
static void list_writes(const Recording *recording, BoundGraph *bound, int output) {
    const Graph *graph = bound->graph;
    for (int i = 0; i < recording->writable_inputs.count; i++) {
        const Capture *input = &recording->writable_inputs.at[i];
        if (is_written(input))
            bound_graph_add_write(bound, graph->inputs.at[input->port->index].name,
                                  graph->outputs.at[output++].name);
    }
}

static BoundGraph *finish(Recording *recording, tj_tensor *outputs) {
    tj_context *context = recording->context;
    Graph *graph = recording->b.graph;
    recording->b.origin = (Origin){0};
    for (int i = 0; i < tj_count(outputs); i++) {
        tj_tensor *output = tj_item(outputs, i);
        graph_add_output(graph, PORT_ARGUMENT, unused_name(recording, output->name, "output", i),
                         tensor_value(context, output));
    }
    add_written_outputs(recording);
    tj_tensor **weights = bound_weights(recording);
    if (!context_ok(context) || !name_state_ports(recording->module, graph, weights)) return NULL;
    add_state_outputs(recording);
    if (!context_ok(context) || !eliminate_dead_code(graph, &(PassOptions){0})) return NULL;
    BoundGraph *bound = bound_graph_bind(recording->module, graph_clone(&context->env, graph), weights);
    for (int i = 0; bound && i < recording->modes.count; i++)
        bound_graph_guard_mode(bound, recording->modes.at[i]);
    for (int i = 0; bound && i < recording->phases.count; i++)
        bound_graph_guard_phase(bound, recording->phases.at[i]);
    if (bound) list_writes(recording, bound, tj_count(outputs));
    return shared_keep_if(context_ok(context), bound);
}

BoundGraph *recording_end(tj_context *context, tj_tensor *outputs) {
    Recording *recording = context->recording;
    while (recording->region)
        region_suspend(recording->region);
    BoundGraph *bound = outputs && context_ok(context) ? finish(recording, outputs) : NULL;
    enclosure_end(recording->enclosure, NULL);
    context->recording = recording->outer;
    context->op_scope = recording->outer_op_scope;
    graph_free(recording->b.graph);
    arena_free(&recording->arena);
    env_free(&context->env, recording);
    return bound;
}
