/* State objects. Copies share arrays, and whichever writes to a shared one copies it first. The state of a
 * function on the GPU stays there between calls. */
#include "tracer/function/state.h"

#include "support/integers.h"
#include "tracer/core/backends.h"
#include "tracer/module/tree.h"

#include <string.h>

enum { LEAST_CAPACITY = 256 };

typedef struct Cell {
    const tj_tensor *stands_for; /* a buffer of the module, or the context's random state; NULL if carried */
    Array *array;                /* NULL before the first call */
    Array *spare;                /* for a value that is written aside */
    int64_t length, growth;      /* of a growing cache: what it holds, and what the running call adds */
    Array length_view;
} Cell;

struct tj_state {
    tj_function *function;
    Env env; /* of the arena */
    Arena arena;
    atomic_bool is_running;
    bool has_begun; /* a call has succeeded, so the carried cells have values */
    bool is_seeded; /* the random cell has been started from `seed` */
    uint64_t seed;
    int64_t capacity;
    VEC(Cell) cells; /* first those of the function's carries, in their order */
    VEC(OwnPhase) phases;
    /* For the overload of the last call: the cell of each of its input and output slots, or -1. */
    const Overload *overload;
    VEC(int) slot_cells;
    bool replaces_packed_weight;
};

static bool pass_on_error(tj_state *state, Env *env) {
    env_pass_on(env, &state->env.error);
    env_clear(&state->env);
    return false;
}

/* ---- Which cell a port has */

static int find_cell(const tj_state *state, const tj_tensor *tensor) {
    for (int i = 0; tensor && i < state->cells.count; i++)
        if (state->cells.at[i].stands_for == tensor) return i;
    return -1;
}

static int cell_of_slot(const tj_state *state, const PortBinding *slot) {
    return slot->carry ? (int)(slot->carry - state->function->carries.at) : find_cell(state, slot->state);
}

static bool check_nothing_frozen(const tj_state *state, Env *env, const Overload *overload) {
    const BoundGraph *bound = overload->bound;
    for (int i = 0; i < bound->graph->inputs.count; i++)
        if (overload->frozen[i] && find_cell(state, bound->weights[i]) >= 0)
            return env_fail(
                env, TJ_ERROR_UNSUPPORTED,
                "one graph of the function updates \"%s\" and another only reads it, which with a "
                "state object needs live_weights",
                bound->graph->inputs.at[i].name);
    return true;
}

static bool has_cell_for_packed_weight(const tj_state *state, const Overload *overload) {
    const BoundGraph *bound = overload->bound;
    for (int i = 0; i < bound->graph->inputs.count; i++)
        if (overload->packed[i] && find_cell(state, bound->weights[i]) >= 0) return true;
    return false;
}

static void add_cell(tj_state *state, const tj_tensor *tensor) {
    if (tensor && find_cell(state, tensor) < 0) VEC_PUSH(&state->arena, &state->cells, (Cell){tensor});
}

static bool assign_cells(tj_state *state, Env *env, const Overload *overload) {
    if (state->overload == overload) return true;
    state->overload = NULL;
    for (int i = 0; i < overload->output_slot_count; i++)
        add_cell(state, overload->output_slots[i].state);
    /* What varies goes with the phase, so it must not follow the module even while it is only read. */
    for (int i = 0; i < overload->input_slot_count; i++)
        if (overload->input_slots[i].varying) add_cell(state, overload->input_slots[i].state);
    state->slot_cells.count = 0;
    for (int i = 0; i < overload->input_slot_count; i++)
        VEC_PUSH(&state->arena, &state->slot_cells, cell_of_slot(state, &overload->input_slots[i]));
    for (int i = 0; i < overload->output_slot_count; i++)
        VEC_PUSH(&state->arena, &state->slot_cells, cell_of_slot(state, &overload->output_slots[i]));
    if (env_failed(&state->env)) return pass_on_error(state, env);
    if (!check_nothing_frozen(state, env, overload)) return false;
    state->replaces_packed_weight = has_cell_for_packed_weight(state, overload);
    state->overload = overload;
    return true;
}

