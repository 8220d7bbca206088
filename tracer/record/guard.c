/* Reading sizes and values back. While recording, the answer comes from the example inputs, and a guard holds
 * every later call to it. */
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "tracer/core/objects.h"
#include "tracer/record/recording.h"

bool recording_knows(Recording *recording, Dim dim, int64_t *extent) {
    return bindings_cover(&recording->hints, dim) && bindings_evaluate(&recording->hints, dim, extent);
}

bool recording_example_extent(tj_context *context, Dim dim, int64_t *extent) {
    *extent = dim.constant;
    return dim_is_const(dim) || (context->recording && recording_knows(context->recording, dim, extent));
}

/* The graph so far, for the example's shapes, cut down to one value. */
static Graph *graph_for(Recording *recording, Value *value) {
    Graph *graph = recording->b.graph;
    if (!graph_add_output(graph, PORT_ARGUMENT, NULL, value)) return NULL;
    Graph *part = graph_specialize(graph_env(graph), graph, bindings_lookup, &recording->hints);
    graph_remove_output(graph, graph->outputs.count - 1);
    if (part && eliminate_dead_code(part, &(PassOptions){0})) graph_count_uses(part);
    return part;
}

/* A new reference. Only what the value needs is computed, so the other inputs may be placeholders. */
static Array *compute_from_example(Recording *recording, Value *value) {
    Env *env = &recording->context->env;
    AUTO_RELEASE Graph *part = graph_for(recording, value);
    Array **inputs = ARENA_NEW(&recording->arena, Array *, (size_t)recording->sources.count), *result = NULL;
    int first = recording->sources.count;
    for (int i = first - 1; i >= 0 && !env_failed(env); i--) {
        tj_tensor *source = recording->sources.at[i];
        Array *callers = map_get_pointer(&recording->context->callers_state, source);
        if (!part->body->parameters.at[i]->uses)
            graph_remove_input(part, i);
        else if (callers)
            inputs[--first] = callers;
        else if (source && tensor_is_available(source))
            inputs[--first] = tensor_materialize(env, source);
        else
            env_fail(env, TJ_ERROR_ARGUMENT, "the value depends on a placeholder or a weight without data");
    }
    if (!env_failed(env)) interpret_graph(env, part, &(Call){inputs + first, &result}, NULL);
    return result;
}

/* The array lives as long as the builder's graph. */
static Array *example_of(tj_context *context, Value *value) {
    if (!context_ok(context)) return NULL;
    if (value_as_array(value)) return value_as_array(value);
    Recording *recording = context->recording;
    Builder *b = tracer_builder(context);
    if (!recording) return value_as_array(build_constant(b, tensor_array(tensor_from_value(context, value))));
    if (value_block(value) != b->graph->body)
        return env_fail_null(&context->env, TJ_ERROR_UNSUPPORTED,
                             "a value cannot be read inside a recorded branch or loop");
    AUTO_RELEASE Array *array = compute_from_example(recording, value);
    return value_as_array(build_constant(b, array));
}

static int64_t example_extent(tj_context *context, Dim dim) {
    int64_t extent;
    if (recording_example_extent(context, dim, &extent)) return extent;
    Array *array = example_of(context, build_size(tracer_builder(context), dim));
    return array ? array_int(array, 0) : 0;
}

static bool assume(tj_context *context, Dim left, Relation relation, Dim right) {
    if (!context_ok(context) || !context->recording) return context_ok(context);
    Label message = {0};
    label_append(&message, "the trace assumed that %s %s %s", dim_label(left).text, relation_name(relation),
                 dim_label(right).text);
    return build_guard_size(tracer_builder(context), left, relation, right, message.text);
}

int64_t tracer_fix_dim(tj_context *context, Dim dim) {
    int64_t extent = example_extent(context, dim);
    return dim_is_const(dim) || assume(context, dim, RELATION_EQUAL, dim_const(extent)) ? extent : 0;
}

