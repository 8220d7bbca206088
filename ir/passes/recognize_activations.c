/* Recognises GELU and SiLU where they are spelled out.
 *
 * Each is a polynomial in x and in a gate, the gate being erf, tanh or sigmoid of another polynomial in x.
 * Exporters group those products in many ways, so this pass expands them and compares coefficients. It allows
 * only positive numbers, so that nothing cancels and an infinity gives what the op gives. */
#include "ir/passes/match.h"

#include <math.h>

enum { MOST_DEGREE = 3, MOST_DEPTH = 5 /* of the arithmetic on either side of the gate */ };

typedef struct Polynomial {
    double of[2][MOST_DEGREE + 1]; /* [power of the gate][power of x] */
} Polynomial;

typedef struct Activation {
    Op gate;
    Polynomial inner, outer;
    Op op;
    Mode mode;
} Activation;

#define SQRT_2_OVER_PI (M_2_SQRTPI * M_SQRT1_2)

static const Activation activations[] = {
    {OP_ERF, {{{0, M_SQRT1_2}}}, {{{0, 0.5}, {0, 0.5}}}, OP_GELU},
    {OP_TANH,
     {{{0, SQRT_2_OVER_PI, 0, 0.044715 * SQRT_2_OVER_PI}}},
     {{{0, 0.5}, {0, 0.5}}},
     OP_GELU,
     MODE_TANH},
    {OP_SIGMOID, {{{0, 1}}}, {{{0}, {0, 1}}}, OP_SILU},
};

typedef struct Guess {
    Builder *b;
    const Activation *activation;
    const Value *result, *gate;
    Value *x;
} Guess;

/* False if the degree gets too high. */
static bool multiply(Polynomial *product, Polynomial left, Polynomial right) {
    enum { POWERS = MOST_DEGREE + 1 };
    *product = (Polynomial){0};
    for (int i = 0; i < 2 * POWERS; i++) {
        for (int k = 0; k < 2 * POWERS; k++) {
            int gate = i / POWERS + k / POWERS, x = i % POWERS + k % POWERS;
            double term = left.of[i / POWERS][i % POWERS] * right.of[k / POWERS][k % POWERS];
            if (term == 0) continue;
            if (gate > 1 || x > MOST_DEGREE) return false;
            product->of[gate][x] += term;
        }
    }
    return true;
}

static bool expand(const Guess *guess, const Value *value, int depth, Polynomial *sum) {
    *sum = (Polynomial){0};
    double number;
    if (value == guess->x || value == guess->gate) {
        sum->of[value == guess->gate][value == guess->x] = 1;
        return true;
    }
    if (value_as_number(value, &sum->of[0][0])) return sum->of[0][0] > 0;
    Arithmetic step = arithmetic_behind(value);
    const Node *node = step.node;
    Polynomial left, right;
    if (!node || depth == MOST_DEPTH || !expand(guess, step.operands[0], depth + 1, &left) ||
        !expand(guess, step.operands[1], depth + 1, &right) || !node_always_fits(guess->b, node))
        return false;
    if (node->op == OP_MUL) return multiply(sum, left, right);
    if (node->op == OP_ADD) {
        for (int gate = 0; gate < 2; gate++)
            for (int x = 0; x <= MOST_DEGREE; x++)
                sum->of[gate][x] = left.of[gate][x] + right.of[gate][x];
        return true;
    }
    if (!value_as_number(step.operands[1], &number)) return false;
    if (node->op == OP_DIV) return multiply(sum, left, (Polynomial){{{1 / number}}});
    return (number == 2 || number == 3) && multiply(sum, left, left) &&
           (number == 2 || multiply(sum, *sum, left));
}

static bool expands_to(const Guess *guess, const Value *value, const Polynomial *wanted) {
    Polynomial found;
    if (!expand(guess, value, 0, &found)) return false;
    for (int gate = 0; gate < 2; gate++)
        for (int x = 0; x <= MOST_DEGREE; x++)
            if (!number_is_near(found.of[gate][x], wanted->of[gate][x], dtype_of(value))) return false;
    return true;
}

/* Tries `value`, and what it is made from, as x. */
static bool find_x(Guess *guess, Value *value, int depth) {
    guess->x = value;
    if (type_equal(&value->type, &guess->result->type) &&
        expands_to(guess, guess->gate->node->inputs[0], &guess->activation->inner) &&
        expands_to(guess, guess->result, &guess->activation->outer))
        return true;
    Arithmetic step = arithmetic_behind(value);
    return step.node && depth < MOST_DEPTH &&
           (find_x(guess, step.operands[0], depth + 1) || find_x(guess, step.operands[1], depth + 1));
}

/* A gate that something else uses would have to be computed twice. */
static bool find_gate(Guess *guess, const Value *value, int depth) {
    if (depth > 0 && value->uses > 1) return false;
    for (int i = 0; i < COUNT_OF(activations); i++) {
        if (!made_by(value, activations[i].gate)) continue;
        guess->activation = &activations[i];
        guess->gate = value;
        return find_x(guess, value->node->inputs[0], 0);
    }
    Arithmetic step = arithmetic_behind(value);
    return step.node && depth < MOST_DEPTH &&
           (find_gate(guess, step.operands[0], depth + 1) || find_gate(guess, step.operands[1], depth + 1));
}

static void recognize_activation(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->result_count != 1 || !arithmetic_behind(node->results[0]).node) return;
    Guess guess = {b, .result = node->results[0]};
    if (find_gate(&guess, guess.result, 0))
        replace_keeping_uses(node->results[0], build(b, guess.activation->op, VALUES(guess.x),
                                                     &(Attrs){.mode = guess.activation->mode}));
}

bool recognize_activations(Graph *graph, const PassOptions *options) {
    return run_recognizer(graph, options, recognize_activation);
}
