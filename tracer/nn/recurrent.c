/* The recurrent layers. */
#include "tracer/nn/layer.h"

#include "ir/library/recurrent.h"

#include <math.h>

enum { MAX_LAYERS = 1024 };

typedef struct Recurrent {
    CellKind kind;
    Layer layer;
    tj_recurrent_options options;
} Recurrent;

/* Under mixed precision every recurrent layer goes low, as the `lstm` op does. */
static Value *in_precision(Recurrent *r, Value *value) {
    return tracer_operand(r->layer.context, OP_LSTM, value);
}

static Label weight_name(const char *stem, const char *suffix) {
    Label name = {0};
    label_append(&name, "%s%s", stem, suffix);
    return name;
}

static Value *cell_weight(Recurrent *r, const char *stem, const char *suffix, Ints shape) {
    tj_init init = TJ_UNIFORM(1 / sqrt((double)r->options.hidden));
    return in_precision(r, layer_parameter(&r->layer, weight_name(stem, suffix).text, shape, init, init));
}

static RecurrentCell cell_weights(Recurrent *r, const char *suffix, Dim input_width) {
    int64_t hidden = r->options.hidden, rows = cell_gate_count(r->kind) * hidden;
    int64_t width = layer_width(&r->layer, weight_name("weight_ih", suffix).text, 1, input_width);
    RecurrentCell cell = {r->kind};
    cell.input_weight = cell_weight(r, "weight_ih", suffix, INTS(rows, width));
    cell.hidden_weight = cell_weight(r, "weight_hh", suffix, INTS(rows, hidden));
    if (r->options.no_bias) return cell;
    cell.input_bias = cell_weight(r, "bias_ih", suffix, INTS(rows));
    cell.hidden_bias = cell_weight(r, "bias_hh", suffix, INTS(rows));
    return cell;
}

/* The given state, which must have this shape, or zeros. */
static void first_states(Recurrent *r, tj_dtype dtype, Dims shape, Value **states) {
    Builder *b = r->layer.b;
    tj_tensor *given = r->options.state;
    int count = cell_state_count(r->kind);
    if (given && tj_count(given) != count)
        build_fail(b, "the state has %d tensors, not %d", tj_count(given), count);
    for (int i = 0; i < count && builder_ok(b); i++) {
        states[i] =
            given ? tensor_value(r->layer.context, tj_item(given, i)) : build_full(b, dtype, shape, 0);
        bool fits = rank_of(states[i]) == shape.count;
        for (int axis = 0; fits && axis < shape.count; axis++)
            fits = tracer_decide(r->layer.context, dim_of(states[i], axis), RELATION_EQUAL, shape.at[axis]);
        if (!fits)
            build_fail(b, "the state is %s, not %s", dims_label(dims_of(states[i])).text,
                       dims_label(shape).text);
        states[i] = in_precision(r, build_reshape(b, states[i], shape));
    }
}

static const RecurrentCell *stack_weights(Recurrent *r, int layers, int directions, Dim input_width) {
    Builder *b = r->layer.b;
    RecurrentCell *cells = ARENA_NEW(builder_arena(b), RecurrentCell, (size_t)layers * directions);
    for (int i = 0; i < layers * directions && builder_ok(b); i++) {
        Label suffix = {0};
        label_append(&suffix, "_l%d%s", i / directions, i % directions ? "_reverse" : "");
        cells[i] = cell_weights(r, suffix.text,
                                i < directions ? input_width : dim_const(directions * r->options.hidden));
    }
    return cells;
}

static const Dropout *stack_dropouts(Recurrent *r, int layers) {
    Layer *layer = &r->layer;
    if (layers == 1 || r->options.dropout == 0 || !tj_is_training_at(layer->scope.place, layer->module))
        return NULL;
    Dropout *dropouts = ARENA_NEW(builder_arena(layer->b), Dropout, layers - 1);
    for (int i = 0; dropouts && i < layers - 1; i++)
        dropouts[i] = (Dropout){r->options.dropout, tracer_draw(layer->context)};
    return dropouts;
}

static tj_tensor *run_stack(Recurrent *r, tj_tensor *x) {
    Layer *layer = &r->layer;
    const tj_recurrent_options *options = &r->options;
    RecurrentStack stack = {.layers = options->layers ? options->layers : 1,
                            .directions = options->bidirectional ? 2 : 1,
                            .batch_first = options->batch_first};
    Value *input = in_precision(r, tensor_value(layer->context, x)), *results[1 + MOST_STATES] = {0};
    if (stack.layers > MAX_LAYERS)
        env_fail(builder_env(layer->b), TJ_ERROR_LIMIT, "there can be at most %d layers", MAX_LAYERS);
    if (!layer_is(layer, r->kind == CELL_LSTM ? "LSTM" : "GRU") ||
        !layer_needs(layer, "hidden", options->hidden) || !layer_needs(layer, "layers", stack.layers) ||
        !layer_needs_rank(layer, input, 3, 3))
        return NULL;
    Dim batch = dim_of(input, stack.batch_first ? 0 : 1),
        parts = dim_const((int64_t)stack.layers * stack.directions);
    first_states(r, dtype_of(input), DIMS(parts, batch, dim_const(options->hidden)), results + 1);
    stack.cells = stack_weights(r, stack.layers, stack.directions, dim_of(input, 2));
    stack.dropouts = stack_dropouts(r, stack.layers);
    if (!builder_ok(layer->b)) return NULL;
    results[0] = build_recurrent_stack(layer->b, &stack, input, results + 1);
    return tensors_from_values(layer->context, (Values){results, 1 + cell_state_count(r->kind)});
}

static tj_tensor *stacked_layer(CellKind kind, const char *place, tj_module *module, const char *name,
                                tj_tensor *x, const tj_recurrent_options *options) {
    Recurrent r = {kind};
    const char *op = kind == CELL_LSTM ? "lstm" : "gru";
    if (!layer_begin(&r.layer, place, op, module, name, x, &r.options, sizeof r.options, options))
        return NULL;
    return op_scope_end(&r.layer.scope, run_stack(&r, x));
}

tj_tensor *tj_lstm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                      const tj_recurrent_options *options) {
    return stacked_layer(CELL_LSTM, place, module, name, x, options);
}

tj_tensor *tj_gru_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                     const tj_recurrent_options *options) {
    return stacked_layer(CELL_GRU, place, module, name, x, options);
}

tj_tensor *tj_lstm_cell_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                           const tj_recurrent_options *options) {
    Recurrent r = {CELL_LSTM};
    Layer *layer = &r.layer;
    if (!layer_begin(layer, place, "lstm_cell", module, name, x, &r.options, sizeof r.options, options))
        return NULL;
    Value *input = in_precision(&r, tensor_value(layer->context, x)), *states[MOST_STATES] = {0};
    if (layer_is(layer, "LSTMCell") && layer_needs(layer, "hidden", r.options.hidden) &&
        layer_needs_rank(layer, input, 2, 2)) {
        first_states(&r, dtype_of(input), DIMS(dim_of(input, 0), dim_const(r.options.hidden)), states);
        RecurrentCell cell = cell_weights(&r, "", dim_of(input, 1));
        /* As a layer of one step it is the `lstm` op, which an export names. */
        build_recurrent_layer(layer->b, &cell, build_unsqueeze(layer->b, input, 0), states, false, NULL);
    }
    return op_scope_end(&layer->scope, tensors_from_values(layer->context, (Values){states, 2}));
}
