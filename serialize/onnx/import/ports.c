/* The graph's inputs: arguments, typed by the model and by the caller's options, and weights. */
#include "serialize/onnx/import/importer.h"

#include "ir/rewrite.h"

Value *add_port(Importer *importer, PortKind kind, const char *name, const Type *type, PortSource source) {
    if (env_failed(importer->env) || !VEC_PUSH(&importer->arena, &importer->sources, source)) return NULL;
    return graph_add_input(importer->graph, kind, name, type);
}

/* ---- Arguments */

typedef struct Argument {
    const char *name;
    const Onnx__ValueInfoProto *declared;
    bool has_default; /* an initializer, which is an argument only if the options name it */
    const ImportArgument *given;
} Argument;

/* What the arguments say about the name of a dimension. Some converters write one name on axes that have
 * nothing to do with each other, and ONNX Runtime lets them. So a name ties its axes together only until
 * arguments contradict it. */
typedef struct NamedExtent {
    const Dim *fixed; /* by the type of some argument */
    int64_t extent;   /* of the first axis that has one, else -1 */
    bool contradicted;
    bool taken; /* some port has the name as a symbol */
} NamedExtent;

typedef struct Signature {
    Importer *importer;
    Argument *arguments;
    int count;
    Map extents; /* the name of a dimension -> NamedExtent */
} Signature;

static bool list_arguments(Signature *signature) {
    Importer *importer = signature->importer;
    const Onnx__GraphProto *graph = importer->proto->graph;
    Scope defaults = {0};
    signature->arguments = ARENA_NEW(&importer->arena, Argument, graph->n_input);
    if (!scope_add_initializers(importer, &defaults, graph)) return false;
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = onnx_string(graph->input[i]->name);
        signature->arguments[signature->count++] =
            (Argument){name, graph->input[i], map_get_string(&defaults.items, name) != NULL};
    }
    return true;
}

static bool match_argument(Signature *signature, const ImportArgument *given) {
    Env *env = signature->importer->env;
    for (int i = 0; i < signature->count; i++) {
        Argument *argument = &signature->arguments[i];
        if (given->name ? strcmp(given->name, argument->name) != 0 : argument->given || argument->has_default)
            continue;
        if (argument->given)
            return env_fail(env, TJ_ERROR_ARGUMENT, "input \"%.200s\" is given twice", given->name);
        argument->given = given;
        return true;
    }
    if (given->name)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the model has no input \"%.200s\"", given->name);
    return env_fail(env, TJ_ERROR_ARGUMENT, "more inputs are given than the model has");
}

static bool match_options(Signature *signature) {
    const ImportOptions *options = signature->importer->options;
    for (int named = 1; named >= 0; named--)
        for (int i = 0; i < options->argument_count; i++)
            if ((options->arguments[i].name != NULL) == named &&
                !match_argument(signature, &options->arguments[i]))
                return false;
    return true;
}

/* NULL for a fixed or nameless extent. Converters write these placeholders for extents that are unrelated. */
static const char *dimension_name(const Onnx__TensorShapeProto__Dimension *dimension) {
    static const char *const placeholders[] = {"", "?", "None", "-1"};
    for (int i = 0; i < COUNT_OF(placeholders); i++)
        if (strcmp(onnx_string(dimension->dim_param), placeholders[i]) == 0) return NULL;
    return dimension->has_dim_value ? NULL : dimension->dim_param;
}

static const Onnx__TensorShapeProto *declared_shape(const Argument *argument) {
    const Onnx__TypeProto *type = argument->declared->type;
    return type && type->tensor_type ? type->tensor_type->shape : NULL;
}

/* -1 if the caller does not tell. */
static int64_t given_extent(const ImportArgument *given, size_t rank, size_t axis) {
    if (given->example && (size_t)given->example->rank == rank) return given->example->shape[axis];
    bool is_fixed = given->type && (size_t)given->type->rank == rank && dim_is_const(given->type->dims[axis]);
    return is_fixed ? given->type->dims[axis].constant : -1;
}

/* An extent that the caller fixes in one argument is fixed wherever its name stands. Every name is reserved
 * before a nameless extent gets one. */
