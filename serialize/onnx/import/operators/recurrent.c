/* RNN, GRU and LSTM, and ONNX Runtime's DynamicQuantizeLSTM. */
#include "serialize/onnx/import/operators/shared.h"

#include "ir/library/indexing.h"
#include "ir/library/recurrent.h"

#include <strings.h>

enum { INPUT_X, INPUT_W, INPUT_R, INPUT_BIAS, INPUT_LENGTHS, INPUT_H, INPUT_C, INPUT_PEEPHOLES };
/* Of a quantized layer. Each is followed by its zero point. */
enum { INPUT_W_SCALE = 8, INPUT_R_SCALE = 10 };

/* ---- Activations */

typedef struct NamedActivation {
    const char *name;
    int parameters;
    GateActivation defaults;
} NamedActivation;

static const NamedActivation activations[] = {
    {"Sigmoid", 0, {GATE_SIGMOID}},
    {"Tanh", 0, {GATE_TANH}},
    {"Relu", 0, {GATE_RELU}},
    {"LeakyRelu", 1, {GATE_LEAKY_RELU, 0.01F}},
    {"ThresholdedRelu", 1, {GATE_THRESHOLDED_RELU, 1}},
    {"Elu", 1, {GATE_ELU, 1}},
    {"HardSigmoid", 2, {GATE_HARD_SIGMOID, 0.2F, 0.5}},
    {"Affine", 2, {GATE_AFFINE, 1, 0}},
    {"ScaledTanh", 2, {GATE_SCALED_TANH, 1, 1}},
    {"Softsign", 0, {GATE_SOFTSIGN}},
    {"Softplus", 0, {GATE_SOFTPLUS}},
};

static const NamedActivation *activation_named(Site *s, ProtobufCBinaryData name) {
    for (int i = 0; i < COUNT_OF(activations); i++)
        if (strlen(activations[i].name) == name.len &&
            strncasecmp(activations[i].name, (char *)name.data, name.len) == 0)
            return &activations[i];
    site_refuse(s, "activation \"%.*s\" is not known", (int)min_int((int64_t)name.len, 60),
                name.len ? (char *)name.data : "");
    return activations;
}

/* The lists of parameters have items only for the activations that take them. */
static double next_parameter(const Array *list, int64_t *used, double absent) {
    return list && *used < list->count ? array_double(list, (*used)++) : absent;
}

static void read_activations(Site *s, RecurrentCell *cells, int directions) {
    static const int counts[] = {[CELL_RNN] = 1, [CELL_GRU] = 2, [CELL_LSTM] = 3};
    const Onnx__AttributeProto *names = find_attribute(s, "activations");
    const Array *alphas = attribute_array(s, "activation_alpha"),
                *betas = attribute_array(s, "activation_beta");
    int64_t used_alphas = 0, used_betas = 0;
    int each = counts[cells->kind], count = directions * each;
    if (!names || !site_require(s, names->n_strings >= (size_t)count, "there must be %d activations", count))
        return;
    for (int i = 0; i < count; i++) {
        const NamedActivation *named = activation_named(s, names->strings[i]);
        GateActivation *gate = &cells[i / each].activations[i % each];
        *gate = named->defaults;
        if (named->parameters > 0) gate->alpha = next_parameter(alphas, &used_alphas, gate->alpha);
        if (named->parameters > 1) gate->beta = next_parameter(betas, &used_betas, gate->beta);
    }
}

/* ---- Weights and states */

/* The part of an optional input that belongs to one of the directions. */
static Value *directed(Site *s, int index, int rank, int axis, int direction, int directions) {
    Value *x = optional_operand(s, index);
    if (!x || !require_rank(s->b, "a weight or state", x, rank, rank)) return NULL;
    require_size(s->b, dim_of(x, axis), RELATION_EQUAL, dim_const(directions),
                 "a weight or state must have a part for each direction");
    return build_index(s->b, x, axis, dim_const(direction));
}

