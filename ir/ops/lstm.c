/* One layer and direction of an LSTM. */
#include "ir/ops/lstm.h"

#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

enum { SEQUENCE, HIDDEN, CELL, INPUT_WEIGHT, HIDDEN_WEIGHT, BIAS };

static bool infer_lstm(Inference *inference) {
    const Type *const *inputs = inference->inputs;
    const Type *x = inputs[SEQUENCE];
    if (!infer_one_dtype(inference, 0, DTYPE_FLOAT) || !infer_rank(inference, "input", x, 3, 3) ||
        !infer_rank(inference, "hidden weight", inputs[HIDDEN_WEIGHT], 2, 2))
        return false;
    Dim batch = x->dims[1], width = inputs[HIDDEN_WEIGHT]->dims[1];
    Dim gates = dim_scale(inference->arena, width, LSTM_GATES);
    inference->results[0] = type_make(x->dtype, DIMS(x->dims[0], batch, width));
    inference->results[1] = inference->results[2] = type_make(x->dtype, DIMS(batch, width));
    inference->result_count = 3;
    return infer_shape_is(inference, "the hidden weight", inputs[HIDDEN_WEIGHT], DIMS(gates, width)) &&
           infer_shape_is(inference, "the input weight", inputs[INPUT_WEIGHT], DIMS(gates, x->dims[2])) &&
           infer_shape_is(inference, "the hidden state", inputs[HIDDEN], DIMS(batch, width)) &&
           infer_shape_is(inference, "the cell state", inputs[CELL], DIMS(batch, width)) &&
           infer_vector(inference, "the bias", BIAS, gates);
}

/* ---- A loop over time that carries one or two states and stacks one value. Between scan_open and
 * scan_close, the builder's nodes go into its body. */

typedef struct Scan {
    LoopBody body;
    Value *initial[2], *state[2], *time;
    int state_count;
    Dim length;
    bool backwards;
} Scan;

static Scan scan_open(Builder *b, Dim length, bool backwards, Value *first, Value *second) {
    Scan scan = {
        .initial = {first, second}, .state_count = second ? 2 : 1, .length = length, .backwards = backwards};
    if (!body_begin(b, &scan.body, (Type[]){*type_of(first), *type_of(second)}, scan.state_count))
        return scan;
    scan.time = scan.body.iteration;
    if (backwards)
        scan.time = build_sub(b, build_size(b, dim_offset(builder_arena(b), length, -1)), scan.time);
    for (int i = 0; i < scan.state_count; i++)
        scan.state[i] = scan.body.carried[i];
    return scan;
}

static Value *scan_item(Builder *b, const Scan *scan, Value *sequence) {
    return build_take(b, sequence, scan->time, 0);
}

/* Leaves the last states in scan->state, and returns the stacked values in the order of time. */
static Value *scan_close(Builder *b, Scan *scan, Value *stacked) {
    Value *go = build_int(&scan->body.outer, TJ_BOOL, 1), *results[3];
    for (int i = 0; i < scan->state_count; i++)
        results[i] = build_as_type(b, scan->state[i], type_of(scan->initial[i]));
    results[scan->state_count] = stacked;
    body_end(b, &scan->body, go, (Values){results, scan->state_count + 1});
    Node *loop = build_loop(b, build_size(b, scan->length), go, (Values){scan->initial, scan->state_count},
                            scan->body.block);
    if (!loop) return NULL;
    for (int i = 0; i < scan->state_count; i++)
        scan->state[i] = loop->results[i];
    Value *stack = loop->results[scan->state_count];
    return scan->backwards ? build_flip(b, stack, 0) : stack;
}

/* ---- One step */

static Value *activate(Builder *b, const LstmStep *step, LstmPart part, Value *x) {
    if (step->activate) return step->activate(b, step->user, part, x);
    return build_unary(b, part == LSTM_CANDIDATE || part == LSTM_CELL_STATE ? OP_TANH : OP_SIGMOID, x);
}

/* `cell` is what a peephole would see, or NULL. */
static Value *gate_of(Builder *b, const LstmStep *step, LstmPart gate, Value *cell) {
    Arena *arena = builder_arena(b);
    Dim width = dim_div(arena, dim_of(step->sums, -1), dim_const(LSTM_GATES)),
        start = dim_scale(arena, width, gate);
    Value *x = build_narrow(b, step->sums, -1, start, width);
    if (step->peepholes && cell)
        x = build_add(b, x, build_mul(b, cell, build_narrow(b, step->peepholes, -1, start, width)));
    return activate(b, step, gate, x);
}

