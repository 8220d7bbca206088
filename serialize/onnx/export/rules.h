/* How each op becomes ONNX. First the graph is rewritten, within the IR, until every node fits its rule: so
 * the hard cases get their types from the shape rules, and the interpreter can check them. Then each node is
 * emitted as one ONNX node, with a few around it for shapes. */
#pragma once

#include "ir/ops/formula.h"

typedef uint32_t DtypeSet;

#define DTYPE_BIT(dtype) ((DtypeSet)1 << (dtype))

/* What a node is fitted to. */
typedef struct Target {
    Builder *b; /* placed before the node */
    int opset;
    bool native_bfloat16;
} Target;

typedef enum RuleFlag {
    RULE_IGNORES_SIGN = 1, /* uint64 gives the same bits when computed as int64 */
    RULE_MOVES = 2,        /* only copies elements, which every runtime can do with bfloat16 */
    RULE_ORDERS = 4,       /* only compares elements, so uint64 can be moved into the range of int64 */
} RuleFlag;

struct Emitter;

typedef struct Rule {
    Op op;
    const char *name; /* of the ONNX operator; NULL if the op is always rewritten */
    int since;        /* the first opset in which it has the op's meaning; zero for all */
    /* What the operator takes by the standard and ONNX Runtime's CPU kernels take too; zero for anything.
     * Other dtypes are cast to one that holds them. */
    DtypeSet dtypes;
    int bfloat16_since, integers_since;
    unsigned flags;
    unsigned other_inputs; /* a bit for each input whose dtype is its own, such as indices */
    /* Whether the operator can take these shapes and attributes. NULL means always. */
    bool (*fits)(const Target *target, const Node *node);
    /* NULL emits the operator on the node's inputs. */
    void (*emit)(struct Emitter *emitter, const Node *node);
    void (*attributes)(struct Emitter *emitter, const Node *node); /* adds them afterwards; may be NULL */
    /* Builds a node that does not fit from other ops. If there is none, or it gives NULL and no error, the
     * op's decomposition does. */
    Value *(*lower)(Builder *b, const Node *node);
    Value *(*lower_for_opset)(const Target *target, const Node *node); /* instead, where the opset matters */
} Rule;

/* Each has the rows of one family of ops, and then one for OP_COUNT. */
extern const Rule elementwise_export_rules[], movement_export_rules[], axis_export_rules[],
    window_export_rules[], layer_export_rules[], draw_export_rules[], source_export_rules[],
    guard_export_rules[], control_export_rules[], custom_export_rules[];

const Rule *export_rule(Op op);

enum {
    SINGLE = DTYPE_BIT(TJ_FLOAT32) | DTYPE_BIT(TJ_FLOAT16) | DTYPE_BIT(TJ_BFLOAT16),
    FLOATS = SINGLE | DTYPE_BIT(TJ_FLOAT64),
    WIDE_INTEGERS = DTYPE_BIT(TJ_INT32) | DTYPE_BIT(TJ_INT64),
    NUMBERS = FLOATS | WIDE_INTEGERS,
    INTEGERS = WIDE_INTEGERS | DTYPE_BIT(TJ_INT8) | DTYPE_BIT(TJ_INT16) | DTYPE_BIT(TJ_UINT8) |
               DTYPE_BIT(TJ_UINT16) | DTYPE_BIT(TJ_UINT32) | DTYPE_BIT(TJ_UINT64),
    COMPUTABLE = FLOATS | INTEGERS | DTYPE_BIT(TJ_BOOL),
};

/* Rewrites the graph until every node fits. An error names the op, and the opsets that can hold it. */
bool fit_to_opset(Graph *graph, int opset, bool native_bfloat16);

/* For `lower`. Both give NULL. */
Value *needs_opset(const Target *target, const char *what, int since);
Value *not_in_onnx(Builder *b, const char *what);

/* Frees the random ops from the random state, which ONNX has no place for: the runtime draws instead. */
bool release_random_state(Graph *graph);