static Value *gate_rows(Site *s, Value *x, Dim hidden, int first, int count) {
    return build_narrow(s->b, x, 0, dim_scale(s->arena, hidden, first), dim_scale(s->arena, hidden, count));
}

/* ONNX has a GRU's update gate before its reset gate, and an LSTM's output gate second instead of last. */
static Value *in_library_order(Site *s, CellKind kind, Value *x, Dim hidden) {
    if (kind == CELL_RNN) return x;
    Value *first = gate_rows(s, x, hidden, 0, 1), *second = gate_rows(s, x, hidden, 1, 1);
    Value *rest = gate_rows(s, x, hidden, 2, cell_gate_count(kind) - 2);
    return build_concat(s->b, kind == CELL_GRU ? VALUES(second, first, rest) : VALUES(first, rest, second),
                        0);
}

/* From one for each direction, or for each of its rows. */
static Value *row_parameters(Site *s, int index, int direction, Dim hidden) {
    Value *all = required_frozen_operand(s, index);
    if (!require_rank(s->b, "a scale or zero point", all, 1, 2)) return NULL;
    Value *own = build_index(s->b, all, 0, dim_const(direction));
    Dim rows = dim_scale(s->arena, hidden, cell_gate_count(CELL_LSTM));
    return in_library_order(s, CELL_LSTM, build_broadcast(s->b, own, DIMS(rows)), hidden);
}

static QuantizedRows read_quantized_rows(Site *s, int index, int direction, Dim hidden) {
    Value *scales = row_parameters(s, index, direction, hidden);
    return (QuantizedRows){scales, row_parameters(s, index + 1, direction, hidden), STEPS_ONNX};
}

/* Gives the hidden size. */
static Dim read_weights(Site *s, RecurrentCell *cell, int direction, int directions) {
    Builder *b = s->b;
    Value *input_weight = directed(s, INPUT_W, 3, 0, direction, directions);
    Value *hidden_weight = directed(s, INPUT_R, 3, 0, direction, directions);
    site_require(s, input_weight && hidden_weight, "the weights are missing");
    bool is_quantized = dtype_is(dtype_of(hidden_weight), DTYPE_INTEGER) && has_operand(s, INPUT_W_SCALE);
    if (is_quantized) {
        input_weight = build_swap_axes(b, input_weight, 0, 1);
        hidden_weight = build_swap_axes(b, hidden_weight, 0, 1);
        cell->input_rows = read_quantized_rows(s, INPUT_W_SCALE, direction, dim_of(hidden_weight, 1));
        cell->hidden_rows = read_quantized_rows(s, INPUT_R_SCALE, direction, dim_of(hidden_weight, 1));
    }
    int gates = cell_gate_count(cell->kind);
    Dim hidden = dim_of(hidden_weight, 1), rows = dim_scale(s->arena, hidden, gates);
    if (find_attribute(s, "hidden_size"))
        require_size(b, dim_const(attribute_int(s, "hidden_size", 0)), RELATION_EQUAL, hidden,
                     "hidden_size must be the last extent of R");
    require_size(b, dim_of(input_weight, 0), RELATION_EQUAL, rows,
                 "W must have a row for each gate and hidden unit");
    require_size(b, dim_of(hidden_weight, 0), RELATION_EQUAL, rows,
                 "R must have a row for each gate and hidden unit");
    cell->input_weight = in_library_order(s, cell->kind, input_weight, hidden);
    cell->hidden_weight = in_library_order(s, cell->kind, hidden_weight, hidden);
    Value *biases = directed(s, INPUT_BIAS, 2, 0, direction, directions);
    if (biases && require_shape(b, "a direction's B", biases, DIMS(dim_scale(s->arena, rows, 2)))) {
        cell->input_bias = in_library_order(s, cell->kind, gate_rows(s, biases, hidden, 0, gates), hidden);
        cell->hidden_bias =
            in_library_order(s, cell->kind, gate_rows(s, biases, hidden, gates, gates), hidden);
    }
    /* The candidate, which comes last, has no peephole. */
    Value *peepholes = directed(s, INPUT_PEEPHOLES, 2, 0, direction, directions);
    if (peepholes && require_shape(b, "a direction's P", peepholes, DIMS(dim_sub(s->arena, rows, hidden))))
        cell->peepholes = in_library_order(
            s, cell->kind, build_pad_axis(b, peepholes, 0, dim_const(0), hidden, NULL), hidden);
    return hidden;
}

