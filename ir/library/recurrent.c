#include "ir/library/recurrent.h"

#include "ir/library/activations.h"
#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/lstm.h"

enum { GRU_RESET, GRU_UPDATE, GRU_CANDIDATE, GRU_GATES };

int cell_gate_count(CellKind kind) {
    static const int counts[] = {[CELL_RNN] = 1, [CELL_GRU] = GRU_GATES, [CELL_LSTM] = LSTM_GATES};
    return counts[kind];
}

int cell_state_count(CellKind kind) {
    return kind == CELL_LSTM ? 2 : 1;
}

static Dim hidden_size(const RecurrentCell *cell) {
    return dim_of(cell->projection ? cell->projection : cell->hidden_weight, -1);
}

/* ---- Activations */

static GateFunction function_of(const RecurrentCell *cell, int which) {
    if (cell->activations[which].function != GATE_USUAL) return cell->activations[which].function;
    return which == OF_GATES && cell->kind != CELL_RNN ? GATE_SIGMOID : GATE_TANH;
}

static Value *apply_activation(Builder *b, const RecurrentCell *cell, int which, Value *x) {
    double alpha = cell->activations[which].alpha, beta = cell->activations[which].beta;
    switch (function_of(cell, which)) {
    case GATE_SIGMOID: return build_unary(b, OP_SIGMOID, x);
    case GATE_RELU: return build_unary(b, OP_RELU, x);
    case GATE_LEAKY_RELU: return build(b, OP_LEAKY_RELU, VALUES(x), &(Attrs){.alpha = alpha});
    case GATE_THRESHOLDED_RELU: return build_threshold(b, x, build_like(b, x, alpha), build_like(b, x, 0));
    case GATE_ELU: return build(b, OP_ELU, VALUES(x), &(Attrs){.alpha = alpha});
    case GATE_HARD_SIGMOID:
        return build(b, OP_HARD_SIGMOID, VALUES(x), &(Attrs){.alpha = alpha, .beta = beta});
    case GATE_AFFINE: return build_with(b, OP_ADD, build_with(b, OP_MUL, x, alpha), beta);
    case GATE_SCALED_TANH:
        return build_with(b, OP_MUL, build_unary(b, OP_TANH, build_with(b, OP_MUL, x, beta)), alpha);
    case GATE_SOFTSIGN: return build_softsign(b, x);
    case GATE_SOFTPLUS: return build_unary(b, OP_SOFTPLUS, x);
    default: return build_unary(b, OP_TANH, x);
    }
}

static Value *activated(Builder *b, const RecurrentCell *cell, int which, Value *sums) {
    if (cell->clip > 0) sums = build_clamp_between(b, sums, -cell->clip, cell->clip);
    return apply_activation(b, cell, which, sums);
}

/* ---- One step. `fed` is the input's share of the gates, which a layer computes for all steps as one
 * product. */

/* `count` gates along an axis of x, which may be NULL. */
static Value *gates_of(Builder *b, const RecurrentCell *cell, Value *x, int axis, int first, int count) {
    if (!x) return NULL;
    Arena *arena = builder_arena(b);
    return build_narrow(b, x, axis, dim_scale(arena, hidden_size(cell), first),
                        dim_scale(arena, hidden_size(cell), count));
}

static Value *gate_of(Builder *b, const RecurrentCell *cell, Value *x, int gate) {
    return gates_of(b, cell, x, -1, gate, 1);
}

/* The weights of two directions are stacked, and so is x. */
static Value *weighted(Builder *b, Value *x, Value *weight, Value *bias) {
    if (rank_of(weight) == 2) return build(b, OP_LINEAR, VALUES(x, weight, bias), NULL);
    return build_add_present(b, build_matmul(b, x, build_swap_axes(b, weight, -1, -2)), bias);
}

static bool is_quantized(const RecurrentCell *cell) {
    return cell->hidden_rows.scales;
}

static Value *hidden_share(Builder *b, const RecurrentCell *cell, Value *h, int first, int count) {
    if (is_quantized(cell))
        return build_dynamic_linear(b, h, cell->hidden_weight, &cell->hidden_rows, cell->hidden_bias);
    Value *weight = gates_of(b, cell, cell->hidden_weight, -2, first, count);
    return weighted(b, h, weight, gates_of(b, cell, cell->hidden_bias, -1, first, count));
}