typedef struct Gates {
    Value *input, *forget, *candidate;
} Gates;

/* Those that make the next cell state. */
static Gates cell_gates(Builder *b, const LstmStep *step, Value *cell) {
    Value *input = gate_of(b, step, LSTM_INPUT, cell);
    Value *forget = step->coupled ? build_from(b, OP_SUB, 1, input) : gate_of(b, step, LSTM_FORGET, cell);
    return (Gates){input, forget, gate_of(b, step, LSTM_CANDIDATE, NULL)};
}

static Value *next_cell(Builder *b, const Gates *gates, Value *cell) {
    Value *kept = build_mul(b, gates->forget, cell);
    return build_add(b, kept, build_mul(b, gates->input, gates->candidate));
}

void build_lstm_step(Builder *b, const LstmStep *step, Value *cell, Value **next) {
    Gates gates = cell_gates(b, step, cell);
    next[1] = next_cell(b, &gates, cell);
    Value *shown = gate_of(b, step, LSTM_OUTPUT, next[1]);
    next[0] = build_mul(b, shown, activate(b, step, LSTM_CELL_STATE, next[1]));
}

/* ---- Forward */

/* For one step or for all: `projected` comes from x, and `hidden` is the state before the step. */
static LstmStep plain_step(Builder *b, Value *projected, Value *hidden, Value *hidden_weight) {
    return (LstmStep){build_add(b, build(b, OP_LINEAR, VALUES(hidden, hidden_weight), NULL), projected)};
}

/* Widens the operands into `inputs`, and returns the input's part of the gates for all steps, as one matmul.
 */
static Value *project_inputs(Builder *b, const Node *node, Value **inputs) {
    for (int i = 0; i <= BIAS; i++)
        inputs[i] = build_widened(b, node_input(node, i));
    return build(b, OP_LINEAR, VALUES(inputs[SEQUENCE], inputs[INPUT_WEIGHT], inputs[BIAS]), NULL);
}

static bool decompose_lstm(Builder *b, const Node *node, Value **results) {
    Dim length = dim_of(node->inputs[SEQUENCE], 0);
    if (dim_is(length, 0))
        return give_results(
            b, node, VALUES(build_zeros_like(b, node->results[0]), node->inputs[HIDDEN], node->inputs[CELL]),
            results);
    Value *inputs[BIAS + 1], *projected = project_inputs(b, node, inputs);
    Scan scan = scan_open(b, length, node->attrs->reverse, inputs[HIDDEN], inputs[CELL]);
    LstmStep step = plain_step(b, scan_item(b, &scan, projected), scan.state[0], inputs[HIDDEN_WEIGHT]);
    build_lstm_step(b, &step, scan.state[1], scan.state);
    Value *every_hidden = scan_close(b, &scan, scan.state[0]);
    return give_results(b, node, VALUES(every_hidden, scan.state[0], scan.state[1]), results);
}

/* ---- Backward. With every h known, the gates of all steps are one matmul, and so are the gradients of x and
 * of each weight. Only the gradient of h needs a matmul in a loop. */

static Value *hidden_before_each_step(Builder *b, const Node *node, Value *initial) {
    Value *every = build_widened(b, node->results[0]), *first = build_unsqueeze(b, initial, 0);
    bool reverse = node->attrs->reverse;
    Value *all = build_concat(b, reverse ? VALUES(every, first) : VALUES(first, every), 0);
    return build_narrow(b, all, 0, dim_const(reverse), dim_of(every, 0));
}

static Value *cell_before_each_step(Builder *b, const Node *node, const Gates *gates, Value *initial) {
    Value *added = build_mul(b, gates->input, gates->candidate);
    Scan scan = scan_open(b, dim_of(added, 0), node->attrs->reverse, initial, NULL);
    Value *cell = scan.state[0], *kept = build_mul(b, scan_item(b, &scan, gates->forget), cell);
    scan.state[0] = build_add(b, kept, scan_item(b, &scan, added));
    return scan_close(b, &scan, cell);
}

