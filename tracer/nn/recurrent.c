/* The recurrent layers. */
#include "tracer/nn/layer.h"

#include <math.h>

enum { LSTM_GATES = 4, GRU_GATES = 3, MOST_STATES = 2, MAX_LAYERS = 1024 };

typedef struct Recurrent {
    Layer layer;
    tj_recurrent_options options;
    int gates, state_count;
} Recurrent;

typedef struct Cell {
    Value *input_weight, *hidden_weight, *input_bias, *hidden_bias;
} Cell;

static Label weight_name(const char *stem, const char *suffix) {
    Label name = {0};
    label_append(&name, "%s%s", stem, suffix);
    return name;
}

static Cell cell_weights(Recurrent *r, const char *suffix, Dim input_width) {
    Layer *layer = &r->layer;
    int64_t hidden = r->options.hidden, rows = r->gates * hidden;
    int64_t width = layer_width(layer, weight_name("weight_ih", suffix).text, 1, input_width);
    tj_init init = TJ_UNIFORM(1 / sqrt((double)hidden));
    Cell cell = {
        layer_parameter(layer, weight_name("weight_ih", suffix).text, INTS(rows, width), init, init)};
    cell.hidden_weight =
        layer_parameter(layer, weight_name("weight_hh", suffix).text, INTS(rows, hidden), init, init);
    if (r->options.no_bias) return cell;
    cell.input_bias = layer_parameter(layer, weight_name("bias_ih", suffix).text, INTS(rows), init, init);
    cell.hidden_bias = layer_parameter(layer, weight_name("bias_hh", suffix).text, INTS(rows), init, init);
    return cell;
}

/* The given state, which must have this shape, or zeros. */
static void first_states(Recurrent *r, tj_dtype dtype, Dims shape, Value **states) {
    Builder *b = r->layer.b;
    tj_tensor *given = r->options.state;
    if (given && tj_count(given) != r->state_count)
        build_fail(b, "the state has %d tensors, not %d", tj_count(given), r->state_count);
    for (int i = 0; i < r->state_count && builder_ok(b); i++) {
        states[i] =
            given ? tensor_value(r->layer.context, tj_item(given, i)) : build_full(b, dtype, shape, 0);
        bool fits = rank_of(states[i]) == shape.count;
        for (int axis = 0; fits && axis < shape.count; axis++)
            fits = tracer_decide(r->layer.context, dim_of(states[i], axis), RELATION_EQUAL, shape.at[axis]);
        if (!fits)
            build_fail(b, "the state is %s, not %s", dims_label(dims_of(states[i])).text,
                       dims_label(shape).text);
        states[i] = build_reshape(b, states[i], shape);
    }
}

/* ---- One layer and direction. Each gives every h, and replaces `states` by the last. */

static Value *run_lstm(Recurrent *r, Cell cell, Value *x, Value **states, bool reverse) {
    Value *bias = cell.input_bias ? build_add(r->layer.b, cell.input_bias, cell.hidden_bias) : NULL;
    Node *node = tracer_node(r->layer.context, OP_LSTM,
                             VALUES(x, states[0], states[1], cell.input_weight, cell.hidden_weight, bias),
                             &(Attrs){.reverse = reverse});
    if (!node) return NULL;
    states[0] = node->results[1];
    states[1] = node->results[2];
    return node->results[0];
}

static Value *gate(const Recurrent *r, Builder *b, Value *gates, int index) {
    return build_narrow(b, gates, -1, dim_const(index * r->options.hidden), dim_const(r->options.hidden));
}

static Value *gru_step(const Recurrent *r, Builder *b, Cell cell, Value *from_input, Value *h) {
    Value *from_hidden = build(b, OP_LINEAR, VALUES(h, cell.hidden_weight, cell.hidden_bias), NULL);
    Value *mixing[2];
    for (int i = 0; i < 2; i++) {
        Value *own = gate(r, b, from_input, i);
        mixing[i] = build_unary(b, OP_SIGMOID, build_add(b, own, gate(r, b, from_hidden, i)));
    }
    Value *remembered = build_mul(b, mixing[0], gate(r, b, from_hidden, 2));
    Value *candidate = build_unary(b, OP_TANH, build_add(b, gate(r, b, from_input, 2), remembered));
    return build_add(b, candidate, build_mul(b, mixing[1], build_sub(b, h, candidate)));
}

static Value *run_gru(Recurrent *r, Cell cell, Value *x, Value **states, bool reverse) {
    Builder *b = r->layer.b;
    Value *projected =
        tracer_op(r->layer.context, OP_LINEAR,
                  VALUES(reverse ? build_flip(b, x, 0) : x, cell.input_weight, cell.input_bias), NULL);
    /* Under mixed precision the projection decides the dtype. */
    tj_dtype dtype = dtype_of(projected);
    Value *first = build_cast(b, states[0], dtype);
    cell.hidden_weight = build_cast(b, cell.hidden_weight, dtype);
    if (cell.hidden_bias) cell.hidden_bias = build_cast(b, cell.hidden_bias, dtype);
    Value *go = build_int(b, TJ_BOOL, 1);
    Builder body = builder_nested(b);
    if (!builder_ok(b)) return NULL;
    Value *trip = block_add_parameter(b->graph, body.block, &(Type){.dtype = TJ_INT64});
    Value *h = block_add_parameter(b->graph, body.block, type_of(first));
    h = gru_step(r, &body, cell, build_take(&body, projected, trip, 0), h);
    block_add_result(b->graph, body.block, go);
    block_add_result(b->graph, body.block, h);
    block_add_result(b->graph, body.block, h);
    Node *loop = build_loop(b, build_size(b, dim_of(x, 0)), go, VALUES(first), body.block);
    if (!loop) return NULL;
    states[0] = loop->results[0];
    return reverse ? build_flip(b, loop->results[1], 0) : loop->results[1];
}

