/* A script says nothing of its inputs' shapes, so which axes may vary is found out. The first recording
 * leaves every axis open. Its graph shows what the code requires of them: that one is 3, or that two are
 * equal. Those are fixed or joined, and it is recorded again. If it cannot be recorded with dynamic axes,
 * more are fixed. If it cannot be recorded even then, code after a branch on sizes is recorded for each of
 * its sides, and at last the numbers that the call is given decide its branches.
 *
 * The axes of state start fixed, and are opened when a call is seen to change them. One that grows starts
 * open from then on, also for graphs that only read it. */
#include "script/instance.h"

#include "serialize/equal.h"

enum { MOST_SPLITS_TRIED = 24 };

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

/* A buffer whose shape varies. */
typedef struct State {
    tj_tensor *buffer;
    int rank;
    Axis axes[TJ_MAX_RANK];
    bool was_opened[TJ_MAX_RANK];
    int64_t next[TJ_MAX_RANK]; /* of an opened axis: its extent after the example's call, or -1 */
} State;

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
    bool decides_control, could_decide_control;
    Splits splits;
    int splits_tried;
    VEC(State *) states;
    const Phase *phase; /* the one to record in */
    const Phase *next;  /* which the last recording left */
    bool only_sets_constants;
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

static void open_input_axes(Input *input) {
    for (int axis = 0; axis < input->type.rank; axis++) {
        int64_t extent = input->type.dims[axis].constant;
        /* An extent of one may be there to be broadcast, and a dynamic axis never is. */
        input->axes[axis] = (Axis){extent, !axis, !input->chooses || extent == 0 || (extent == 1 && axis)};
    }
}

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
        open_input_axes(input);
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

/* ---- State */

static State *state_of(const Search *search, const tj_tensor *buffer) {
    for (int i = 0; i < search->states.count; i++)
        if (search->states.at[i]->buffer == buffer) return search->states.at[i];
    return NULL;
}

static void open_state_axes(void *user, tj_tensor *buffer, Type *type) {
    Search *search = user;
    State *state = state_of(search, buffer);
    if (!state) {
        state = ARENA_KEEP(&search->arena, (State){buffer, type->rank});
        if (!state || !VEC_PUSH(&search->arena, &search->states, state)) return;
        const bool *grows = map_get_pointer(&search->script->growing_axes, buffer);
        for (int axis = 0; axis < type->rank; axis++) {
            int64_t extent = type->dims[axis].constant;
            state->was_opened[axis] = grows && grows[axis] && extent;
            state->axes[axis] = (Axis){extent, .fixed = !state->was_opened[axis]};
            state->next[axis] = -1;
        }
    }
    for (int axis = 0; axis < type->rank; axis++)
        type->dims[axis] = axis_dim(search, &state->axes[axis], "state", (int)search->axes_by_symbol.count);
}

/* Axes that change in step, as those of a layer's keys and values do, get one symbol. */
static void open_state_axis(Search *search, State *state, int axis, int64_t next) {
    Axis *own = &state->axes[axis];
    for (int i = 0; i < search->states.count && next >= 0; i++) {
        State *other = search->states.at[i];
        for (int j = 0; j < other->rank && !own->joined; j++)
            if (other->was_opened[j] && other->next[j] == next && other->axes[j].example == own->example)
                own->joined = representative(&other->axes[j]);
    }
    own->fixed = false;
    state->was_opened[axis] = search->learned = true;
    state->next[axis] = next;
}

static void note_growth(tj_script *script, const tj_tensor *buffer, int axis) {
    Arena *arena = &script->source.arena;
    bool *grows = map_get_pointer(&script->growing_axes, buffer);
    if (!grows) grows = ARENA_NEW(arena, bool, TJ_MAX_RANK);
    if (grows && map_put_pointer(arena, &script->growing_axes, buffer, grows)) grows[axis] = true;
}

static void learn_from_reshaping(Search *search, const Reshaping *reshaping, bool guards_numbers) {
    State *state = state_of(search, reshaping->buffer);
    for (int axis = 0; state && axis < state->rank; axis++) {
        int64_t next = -1;
        bool keeps_rank = reshaping->next.rank == state->rank;
        if (keeps_rank &&
            !recording_example_extent(search->script->context, reshaping->next.dims[axis], &next))
            next = -1;
        if (!state->was_opened[axis]) {
            if (state->axes[axis].example && state->axes[axis].example != next)
                open_state_axis(search, state, axis, next);
        } else if (guards_numbers && (!keeps_rank || dim_is_const(reshaping->next.dims[axis]))) {
            /* It takes few extents, which turn other calls away more cheaply than those guards. */
            fix_axis(search, &state->axes[axis]);
        } else if (keeps_rank && !representative(&state->axes[axis])->fixed &&
                   next != state->axes[axis].example) {
            note_growth(search->script, state->buffer, axis);
        }
    }
}

