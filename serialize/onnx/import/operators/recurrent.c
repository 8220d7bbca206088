/* RNN, GRU and LSTM. A plain LSTM is the graph's `lstm`. Everything else is a loop over time, with the
 * input's share of every step computed ahead as one product. */
#include "serialize/onnx/import/operators/shared.h"

#include <strings.h>

enum { INPUT_X, INPUT_W, INPUT_R, INPUT_BIAS, INPUT_LENGTHS, INPUT_H, INPUT_C, INPUT_PEEPHOLES };
enum { MAX_ACTIVATIONS = 3, MAX_STATES = 2 };

/* ---- Activations */

typedef struct Activation {
    const char *name;
    Op op; /* OP_COUNT for those that apply_activation spells out */
    int parameters;
    double alpha, beta;
} Activation;

enum { SIGMOID, TANH, AFFINE, THRESHOLDED_RELU, SCALED_TANH, SOFTSIGN };

static const Activation activations[] = {
    [SIGMOID] = {"Sigmoid", OP_SIGMOID},
    [TANH] = {"Tanh", OP_TANH},
    [AFFINE] = {"Affine", OP_COUNT, 2, 1, 0},
    [THRESHOLDED_RELU] = {"ThresholdedRelu", OP_COUNT, 1, 1},
    [SCALED_TANH] = {"ScaledTanh", OP_COUNT, 2, 1, 1},
    [SOFTSIGN] = {"Softsign", OP_COUNT},
    {"Relu", OP_RELU},
    {"LeakyRelu", OP_LEAKY_RELU, 1, 0.01F},
    {"HardSigmoid", OP_HARD_SIGMOID, 2, 0.2F, 0.5},
    {"Elu", OP_ELU, 1, 1},
    {"Softplus", OP_SOFTPLUS},
};

typedef struct Gate {
    int kind; /* a place in `activations` */
    double alpha, beta;
} Gate;

static Value *apply_activation(Builder *b, const Gate *gate, Value *x) {
    switch (gate->kind) {
    case AFFINE: return build_with(b, OP_ADD, build_with(b, OP_MUL, x, gate->alpha), gate->beta);
    case THRESHOLDED_RELU:
        return build_select(b, build_with(b, OP_LESS_EQUAL, x, gate->alpha), build_like(b, x, 0), x);
    case SCALED_TANH:
        return build_with(b, OP_MUL, build_unary(b, OP_TANH, build_with(b, OP_MUL, x, gate->beta)),
                          gate->alpha);
    case SOFTSIGN: return build_div(b, x, build_with(b, OP_ADD, build_unary(b, OP_ABS, x), 1));
    default:
        return build(b, activations[gate->kind].op, VALUES(x),
                     &(Attrs){.alpha = gate->alpha, .beta = gate->beta});
    }
}

static int activation_named(Site *s, ProtobufCBinaryData name) {
    for (int kind = 0; kind < COUNT_OF(activations); kind++)
        if (strlen(activations[kind].name) == name.len &&
            strncasecmp(activations[kind].name, (char *)name.data, name.len) == 0)
            return kind;
    site_refuse(s, "activation \"%.*s\" is not known", (int)min_int((int64_t)name.len, 60),
                name.len ? (char *)name.data : "");
    return TANH;
}

/* The lists of parameters have items only for the activations that take them. */
static double next_parameter(const Array *list, int64_t *used, double absent) {
    return list && *used < list->count ? array_double(list, (*used)++) : absent;
}

/* ---- One direction of one node */

typedef struct Layer Layer;

typedef struct Cell {
    int gates, states, activation_count;
    int default_activations[MAX_ACTIVATIONS];
    /* From the input's share of the gates and the states, to the next states. */
    void (*step)(Site *s, const Layer *layer, Value *input, Value *const *states, Value **next);
} Cell;

struct Layer {
    Site *site;
    const Cell *cell;
    Dim hidden;
    Gate gates[MAX_ACTIVATIONS];
    Value *input_weight, *hidden_weight;
    Value *input_bias, *hidden_bias, *peepholes, *lengths; /* these may be NULL */
    Value *projected;
};