static Cell *input_cell(const tj_state *state, int slot) {
    int index = state->slot_cells.at[slot];
    return index < 0 ? NULL : &state->cells.at[index];
}

static Cell *output_cell(const tj_state *state, int slot) {
    return input_cell(state, state->overload->input_slot_count + slot);
}

static bool replace_array(Cell *cell, Array *array) {
    if (!array) return false;
    array_release(cell->array);
    cell->array = array;
    return true;
}

/* ---- Where an array lies. Arrays are made, copied and enlarged on the host, which is rare, and then sent.
 */

/* The owner of an array on the GPU is only its memory. */
static bool is_unshared(const Array *array) {
    return array->device ? atomic_load(&array->shared.references) == 1 : array_is_private(array);
}

static bool bring_to_host(Env *env, Cell *cell) {
    return !cell->array || !cell->array->device || replace_array(cell, array_from_gpu(env, cell->array));
}

/* Without a spare there, the call would put the new value on the host. */
static bool keep_on_gpu(tj_context *context, Env *env, Cell *cell, bool needs_spare) {
    if (cell->array->device && (!needs_spare || (cell->spare && cell->spare->device))) return true;
    if (needs_spare) {
        if (!bring_to_host(env, cell)) return false;
        array_release(cell->spare);
        cell->spare = array_to_gpu(context, env, cell->array);
        if (!cell->spare) return false;
    }
    return replace_array(cell, array_to_gpu(context, env, cell->array));
}

/* ---- Buffers and the random counter */

static bool start_random(tj_state *state, Env *env, Cell *cell) {
    if (cell->array && state->is_seeded) return true;
    state->is_seeded =
        replace_array(cell, array_from(env, TJ_UINT64, 1, (int64_t[]){2}, (uint64_t[]){state->seed, 0}));
    return state->is_seeded;
}

/* The lock keeps out calls that update the module's own. */
static bool start_buffer(tj_context *context, Env *env, Cell *cell, tj_tensor *buffer) {
    if (cell->array) return true;
    pthread_mutex_lock(&context->lock);
    cell->array = array_retain(tensor_materialize(env, buffer));
    pthread_mutex_unlock(&context->lock);
    return cell->array != NULL;
}

static bool prepare_buffer(tj_state *state, Env *env, Cell *cell, const Overload *overload,
                           const PortBinding *slot) {
    tj_context *context = state->function->context;
    if (slot->state == context->random) return start_random(state, env, cell);
    if (!start_buffer(context, env, cell, slot->state)) return false;
    if (!overload_updates_in_place(state->function, overload, slot) || is_unshared(cell->array)) return true;
    return cell->array->device ? bring_to_host(env, cell) : replace_array(cell, array_copy(env, cell->array));
}

/* ---- Phases */

static OwnPhase *find_phase(const tj_state *state, const tj_module *module) {
    for (int i = 0; i < state->phases.count; i++)
        if (state->phases.at[i].module == module) return &state->phases.at[i];
    return NULL;
}

const Phase *state_phase(const tj_state *state, const tj_module *module) {
    const OwnPhase *own = find_phase(state, module);
    return own ? own->phase : module->phase;
}

static bool start_phases(tj_state *state, Env *env, const BoundGraph *bound) {
    for (int i = 0; i < bound->phases.count; i++) {
        tj_module *module = bound->phases.at[i].module;
        if (!find_phase(state, module) &&
            !VEC_PUSH(&state->arena, &state->phases, (OwnPhase){module, module->phase, module->phase}))
            return pass_on_error(state, env);
    }
    return true;
}

/* In the phase that the module had when this began, a buffer that it has no cell for held its first value. */
static bool check_can_start(const tj_state *state, Env *env, const Cell *cell) {
    for (int i = 0; !cell->array && cell->stands_for->version && i < state->phases.count; i++)
        if (state->phases.at[i].first != state->phases.at[i].module->phase)
            return env_fail(
                env, TJ_ERROR_UNSUPPORTED,
                "calls without a state object have changed the script's attributes since this one "
                "began, and it needs one of them; reset it, or give those calls one too");
    return true;
}

