/* The op table: for each row of ops.def, its properties and its rules. */
#pragma once

#include "ir/attrs.h"
#include "ir/type.h"

typedef enum Op {
#define OP(ID, name, least, most, flags, attrs) OP_##ID,
#include "ir/ops.def"
#undef OP
    OP_COUNT
} Op;

typedef enum OpFlag {
    OP_ELEMENTWISE = 1,
    OP_COMMUTATIVE = 2,
    OP_COSTLY = 4, /* worth storing rather than computing twice */
    OP_MOVEMENT = 8,
    OP_REDUCTION = 16,
    OP_CONTRACTION = 32,
    OP_HAS_BLOCKS = 64,
    OP_CAN_FAIL = 128,  /* runs for its check, though it has no result */
    OP_ALGORITHM = 256, /* is no loop nest, so a back end has routines for it or else decomposes it */
    OP_LAPACK = 512,    /* an algorithm whose routine calls LAPACK */
} OpFlag;

enum { MAX_OP_RESULTS = 8 /* of an op without blocks */ };

struct Builder;
struct Node;
struct Value;

/* What a shape rule works on. */
typedef struct Inference {
    Arena *arena; /* for new dimensions; its Env takes the errors */
    Op op;
    const Type *const *inputs;
    int input_count;
    const Attrs *attrs;
    Type results[MAX_OP_RESULTS];
    int result_count; /* one, unless the rule changes it */
    /* If set, hears of each condition on extents that can be neither proved nor refuted. */
    bool (*on_requirement)(void *user, Dim left, Relation relation, Dim right, const char *message);
    void *user;
} Inference;

/* What a gradient rule works on. */
typedef struct Backward {
    struct Builder *b;
    const struct Node *node;
    struct Value *const *result_gradients; /* NULL where none flows; at least one is set */
    const bool *wanted;                    /* for each input */
    struct Value **input_gradients;        /* to fill in; one left in a broadcast shape is summed down */
} Backward;

typedef struct OpRules {
    /* Checks the inputs and attributes, and gives the result types. */
    bool (*infer)(Inference *inference);
    /* Composite ops: builds the node's results from simpler ops. */
    bool (*decompose)(struct Builder *b, const struct Node *node, struct Value **results);
    /* Without one, a composite op has its decomposition's gradient, and any other op has none. */
    bool (*gradient)(Backward *backward);
} OpRules;

typedef struct OpInfo {
    const char *name;
    int least_inputs, most_inputs;
    unsigned flags;
    uint64_t attrs; /* a bit for each AttrKey that the op takes */
    const OpRules *rules;
} OpInfo;

/* Defined in ops/, a file for each family. */
#define OP(ID, name, least, most, flags, attrs) extern const OpRules name##_rules;
#include "ir/ops.def"
#undef OP

extern const OpInfo op_table[OP_COUNT];

static inline const char *op_name(Op op) {
    return op_table[op].name;
}

static inline bool op_is(Op op, unsigned flags) {
    return (op_table[op].flags & flags) != 0;
}

/* Whether its node may have a complex operand. */
static inline bool op_takes_complex(Op op) {
    return op == OP_AS_REAL || op == OP_DETACH;
}

/* What messages call it: for a custom op, its own name. */
const char *op_shown_name(Op op, const Attrs *attrs);

/* OP_COUNT if there is none. */
Op op_named(const char *name);

/* Checks the number of inputs and which attributes are present, runs the shape rule, and checks the results
 * against the limits of size. An error starts with the op's name. Not for ops with blocks. */
bool op_infer(Inference *inference);

/* For shape rules. infer_require fails if `left RELATION right` is false whatever the symbols are. */
#define infer_fail(inference, ...) env_fail((inference)->arena->env, TJ_ERROR_ARGUMENT, __VA_ARGS__)
bool infer_require(Inference *inference, Dim left, Relation relation, Dim right, const char *format, ...)
    PRINTF_LIKE(5, 6);
