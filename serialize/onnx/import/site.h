/* What an operator is written against. A Site is one ONNX node while it is being translated. As with a
 * builder, every function here does nothing harmful once the Env holds an error, so an operator checks only
 * before it indexes a list. */
#pragma once

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "serialize/onnx/schema.h"
#include "support/integers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

typedef struct Importer Importer;

/* Sequences and optionals exist only during the import: the graph gets the tensors in them. An optional that
 * holds something is that thing. */
typedef enum ItemKind { ITEM_TENSOR, ITEM_SEQUENCE, ITEM_NOTHING } ItemKind;

/* What a name stands for. */
typedef struct Item {
    ItemKind kind;
    Value *value;                    /* of a tensor, unless it is */
    struct Initializer *initializer; /* this */
    Values tensors;                  /* of a sequence */
    ValueVec *store; /* NULL, or a list that starts with those, and that longer sequences share */
} Item;

typedef struct Site {
    Importer *importer;
    Builder *b;
    Arena *arena; /* lasts until the import ends */
    struct Scope *scope;
    const Onnx__NodeProto *node;
    int opset;
    int variant; /* from the operator's row */
    int input_count, output_count;
    Item **inputs, **outputs; /* NULL where absent */
} Site;

/* Each operator returns its first output, or sets it like the others and returns NULL. */
#define OPERATOR(name, since, most_inputs, function, variant, attributes) \
    Value *translate_##function(Site *s);
#include "serialize/onnx/import/operators.def"
#undef OPERATOR

/* ---- Errors (site.c) */
/* False after any error. Passing the import's budget of memory becomes one here, so that it ends every loop
 * that asks, also within one operator. */
bool site_ok(const Site *s);

/* Records that the model is wrong unless `condition` holds. Returns whether there is no error so far. */
bool site_require(Site *s, bool condition, const char *format, ...) PRINTF_LIKE(3, 4);
/* Records that the model is right but not supported. Returns NULL. */
#define site_refuse(s, ...) env_fail_null((s)->arena->env, TJ_ERROR_UNSUPPORTED, __VA_ARGS__)

/* ---- Inputs and outputs (site.c) */
bool has_operand(const Site *s, int index);
Value *operand(Site *s, int index);
Value *optional_operand(Site *s, int index);
/* An input that is not trained: if it is a weight, it becomes a buffer. May be absent. */
Value *frozen_operand(Site *s, int index);
/* The inputs from `first` on, in a list that the caller may change. Empty on failure. */
Value **operands_from(Site *s, int first, int *count);
Value *item_tensor(Site *s, const Item *item);
Item *item_new(Site *s, Item item);
/* The same node with these inputs, of which any may be NULL, for an operator that contains another. */
Site site_with_operands(Site *s, Values operands);
bool wants_output(const Site *s, int index);
void set_output(Site *s, int index, Value *value);

/* ---- Attributes (attributes.c) */
/* Follows a reference to the attribute of a function's call. NULL if it is absent. */
const Onnx__AttributeProto *find_attribute(Site *s, const char *name);
bool require_attribute(Site *s, const char *name);
int64_t attribute_int(Site *s, const char *name, int64_t absent);
/* Must be given, and lie in [1, 2^30]. One on failure. */
int64_t attribute_count(Site *s, const char *name);
double attribute_real(Site *s, const char *name, double absent);
const char *attribute_string(Site *s, const char *name, const char *absent);
/* The place of the attribute among `choices`, which end with NULL. The first is the default. */
int attribute_choice(Site *s, const char *name, const char *const *choices);
#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})
tj_dtype attribute_dtype(Site *s, const char *name, tj_dtype absent);
int attribute_axis(Site *s, const char *name, int64_t absent, int rank);
Ints attribute_ints(Site *s, const char *name);
/* A tensor, sparse or dense, or a number or list of numbers. NULL if it is absent. The import owns it. */
Array *attribute_array(Site *s, const char *name);
const Onnx__GraphProto *attribute_graph(Site *s, const char *name);

/* ---- What is known before the graph runs (known.c) */
typedef enum Availability {
    KNOWN_NOW = 1,       /* from constants and weights */
    KNOWN_FROM_EXAMPLES, /* from the sizes of the arguments, or the values of small ones */
    KNOWN_WHEN_RUNNING,
} Availability;

Availability availability_of(Site *s, const Value *value);
/* These give what an op cannot do without, from the examples and under a guard if need be. `role` names it in
 * the error if that fails. The import owns the array. */
Array *known_array(Site *s, Value *value, const char *role);
Ints known_ints(Site *s, Value *value, const char *role);
int64_t known_int(Site *s, Value *value, const char *role);
int64_t known_extent(Site *s, Dim extent, const char *role);
/* Input `index` if it is there, else the attribute that older opsets have in its place. */
Ints ints_from(Site *s, int index, const char *attribute);

/* Whether `left == right`. Where that cannot be decided, the answer is the examples', or else `usually`, and
 * a guard holds it. */
bool assume_equal(Site *s, Dim left, Dim right, bool usually);

/* The elements of an integer tensor as dimensions, if that takes no new symbol. */
bool folded_dims(Site *s, Value *value, Dims *dims);
/* The same, with a new symbol for each element that is known only when running. Extents cannot be negative.
 */
Dims extents_in(Site *s, Value *value, const char *role);
Dim extent_in(Site *s, Value *value, const char *role);

/* ---- Broadcasting (broadcast.c) */
/* ONNX stretches an extent that happens to be 1, and the graph only one that is the constant 1. This settles
 * which is the case wherever the operands' extents might differ, leaving out their last `skipped` axes. */
void align_operands(Site *s, Value **operands, int count, int skipped);
Value *broadcast_binary(Site *s, Op op, Value *x, Value *y);
Value *broadcast_matmul(Site *s, Value *x, Value *y);

/* ---- Blocks (scope.c) */
/* Gives the graph's outputs, whose number the caller has checked, or NULL. */
Item **translate_subgraph(Site *s, const Onnx__GraphProto *graph, Item *const *inputs, int count);
