/* Recurrent cells and layers, and attention. */
#include "ir/library/attention.h"
#include "ir/library/checks.h"
#include "ir/library/recurrent.h"
#include "script/aten/formulas.h"

#include <string.h>

static Dropout draw_dropout(Evaluation *eval, Builder *b, double probability) {
    Dropout dropout = {probability};
    if (require(b, probability >= 0 && probability <= 1,
                "the probability of dropout must be from 0 to 1, not %g", probability) &&
        probability > 0)
        dropout.draw = tracer_draw(eval->context);
    return dropout;
}

/* ---- Recurrent cells and layers */

/* "lstm", "gru", "relu" or "tanh". */
static RecurrentCell cell_named(const char *name) {
    if (strcmp(name, "lstm") == 0) return (RecurrentCell){CELL_LSTM};
    if (strcmp(name, "gru") == 0) return (RecurrentCell){CELL_GRU};
    return (RecurrentCell){CELL_RNN, .activations = {{strcmp(name, "relu") == 0 ? GATE_RELU : GATE_TANH}}};
}

static Values recurrent_operands(Evaluation *eval, Values values) {
    return tracer_operands(eval->context, OP_LSTM, NULL, values);
}

static bool read_states(Evaluation *eval, Builder *b, Item item, CellKind kind, Value **states) {
    Values given = recurrent_operands(eval, as_values(eval, item));
    if (!require_length(b, "the list of states", given.count, cell_state_count(kind))) return false;
    for (int i = 0; i < given.count; i++)
        states[i] = given.at[i];
    return true;
}

/* From [scales, zero points, whether the range is reduced]. */
static QuantizedRows as_quantized_rows(Evaluation *eval, Item item) {
    const Item *at = items_of(item).at;
    QuantizedRows rows = {as_value(eval, at[0])};
    rows.zero_points = as_value(eval, at[1]);
    rows.steps = as_bool(eval, at[2]) ? STEPS_REDUCED : STEPS_TORCH;
    return rows;
}

/* From None, or such rows for the two weights of each cell. */
static void read_quantization(Evaluation *eval, Builder *b, Item item, RecurrentCell *cells, int count) {
    if (item.kind == ITEM_NONE || !builder_ok(b) ||
        !require_length(b, "the list of packed weights", items_of(item).count, 2 * count))
        return;
    const Item *rows = items_of(item).at;
    for (int i = 0; i < count; i++) {
        cells[i].input_rows = as_quantized_rows(eval, *rows++);
        cells[i].hidden_rows = as_quantized_rows(eval, *rows++);
    }
}

/* (x, codes, rows, bias or None) */
FORMULA(dynamic_linear) {
    Value *x = as_value(eval, at[0]), *codes = as_value(eval, at[1]);
    QuantizedRows rows = as_quantized_rows(eval, at[2]);
    return build_dynamic_linear(b, x, codes, &rows, as_value(eval, at[3]));
}

/* (kind, x, states, [w_ih, w_hh, b_ih or None, b_hh or None], quantization) */
FORMULA(step) {
    RecurrentCell cell = cell_named(as_string(eval, at[0]));
    Value *x = tracer_operand(eval->context, OP_LSTM, as_value(eval, at[1])), *states[MOST_STATES] = {0};
    Values weights = recurrent_operands(eval, as_values(eval, at[3]));
    if (!read_states(eval, b, at[2], cell.kind, states)) return NULL;
    cell.input_weight = weights.at[0];
    cell.hidden_weight = weights.at[1];
    cell.input_bias = weights.at[2];
    cell.hidden_bias = weights.at[3];
    read_quantization(eval, b, at[4], &cell, 1);
    build_recurrent_step(b, &cell, x, states);
    others[0] = states[1];
    return states[0];
}

