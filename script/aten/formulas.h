/* The intrinsics through which library/ops reaches ir/library. Each reads its arguments and calls one
 * formula. They are in formulas/, a file for each family. */
#pragma once

#include "script/aten/arguments.h"

typedef struct Formula {
    const char *name; /* as the script calls it: an underscore, and then what an error calls it */
    /* Gives the first result, and puts any further ones in `others`. */
    Value *(*build)(Evaluation *eval, Builder *b, const Item *at, Value **others);
    int arguments; /* all positional */
    int other_results;
} Formula;

#define FORMULA(name)                                                                        \
    static Value *name(Evaluation *eval, Builder *b __attribute__((unused)), const Item *at, \
                       Value **others __attribute__((unused)))

/* Each table ends in a row without a name. */
#define FAMILY(name) extern const Formula name##_formulas[];
#include "script/aten/formulas/families.def"
#undef FAMILY

/* NULL if there is none. */
const Formula *find_formula(const char *name);
/* Gives a tensor, or a tuple of them. */
Item call_formula(Evaluation *eval, const Formula *formula, Arguments arguments);