static Value *gru_gate(Builder *b, const RecurrentCell *cell, Value *fed, Value *shares, int gate) {
    Value *own = gate_of(b, cell, fed, gate);
    return activated(b, cell, OF_GATES, build_add(b, own, gate_of(b, cell, shares, gate)));
}

static Value *step_gru(Builder *b, const RecurrentCell *cell, Value *fed, Value *h) {
    Value *shares = hidden_share(b, cell, h, 0, cell->resets_first ? GRU_CANDIDATE : GRU_GATES);
    Value *reset = gru_gate(b, cell, fed, shares, GRU_RESET),
          *update = gru_gate(b, cell, fed, shares, GRU_UPDATE);
    Value *remembered = cell->resets_first ? hidden_share(b, cell, build_mul(b, reset, h), GRU_CANDIDATE, 1)
                                           : build_mul(b, reset, gate_of(b, cell, shares, GRU_CANDIDATE));
    Value *candidate =
        activated(b, cell, OF_CANDIDATE, build_add(b, gate_of(b, cell, fed, GRU_CANDIDATE), remembered));
    return build_add(b, candidate, build_mul(b, update, build_sub(b, h, candidate)));
}

static Value *activate_lstm(Builder *b, const void *cell, LstmPart part, Value *x) {
    if (part == LSTM_CELL_STATE) return apply_activation(b, cell, OF_CELL_STATE, x);
    return activated(b, cell, part == LSTM_CANDIDATE ? OF_CANDIDATE : OF_GATES, x);
}

static void step_lstm(Builder *b, const RecurrentCell *cell, Value *fed, Value *const *states, Value **next) {
    Value *sums = build_add(b, fed, hidden_share(b, cell, states[0], 0, LSTM_GATES));
    build_lstm_step(b, &(LstmStep){sums, cell->peepholes, cell->coupled, activate_lstm, cell}, states[1],
                    next);
    if (cell->projection) next[0] = weighted(b, next[0], cell->projection, NULL);
}

static void step_cell(Builder *b, const RecurrentCell *cell, Value *fed, Value *const *states, Value **next) {
    switch (cell->kind) {
    case CELL_RNN:
        next[0] = activated(b, cell, OF_GATES, build_add(b, fed, hidden_share(b, cell, states[0], 0, 1)));
        break;
    case CELL_GRU: next[0] = step_gru(b, cell, fed, states[0]); break;
    case CELL_LSTM: step_lstm(b, cell, fed, states, next); break;
    }
}

/* ---- Operands */

/* `operand` may be NULL. */
static void check_operand(Builder *b, const char *role, const Value *operand, const Value *x, Dims shape) {
    if (operand && require_shape(b, role, operand, shape))
        require(b, dtype_of(operand) == dtype_of(x), "%s is %s, but the input is %s", role,
                tj_dtype_name(dtype_of(operand)), tj_dtype_name(dtype_of(x)));
}

/* `batch` is what a state has before its features. Nothing broadcasts. */
static bool check_operands(Builder *b, const RecurrentCell *cell, const Value *x, Dims batch,
                           Value *const *states) {
    if (!require(b, dtype_is(dtype_of(x), DTYPE_FLOAT), "the input is %s, not floats",
                 type_label(type_of(x)).text) ||
        !require(b, cell->input_weight && cell->hidden_weight, "the weights are missing"))
        return false;
    Dim hidden = hidden_size(cell), shown = dim_of(cell->hidden_weight, 1);
    Dim rows = dim_scale(builder_arena(b), hidden, cell_gate_count(cell->kind));
    const Value *like_weights = is_quantized(cell) ? cell->hidden_weight : x;
    check_operand(b, "the hidden weight", cell->hidden_weight, like_weights, DIMS(rows, shown));
    check_operand(b, "the input weight", cell->input_weight, like_weights, DIMS(rows, dim_of(x, -1)));
    check_operand(b, "the input's bias", cell->input_bias, x, DIMS(rows));
    check_operand(b, "the hidden bias", cell->hidden_bias, x, DIMS(rows));
    check_operand(b, "the projection", cell->projection, x, DIMS(shown, hidden));
    check_operand(b, "the tensor of peepholes", cell->peepholes, x, DIMS(rows));
    check_operand(b, "the hidden state", states[0], x, dims_joined(b, batch, DIMS(shown)));
    if (cell->kind == CELL_LSTM)
        check_operand(b, "the cell state", states[1], x, dims_joined(b, batch, DIMS(hidden)));
    return builder_ok(b);
}

