/* Tensors as the rest of the library sees them, and the one way to compute with them: read them as Values,
 * build nodes, and make tensors of the results. While a recording is open the nodes go into its graph.
 * Otherwise they go into a graph that lasts for one op and is run at once, so each op is written once.
 *
 * Errors go to the context's Env, after which everything here returns NULL or false. New tensors belong to
 * the innermost scope. */
#pragma once

#include "ir/compose.h"
#include "ir/library/draws.h"

#include <tracejit/module.h>

Env *context_env(tj_context *context);
/* False for NULL. */
bool context_ok(const tj_context *context);
bool context_is_recording(const tj_context *context);
const struct CustomOps *context_custom_ops(const tj_context *context);
/* As last given to tj_seed. */
uint64_t context_seed(const tj_context *context);
/* Gives the reference to a shared object to the innermost scope, or drops it on failure. Returns the object,
 * or NULL. */
void *context_adopt(tj_context *context, void *object);
/* A new arena, and a copy of a string, that the innermost scope owns. */
Arena *context_arena(tj_context *context);
const char *context_string(tj_context *context, const char *string);
/* Puts the place, which may be NULL, before the error. Returns NULL. */
void *context_locate(tj_context *context, const char *place);

/* Copies a public options struct of any release, or NULL, into one of this release. Fails if it sets
 * something that this release does not know. */