/* `count` gates of the last axis, or with `axis` zero of a weight. */
static Value *gate_part(Site *s, const Layer *layer, Value *x, int axis, int first, int count) {
    if (!x) return NULL;
    return build_narrow(s->b, x, axis, dim_scale(s->arena, layer->hidden, first),
                        dim_scale(s->arena, layer->hidden, count));
}

static Value *activated(Site *s, const Layer *layer, int which, Value *x) {
    double clip = attribute_real(s, "clip", INFINITY);
    return apply_activation(s->b, &layer->gates[which],
                            clip < INFINITY ? build_clamp_between(s->b, x, -clip, clip) : x);
}

static Value *hidden_share(Site *s, const Layer *layer, Value *h, int first, int count) {
    Value *weight = gate_part(s, layer, layer->hidden_weight, 0, first, count);
    return build(s->b, OP_LINEAR, VALUES(h, weight, gate_part(s, layer, layer->hidden_bias, 0, first, count)),
                 NULL);
}

static void step_rnn(Site *s, const Layer *layer, Value *input, Value *const *states, Value **next) {
    next[0] = activated(s, layer, 0, build_add(s->b, input, hidden_share(s, layer, states[0], 0, 1)));
}

static void step_gru(Site *s, const Layer *layer, Value *input, Value *const *states, Value **next) {
    Builder *b = s->b;
    Value *h = states[0], *both = hidden_share(s, layer, h, 0, 2);
    both = activated(s, layer, 0, build_add(b, gate_part(s, layer, input, 1, 0, 2), both));
    Value *update = gate_part(s, layer, both, 1, 0, 1), *reset = gate_part(s, layer, both, 1, 1, 1);
    Value *remembered = attribute_int(s, "linear_before_reset", 0)
                            ? build_mul(b, reset, hidden_share(s, layer, h, 2, 1))
                            : hidden_share(s, layer, build_mul(b, reset, h), 2, 1);
    Value *candidate = activated(s, layer, 1, build_add(b, gate_part(s, layer, input, 1, 2, 1), remembered));
    next[0] = build_add(b, candidate, build_mul(b, update, build_sub(b, h, candidate)));
}

enum { GATE_INPUT, GATE_OUTPUT, GATE_FORGET, GATE_CELL };

static Value *lstm_gate(Site *s, const Layer *layer, Value *sums, int gate, Value *c) {
    Value *x = gate_part(s, layer, sums, 1, gate, 1);
    if (layer->peepholes)
        x = build_add(s->b, x, build_mul(s->b, c, gate_part(s, layer, layer->peepholes, 0, gate, 1)));
    return activated(s, layer, 0, x);
}

static void step_lstm(Site *s, const Layer *layer, Value *input, Value *const *states, Value **next) {
    Builder *b = s->b;
    Value *sums = build_add(b, input, hidden_share(s, layer, states[0], 0, 4)), *c = states[1];
    Value *admit = lstm_gate(s, layer, sums, GATE_INPUT, c);
    Value *keep = attribute_int(s, "input_forget", 0) ? build_from(b, OP_SUB, 1, admit)
                                                      : lstm_gate(s, layer, sums, GATE_FORGET, c);
    Value *added = build_mul(b, admit, activated(s, layer, 1, gate_part(s, layer, sums, 1, GATE_CELL, 1)));
    next[1] = build_add(b, build_mul(b, keep, c), added);
    Value *shown = lstm_gate(s, layer, sums, GATE_OUTPUT, next[1]);
    next[0] = build_mul(b, shown, apply_activation(b, &layer->gates[2], next[1]));
}

static const Cell rnn_cell = {1, 1, 1, {TANH}, step_rnn};
static const Cell gru_cell = {3, 1, 2, {SIGMOID, TANH}, step_gru};
static const Cell lstm_cell = {4, 2, 3, {SIGMOID, TANH, TANH}, step_lstm};

/* Past the end of its sequence, a sample keeps its states and gives zeros. */
static void step_in_time(Builder *b, void *user, Value *trip, Value *const *states, Value **results) {
    const Layer *layer = user;
    int count = layer->cell->states;
    layer->cell->step(layer->site, layer, build_take(b, layer->projected, trip, 0), states, results);
    results[count] = results[0];
    if (!layer->lengths) return;
    Value *running = build_binary(b, OP_LESS, trip, build_along_axis(b, layer->lengths, 0, 2));
    for (int i = 0; i <= count; i++)
        results[i] =
            build_select(b, running, results[i], i < count ? states[i] : build_like(b, results[i], 0));
}