enum { CELL_WEIGHTS = 6 };

static Value **weight_of(RecurrentCell *cell, int which) {
    Value **weights[CELL_WEIGHTS] = {&cell->input_weight, &cell->hidden_weight, &cell->input_bias,
                                     &cell->hidden_bias,  &cell->projection,    &cell->peepholes};
    return weights[which];
}

static RecurrentCell widened_cell(Builder *b, RecurrentCell cell) {
    for (int i = 0; i < CELL_WEIGHTS; i++)
        *weight_of(&cell, i) = build_widened(b, *weight_of(&cell, i));
    return cell;
}

static void cast_states(Builder *b, CellKind kind, Value *const *from, tj_dtype dtype, Value **to) {
    for (int i = 0; i < cell_state_count(kind); i++)
        to[i] = build_cast(b, from[i], dtype);
}

static Value *input_share(Builder *b, const RecurrentCell *wide, Value *x) {
    if (is_quantized(wide))
        return build_dynamic_linear(b, x, wide->input_weight, &wide->input_rows, wide->input_bias);
    return weighted(b, build_widened(b, x), wide->input_weight, wide->input_bias);
}

void build_recurrent_step(Builder *b, const RecurrentCell *cell, Value *x, Value **states) {
    if (!require_rank(b, "the input", x, 1, TJ_MAX_RANK) ||
        !check_operands(b, cell, x, dims_between(dims_of(x), 0, rank_of(x) - 1), states))
        return;
    RecurrentCell wide = widened_cell(b, *cell);
    Value *before[MOST_STATES] = {0}, *after[MOST_STATES] = {0};
    cast_states(b, cell->kind, states, dtype_widened(dtype_of(x)), before);
    step_cell(b, &wide, input_share(b, &wide, x), before, after);
    cast_states(b, cell->kind, after, dtype_of(x), states);
}

/* ---- Layers */

typedef struct Sweep {
    RecurrentCell cell;
    Value *fed, *lengths;
    bool ends_together; /* the shorter samples start late, where they would otherwise end early */
} Sweep;

static Value *running_samples(Builder *b, const Sweep *sweep, Value *iteration) {
    Value *time = iteration;
    if (sweep->ends_together)
        time = build_sub(b, build_size(b, dim_offset(builder_arena(b), dim_of(sweep->fed, 0), -1)), time);
    return build_binary(b, OP_LESS, time, build_along_axis(b, sweep->lengths, 0, 2));
}

static void step_in_time(Builder *b, void *user, Value *iteration, Value *const *states, Value **results) {
    const Sweep *sweep = user;
    int count = cell_state_count(sweep->cell.kind);
    Value *running = sweep->lengths ? running_samples(b, sweep, iteration) : NULL;
    Value *before[MOST_STATES] = {states[0], count > 1 ? states[1] : NULL};
    /* The samples share a scale, which one that is not running must not change. */
    if (running && is_quantized(&sweep->cell)) before[0] = build_masked(b, running, before[0]);
    step_cell(b, &sweep->cell, build_take(b, sweep->fed, iteration, 0), before, results);
    results[count] = results[0];
    if (!running) return;
    for (int i = 0; i < count; i++)
        results[i] = build_select(b, running, results[i], states[i]);
    results[count] = build_masked(b, running, results[count]);
}

static Value *reversed_in_time(Builder *b, Value *x, Value *lengths) {
    return lengths ? build_reverse_prefixes(b, x, build_along_axis(b, lengths, 1, 3), 0)
                   : build_flip(b, x, 0);
}

/* What lies past a sequence's end may be anything, and a NaN there would reach the gradients of the weights.
 */