/* PyTorch lists for each layer and direction two weights, two biases if it has them, and any projection. */
static RecurrentCell *read_cells(Builder *b, RecurrentCell like, Values weights, bool has_biases,
                                 int64_t layers, int directions) {
    if (!require(b, layers > 0 && layers <= weights.count, "%d weights do not make %lld layers",
                 weights.count, (long long)layers))
        return NULL;
    int count = (int)layers * directions, plain = has_biases ? 4 : 2, each = weights.count / count;
    bool projects = like.kind == CELL_LSTM && each == plain + 1;
    RecurrentCell *cells = ARENA_NEW(builder_arena(b), RecurrentCell, count);
    if (!require_length(b, "the list of weights", weights.count, count * (plain + projects))) return NULL;
    for (int i = 0; i < count; i++) {
        Value *const *own = &weights.at[(size_t)i * each];
        cells[i] = like;
        cells[i].input_weight = own[0];
        cells[i].hidden_weight = own[1];
        cells[i].input_bias = has_biases ? own[2] : NULL;
        cells[i].hidden_bias = has_biases ? own[3] : NULL;
        cells[i].projection = projects ? own[plain] : NULL;
    }
    return cells;
}

/* (kind, x, states, weights, has_biases, layers, dropout, train, bidirectional, batch_first, lengths or None,
 * quantization) */
FORMULA(layers) {
    RecurrentCell like = cell_named(as_string(eval, at[0]));
    Value *x = tracer_operand(eval->context, OP_LSTM, as_value(eval, at[1])), *states[MOST_STATES] = {0};
    Values weights = recurrent_operands(eval, as_values(eval, at[3]));
    int64_t count = as_int(eval, at[5]);
    RecurrentStack stack = {.directions = as_bool(eval, at[8]) ? 2 : 1, .batch_first = as_bool(eval, at[9])};
    RecurrentCell *cells = read_cells(b, like, weights, as_bool(eval, at[4]), count, stack.directions);
    if (!read_states(eval, b, at[2], like.kind, states)) return NULL;
    stack.cells = cells;
    stack.layers = (int)count;
    stack.lengths = as_value(eval, at[10]);
    read_quantization(eval, b, at[11], cells, stack.layers * stack.directions);
    double probability = as_real(eval, at[6]);
    if (count > 1 && probability != 0 && as_bool(eval, at[7])) {
        Dropout *dropouts = ARENA_NEW(builder_arena(b), Dropout, count - 1);
        for (int i = 0; dropouts && i < count - 1; i++)
            dropouts[i] = draw_dropout(eval, b, probability);
        stack.dropouts = dropouts;
    }
    Value *y = build_recurrent_stack(b, &stack, x, states);
    memcpy(others, states, sizeof states);
    return y;
}

/* ---- Attention */

/* (query, key, value, mask or None, scale or None, causal, dropout, grouped heads, NaN if no key is seen) */
static Attention read_attention(Evaluation *eval, Builder *b, const Item *at) {
    Value *given[4];
    for (int i = 0; i < COUNT_OF(given); i++)
        given[i] = as_value(eval, at[i]);
    Value *const *cast = tracer_operands(eval->context, OP_ATTENTION, NULL, (Values){given, 4}).at;
    Attention attention = {cast[0], cast[1], cast[2], cast[3], .causal = as_bool(eval, at[5])};
    attention.scale = at[4].kind == ITEM_NONE
                          ? attention_scale(tracer_fix_dim(eval->context, dim_of(cast[0], -1)))
                          : as_real(eval, at[4]);
    attention.blind_is_nan = as_bool(eval, at[8]);
    attention.dropout = draw_dropout(eval, b, as_real(eval, at[6]));
    if (as_bool(eval, at[7]) && require_rank(b, "a query with heads", attention.query, 3, TJ_MAX_RANK)) {
        attention.key = build_shared_heads(b, attention.key, dim_of(attention.query, -3));
        attention.value = build_shared_heads(b, attention.value, dim_of(attention.query, -3));
    }
    return attention;
}

FORMULA(attention) {
    Attention arguments = read_attention(eval, b, at);
    return build_attention(b, &arguments, NULL);
}

FORMULA(attention_with_weights) {
    Attention arguments = read_attention(eval, b, at);
    AttentionSteps steps = {0};
    Value *y = build_attention(b, &arguments, &steps);
    others[0] = build_cast(b, steps.weights, dtype_of(y));
    return y;
}

const Formula sequences_formulas[] = {
    {"_recurrent_cell", step, 5},
    {"_lstm_cell", step, 5, 1},
    {"_recurrent_layers", layers, 12, 1},
    {"_lstm", layers, 12, 2},
    {"_dynamic_linear", dynamic_linear, 4},
    {"_attention", attention, 9},
    {"_attention_with_weights", attention_with_weights, 9, 1},
    {0},
};