bool options_read(Env *env, void *options, size_t size, const void *given);
/* Whether `written`, the text of some designated initializers or NULL, names this field. */
bool option_is_written(const char *written, const char *field);
/* An option whose zero is a value of its own. */
#define OPTION_OR(options, field, absent) \
    ((options)->field != 0 || option_is_written((options)->written, #field) ? (options)->field : (absent))

static inline bool check_path(Env *env, const char *path) {
    return path || env_fail(env, TJ_ERROR_ARGUMENT, "the path is NULL");
}

/* Opens a file of the caller's, in place if the context has `map_files`. */
struct Blob *context_open_file(tj_context *context, const char *path);

/* ---- Tensors, anywhere */

/* The array is retained, and never written to while anyone else holds it. */
tj_tensor *tensor_from_array(tj_context *context, Array *array);
tj_tensor *tensor_placeholder(tj_context *context, const Type *type);
/* A tensor for one item, else a tuple. */
tj_tensor *tensor_group(tj_context *context, tj_tensor *const *items, int count);
/* The elements, borrowed until the tensor is freed or written to. Fails if it has none, as a recorded value.
 */
Array *tensor_array(tj_tensor *tensor);
/* Fails for NULL and for a tuple. */
bool tensor_check(tj_context *context, const tj_tensor *tensor);
/* A float32 scalar for NULL or a tuple. */
const Type *tensor_type(const tj_tensor *tensor);
/* The tensor that a view shows, or the tensor itself. Tensors with one root see each other's writes. */
tj_tensor *tensor_root(tj_tensor *tensor);
/* To keep a tensor past its scope, though not past its recording. Both accept NULL. */
tj_tensor *tensor_retain(tj_tensor *tensor);
void tensor_release(tj_tensor *tensor);

/* ---- Op scopes: each is one op of the public API. They nest. */

typedef struct OpScope {
    tj_context *context;
    const char *place, *op;
    const char *layer; /* its path, named in errors and origins, if op_scope_in_layer set it */
    Builder *b;
    struct OpScope *outer;
    Origin outer_origin;
    Builder eager;
    VEC(tj_tensor *) pending; /* behind the eager graph's inputs: tensors that have no data yet */
} OpScope;

/* NULL if the context is NULL or has failed. Otherwise one op_scope_end or op_scope_result must follow. */
Builder *op_scope_begin(OpScope *scope, tj_context *context, const char *place, const char *op);
/* How a public op starts: declares the scope and its builder, or returns NULL. */
#define BEGIN_OP_OR_RETURN(scope, b, context, place, op)           \
    OpScope scope;                                                 \
    Builder *const b = op_scope_begin(&scope, context, place, op); \
    if (!b) return NULL
void op_scope_in_layer(OpScope *scope, const char *path);
/* Returns `result`, or NULL after putting the place and the op before an error. */
tj_tensor *op_scope_end(OpScope *scope, tj_tensor *result);
/* op_scope_end on tensor_from_value. */
tj_tensor *op_scope_result(OpScope *scope, Value *value);

/* A front end whose op takes several scopes names it meanwhile, since the name decides whether it may read
 * complex tensors. Returns the name to restore. */
const char *context_name_op(tj_context *context, const char *name);

/* ---- Inside an op scope or a recording */

/* It appends to the current block. Set its `origin` for the nodes that follow. */
Builder *tracer_builder(tj_context *context);

/* What the tensor holds now, through views and writes. A weight becomes a port of the graph. */
Value *tensor_value(tj_context *context, tj_tensor *tensor);
/* New tensors that share nothing. Eager code computes them at once, along with its checks. */
tj_tensor *tensor_from_value(tj_context *context, Value *value);
tj_tensor *tensors_from_values(tj_context *context, Values values);

/* `op` is as_real, as_complex, transpose, slice, broadcast, detach, an unfold of one axis, a bitcast to
 * any size, or a reshape. One that only adds or removes axes of extent 1 lists them in `axes`, so that the
 * others keep their strides.
 */
tj_tensor *tensor_view(tj_context *context, tj_tensor *base, Op op, const Attrs *attrs);
/* Writes in place, through views. The value is cast and broadcast to the tensor's type. Where elements of the
 * view share memory, it must have no axes. In eager code it must be the last thing that its op scope does. */
bool tensor_write(tj_context *context, tj_tensor *tensor, Value *value);

/* The key and a counter of its own for one random op. */
Draw tracer_draw(tj_context *context);

/* An integer scalar as a dimension, which may be negative. */
Dim tracer_dim(tj_context *context, Value *scalar);

/* These answer from the example inputs where the graph does not tell, and then add a guard. Inside a region
 * they fail if the answer depends on what the region computes. */
bool tracer_decide(tj_context *context, Dim left, Relation relation, Dim right);
int64_t tracer_fix_dim(tj_context *context, Dim dim);
/* The array lives as long as the graph. */
Array *tracer_fix_value(tj_context *context, Value *value);

/* PyTorch's promotion: tensors with axes outrank scalar tensors, which outrank numbers, unless those are of a
 * higher kind (bool, integer, float, complex). Start with all zeros. */
typedef struct Promotion {
    tj_dtype tensors, scalars, numbers;
} Promotion;

void promotion_add_tensor(Promotion *promotion, const Type *type);
void promotion_add_operand(Promotion *promotion, tj_operand operand);
tj_dtype promotion_result(const Promotion *promotion);

/* The context of the first operand that is a tensor, or NULL. */
tj_context *operands_context(const tj_operand *operands, int count);
/* An integer, or an integer tensor of one element, as a dimension. */
Dim operand_dim(tj_context *context, tj_operand operand);
/* The items of a list, in the builder's arena. The second guards those that are not fixed. */
Dims list_dims(tj_context *context, tj_list list);
Ints list_ints(tj_context *context, tj_list list);
/* An integer tensor as int64. */
Value *index_value(tj_context *context, tj_tensor *indices);
/* The operand as a value of `dtype`. */
Value *operand_value(tj_context *context, tj_operand operand, tj_dtype dtype);
/* The operands as `op` takes them here: cast by the autocast scope, and with a dynamic extent fixed where the
 * example broadcasts it. A formula of ir/library names the op that it behaves like. */
Values tracer_operands(tj_context *context, Op op, const Attrs *attrs, Values inputs);
#define tracer_operand(context, op, input) tracer_operands(context, op, NULL, VALUES(input)).at[0]
/* Applies an op of the IR to those operands. */
Node *tracer_node(tj_context *context, Op op, Values inputs, const Attrs *attrs);
Value *tracer_op(tj_context *context, Op op, Values inputs, const Attrs *attrs);