static void name_extents(Signature *signature, const Argument *argument) {
    Importer *importer = signature->importer;
    const Onnx__TensorShapeProto *shape = declared_shape(argument);
    ImportArgument given = argument->given ? *argument->given : (ImportArgument){0};
    for (size_t axis = 0; shape && axis < shape->n_dim; axis++) {
        const char *name = dimension_name(shape->dim[axis]);
        if (!name) continue;
        NamedExtent *named = map_get_string(&signature->extents, name);
        if (!named) {
            named = ARENA_KEEP(&importer->arena, (NamedExtent){.extent = -1});
            if (!named || !map_put_string(&importer->arena, &signature->extents, name, named)) return;
            map_put_string(&importer->graph->arena, &importer->graph->symbols, name, importer->graph);
        }
        int64_t extent = given_extent(&given, shape->n_dim, axis);
        if (named->extent < 0) named->extent = extent;
        if (extent >= 0 && extent != named->extent) named->contradicted = true;
        if (!named->fixed && given.type && (size_t)given.type->rank == shape->n_dim)
            named->fixed = &given.type->dims[axis];
    }
}

static Dim declared_extent(Signature *signature, const Onnx__TensorShapeProto__Dimension *dimension) {
    Importer *importer = signature->importer;
    const char *name = dimension_name(dimension);
    if (dimension->has_dim_value && dimension->dim_value >= 0) return dim_const(dimension->dim_value);
    NamedExtent *named = name ? map_get_string(&signature->extents, name) : NULL;
    if (!named) return graph_fresh_symbol(importer->graph, "n");
    if (named->contradicted) return graph_fresh_symbol(importer->graph, name);
    if (named->fixed && dim_is_const(*named->fixed)) return *named->fixed;
    /* A call that contradicts the name is to get an import of its own. */
    importer->report.used_examples |= named->taken;
    named->taken = true;
    return named->fixed ? *named->fixed : dim_symbol(&importer->arena, name);
}

/* A caller that copies the ports' names into its types cannot know that the examples contradict one. */
static void untie_contradicted(Signature *signature, const Type *declared, Type *type) {
    for (int axis = 0; axis < type->rank; axis++) {
        const char *name = dim_symbol_name(type->dims[axis]);
        const NamedExtent *named = name ? map_get_string(&signature->extents, name) : NULL;
        if (named && named->contradicted) type->dims[axis] = declared->dims[axis];
    }
}

static int rank_from_options(Signature *signature, const Argument *argument) {
    if (argument->given && argument->given->type) return argument->given->type->rank;
    if (argument->given && argument->given->example) return argument->given->example->rank;
    signature->importer->report.needs_examples = true;
    env_fail(signature->importer->env, TJ_ERROR_ARGUMENT,
             "the model leaves its rank open, so it must be given first");
    return 0;
}

static bool declared_type(Signature *signature, const Argument *argument, Type *type) {
    Importer *importer = signature->importer;
    const Onnx__TypeProto *declared = argument->declared->type;
    const Onnx__TensorShapeProto *shape = declared_shape(argument);
    if (!declared || !declared->tensor_type)
        return env_fail(importer->env, TJ_ERROR_UNSUPPORTED,
                        "it is not a tensor; sequences, maps and optionals "
                        "are not supported as inputs");
    if (!onnx_dtype(importer->env, declared->tensor_type->elem_type, &type->dtype)) return false;
    if (shape && shape->n_dim > TJ_MAX_RANK)
        return env_fail(importer->env, TJ_ERROR_LIMIT, "it has %zu axes, and at most %d are supported",
                        shape->n_dim, TJ_MAX_RANK);
    type->rank = shape ? (int)shape->n_dim : rank_from_options(signature, argument);
    for (int axis = 0; axis < type->rank; axis++)
        type->dims[axis] =
            shape ? declared_extent(signature, shape->dim[axis]) : graph_fresh_symbol(importer->graph, "n");
    return !env_failed(importer->env) && check_type_extents(importer->env, type);
}

static bool check_fit(Env *env, const Type *given, const Type *declared) {
    bool fits = given->dtype == declared->dtype && given->rank == declared->rank;
    for (int axis = 0; fits && axis < given->rank; axis++)
        fits = !dim_is_const(declared->dims[axis]) || dim_equal(given->dims[axis], declared->dims[axis]);
    return fits || env_fail(env, TJ_ERROR_ARGUMENT, "it is given as %s, and the model takes %s",
                            type_label(given).text, type_label(declared).text);
}

static void note_symbols(Importer *importer, const Type *type, const Array *example) {
    for (int axis = 0; axis < type->rank; axis++) {
        const char *name = dim_symbol_name(type->dims[axis]);
        if (!name) continue;
        map_put_string(&importer->arena, &importer->argument_symbols, name, importer);
        if (example) bindings_set(&importer->example_sizes, name, example->shape[axis]);
    }
}