static Value *reversed_in_time(Site *s, const Layer *layer, Value *x) {
    return layer->lengths ? reverse_prefixes(s, x, build_along_axis(s->b, layer->lengths, 1, 3), 0)
                          : build_flip(s->b, x, 0);
}

/* Both runners fill `results` with every h, and then the last states. */
static void run_as_loop(Site *s, Layer *layer, Value *x, Value *const *states, bool reverse,
                        Value **results) {
    int count = layer->cell->states;
    if (reverse) x = reversed_in_time(s, layer, x);
    layer->projected = build(s->b, OP_LINEAR, VALUES(x, layer->input_weight, layer->input_bias), NULL);
    Node *loop = build_repeat(s->b, dim_of(x, 0), (Values){states, count}, count + 1, step_in_time, layer);
    if (!loop) return;
    results[0] = reverse ? reversed_in_time(s, layer, loop->results[count]) : loop->results[count];
    for (int i = 0; i < count; i++)
        results[1 + i] = loop->results[i];
}

static Value *in_graph_order(Site *s, const Layer *layer, Value *x) {
    Value *admit = gate_part(s, layer, x, 0, GATE_INPUT, 1),
          *middle = gate_part(s, layer, x, 0, GATE_FORGET, 2);
    return build_concat(s->b, VALUES(admit, middle, gate_part(s, layer, x, 0, GATE_OUTPUT, 1)), 0);
}

static void run_as_lstm(Site *s, const Layer *layer, Value *x, Value *const *states, bool reverse,
                        Value **results) {
    Value *input_weight = in_graph_order(s, layer, layer->input_weight);
    Value *hidden_weight = in_graph_order(s, layer, layer->hidden_weight);
    Value *bias = layer->input_bias
                      ? in_graph_order(s, layer, build_add(s->b, layer->input_bias, layer->hidden_bias))
                      : NULL;
    Node *node = build_node(s->b, OP_LSTM, VALUES(x, states[0], states[1], input_weight, hidden_weight, bias),
                            &(Attrs){.reverse = reverse});
    for (int i = 0; node && i < node->result_count; i++)
        results[i] = node->results[i];
}

static bool is_plain_lstm(Site *s, const Layer *layer) {
    return layer->cell == &lstm_cell && !layer->peepholes && !layer->lengths && !find_attribute(s, "clip") &&
           !attribute_int(s, "input_forget", 0) && layer->gates[0].kind == SIGMOID &&
           layer->gates[1].kind == TANH && layer->gates[2].kind == TANH;
}

/* ---- Reading the node */

static void read_activations(Site *s, Layer *layers, int directions) {
    const Onnx__AttributeProto *names = find_attribute(s, "activations");
    const Array *alphas = attribute_array(s, "activation_alpha"),
                *betas = attribute_array(s, "activation_beta");
    const Cell *cell = layers->cell;
    int64_t used_alphas = 0, used_betas = 0;
    int count = directions * cell->activation_count;
    if (names && !site_require(s, names->n_strings >= (size_t)count, "there must be %d activations", count))
        return;
    for (int i = 0; i < count; i++) {
        int which = i % cell->activation_count;
        Gate *gate = &layers[i / cell->activation_count].gates[which];
        gate->kind = names ? activation_named(s, names->strings[i]) : cell->default_activations[which];
        const Activation *activation = &activations[gate->kind];
        if (activation->parameters > 0) gate->alpha = next_parameter(alphas, &used_alphas, activation->alpha);
        if (activation->parameters > 1) gate->beta = next_parameter(betas, &used_betas, activation->beta);
    }
}

/* The part of an optional input that belongs to one of the directions. */
static Value *directed(Site *s, int index, int rank, int axis, int direction, int directions) {
    Value *x = optional_operand(s, index);
    if (!x || !require_rank(s->b, "a weight or state", x, rank, rank)) return NULL;
    require_size(s->b, dim_of(x, axis), RELATION_EQUAL, dim_const(directions),
                 "a weight or state must have a part for each direction");
    return build_index(s->b, x, axis, dim_const(direction));
}

