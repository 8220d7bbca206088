/* What a script can call that it did not define, as the evaluator sees it. The files are those of
 * script/aten/.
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
/* Whether call_path finds an op, of the table or of the caller's. */
bool path_names_op(Evaluation *eval, const char *path);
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

/* ---- results.c */

/* For what C code or a custom op gives: no_grad holds for the tensors that it made. */
Item foreign_call_end(Evaluation *eval, uint64_t first_serial, Item result);

/* ---- memory.c */

/* Fails if an op that writes to the target may do so before it has read the operand. */
void check_operand_overlap(Evaluation *eval, tj_tensor *target, tj_tensor *operand);

/* ---- autograd.c */

/* For `requires_grad` and autograd.grad. A function's own gradients are those of its inputs and parameters.
 */
void require_gradient(Evaluation *eval, tj_tensor *x);

/* ---- numbers.c. `y` is NO_ITEM for an op with one operand. */

bool is_number_op(const char *name, int operand_count);
Item number_op(Evaluation *eval, const char *name, Item x, Item y);
