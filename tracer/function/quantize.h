/* The parts of tj_quantize that its check shares. Errors go to the context's Env. */
#pragma once

#include "ir/build.h"
#include "tracer/function/function.h"
#include "tracer/function/rounding.h"

#include <tracejit/quantize.h>

typedef struct Quantization {
    tj_dtype dtype;
    bool rounds_activations;
    Map kept; /* the tensors that are excluded */
} Quantization;

/* Checks the request too. */
bool read_quantization(Arena *scratch, tj_function *function, tj_dtype dtype, const tj_convert_options *given,
                       Quantization *quantization);
/* One for each input port. */
WeightFormat *choose_weight_formats(Arena *scratch, const BoundGraph *bound,
                                    const Quantization *quantization);
/* Rounds the other operand of each matmul or linear layer whose weight's port has the format int4. */
bool round_activations(Graph *graph, const WeightFormat *formats, int ports);
/* The float32 weight of this shape that the parts of a RoundedWeight stand for. */
Value *build_restored(Builder *b, Value *codes, Value *scales, WeightFormat format, Dims shape);
