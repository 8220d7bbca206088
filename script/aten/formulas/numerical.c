/* What linalg.script and special.script need beyond the graph's own ops. */
#include "ir/library/products.h"
#include "ir/ops/fits.h"
#include "ir/ops/matrices.h"
#include "script/aten/formulas.h"

/* (name, x) */
FORMULA(fit) {
    const char *name = as_string(eval, at[0]);
    return build_fit(b, name, as_value(eval, at[1]));
}

/* (pivots, rows) */
FORMULA(pivot_order) {
    Value *pivots = as_value(eval, at[0]);
    return build_pivot_order(b, pivots, as_dim(eval, at[1]));
}

FORMULA(determinant) {
    return build_determinant(b, as_value(eval, at[0]));
}

const Formula numerical_formulas[] = {
    {"_det", determinant, 1},
    {"_fit", fit, 2},
    {"_pivot_order", pivot_order, 2},
    {0},
};