static void learn_from_attributes(Search *search, const Instance *instance) {
    const Attributes *attributes = &instance->attributes;
    if (attributes->only_adds_buffers) {
        search->phase = attributes->next;
        search->learned = true;
        return;
    }
    for (int i = 0; i < attributes->reshapings.count; i++)
        learn_from_reshaping(search, &attributes->reshapings.at[i], instance->eval.decided.count);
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
        Axis *earlier = (uintptr_t)first < (uintptr_t)second ? first : second;
        Axis *later = earlier == first ? second : first;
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
    for (int i = 0; i < search->states.count; i++)
        for (int axis = 0; axis < search->states.at[i]->rank; axis++)
            fix_axis(search, &search->states.at[i]->axes[axis]);
    if (search->learned) return true;
    VEC(Axis *) open = {0};
    for (int i = 0; i < search->count; i++)
        for (int axis = 0; axis < search->inputs[i].type.rank; axis++) {
            Axis *own = representative(&search->inputs[i].axes[axis]);
            if (!own->fixed) VEC_PUSH(&search->arena, &open, own);
        }
    fix_some(search, open.at, open.count, false);
    return search->learned;
}

/* A split that has only put the loss off moves out to the statement around it. */
static bool split_more(Search *search, const Evaluation *eval) {
    Split split = eval->lossy_branch;
    if (!split.statement || eval->split_failed || search->splits_tried++ >= MOST_SPLITS_TRIED) return false;
    bool has_been_tried = false;
    for (int i = 0; i < search->splits.count; i++)
        has_been_tried |= search->splits.at[i].statement == split.statement;
    if (has_been_tried) split.statement = eval->around_lossy_branch;
    /* The statements after it get other numbers. */
    while (search->splits.count && search->splits.at[search->splits.count - 1].statement > split.statement)
        search->splits.count--;
    split.condition.left = dim_copy(&search->arena, split.condition.left);
    split.condition.right = dim_copy(&search->arena, split.condition.right);
    return search->learned = split.statement && VEC_PUSH(&search->arena, &search->splits, split);
}

/* What was learned of the axes came from branches that are no longer recorded. */
static void start_deciding(Search *search) {
    for (int i = 0; i < search->count; i++)
        open_input_axes(&search->inputs[i]);
    search->states.count = search->splits.count = 0;
    search->axes_by_symbol = (Map){0};
    search->examples = (Bindings){.arena = &search->arena};
    search->wants_examples = false;
    search->decides_control = search->learned = true;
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
        instance.eval.splits = search->splits;
        instance.eval.decides_control = search->decides_control;
        instance.attributes = (Attributes){&instance.eval, search->phase, open_state_axes, search};
        outputs = instance_run(&instance, &(Feed){search->count, search->names, take_input, search});
    }
    search->could_decide_control |= instance.eval.could_decide_control;
    search->next = instance.attributes.next;
    search->only_sets_constants = instance.attributes.only_sets_constants;

    search->learned = false;
    /* Each further round would take as long to give up. */
    bool may_learn = opened && !instance.eval.exhausted;
    if (may_learn && graph) learn_from_block(search, graph->body);
    if (outputs && !search->learned) learn_from_attributes(search, &instance);
    if (may_learn && !outputs && !search->learned) fix_more(search);
    if (search->learned)
        search->splits.count = 0;
    else if (may_learn && !outputs && !split_more(search, &instance.eval) && search->could_decide_control &&
             !search->decides_control)
        start_deciding(search);
    instance_close(&instance);
    search->follows_examples = search->wants_examples;
    return recording_end(context, search->learned ? NULL : outputs);
}

/* Each round but the last learns something that cannot be learned again. */
static BoundGraph *record_until_settled(Search *search, Request *request) {
    Env *env = context_env(search->script->context);
    for (;;) {
        BoundGraph *bound = record(search, request);
        if (!search->learned || env_failed(&search->env) || env->error.status == TJ_ERROR_MEMORY)
            return bound;
        env_clear(env);
    }
}

static void accept_phase(BoundGraph *bound, const Phase *phase) {
    for (int i = 0; i < bound->phases.count; i++)
        if (bound->phases.at[i].module == bound->module) bound->phases.at[i].accepted[1] = phase;
}

/* Much code works a constant out on its first call, or notes that it has warned. Later calls then give the
 * very same graph, which need not be compiled twice. */
static bool serves_next_phase(Search *search, Request *request, const BoundGraph *bound) {
    Env *env = context_env(search->script->context);
    const Phase *next = search->phase = search->next;
    search->splits.count = search->splits_tried = 0;
    AUTO_RELEASE BoundGraph *later = record_until_settled(search, request);
    bool same = later && search->next == next && search->phase == next &&
                later->modes.count == bound->modes.count &&
                graphs_equal(env, bound->graph, later->graph, SAME_STRUCTURE, NULL);
    if (env->error.status != TJ_ERROR_MEMORY) env_clear(env);
    return same;
}

BoundGraph *script_specialize(tj_script *script, Request *request) {
    Env *env = context_env(script->context);
    Search search = {
        .env = {.allocator = env->allocator}, .script = script, .phase = module_phase(request->module)};
    search.arena.env = &search.env;
    search.examples.arena = &search.arena;
    request->report.used_examples = true;
    BoundGraph *bound =
        read_inputs(&search, &request->options) ? record_until_settled(&search, request) : NULL;
    if (bound && search.phase != module_phase(request->module))
        accept_phase(bound, search.phase);
    else if (bound && search.only_sets_constants && serves_next_phase(&search, request, bound))
        accept_phase(bound, search.phase);
    if (env_failed(&search.env)) env_pass_on(env, &search.env.error);
    if (env_failed(env)) {
        bound_graph_release(bound);
        bound = NULL;
    }
    arena_free(&search.arena);
    return bound;
}