static Value *read_lengths(Site *s, const Value *x) {
    Builder *b = s->b;
    if (!has_operand(s, INPUT_LENGTHS)) return NULL;
    Value *lengths = build_cast(b, operand(s, INPUT_LENGTHS), TJ_INT64);
    Value *clamped =
        build(b, OP_CLAMP, VALUES(lengths, build_like(b, lengths, 0), build_size(b, dim_of(x, 0))), NULL);
    require_true(b, build_binary(b, OP_EQUAL, lengths, clamped),
                 "a sequence's length is negative, or past the end of the input");
    return lengths;
}

static void read_weights(Site *s, Layer *layer, int direction, int directions) {
    int gates = layer->cell->gates;
    layer->input_weight = directed(s, INPUT_W, 3, 0, direction, directions);
    layer->hidden_weight = directed(s, INPUT_R, 3, 0, direction, directions);
    layer->hidden = dim_of(layer->hidden_weight, 1);
    site_require(s, layer->input_weight && layer->hidden_weight, "the weights are missing");
    Dim rows = dim_scale(s->arena, layer->hidden, gates);
    require_size(s->b, dim_of(layer->input_weight, 0), RELATION_EQUAL, rows,
                 "W must have a row for each gate and hidden unit");
    require_size(s->b, dim_of(layer->hidden_weight, 0), RELATION_EQUAL, rows,
                 "R must have a row for each gate and hidden unit");
    Value *biases = directed(s, INPUT_BIAS, 2, 0, direction, directions);
    if (biases) biases = build_reshape(s->b, biases, DIMS(dim_scale(s->arena, rows, 2)));
    layer->input_bias = gate_part(s, layer, biases, 0, 0, gates);
    layer->hidden_bias = gate_part(s, layer, biases, 0, gates, gates);
    layer->peepholes = directed(s, INPUT_PEEPHOLES, 2, 0, direction, directions);
}

static Value *translate_cells(Site *s, const Cell *cell) {
    enum { FORWARD, REVERSE, BIDIRECTIONAL };
    Builder *b = s->b;
    int way = attribute_choice(s, "direction", CHOICES("forward", "reverse", "bidirectional"));
    int directions = way == BIDIRECTIONAL ? 2 : 1, batch_first = attribute_int(s, "layout", 0) != 0;
    Value *x = operand(s, INPUT_X), *results[2][1 + MAX_STATES] = {{0}};
    if (!require_rank(b, "the input", x, 3, 3)) return NULL;
    if (batch_first) x = build_swap_axes(b, x, 0, 1);
    Value *lengths = read_lengths(s, x);
    Layer layers[2] = {{s, cell, .lengths = lengths}, {s, cell, .lengths = lengths}};
    read_activations(s, layers, directions);

    for (int d = 0; d < directions && site_ok(s); d++) {
        Value *states[MAX_STATES] = {0};
        read_weights(s, &layers[d], d, directions);
        for (int i = 0; i < cell->states; i++)
            states[i] = has_operand(s, INPUT_H + i)
                            ? directed(s, INPUT_H + i, 3, batch_first, d, directions)
                            : build_full(b, dtype_of(x), DIMS(dim_of(x, 1), layers[d].hidden), 0);
        if (is_plain_lstm(s, &layers[d]))
            run_as_lstm(s, &layers[d], x, states, way == REVERSE || d == 1, results[d]);
        else
            run_as_loop(s, &layers[d], x, states, way == REVERSE || d == 1, results[d]);
    }
    for (int i = 1; i <= cell->states; i++)
        set_output(
            s, i, build_stack(b, (Values){VALUES(results[0][i], results[1][i]).at, directions}, batch_first));
    Value *y = build_stack(b, (Values){VALUES(results[0][0], results[1][0]).at, directions}, 1);
    return batch_first ? build_move_axis(b, y, 2, 0) : y;
}

Value *translate_rnn(Site *s) {
    return translate_cells(s, &rnn_cell);
}

Value *translate_gru(Site *s) {
    return translate_cells(s, &gru_cell);
}

Value *translate_lstm(Site *s) {
    return translate_cells(s, &lstm_cell);
}
