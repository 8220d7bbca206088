/* One step of an LSTM, for the `lstm` op and for the cells that vary it. */
#pragma once

#include "ir/compose.h"

/* The gates, in PyTorch's order; and the cell state, which passes a function too on its way to h. */
typedef enum LstmPart { LSTM_INPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_OUTPUT, LSTM_CELL_STATE } LstmPart;

enum { LSTM_GATES = LSTM_CELL_STATE };

/* All but the sums may be left zero. */
typedef struct LstmStep {
    Value *sums;      /* what x and h give to the gates, which lie side by side along the last axis */
    Value *peepholes; /* laid out likewise: how much of the cell state each gate but the candidate adds */
    bool coupled;     /* the forget gate is one less the input gate */
    /* In place of the usual sigmoid or tanh. */
    Value *(*activate)(Builder *b, const void *user, LstmPart part, Value *x);
    const void *user;
} LstmStep;

/* Gives the next h and the next cell state. */
void build_lstm_step(Builder *b, const LstmStep *step, Value *cell, Value **next);