static Value *add_argument(Signature *signature, const Argument *argument) {
    Importer *importer = signature->importer;
    ImportArgument given = argument->given ? *argument->given : (ImportArgument){0};
    Type type = {0}, shown = given.example ? type_of_array(given.example) : type;
    if (!declared_type(signature, argument, &type) ||
        (given.type && !check_fit(importer->env, given.type, &type)))
        return NULL;
    if (given.type) {
        Type declared = type;
        type = *given.type;
        untie_contradicted(signature, &declared, &type);
    }
    if (given.example && !check_fit(importer->env, &shown, &type)) return NULL;
    importer->has_examples &= given.example != NULL;
    note_symbols(importer, &type, given.example);
    return add_port(importer, PORT_ARGUMENT, argument->name, &type, (PortSource){.example = given.example});
}

bool add_arguments(Importer *importer, Scope *scope) {
    Signature *signature = &(Signature){importer};
    if (!list_arguments(signature) || !match_options(signature)) return false;
    for (int i = 0; i < signature->count; i++)
        name_extents(signature, &signature->arguments[i]);
    importer->has_examples = true;
    for (int i = 0; i < signature->count && !env_failed(importer->env); i++) {
        const Argument *argument = &signature->arguments[i];
        if (argument->has_default && !argument->given) continue;
        Item item = {.value = add_argument(signature, argument)};
        if (!item.value) return env_locate(importer->env, "input \"%.200s\"", argument->name);
        scope_define(importer, scope, argument->name, ARENA_KEEP(&importer->arena, item));
    }
    return !env_failed(importer->env);
}

/* ---- Weights */

static Value *constant_at_start(Graph *graph, Array *array) {
    Builder b = builder_at_end(graph, graph->body);
    b.before = graph->body->first;
    return build_constant(&b, array);
}

/* Two subgraphs may each have an initializer of one name. */
static const char *free_weight_name(Importer *importer, const char *wanted) {
    const char *name = *wanted ? wanted : "weight";
    for (int suffix = importer->sources.count; name && map_get_string(&importer->weight_names, name);
         suffix++)
        name = arena_format(&importer->arena, "%s.%d", wanted, suffix);
    return name && map_put_string(&importer->arena, &importer->weight_names, name, importer) ? name : NULL;
}

Value *initializer_value(Importer *importer, Initializer *initializer) {
    if (initializer->value) return initializer->value;
    Array *array = initializer->dense ? array_of_tensor(&importer->tensors, initializer->dense)
                                      : array_of_sparse_tensor(&importer->tensors, initializer->sparse);
    initializer->array = arena_adopt(&importer->arena, array);
    if (!initializer->array) {
        env_locate(importer->env, "initializer \"%.200s\"", initializer->name);
        return NULL;
    }
    bool is_float = dtype_is(array->dtype, DTYPE_FLOAT);
    if (!initializer->is_state && (array->count == 0 || (!is_float && array->count <= MAX_KNOWN_DIMS)))
        return initializer->value = constant_at_start(importer->graph, array);
    Type type = type_of_array(array);
    initializer->name = free_weight_name(importer, initializer->name);
    return initializer->value = add_port(importer, is_float ? PORT_PARAMETER : PORT_BUFFER, initializer->name,
                                         &type, (PortSource){initializer});
}

bool finish_weights(Importer *importer, Model *model) {
    Graph *graph = importer->graph;
    for (int i = 0; i < importer->sources.count && !env_failed(importer->env); i++) {
        const Initializer *initializer = importer->sources.at[i].initializer;
        Port *port = &graph->inputs.at[i];
        if (!initializer) continue;
        if (initializer->frozen) port->kind = PORT_BUFFER;
        Value *constant = initializer->baked ? constant_at_start(graph, initializer->array) : NULL;
        if (constant)
            value_replace(initializer->value, constant);
        else
            model_add_weight(model, port->name, port->kind, type_of(initializer->value), initializer->array);
    }
    if (env_failed(importer->env)) return false;
    graph_apply_replacements(graph);
    for (int i = importer->sources.count - 1; i >= 0; i--)
        if (importer->sources.at[i].initializer && importer->sources.at[i].initializer->baked)
            graph_remove_input(graph, i);
    return true;
}