Map state_own_values(const tj_state *state, Arena *arena) {
    Map values = {0};
    for (int i = 0; i < state->cells.count; i++) {
        Array *array = state->cells.at[i].array;
        if (!state->cells.at[i].stands_for) continue;
        if (array && array->device) array = arena_adopt(arena, array_from_gpu(arena->env, array));
        map_put_pointer(arena, &values, state->cells.at[i].stands_for, array);
    }
    for (int i = 0; i < state->phases.count; i++)
        map_put_pointer(arena, &values, state->phases.at[i].module, &state->phases.at[i]);
    return values;
}

/* ---- What is carried */

typedef struct CallerInputs {
    const Overload *overload;
    const CallArrays *frame;
} CallerInputs;

static bool look_up_extent(void *user, const char *name, Dim *value) {
    const CallerInputs *given = user;
    for (int i = 0; i < given->overload->input_count; i++) {
        const tj_port *port = &given->overload->inputs[i];
        for (int axis = 0; axis < port->rank; axis++) {
            if (!port->axis_names[axis] || strcmp(port->axis_names[axis], name) != 0) continue;
            *value = dim_const(given->frame->views[i].shape[axis]);
            return true;
        }
    }
    return false;
}

/* Sizes of the state are about to be read from them. */
static bool check_caller_inputs(Env *env, CallerInputs given) {
    for (int i = 0; i < given.overload->input_count; i++) {
        const tj_port *port = &given.overload->inputs[i];
        const Array *view = &given.frame->views[i];
        if (port_accepts(port, view->dtype, view->rank, view->shape)) continue;
        const Graph *graph = given.overload->bound->graph;
        const Value *input = graph->body->parameters.at[ports_find(&graph->inputs, true, port->name)];
        return env_fail(env, TJ_ERROR_ARGUMENT, "input \"%s\" is %s, but must be %s", port->name,
                        array_label(view).text, type_label(type_of(input)).text);
    }
    return true;
}

static void first_shape(const Type *type, CallerInputs given, int64_t *shape) {
    for (int axis = 0; axis < type->rank; axis++) {
        Dim extent = type->dims[axis];
        const char *name = dim_symbol_name(extent);
        if (name) look_up_extent(&given, name, &extent);
        shape[axis] = dim_is_const(extent) ? extent.constant : 0;
    }
}

static void copy_used_part(Array *to, const Array *from, int axis, int64_t length) {
    if (!length || !from->count) return;
    size_t step = tj_dtype_size(from->dtype);
    for (int i = axis + 1; i < from->rank; i++)
        step *= (size_t)from->shape[i];
    size_t from_line = step * (size_t)from->shape[axis], to_line = step * (size_t)to->shape[axis];
    for (size_t line = 0; line < array_bytes(from) / from_line; line++)
        memcpy((char *)to->data + line * to_line, (const char *)from->data + line * from_line,
               step * (size_t)length);
}

/* `shape` is the cache's but for its growing axis. */
static bool make_room(const tj_state *state, Env *env, Cell *cell, tj_dtype dtype, int rank, int64_t *shape,
                      int axis) {
    int64_t needed, room = shape[axis] = cell->array ? cell->array->shape[axis] : 0;
    if (!checked_add(cell->length, cell->growth, &needed))
        return env_fail(env, TJ_ERROR_LIMIT, "a cache would be too long");
    if (cell->array && needed <= room && is_unshared(cell->array) &&
        array_has_shape(cell->array, dtype, rank, shape))
        return true;
    room = max_int(room, state->capacity ? state->capacity : LEAST_CAPACITY);
    while (room < needed)
        room = room > INT64_MAX / 2 ? needed : 2 * room;
    shape[axis] = room;
    if (cell->length && !bring_to_host(env, cell)) return false;
    Array *roomier = array_new(env, dtype, rank, shape);
    if (roomier && cell->array) copy_used_part(roomier, cell->array, axis, cell->length);
    return replace_array(cell, roomier);
}

