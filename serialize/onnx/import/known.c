/* ONNX passes axes, shapes and modes as tensors, where the graph wants attributes. This file works out such a
 * value during the import: from constants if it can, else from the examples, and then a guard holds it. The
 * guard is on the value that was used and not on the arguments behind it, so one import serves every call
 * that agrees on that value. */
#include "serialize/onnx/import/importer.h"

enum {
    MAX_KNOWN_DEPTH = 400,        /* ops in a chain */
    MAX_KNOWN_ELEMENTS = 1 << 16, /* in any value of that chain */
    MAX_BOUND_SIZES = 1024,       /* symbols for one tensor */
};

/* ---- When a value is known */

typedef struct Survey {
    Importer *importer;
    int depth;
    Availability latest;
} Survey;

static bool survey_value(Survey *survey, const Value *value);

static bool survey_meet(Survey *survey, Availability availability) {
    if (availability > survey->latest) survey->latest = availability;
    return survey->latest != KNOWN_WHEN_RUNNING;
}

static bool survey_symbol(void *user, const char *name) {
    Survey *survey = user;
    if (map_get_string(&survey->importer->argument_symbols, name))
        return survey_meet(survey, KNOWN_FROM_EXAMPLES);
    const Value *scalar = map_get_string(&survey->importer->bound_sizes, name);
    return scalar ? survey_value(survey, scalar) : survey_meet(survey, KNOWN_WHEN_RUNNING);
}

static Availability work_out_availability(Importer *importer, const Value *value, int depth) {
    const Node *node = value->node;
    if (value_as_array(value)) return KNOWN_NOW;
    if (depth > MAX_KNOWN_DEPTH || type_static_count(&value->type) > MAX_KNOWN_ELEMENTS)
        return KNOWN_WHEN_RUNNING;
    if (!node) {
        if (value->block != importer->graph->body || value == importer->random_state)
            return KNOWN_WHEN_RUNNING;
        return importer->sources.at[value->index].initializer ? KNOWN_NOW : KNOWN_FROM_EXAMPLES;
    }
    if (node->block_count) return KNOWN_WHEN_RUNNING;
    Survey survey = {importer, depth + 1, KNOWN_NOW};
    for (int i = 0; i < node->input_count; i++)
        if (!survey_value(&survey, node->inputs[i])) return KNOWN_WHEN_RUNNING;
    node_each_symbol(node, survey_symbol, &survey);
    return survey.latest;
}

static bool survey_value(Survey *survey, const Value *value) {
    static const Availability answers[] = {KNOWN_NOW, KNOWN_FROM_EXAMPLES, KNOWN_WHEN_RUNNING};
    Importer *importer = survey->importer;
    const Availability *answer = map_get_pointer(&importer->availability, value);
    if (!answer) {
        answer = &answers[work_out_availability(importer, value, survey->depth) - KNOWN_NOW];
        if (!map_put_pointer(&importer->arena, &importer->availability, value, (void *)answer))
            return survey_meet(survey, KNOWN_WHEN_RUNNING);
    }
    return survey_meet(survey, *answer);
}

Availability availability_of(Site *s, const Value *value) {
    Survey survey = {s->importer, 0, KNOWN_NOW};
    if (!site_ok(s)) return KNOWN_WHEN_RUNNING;
    survey_value(&survey, value);
    return survey.latest;
}

static Availability availability_of_dim(Site *s, Dim dim) {
    Survey survey = {s->importer, 0, KNOWN_NOW};
    dim_each_symbol(dim, survey_symbol, &survey);
    return survey.latest;
}

/* ---- Computing it */

typedef struct Evaluation {
    Importer *importer;
    const char *role;
    int depth;
} Evaluation;

static Array *evaluate(Evaluation *evaluation, const Value *value);

static bool ask_for_examples(Evaluation *evaluation, const char *noun, const char *name) {
    Importer *importer = evaluation->importer;
    if (!env_failed(importer->env)) importer->report.needs_examples = true;
    return env_fail(importer->env, TJ_ERROR_ARGUMENT,
                    "%s depends on %s \"%.200s\", which must be given first", evaluation->role, noun, name);
}

static bool evaluate_symbol(void *user, const char *name, Dim *size) {
    Evaluation *evaluation = user;
    Importer *importer = evaluation->importer;
    const Value *scalar = map_get_string(&importer->bound_sizes, name);
    if (!scalar)
        return bindings_lookup(&importer->example_sizes, name, size) ||
               ask_for_examples(evaluation, "the input extent", name);
    const Array *array = evaluate(evaluation, scalar);
    if (array) *size = dim_const(array_int(array, 0));
    return array != NULL;
}

