/* A script says nothing of its inputs' shapes, so which axes may vary is found out. The first recording
 * leaves every axis open. Its graph shows what the code requires of them: that one is 3, or that two are
 * equal. Those are fixed or joined, and it is recorded again. If it cannot be recorded with dynamic axes,
 * more are fixed. */
#include "script/instance.h"

typedef struct Axis {
    int64_t example;
    bool leading, fixed;
    struct Axis *joined; /* the one that stands for it, or NULL */
    const char *symbol;
} Axis;

typedef struct Input {
    const ImportArgument *argument;
    Type type; /* as given */
    Axis axes[TJ_MAX_RANK];
    bool chooses; /* the caller has not said which axes are open */
} Input;

typedef struct Search {
    Env env; /* its own, so that the graph of a failed recording can be studied */
    Arena arena;
    tj_script *script;
    Input *inputs;
    const char **names;
    int count;
    Map axes_by_symbol;
    Bindings examples;
    bool follows_examples; /* slices are assumed to be clamped as in the examples */
    bool wants_examples, learned;
    int depth;
} Search;

static Axis *representative(Axis *axis) {
    while (axis->joined)
        axis = axis->joined;
    return axis;
}

static void fix_axis(Search *search, Axis *axis) {
    axis = representative(axis);
    search->learned |= !axis->fixed;
    axis->fixed = true;
}

/* ---- Inputs */

static bool read_inputs(Search *search, const ImportOptions *options) {
    search->count = options->argument_count;
    search->inputs = ARENA_NEW(&search->arena, Input, search->count);
    search->names = ARENA_NEW(&search->arena, const char *, search->count);
    for (int i = 0; search->inputs && search->names && i < search->count; i++) {
        const ImportArgument *argument = &options->arguments[i];
        Input *input = &search->inputs[i];
        if (!argument->type && !argument->example)
            return env_fail(&search->env, TJ_ERROR_ARGUMENT, "input %d has no shape", i);
        *input = (Input){argument, argument->type ? *argument->type : type_of_array(argument->example)};
        input->chooses = type_is_static(&input->type);
        search->names[i] = argument->name;
        for (int axis = 0; axis < input->type.rank; axis++) {
            int64_t extent = input->type.dims[axis].constant;
            /* An extent of one may be there to be broadcast, and a dynamic axis never is. */
            input->axes[axis] =
                (Axis){extent, !axis, !input->chooses || extent == 0 || (extent == 1 && axis)};
        }
    }
    return !env_failed(&search->env);
}

static Dim axis_dim(Search *search, Axis *axis, const char *input, int place) {
    axis = representative(axis);
    if (axis->fixed) return dim_const(axis->example);
    if (!axis->symbol) {
        bool first = axis->leading && !map_get_string(&search->axes_by_symbol, "batch");
        axis->symbol = first ? "batch" : arena_format(&search->arena, "%s_%d", input, place);
        if (!axis->symbol) return dim_const(axis->example);
        map_put_string(&search->arena, &search->axes_by_symbol, axis->symbol, axis);
        bindings_set(&search->examples, axis->symbol, axis->example);
    }
    recording_hint(search->script->context, axis->symbol, axis->example);
    return dim_symbol(&search->arena, axis->symbol);
}

static tj_tensor *take_input(void *user, int index, const char *name) {
    Search *search = user;
    Input *input = &search->inputs[index];
    Type type = input->type;
    for (int axis = 0; input->chooses && axis < type.rank; axis++)
        type.dims[axis] = axis_dim(search, &input->axes[axis], name, axis);
    return recording_input(search->script->context, name, &type, input->argument->example);
}

/* ---- Learning from a graph */

typedef struct Mentions {
    Search *search;
    VEC(Axis *) axes;
} Mentions;

/* Stops at a symbol that is no input's. */
static bool mention(void *user, const char *symbol) {
    Mentions *mentions = user;
    Axis *axis = map_get_string(&mentions->search->axes_by_symbol, symbol);
    return axis && VEC_PUSH(&mentions->search->arena, &mentions->axes, axis);
}

static bool is_clamped(Dim dim) {
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++)
        for (int j = 0; j < dim.sum->terms[i].atom_count; j++) {
            const Atom *atom = dim.sum->terms[i].atoms[j];
            if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) return true;
            if (atom->kind != ATOM_SYMBOL && (is_clamped(atom->left) || is_clamped(atom->right))) return true;
        }
    return false;
}

/* The leading axes are the last to go. */
static void fix_some(Search *search, Axis *const *axes, int count, bool all) {
    bool any_inner = false;
    for (int i = 0; i < count; i++)
        any_inner |= !axes[i]->leading;
    for (int i = 0; i < count; i++)
        if (all || !any_inner || !axes[i]->leading) fix_axis(search, axes[i]);
}

