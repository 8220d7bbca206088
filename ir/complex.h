/* Complex numbers. A graph holds them only at its ports, in constants and across blocks. All arithmetic is
 * on their real and imaginary parts, into which the builder expands each op as it is built. */
#pragma once

#include "ir/build.h"

static inline bool holds_complex(const Value *value) {
    return dtype_is(dtype_of(value), DTYPE_COMPLEX);
}

/* A complex type as reals, with a further last axis for the two parts. Any other type stays. */
Type type_as_pairs(const Type *type);
/* The same for an array, as a new reference that shares its memory. */
Array *array_as_pairs(Env *env, Array *array);
/* Such a view that allocates nothing, and must not be retained or released. */
Array array_borrowed_as_pairs(const Array *array);

/* Retypes every complex value as pairs, the ports too. */
bool graph_complex_to_pairs(Graph *graph);

/* ---- Defined in ops/complex.c */

/* What `build` does if an operand or the `dtype` is complex. It refuses an op that has no formula. */
Value *build_on_complex(Builder *b, Op op, Values inputs, const Attrs *attrs);

/* z, or if that is complex, its pairs. */
Value *build_as_pairs(Builder *b, Value *z);
Value *build_as_complex(Builder *b, Value *pairs);

typedef struct Parts {
    Value *real, *imaginary;
} Parts;

/* Of a complex value. */
Parts build_parts(Builder *b, Value *z);
/* The parts broadcast. */
Value *build_complex(Builder *b, Parts parts);
Value *build_conjugate(Builder *b, Value *z);