static Array *evaluate_port(Evaluation *evaluation, const Value *port) {
    Importer *importer = evaluation->importer;
    PortSource source = importer->sources.at[port->index];
    if (source.initializer) {
        source.initializer->baked = true;
        return source.initializer->array;
    }
    if (!source.example)
        ask_for_examples(evaluation, "the value of input", importer->graph->inputs.at[port->index].name);
    return source.example;
}

static bool evaluate_node(Evaluation *evaluation, const Node *node) {
    Importer *importer = evaluation->importer;
    if (!importer->options->evaluate)
        return env_fail(importer->env, TJ_ERROR_UNSUPPORTED, "%s must be computed, and there is no evaluator",
                        evaluation->role);
    Array **inputs = ARENA_NEW(&importer->arena, Array *, node->input_count);
    Array *results[MAX_OP_RESULTS] = {0};
    Attrs attrs;
    if (!inputs) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!(inputs[i] = evaluate(evaluation, node->inputs[i]))) return false;
    attrs_substitute(&importer->arena, node->attrs, evaluate_symbol, evaluation, &attrs);
    if (env_failed(importer->env) ||
        !importer->options->evaluate(importer->env, node->op, &attrs, inputs, node->input_count, results))
        return false;
    for (int i = 0; i < node->result_count; i++) {
        if (!arena_adopt(&importer->arena, results[i])) continue;
        importer->computed_bytes += array_bytes(results[i]);
        map_put_pointer(&importer->arena, &importer->evaluated, node->results[i], results[i]);
    }
    return !env_failed(importer->env);
}

/* Only for values that the survey has found to be known. */
static Array *evaluate(Evaluation *evaluation, const Value *value) {
    Importer *importer = evaluation->importer;
    if (value_as_array(value)) return value_as_array(value);
    if (!value->node) return evaluate_port(evaluation, value);
    if (!map_get_pointer(&importer->evaluated, value)) {
        if (++evaluation->depth > 2 * MAX_KNOWN_DEPTH)
            env_fail(importer->env, TJ_ERROR_LIMIT, "%s is computed by a chain of over %d ops",
                     evaluation->role, 2 * MAX_KNOWN_DEPTH);
        else
            evaluate_node(evaluation, value->node);
        evaluation->depth--;
    }
    return env_failed(importer->env) ? NULL : map_get_pointer(&importer->evaluated, value);
}

/* ---- Guards */

static void guard_relation(Site *s, Dim left, Relation relation, Dim right, const char *message) {
    Importer *importer = s->importer;
    uint64_t key[] = {(uintptr_t)s->b->block, dim_hash(left), relation, dim_hash(right)};
    if (!site_ok(s) || map_get(&importer->assumptions, key, sizeof key)) return;
    map_put(s->arena, &importer->assumptions, key, sizeof key, importer);
    importer->report.used_examples = true;
    build_guard_size(s->b, left, relation, right, message);
}

static const char *guard_message(Site *s, const char *role) {
    return arena_format(s->arena, "%s is not what the model was imported for", role);
}

static void guard_value(Site *s, Value *value, const Array *array, const char *role) {
    Builder *b = s->b;
    const char *message = guard_message(s, role);
    Type type = type_of_array(array);
    for (int axis = 0; axis < type.rank; axis++)
        if (!dim_is_const(dim_of(value, axis)))
            guard_relation(s, dim_of(value, axis), RELATION_EQUAL, type.dims[axis], message);
    /* The array may be an example, which the graph must not keep. */
    Value *expected = build_constant(b, arena_adopt(s->arena, array_copy(builder_env(b), array)));
    build_guard_value(b, build_reshape(b, value, type_dims(&type)), expected, message);
    s->importer->report.used_examples = true;
}

static bool require_known(Site *s, Availability availability, const char *role) {
    if (availability == KNOWN_WHEN_RUNNING)
        site_refuse(s, "%s is known only while the model runs, which is not supported", role);
    return site_ok(s);
}

Array *known_array(Site *s, Value *value, const char *role) {
    Availability availability = availability_of(s, value);
    if (!require_known(s, availability, role)) return NULL;
    Array *array = evaluate(&(Evaluation){s->importer, role}, value);
    if (!array || !site_require(s, dtype_is(array->dtype, DTYPE_COMPUTABLE), "%s cannot be %s", role,
                                tj_dtype_name(array->dtype)))
        return NULL;
    if (availability == KNOWN_FROM_EXAMPLES) guard_value(s, value, array, role);
    return site_ok(s) ? array : NULL;
}

Ints known_ints(Site *s, Value *value, const char *role) {
    if (type_static_count(type_of(value)) == 0) return (Ints){0};
    const Array *array = known_array(s, value, role);
    if (!array || !site_require(s, array->count <= MAX_KNOWN_ELEMENTS, "%s has too many items", role))
        return (Ints){0};
    int64_t *items = ARENA_NEW(s->arena, int64_t, array->count);
    if (!items) return (Ints){0};
    for (int64_t i = 0; i < array->count; i++)
        items[i] = array_int(array, i);
    return (Ints){items, (int)array->count};
}

