/* What a script can call that it did not define.
 *
 * PyTorch's ops are written in script, in library/ops: one `def` for each form of an op, with PyTorch's
 * parameters and defaults. That is the op table. It rests on a few intrinsics, which call the tracer.
 * Numbers, containers and Python's built-in functions are done here in C. */
#pragma once

#include "script/eval/evaluation.h"

/* ---- dispatch.c */

/* `name` is what follows "torch.", "aten::" or a tensor's dot. */
Item call_op(Evaluation *eval, const char *name, Arguments arguments);
/* The receiver is the first argument. */
Item call_op_as_method(Evaluation *eval, const char *name, Arguments arguments);
/* Writes the op's result into its first argument, and gives that. */
Item call_op_in_place(Evaluation *eval, const char *name, Arguments arguments);
Item call_path(Evaluation *eval, const char *path, Arguments arguments);
/* The registered op that a path names, else NULL. */
const struct CustomOp *custom_op_at(Evaluation *eval, const char *path);
Item call_custom_op(Evaluation *eval, const struct CustomOp *op, Arguments arguments);
bool op_exists(Evaluation *eval, const char *name);
/* The op that gives an attribute such as `shape`, else NULL. */
const char *op_of_property(Item owner, const char *name);
/* Fails, naming this op and every other unsupported one that the script calls. */
Item refuse_op(Evaluation *eval, const char *path);

/* A name that needs no import; NO_ITEM without an error for any other. */
Item resolve_predefined(Evaluation *eval, const Unit *unit, const char *name);
/* A constant such as "math.pi", or else the path as it is. */
Item resolve_constant(Evaluation *eval, const char *path);

/* ---- library.c */

typedef VEC(const FunctionDef *) Overloads;

/* These return NULL if there is none. */
const Overloads *library_op(tj_script *script, const char *name);
const Unit *library_package(tj_script *script, const char *package);
bool library_is_ops(const Unit *unit);

/* ---- Functions in C. Each file has a table, which ends in a row without a name. */

typedef struct Native {
    const char *name;
    Item (*call)(Evaluation *eval, const Item *arguments, Arguments all);
    int least, most;    /* positional arguments; those that are left out read as ITEM_UNSET, up to `most` */
    unsigned receivers; /* a bit for each kind that the first may have; zero for any */
    bool takes_keywords;
} Native;

/* Defines one. `at` has its first positional arguments. */
#define NATIVE(name)                                                                                   \
    static Item name(Evaluation *eval __attribute__((unused)), const Item *at __attribute__((unused)), \
                     Arguments all __attribute__((unused)))

enum { MOST_NATIVE_ARGUMENTS = 6, ANY_NUMBER = -1 };

extern const Native builtin_functions[], container_ops[], intrinsics[], memory_intrinsics[];

/* ---- memory.c */

/* Fails if an op that writes to the target may do so before it has read the operand. */
void check_operand_overlap(Evaluation *eval, tj_tensor *target, tj_tensor *operand);
/* Only `requires_grad` shows it: gradients are those of a call's inputs and parameters. */
void require_gradient(Evaluation *eval, tj_tensor *x);

/* ---- numbers.c. `y` is NO_ITEM for an op with one operand. */

bool is_number_op(const char *name, int operand_count);
Item number_op(Evaluation *eval, const char *name, Item x, Item y);