static Value *without_padding(Builder *b, Value *x, Value *lengths) {
    Value *times = build_iota_along(b, dim_of(x, 0), 0, 3);
    return build_masked(b, build_binary(b, OP_LESS, times, build_along_axis(b, lengths, 1, 3)), x);
}

/* Gives every h, and leaves the last states, all in the states' dtype. */
static Value *run_sweep(Builder *b, Sweep *sweep, Value **states) {
    tj_dtype dtype = dtype_of(states[0]);
    CellKind kind = sweep->cell.kind;
    int count = cell_state_count(kind);
    Value *first[MOST_STATES] = {0};
    cast_states(b, kind, states, dtype_widened(dtype), first);
    Node *loop =
        build_repeat(b, dim_of(sweep->fed, 0), (Values){first, count}, count + 1, step_in_time, sweep);
    if (!loop) return NULL;
    cast_states(b, kind, loop->results, dtype, states);
    return build_cast(b, loop->results[count], dtype);
}

static Value *layer_as_loop(Builder *b, const RecurrentCell *cell, Value *x, Value **states, bool reverse,
                            Value *lengths) {
    if (lengths) x = without_padding(b, x, lengths);
    if (reverse) x = build_flip(b, x, 0);
    Sweep sweep = {widened_cell(b, *cell), .lengths = lengths, .ends_together = reverse};
    sweep.fed = input_share(b, &sweep.cell, x);
    Value *every = run_sweep(b, &sweep, states);
    return reverse ? build_flip(b, every, 0) : every;
}

/* Whether the layer is the `lstm` op. */
static bool is_op(const RecurrentCell *cell, const Value *lengths) {
    bool usual_functions = function_of(cell, OF_GATES) == GATE_SIGMOID &&
                           function_of(cell, OF_CANDIDATE) == GATE_TANH &&
                           function_of(cell, OF_CELL_STATE) == GATE_TANH;
    bool has_extras =
        cell->projection || cell->peepholes || cell->clip > 0 || cell->coupled || is_quantized(cell);
    return cell->kind == CELL_LSTM && usual_functions && !has_extras && !lengths;
}

static Value *layer_as_op(Builder *b, const RecurrentCell *cell, Value *x, Value **states, bool reverse) {
    Value *bias = build_add_present(b, cell->input_bias, cell->hidden_bias);
    Node *node =
        build_node(b, OP_LSTM, VALUES(x, states[0], states[1], cell->input_weight, cell->hidden_weight, bias),
                   &(Attrs){.reverse = reverse});
    if (!node) return NULL;
    states[0] = node->results[1];
    states[1] = node->results[2];
    return node->results[0];
}

static bool check_layer(Builder *b, const RecurrentCell *cell, const Value *x, Value *const *states) {
    return require_rank(b, "the input", x, 3, 3) && check_operands(b, cell, x, DIMS(dim_of(x, 1)), states);
}

Value *build_recurrent_layer(Builder *b, const RecurrentCell *cell, Value *x, Value **states, bool reverse,
                             Value *lengths) {
    if (!check_layer(b, cell, x, states)) return NULL;
    if (is_op(cell, lengths)) return layer_as_op(b, cell, x, states, reverse);
    return layer_as_loop(b, cell, x, states, reverse, lengths);
}

/* ---- Both directions. As one loop they take half the steps, and two threads can each keep to one. */

static bool step_alike(RecurrentCell forward, RecurrentCell backward) {
    for (int i = 0; i < MOST_ACTIVATIONS; i++)
        if (function_of(&forward, i) != function_of(&backward, i) ||
            forward.activations[i].alpha != backward.activations[i].alpha ||
            forward.activations[i].beta != backward.activations[i].beta)
            return false;
    for (int i = 0; i < CELL_WEIGHTS; i++)
        if (!type_equal(type_of(*weight_of(&forward, i)), type_of(*weight_of(&backward, i)))) return false;
    return forward.kind == backward.kind && forward.clip == backward.clip &&
           forward.coupled == backward.coupled && forward.resets_first == backward.resets_first;
}