static bool prepare_carried(tj_state *state, Env *env, Cell *cell, const Carry *carry, CallerInputs given) {
    const Graph *graph = given.overload->bound->graph;
    const Type *type = type_of(graph->body->parameters.at[carry->input]);
    int64_t shape[TJ_MAX_RANK];
    if (state->has_begun)
        memcpy(shape, cell->array->shape, sizeof shape);
    else
        first_shape(type, given, shape);
    if (!carry_grows(carry))
        return state->has_begun || replace_array(cell, array_zeros(env, type->dtype, type->rank, shape));
    return dim_evaluate(env, carry_growth(graph, carry), look_up_extent, &given, &cell->growth) &&
           make_room(state, env, cell, type->dtype, type->rank, shape, carry->axis) &&
           array_borrow(&cell->length_view, env, TJ_UINT8, 2, (int64_t[]){cell->length, 0}, cell);
}

/* ---- A call */

static bool is_written_in_place(const tj_state *state, const Overload *overload, const PortBinding *slot) {
    return slot->carry ? carry_grows(slot->carry)
                       : overload_updates_in_place(state->function, overload, slot);
}

/* Whether this call's value is sure to have the shape of the last, so that the two can trade places. A
 * buffer that varies need not, as the next call looks at its spare before it uses that. */
static bool keeps_shape(const Overload *overload, const PortBinding *slot) {
    const Block *body = overload->bound->graph->body;
    return !slot->carry || type_equal(type_of(body->parameters.at[slot->carry->input]),
                                      type_of(body->results.at[slot->carry->output]));
}

bool state_bind(tj_state *state, Env *env, const Overload *overload, CallArrays *frame) {
    CallerInputs given = {overload, frame};
    if (!assign_cells(state, env, overload) || !start_phases(state, env, overload->bound)) return false;
    for (int i = 0; overload->has_varying_state && i < overload->input_slot_count; i++) {
        const PortBinding *slot = &overload->input_slots[i];
        if (slot->varying &&
            !(check_can_start(state, env, input_cell(state, i)) &&
              start_buffer(state->function->context, env, input_cell(state, i), slot->state)))
            return false;
    }
    if (state->function->carries.count && !check_caller_inputs(env, given)) return false;
    for (int i = 0; i < overload->output_slot_count; i++) {
        const PortBinding *slot = &overload->output_slots[i];
        Cell *cell = output_cell(state, i);
        if (!cell) continue;
        bool is_ready = slot->carry ? prepare_carried(state, env, cell, slot->carry, given)
                                    : prepare_buffer(state, env, cell, overload, slot);
        if (!is_ready) return false;
        bool in_place = is_written_in_place(state, overload, slot);
        bool has_one_shape = in_place || (!slot->reshapes && keeps_shape(overload, slot));
        if (state->function->options.device == TJ_CUDA && has_one_shape &&
            !keep_on_gpu(state->function->context, env, cell, !in_place))
            return false;
        frame->outputs[i] = in_place ? cell->array : cell->spare;
    }
    for (int i = 0; i < overload->input_slot_count; i++) {
        const PortBinding *slot = &overload->input_slots[i];
        Cell *cell = input_cell(state, i);
        if (cell && cell->array)
            frame->inputs[i] = slot->is_length ? &cell->length_view : cell->array;
        else if (slot->state)
            frame->inputs[i] = slot_array(slot);
    }
    return true;
}

bool state_replaces_packed_weight(const tj_state *state) {
    return state->replaces_packed_weight;
}

void state_commit(tj_state *state, const Overload *overload, const CallArrays *frame) {
    state->has_begun = true;
    for (int i = 0; i < overload->bound->phases.count; i++)
        find_phase(state, overload->bound->phases.at[i].module)->phase = overload->bound->phases.at[i].next;
    for (int i = 0; i < overload->output_slot_count; i++) {
        Cell *cell = output_cell(state, i);
        if (!cell) continue;
        cell->length += cell->growth;
        Array *old = cell->array;
        if (old == frame->outputs[i]) continue;
        cell->array = frame->outputs[i];
        if (cell->spare != cell->array) array_release(cell->spare);
        cell->spare = keeps_shape(overload, &overload->output_slots[i]) && is_unshared(old) ? old : NULL;
        if (!cell->spare) array_release(old);
    }
}