static bool learn_requirement(void *user, Dim left, Relation relation, Dim right, const char *message) {
    (void)message;
    Search *search = user;
    Mentions mentions = {search};
    int64_t a, b;
    if (!dim_each_symbol(left, mention, &mentions) || !dim_each_symbol(right, mention, &mentions) ||
        !bindings_evaluate(&search->examples, left, &a) || !bindings_evaluate(&search->examples, right, &b))
        return true;
    bool holds = relation_holds(a, relation, b);
    /* A bound may fail for the examples in a branch that they do not take. */
    if (relation != RELATION_EQUAL && (holds || search->depth)) return true;
    if (holds && dim_symbol_name(left) && dim_symbol_name(right)) {
        Axis *first = representative(mentions.axes.at[0]), *second = representative(mentions.axes.at[1]);
        if (first == second) return true;
        Axis *earlier = first < second ? first : second, *later = first < second ? second : first;
        later->joined = earlier;
        earlier->fixed |= later->fixed;
        search->learned = true;
    } else if (holds && !search->follows_examples && (is_clamped(left) || is_clamped(right))) {
        search->wants_examples = search->learned = true;
    } else {
        fix_some(search, mentions.axes.at, mentions.axes.count, !holds);
    }
    return true;
}

static void learn_from_block(Search *search, const Block *block) {
    FOR_EACH_NODE (node, block) {
        if (node->op == OP_GUARD_SIZE)
            learn_requirement(search, node->attrs->values.at[0], mode_relation(node->attrs->mode),
                              node->attrs->values.at[1], NULL);
        else if (!node->block_count)
            node_infer(
                node,
                &(Inference){.arena = &search->arena, .on_requirement = learn_requirement, .user = search});
        search->depth++;
        for (int i = 0; i < node->block_count; i++)
            learn_from_block(search, node->blocks[i]);
        search->depth--;
    }
}

/* After a failure that taught nothing. Returns whether any axis was still open. */
static bool fix_more(Search *search) {
    VEC(Axis *) open = {0};
    for (int i = 0; i < search->count; i++)
        for (int axis = 0; axis < search->inputs[i].type.rank; axis++) {
            Axis *own = representative(&search->inputs[i].axes[axis]);
            if (!own->fixed) VEC_PUSH(&search->arena, &open, own);
        }
    fix_some(search, open.at, open.count, false);
    return search->learned;
}

/* ---- Recording */

static bool needs_inputs(const Instance *instance) {
    const FunctionDef *function = instance->function;
    int first = instance->self.kind && !function->is_static;
    return function->parameters.count > first;
}

static BoundGraph *record(Search *search, Request *request) {
    tj_context *context = search->script->context;
    if (!recording_begin(request->module, request->method ? request->method : "forward")) return NULL;
    recording_allow_input_writes(context);
    const Graph *graph = tracer_builder(context)->graph;
    Instance instance;
    tj_tensor *outputs = NULL;
    bool opened = instance_open(&instance, search->script, request->module, request->method);
    if (opened && !search->count && needs_inputs(&instance)) {
        request->report.needs_examples = true;
        instance.eval.place.source = NULL;
        env_fail(context_env(context), TJ_ERROR_ARGUMENT,
                 "%s does not state the shapes of its inputs; give inputs, or shapes for them",
                 instance.function->name);
    } else if (opened) {
        instance.eval.examples = search->follows_examples ? &search->examples : NULL;
        outputs = instance_run(&instance, &(Feed){search->count, search->names, take_input, search});
    }
    instance_close(&instance);

    search->learned = false;
    /* Each further round would take as long to give up. */
    bool may_learn = opened && !instance.eval.exhausted;
    if (may_learn && graph) learn_from_block(search, graph->body);
    if (may_learn && !outputs && !search->learned) fix_more(search);
    search->follows_examples = search->wants_examples;
    return recording_end(context, search->learned ? NULL : outputs);
}

BoundGraph *script_specialize(tj_script *script, Request *request) {
    Env *env = context_env(script->context);
    Search search = {.env = {.allocator = env->allocator}, .script = script};
    search.arena.env = &search.env;
    search.examples.arena = &search.arena;
    request->report.used_examples = true;
    BoundGraph *bound = NULL;
    /* Each round but the last fixes or joins an axis, or starts to follow the examples. */
    for (bool again = read_inputs(&search, &request->options); again;) {
        bound = record(&search, request);
        again = search.learned && !env_failed(&search.env) && env->error.status != TJ_ERROR_MEMORY;
        if (again) env_clear(env);
    }
    if (env_failed(&search.env)) {
        env_pass_on(env, &search.env.error);
        bound_graph_release(bound);
        bound = NULL;
    }
    arena_free(&search.arena);
    return bound;
}