/* A vector becomes one row of each direction. */
static RecurrentCell stacked_cell(Builder *b, RecurrentCell forward, RecurrentCell backward) {
    for (int i = 0; i < CELL_WEIGHTS; i++) {
        Value **weight = weight_of(&forward, i);
        if (!*weight) continue;
        *weight = build_stack(b, VALUES(*weight, *weight_of(&backward, i)), 0);
        if (rank_of(*weight) == 2) *weight = build_unsqueeze(b, *weight, 1);
    }
    return widened_cell(b, forward);
}

static void directions_as_one_loop(Builder *b, const RecurrentCell *cells, Value *x, Direction *directions,
                                   Value *lengths) {
    int count = cell_state_count(cells->kind);
    if (lengths) x = without_padding(b, x, lengths);
    Value *both = build_stack(b, VALUES(x, reversed_in_time(b, x, lengths)), 0), *states[MOST_STATES] = {0};
    Sweep sweep = {stacked_cell(b, cells[0], cells[1]), .lengths = lengths};
    Value *fed = input_share(b, &sweep.cell, build_merge_axes(b, both, 1, 3));
    fed = build_reshape(b, fed, DIMS(dim_const(2), dim_of(x, 0), dim_of(x, 1), dim_of(fed, -1)));
    sweep.fed = build_swap_axes(b, fed, 0, 1);
    for (int i = 0; i < count; i++)
        states[i] = build_stack(b, VALUES(directions[0].states[i], directions[1].states[i]), 0);
    Value *every = run_sweep(b, &sweep, states);
    for (int d = 0; d < 2; d++) {
        directions[d].every = build_index(b, every, 1, dim_const(d));
        for (int i = 0; i < count; i++)
            directions[d].states[i] = build_index(b, states[i], 0, dim_const(d));
    }
    directions[1].every = reversed_in_time(b, directions[1].every, lengths);
}

void build_bidirectional_layer(Builder *b, const RecurrentCell *cells, Value *x, Direction *directions,
                               Value *lengths) {
    if (is_op(cells, lengths) || is_quantized(cells) || !step_alike(cells[0], cells[1])) {
        for (int d = 0; d < 2; d++)
            directions[d].every =
                build_recurrent_layer(b, &cells[d], x, directions[d].states, d == 1, lengths);
    } else if (check_layer(b, &cells[0], x, directions[0].states) &&
               check_layer(b, &cells[1], x, directions[1].states)) {
        directions_as_one_loop(b, cells, x, directions, lengths);
    }
}

/* ---- Stacks */

Value *build_recurrent_stack(Builder *b, const RecurrentStack *stack, Value *x, Value **states) {
    int count = stack->layers * stack->directions, state_count = cell_state_count(stack->cells->kind);
    Value **last[MOST_STATES] = {0};
    require_rank(b, "the input", x, 3, 3);
    for (int i = 0; i < state_count; i++) {
        require_rank(b, "a state", states[i], 3, 3);
        require_size(b, dim_of(states[i], 0), RELATION_EQUAL, dim_const(count),
                     "a state must have a part for each layer and direction");
        last[i] = ARENA_NEW(builder_arena(b), Value *, count);
    }
    if (stack->batch_first) x = build_swap_axes(b, x, 0, 1);
    for (int layer = 0; layer < stack->layers && builder_ok(b); layer++) {
        int first = layer * stack->directions;
        Direction own[2] = {0};
        if (layer && stack->dropouts) x = build_dropped(b, x, stack->dropouts[layer - 1]);
        for (int d = 0; d < stack->directions; d++)
            for (int i = 0; i < state_count; i++)
                own[d].states[i] = build_index(b, states[i], 0, dim_const(first + d));
        if (stack->directions == 2)
            build_bidirectional_layer(b, &stack->cells[first], x, own, stack->lengths);
        else
            own->every =
                build_recurrent_layer(b, &stack->cells[first], x, own->states, false, stack->lengths);
        for (int d = 0; d < stack->directions; d++)
            for (int i = 0; i < state_count; i++)
                last[i][first + d] = own[d].states[i];
        x = build_concat(b, (Values){(Value *[]){own[0].every, own[1].every}, stack->directions}, 2);
    }
    for (int i = 0; i < state_count && builder_ok(b); i++)
        states[i] = build_stack(b, (Values){last[i], count}, 0);
    return stack->batch_first ? build_swap_axes(b, x, 0, 1) : x;
}
