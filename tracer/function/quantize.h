/* The parts of tj_quantize that its check shares. Errors go to the context's Env. */
#pragma once

#include "ir/build.h"
#include "tracer/function/function.h"
#include "tracer/function/rounding.h"

#include <tracejit/quantize.h>

/* Checks the request, and adds the tensors that it excludes to `kept`. */
bool read_quantization(Arena *scratch, tj_function *function, tj_dtype dtype, const tj_convert_options *given,
                       Map *kept);
/* One for each input port. */
WeightFormat *choose_weight_formats(Arena *scratch, const BoundGraph *bound, tj_dtype dtype, const Map *kept);
/* The float32 weight of this shape that the parts of a RoundedWeight stand for. */
Value *build_restored(Builder *b, Value *codes, Value *scales, WeightFormat format, Dims shape);