/* An empty sequence has no last state, and gives zeros for it. */
static Value *unless_empty(Site *s, Value *state, Dim time, Value *lengths) {
    Builder *b = s->b;
    if (!lengths && dim_decide(s->arena, time, RELATION_EQUAL, dim_const(0)) == TRUTH_NEVER) return state;
    Value *length = lengths ? build_along_axis(b, lengths, 0, 2) : build_size(b, time);
    return build_masked(b, build_with(b, OP_NOT_EQUAL, length, 0), state);
}

static RecurrentCell read_options(Site *s, CellKind kind) {
    double clip = attribute_real(s, "clip", INFINITY);
    site_require(s, clip > 0, "clip must be positive");
    return (RecurrentCell){kind, .clip = clip < INFINITY ? clip : 0,
                           .coupled = attribute_int(s, "input_forget", 0),
                           .resets_first = !attribute_int(s, "linear_before_reset", 0)};
}

Value *translate_recurrent(Site *s) {
    enum { FORWARD, REVERSE, BIDIRECTIONAL };
    CellKind kind = (CellKind)s->variant;
    Builder *b = s->b;
    int way = attribute_choice(s, "direction", CHOICES("forward", "reverse", "bidirectional"));
    int directions = way == BIDIRECTIONAL ? 2 : 1, batch_first = attribute_int(s, "layout", 0) != 0;
    Value *x = operand(s, INPUT_X), *lengths = optional_operand(s, INPUT_LENGTHS);
    if (!require_rank(b, "the input", x, 3, 3)) return NULL;
    if (batch_first) x = build_swap_axes(b, x, 0, 1);
    Dim time = dim_of(x, 0), batch = dim_of(x, 1);
    if (lengths) lengths = build_checked_lengths(b, lengths, batch, time);
    RecurrentCell cells[2];
    cells[0] = cells[1] = read_options(s, kind);
    read_activations(s, cells, directions);

    Direction own[2] = {0};
    for (int d = 0; d < directions && site_ok(s); d++) {
        Dim hidden = read_weights(s, &cells[d], d, directions);
        for (int i = 0; i < cell_state_count(kind); i++)
            own[d].states[i] = has_operand(s, INPUT_H + i)
                                   ? directed(s, INPUT_H + i, 3, batch_first, d, directions)
                                   : build_full(b, dtype_of(x), DIMS(batch, hidden), 0);
    }
    if (way == BIDIRECTIONAL)
        build_bidirectional_layer(b, cells, x, own, lengths);
    else
        own->every = build_recurrent_layer(b, cells, x, own->states, way == REVERSE, lengths);

    Value *every[2] = {own[0].every, own[1].every}, *last[MOST_STATES][2] = {{0}};
    for (int d = 0; d < directions; d++)
        for (int i = 0; i < cell_state_count(kind); i++)
            last[i][d] = has_operand(s, INPUT_H + i) ? unless_empty(s, own[d].states[i], time, lengths)
                                                     : own[d].states[i];
    for (int i = 0; i < cell_state_count(kind); i++)
        set_output(s, 1 + i, build_stack(b, (Values){last[i], directions}, batch_first));
    Value *y = build_stack(b, (Values){every, directions}, 1);
    return batch_first ? build_move_axis(b, y, 2, 0) : y;
}
