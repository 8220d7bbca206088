/* One layer and direction of an LSTM. */
#include "ir/ops/infer.h"

enum { SEQUENCE, HIDDEN, CELL, INPUT_WEIGHT, HIDDEN_WEIGHT, BIAS };
enum { GATE_COUNT = 4 };

static bool infer_lstm(Inference *inference) {
    const Type *const *inputs = inference->inputs;
    const Type *x = inputs[SEQUENCE];
    if (!infer_one_dtype(inference, 0, DTYPE_FLOAT) || !infer_rank(inference, "input", x, 3, 3) ||
        !infer_rank(inference, "hidden weight", inputs[HIDDEN_WEIGHT], 2, 2))
        return false;
    Dim batch = x->dims[1], width = inputs[HIDDEN_WEIGHT]->dims[1];
    Dim gates = dim_scale(inference->arena, width, GATE_COUNT);
    inference->results[0] = type_make(x->dtype, DIMS(x->dims[0], batch, width));
    inference->results[1] = inference->results[2] = type_make(x->dtype, DIMS(batch, width));
    inference->result_count = 3;
    return infer_shape_is(inference, "the hidden weight", inputs[HIDDEN_WEIGHT], DIMS(gates, width)) &&
           infer_shape_is(inference, "the input weight", inputs[INPUT_WEIGHT], DIMS(gates, x->dims[2])) &&
           infer_shape_is(inference, "the hidden state", inputs[HIDDEN], DIMS(batch, width)) &&
           infer_shape_is(inference, "the cell state", inputs[CELL], DIMS(batch, width)) &&
           infer_vector(inference, "the bias", BIAS, gates);
}

const OpRules lstm_rules = {infer_lstm};
