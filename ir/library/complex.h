/* The polar form of complex numbers. The first two take reals too. */
#pragma once

#include "ir/complex.h"

/* From -pi to pi. Its gradient at zero is zero. */
Value *build_angle(Builder *b, Value *z);
/* z / |z|, and zero for zero. */
Value *build_direction(Builder *b, Value *z);
Value *build_polar(Builder *b, Value *modulus, Value *angle);
