/* Python's % and // on floats. */
#pragma once

#include <math.h>

static inline double real_mod(double x, double y) {
    double rest = fmod(x, y);
    return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

/* floor(x / y) is one too large where the quotient rounds up to a whole number. */
static inline double real_floor_div(double x, double y) {
    if (y == 0) return x / y;
    double rest = fmod(x, y), quotient = round((x - rest) / y);
    if (rest != 0 && (rest < 0) != (y < 0)) quotient -= 1;
    return quotient == 0 ? copysign(0, x / y) : quotient;
}