bool state_enter(tj_state *state, Env *env) {
    return !atomic_exchange(&state->is_running, true) ||
           env_fail(env, TJ_ERROR_ARGUMENT, "another call is running on this state object");
}

void state_leave(tj_state *state) {
    atomic_store(&state->is_running, false);
}

/* ---- Making and freeing */

static tj_state *state_new(Env *env, tj_function *function, int cell_count) {
    tj_state *state = env_failed(env) ? NULL : ENV_NEW(env, tj_state, 1);
    if (!state) return NULL;
    state->function = function;
    state->env.allocator = env->allocator;
    state->arena.env = &state->env;
    for (int i = 0; i < cell_count; i++)
        VEC_PUSH(&state->arena, &state->cells, (Cell){0});
    if (!env_failed(&state->env)) return state;
    pass_on_error(state, env);
    tj_state_free(state);
    return NULL;
}

tj_state *tj_state_new_with(tj_function *function, const tj_state_options *options) {
    Env env = {.allocator = function ? function->context->options.allocator : (tj_allocator){0}};
    tj_state_options chosen = {0};
    options_read(&env, &chosen, sizeof chosen, options);
    if (!function) env_fail(&env, TJ_ERROR_ARGUMENT, "tj_state_new needs a function");
    if (chosen.capacity < 0) env_fail(&env, TJ_ERROR_ARGUMENT, "the capacity must not be negative");
    tj_state *state = function ? state_new(&env, function, function->carries.count) : NULL;
    if (!state && chosen.error) *chosen.error = env.error;
    if (!state) return NULL;
    state->seed = chosen.seed;
    state->capacity = chosen.capacity;
    return state;
}

tj_state *tj_state_copy(const tj_state *state, tj_error *error) {
    Env env = {.allocator = state ? state->env.allocator : (tj_allocator){0}};
    if (!state) env_fail(&env, TJ_ERROR_ARGUMENT, "tj_state_copy needs a state object");
    tj_state *copy = state ? state_new(&env, state->function, state->cells.count) : NULL;
    if (!copy && error) *error = env.error;
    if (!copy) return NULL;
    copy->has_begun = state->has_begun;
    copy->is_seeded = state->is_seeded;
    copy->seed = state->seed;
    copy->capacity = state->capacity;
    for (int i = 0; i < state->cells.count; i++) {
        const Cell *cell = &state->cells.at[i];
        copy->cells.at[i] = (Cell){cell->stands_for, array_retain(cell->array), .length = cell->length};
    }
    for (int i = 0; i < state->phases.count; i++)
        VEC_PUSH(&copy->arena, &copy->phases, state->phases.at[i]);
    if (!env_failed(&copy->env)) return copy;
    if (error) *error = copy->env.error;
    tj_state_free(copy);
    return NULL;
}

static void empty_cell(Cell *cell) {
    array_release(cell->array);
    array_release(cell->spare);
    cell->array = cell->spare = NULL;
}

void tj_state_reset(tj_state *state) {
    if (!state) return;
    state->has_begun = false;
    state->phases.count = 0;
    Carries carries = state->function->carries;
    for (int i = 0; i < state->cells.count; i++) {
        state->cells.at[i].length = 0;
        if (i >= carries.count || !carry_grows(&carries.at[i])) empty_cell(&state->cells.at[i]);
    }
}

void tj_state_seed(tj_state *state, uint64_t seed) {
    if (!state) return;
    state->seed = seed;
    state->is_seeded = false;
}

void tj_state_free(tj_state *state) {
    if (!state) return;
    for (int i = 0; i < state->cells.count; i++)
        empty_cell(&state->cells.at[i]);
    arena_free(&state->arena);
    tj_allocator allocator = state->env.allocator;
    allocator_release(&allocator, state);
}

tj_function *tj_state_function(const tj_state *state) {
    return state ? state->function : NULL;
}

int64_t tj_state_length(const tj_state *state) {
    int64_t longest = 0;
    for (int i = 0; state && i < state->cells.count; i++)
        longest = max_int(longest, state->cells.at[i].length);
    return longest;
}