bool tracer_decide(tj_context *context, Dim left, Relation relation, Dim right) {
    Arena *arena = builder_arena(tracer_builder(context));
    Truth truth = dim_decide(arena, left, relation, right);
    if (truth != TRUTH_UNKNOWN) return truth == TRUTH_ALWAYS;
    int64_t a = example_extent(context, left), b = example_extent(context, right);
    if (relation_holds(a, relation, b)) return assume(context, left, relation, right);
    if (relation == RELATION_AT_MOST)
        assume(context, dim_offset(arena, right, 1), RELATION_AT_MOST, left);
    else
        assume(context, left, relation == RELATION_EQUAL ? RELATION_NOT_EQUAL : RELATION_EQUAL, right);
    return false;
}

static Array *fix_known_dims(tj_context *context, Value *value, const Dim *dims) {
    AUTO_RELEASE Array *array = array_of_type(&context->env, &value->type);
    for (int i = 0; array && i < array->count; i++)
        element_from_int(array->dtype, array->data, i, tracer_fix_dim(context, dims[i]));
    return value_as_array(build_constant(tracer_builder(context), array));
}

Array *tracer_fix_value(tj_context *context, Value *value) {
    if (!context_ok(context)) return NULL;
    if (!context->recording || value_as_array(value)) return example_of(context, value);
    Dim dims[MAX_KNOWN_DIMS];
    if (value_as_dims(value, dims, MAX_KNOWN_DIMS) >= 0) return fix_known_dims(context, value, dims);
    Array *array = example_of(context, value);
    if (!array) return NULL;
    for (int axis = 0; axis < array->rank; axis++)
        assume(context, dim_of(value, axis), RELATION_EQUAL, dim_const(array->shape[axis]));
    Builder *b = tracer_builder(context);
    Label message = {0};
    if (array->count == 1 && dtype_is(array->dtype, DTYPE_COMPUTABLE))
        label_append(&message, "the trace assumed that the value read here is %.9g", array_double(array, 0));
    else
        label_append(&message, "the trace assumed that the values read here stay the same");
    return build_guard_value(b, value, build_constant(b, array), message.text) ? array : NULL;
}

/* ---- The public API */

static Dim extent_of(tj_context *context, tj_tensor *x, int64_t axis) {
    bool valid = tensor_check(context, x) && normalize_axis(&context->env, &axis, x->type.rank);
    return valid ? x->type.dims[axis] : dim_const(0);
}

tj_tensor *tj_dim_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "dim");
    return op_scope_result(&scope, build_size(b, extent_of(x->context, x, axis)));
}

int64_t tj_size_at(const char *place, tj_tensor *x, int axis) {
    OpScope scope;
    if (!op_scope_begin(&scope, tj_context_of(x), place, "size")) return 0;
    int64_t extent = tracer_fix_dim(x->context, extent_of(x->context, x, axis));
    return op_scope_end(&scope, x) ? extent : 0;
}

int64_t tj_element_count_at(const char *place, tj_tensor *x) {
    OpScope scope;
    Builder *b = op_scope_begin(&scope, tj_context_of(x), place, "element_count");
    if (!b) return 0;
    tensor_check(x->context, x);
    int64_t count = tracer_fix_dim(x->context, dim_product(builder_arena(b), type_dims(&x->type)));
    return op_scope_end(&scope, x) ? count : 0;
}

/* The array lives as long as the tensor, or the recording. */
static Array *read_back(const char *place, const char *op, tj_tensor *x, bool single) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, op);
    tj_context *context = x->context;
    Array *array = context->recording ? tracer_fix_value(context, tensor_value(context, x)) : tensor_array(x);
    if (array && single && (array->count != 1 || !dtype_is(array->dtype, DTYPE_COMPUTABLE)))
        build_fail(b, "%s is not one number", array_label(array).text);
    return op_scope_end(&scope, x) ? array : NULL;
}

double tj_number_at(const char *place, tj_tensor *x) {
    Array *array = read_back(place, "number", x, true);
    return array ? array_double(array, 0) : 0;
}

int64_t tj_integer_at(const char *place, tj_tensor *x) {
    Array *array = read_back(place, "integer", x, true);
    return array ? array_int(array, 0) : 0;
}

const void *tj_data_at(const char *place, tj_tensor *x) {
    Array *array = read_back(place, "data", x, false);
    return array ? array->data : NULL;
}
