/* Ops that the embedding program defines: their registry, and what a `custom` node holds of one. */
#pragma once

#include "support/map.h"

#include <tracejit/custom.h>

struct Backward;

/* It does not change, and outlives every graph that mentions it. */
typedef struct CustomOp {
    const char *name;
    tj_op_options options; /* with the defaults filled in */
    /* Builds what options.gradient records, which only the layers above can do. */
    bool (*differentiate)(tj_context *context, struct Backward *backward);
    tj_context *context;
} CustomOp;

/* All zeros is an empty registry. */
typedef struct CustomOps {
    Map by_name;
} CustomOps;

/* Checks the draft, and keeps a copy in `arena`. */
bool custom_ops_add(Arena *arena, CustomOps *ops, CustomOp draft);
/* NULL if there is none. `ops` may be NULL. */
const CustomOp *custom_ops_find(const CustomOps *ops, const char *name);
/* The same, with an error. */
const CustomOp *custom_ops_require(Env *env, const CustomOps *ops, const char *name);

/* An op with a value for each of its attributes, in the order of their declaration. */
typedef struct CustomCallee {
    const CustomOp *op;
    tj_attribute attributes[];
} CustomCallee;

/* With the defaults. */
CustomCallee *callee_new(Arena *arena, const CustomOp *op);
CustomCallee *callee_copy(Arena *arena, const CustomCallee *callee);
/* Fails if the op has no attribute of that name. */
tj_attribute *callee_attribute(Env *env, CustomCallee *callee, const char *name);
/* Borrows the value's text or list. Fails if it is not of the attribute's kind; an integer will do as a real.
 */
bool callee_set(Env *env, CustomCallee *callee, tj_attribute value);
/* Reals compare by their bits. */
bool callees_equal(const CustomCallee *a, const CustomCallee *b);
uint64_t callee_hash(const CustomCallee *callee);

/* After a callback that was given the Env's error has returned `done`: whether all is well. */
bool callback_succeeded(Env *env, bool done, const char *callback);
