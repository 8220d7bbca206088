/* Recurrent cells, layers and stacks of layers. Gates are in PyTorch's order: reset, update and candidate for
 * a GRU, and input, forget, candidate and output for an LSTM. `states` holds h, and for an LSTM then c; each
 * function replaces them by the last. */
#pragma once

#include "ir/library/draws.h"
#include "ir/library/quantization.h"

typedef enum CellKind { CELL_RNN, CELL_GRU, CELL_LSTM } CellKind;

enum { MOST_STATES = 2 };

int cell_gate_count(CellKind kind);
int cell_state_count(CellKind kind);

typedef enum GateFunction {
    GATE_USUAL, /* sigmoid for the gates of a GRU or an LSTM, and otherwise tanh */
    GATE_SIGMOID,
    GATE_TANH,
    GATE_RELU,
    GATE_LEAKY_RELU,
    GATE_THRESHOLDED_RELU,
    GATE_ELU,
    GATE_HARD_SIGMOID,
    GATE_AFFINE,      /* alpha * x + beta */
    GATE_SCALED_TANH, /* alpha * tanh(beta * x) */
    GATE_SOFTSIGN,
    GATE_SOFTPLUS,
} GateFunction;

typedef struct GateActivation {
    GateFunction function;
    double alpha, beta;
} GateActivation;

/* Which activation is which. An RNN has only the first, and a GRU the first two. */
enum { OF_GATES, OF_CANDIDATE, OF_CELL_STATE, MOST_ACTIVATIONS };

/* All but the kind and the two weights may be left zero. */
typedef struct RecurrentCell {
    CellKind kind;
    Value *input_weight, *hidden_weight; /* [gates * hidden, features of x or of h] */
    Value *input_bias, *hidden_bias;
    Value *projection;                     /* LSTM: [features of h, hidden] */
    Value *peepholes;                      /* LSTM: [4 * hidden], of which the candidate's part is not read */
    QuantizedRows input_rows, hidden_rows; /* if they have scales, the two weights are integers */
    GateActivation activations[MOST_ACTIVATIONS];
    double clip;       /* if positive, bounds the sums that enter the gates and the candidate */
    bool coupled;      /* LSTM: the forget gate is one less the input gate */
    bool resets_first; /* GRU: h is reset before it meets its weight */
} RecurrentCell;

/* One step, on x [..., features]. */
void build_recurrent_step(Builder *b, const RecurrentCell *cell, Value *x, Value **states);

/* Gives every h, for x [time, batch, features]. `lengths` is NULL or has one for each sample, which past its
 * length keeps its states and gives zeros. A plain LSTM is the `lstm` op, and any other layer a loop. */
Value *build_recurrent_layer(Builder *b, const RecurrentCell *cell, Value *x, Value **states, bool reverse,
                             Value *lengths);

/* One direction of a layer: its first states, which become its last, and then every h. */
typedef struct Direction {
    Value *states[MOST_STATES], *every;
} Direction;

/* The same for two cells and two directions, the forward ones first. */
void build_bidirectional_layer(Builder *b, const RecurrentCell *cells, Value *x, Direction *directions,
                               Value *lengths);

typedef struct RecurrentStack {
    const RecurrentCell *cells; /* for each layer, the forward one and then any reverse one */
    int layers, directions;
    bool batch_first;
    const Dropout *dropouts; /* NULL, or one for the input of each layer but the first */
    Value *lengths;          /* NULL, or one for each sample */
} RecurrentStack;

/* Gives every h of the last layer, with its directions side by side. A state is [layers * directions, batch,
 * features]. */
Value *build_recurrent_stack(Builder *b, const RecurrentStack *stack, Value *x, Value **states);