/* ---- Stacks of them */

typedef Value *(*Direction)(Recurrent *r, Cell cell, Value *x, Value **states, bool reverse);

typedef struct Stack {
    Direction run;
    int directions;
    Value *first[MOST_STATES]; /* [layers * directions, batch, hidden] */
    ValueVec last[MOST_STATES];
} Stack;

static Value *run_level(Recurrent *r, Stack *stack, int level, Value *x) {
    Builder *b = r->layer.b;
    Value *outputs[2] = {0};
    for (int direction = 0; direction < stack->directions; direction++) {
        Label suffix = {0};
        label_append(&suffix, "_l%d%s", level, direction ? "_reverse" : "");
        Value *states[MOST_STATES] = {0};
        for (int i = 0; i < r->state_count; i++)
            states[i] = build_index(b, stack->first[i], 0, dim_const(level * stack->directions + direction));
        outputs[direction] =
            stack->run(r, cell_weights(r, suffix.text, dim_of(x, -1)), x, states, direction == 1);
        for (int i = 0; i < r->state_count; i++)
            VEC_PUSH(builder_arena(b), &stack->last[i], build_unsqueeze(b, states[i], 0));
    }
    return build_concat(b, (Values){outputs, stack->directions}, 2);
}

static tj_tensor *run_stack(Recurrent *r, const char *type, Direction run, tj_tensor *x) {
    Layer *layer = &r->layer;
    const tj_recurrent_options *options = &r->options;
    int levels = options->layers ? options->layers : 1;
    Value *value = tensor_value(layer->context, x);
    if (levels > MAX_LAYERS)
        env_fail(builder_env(layer->b), TJ_ERROR_LIMIT, "there can be at most %d layers", MAX_LAYERS);
    if (!layer_is(layer, type) || !layer_needs(layer, "hidden", options->hidden) ||
        !layer_needs(layer, "layers", levels) || !layer_needs_rank(layer, value, 3, 3))
        return NULL;
    if (options->batch_first) value = build_swap_axes(layer->b, value, 0, 1);
    Stack stack = {run, options->bidirectional ? 2 : 1};
    first_states(r, dtype_of(value),
                 DIMS(dim_const(levels * stack.directions), dim_of(value, 1), dim_const(options->hidden)),
                 stack.first);
    for (int level = 0; level < levels && builder_ok(layer->b); level++) {
        if (level && options->dropout != 0 && tj_is_training_at(layer->step.place, layer->module))
            value = layer_dropout(layer, value, options->dropout, (Ints){0});
        value = run_level(r, &stack, level, value);
    }
    Value *results[1 + MOST_STATES] = {options->batch_first ? build_swap_axes(layer->b, value, 0, 1) : value};
    for (int i = 0; i < r->state_count; i++)
        results[1 + i] = build_concat(layer->b, (Values){stack.last[i].at, stack.last[i].count}, 0);
    return tensors_from_values(layer->context, (Values){results, 1 + r->state_count});
}

typedef struct StackKind {
    const char *op, *type;
    int gates, state_count;
    Direction run;
} StackKind;

static const StackKind lstm = {"lstm", "LSTM", LSTM_GATES, 2, run_lstm},
                       gru = {"gru", "GRU", GRU_GATES, 1, run_gru};

static tj_tensor *stacked_layer(const StackKind *kind, const char *place, tj_module *module, const char *name,
                                tj_tensor *x, const tj_recurrent_options *options) {
    Recurrent r = {.gates = kind->gates, .state_count = kind->state_count};
    if (!layer_begin(&r.layer, place, kind->op, module, name, x, &r.options, sizeof r.options, options))
        return NULL;
    return step_end(&r.layer.step, run_stack(&r, kind->type, kind->run, x));
}

tj_tensor *tj_lstm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                      const tj_recurrent_options *options) {
    return stacked_layer(&lstm, place, module, name, x, options);
}

tj_tensor *tj_gru_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                     const tj_recurrent_options *options) {
    return stacked_layer(&gru, place, module, name, x, options);
}

tj_tensor *tj_lstm_cell_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                           const tj_recurrent_options *options) {
    Recurrent r = {.gates = LSTM_GATES, .state_count = 2};
    Layer *layer = &r.layer;
    if (!layer_begin(layer, place, "lstm_cell", module, name, x, &r.options, sizeof r.options, options))
        return NULL;
    Value *input = tensor_value(layer->context, x), *states[MOST_STATES] = {0};
    if (layer_is(layer, "LSTMCell") && layer_needs(layer, "hidden", r.options.hidden) &&
        layer_needs_rank(layer, input, 2, 2)) {
        first_states(&r, dtype_of(input), DIMS(dim_of(input, 0), dim_const(r.options.hidden)), states);
        Cell cell = cell_weights(&r, "", dim_of(input, 1));
        run_lstm(&r, cell, build_unsqueeze(layer->b, input, 0), states, false);
    }
    return step_end(&layer->step, tensors_from_values(layer->context, (Values){states, 2}));
}