static const Array *known_element(Site *s, Value *value, const char *role) {
    const Array *array = known_array(s, value, role);
    bool single = array && site_require(s, array->count == 1, "%s is %s, and must have one element", role,
                                        array_label(array).text);
    return single ? array : NULL;
}

int64_t known_int(Site *s, Value *value, const char *role) {
    const Array *array = known_element(s, value, role);
    return array ? array_int(array, 0) : 0;
}

int64_t known_extent(Site *s, Dim extent, const char *role) {
    if (dim_is_const(extent)) return extent.constant;
    int64_t value = 0;
    if (!site_ok(s) || !require_known(s, availability_of_dim(s, extent), role) ||
        !dim_evaluate(s->importer->env, extent, evaluate_symbol, &(Evaluation){s->importer, role}, &value))
        return 0;
    guard_relation(s, extent, RELATION_EQUAL, dim_const(value), guard_message(s, role));
    return value;
}

Ints ints_from(Site *s, int index, const char *attribute) {
    return has_operand(s, index) ? known_ints(s, operand(s, index), attribute) : attribute_ints(s, attribute);
}

bool assume_equal(Site *s, Dim left, Dim right, bool usually) {
    Importer *importer = s->importer;
    Truth truth = dim_decide(s->arena, left, RELATION_EQUAL, right);
    if (truth != TRUTH_UNKNOWN || !site_ok(s)) return truth == TRUTH_ALWAYS;
    Dim difference = dim_sub(s->arena, left, right);
    int64_t value = 0;
    bool equal = usually;
    if (importer->has_examples && availability_of_dim(s, difference) != KNOWN_WHEN_RUNNING &&
        dim_evaluate(importer->env, difference, evaluate_symbol, &(Evaluation){importer, "an extent"},
                     &value))
        equal = value == 0;
    guard_relation(s, left, equal ? RELATION_EQUAL : RELATION_NOT_EQUAL, right,
                   equal ? "these extents were taken to be equal" : "these extents were taken to differ");
    return equal;
}

/* ---- Tensors as dimensions */

bool folded_dims(Site *s, Value *value, Dims *dims) {
    Dim few[MAX_KNOWN_DIMS];
    *dims = (Dims){0};
    if (!site_ok(s)) return true;
    int count = value_as_dims(value, few, MAX_KNOWN_DIMS);
    if (count >= 0)
        *dims = dims_joined(s->b, (Dims){few, count}, (Dims){0});
    else if (availability_of(s, value) == KNOWN_NOW)
        *dims = dims_of_ints(s->b, known_ints(s, value, "a list of sizes"));
    else
        return false;
    return true;
}

static Dim bind_scalar(Site *s, Value *scalar) {
    Dim size = build_bind_size(s->b, scalar);
    const char *name = dim_symbol_name(size);
    const Node *last = s->b->block->last;
    if (name && last && last->op == OP_BIND_SIZE && strcmp(last->attrs->name, name) == 0)
        map_put_string(s->arena, &s->importer->bound_sizes, name, scalar);
    return size;
}

static Dims dims_in(Site *s, Value *value, const char *role) {
    Dims dims;
    if (folded_dims(s, value, &dims)) return dims;
    int64_t count = known_extent(s, dim_product(s->arena, dims_of(value)), role);
    if (count > MAX_BOUND_SIZES)
        site_refuse(s, "%s has over %d items that are not constants", role, MAX_BOUND_SIZES);
    Value *list = build_reshape(s->b, build_cast(s->b, value, TJ_INT64), DIMS(dim_const(count)));
    Dim *items = list ? ARENA_NEW(s->arena, Dim, count) : NULL;
    for (int i = 0; items && i < count; i++)
        items[i] = bind_scalar(s, build_index(s->b, list, 0, dim_const(i)));
    return site_ok(s) ? (Dims){items, (int)count} : (Dims){0};
}

Dims extents_in(Site *s, Value *value, const char *role) {
    Dims dims = dims_in(s, value, role);
    for (int i = 0; i < dims.count; i++)
        if (!site_require(s, !dim_is_const(dims.at[i]) || dims.at[i].constant >= 0,
                          "%s cannot be negative: %s", role, dims_label(dims).text))
            return (Dims){0};
    return dims;
}

Dim extent_in(Site *s, Value *value, const char *role) {
    Dims dims = extents_in(s, value, role);
    return require_length(s->b, role, dims.count, 1) ? dims.at[0] : dim_const(1);
}