static Value *sigmoid_slope(Builder *b, Value *y) {
    return build_mul(b, y, build_from(b, OP_SUB, 1, y));
}

static Value *tanh_slope(Builder *b, Value *y) {
    return build_from(b, OP_SUB, 1, build_square(b, y));
}

/* For all steps: the slopes of c for the sums of the first three gates, of h for the fourth's, and of h for
 * c. */
typedef struct Slopes {
    Value *of_gates[LSTM_GATES], *of_cell;
} Slopes;

static Slopes slopes_of(Builder *b, const Gates *gates, Value *output, Value *cell_before) {
    Value *squashed = build_unary(b, OP_TANH, next_cell(b, gates, cell_before));
    Slopes slopes;
    slopes.of_gates[LSTM_INPUT] = build_mul(b, gates->candidate, sigmoid_slope(b, gates->input));
    slopes.of_gates[LSTM_FORGET] = build_mul(b, cell_before, sigmoid_slope(b, gates->forget));
    slopes.of_gates[LSTM_CANDIDATE] = build_mul(b, gates->input, tanh_slope(b, gates->candidate));
    slopes.of_gates[LSTM_OUTPUT] = build_mul(b, squashed, sigmoid_slope(b, output));
    slopes.of_cell = build_mul(b, output, tanh_slope(b, squashed));
    return slopes;
}

static Value *gradient_or_zeros(const Backward *backward, int result) {
    Value *g = backward->result_gradients[result];
    return build_widened(backward->b, g ? g : build_zeros_like(backward->b, backward->node->results[result]));
}

static bool lstm_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Dim length = dim_of(node->inputs[SEQUENCE], 0);
    Value *for_last_hidden = gradient_or_zeros(backward, 1), *for_last_cell = gradient_or_zeros(backward, 2);
    if (dim_is(length, 0)) return give_gradients(backward, VALUES(NULL, for_last_hidden, for_last_cell));
    Value *inputs[BIAS + 1], *projected = project_inputs(b, node, inputs);
    Value *hidden_before = hidden_before_each_step(b, node, inputs[HIDDEN]);
    LstmStep every_step = plain_step(b, projected, hidden_before, inputs[HIDDEN_WEIGHT]);
    Gates gates = cell_gates(b, &every_step, NULL);
    Value *output = gate_of(b, &every_step, LSTM_OUTPUT, NULL);
    Slopes slopes = slopes_of(b, &gates, output, cell_before_each_step(b, node, &gates, inputs[CELL]));
    Value *for_every_hidden = wide_gradient(backward);

    Scan scan = scan_open(b, length, !node->attrs->reverse, for_last_hidden, for_last_cell);
    Value *for_hidden =
        build_add_present(b, scan.state[0], for_every_hidden ? scan_item(b, &scan, for_every_hidden) : NULL);
    Value *for_cell =
        build_add(b, scan.state[1], build_mul(b, for_hidden, scan_item(b, &scan, slopes.of_cell)));
    Value *parts[LSTM_GATES];
    for (int i = 0; i < LSTM_GATES; i++)
        parts[i] =
            build_mul(b, i == LSTM_OUTPUT ? for_hidden : for_cell, scan_item(b, &scan, slopes.of_gates[i]));
    Value *for_step = build_concat(b, (Values){parts, LSTM_GATES}, 1);
    scan.state[0] = build_matmul(b, for_step, inputs[HIDDEN_WEIGHT]);
    scan.state[1] = build_mul(b, for_cell, scan_item(b, &scan, gates.forget));
    Value *for_sums = scan_close(b, &scan, for_step);

    Value *for_x = backward->wanted[SEQUENCE] ? build_matmul(b, for_sums, inputs[INPUT_WEIGHT]) : NULL;
    Value *for_input_weight =
        backward->wanted[INPUT_WEIGHT] ? build_outer_sum(b, for_sums, inputs[SEQUENCE]) : NULL;
    Value *for_hidden_weight =
        backward->wanted[HIDDEN_WEIGHT] ? build_outer_sum(b, for_sums, hidden_before) : NULL;
    return give_gradients(
        backward, VALUES(for_x, scan.state[0], scan.state[1], for_input_weight, for_hidden_weight, for_sums));
}

const OpRules lstm_rules = {infer_lstm, decompose_lstm, lstm_gradient};
