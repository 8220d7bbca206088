/* Quantized and half-precision weights of a matmul stay narrow in the GPU's memory. The ops that widen them
 * are computed in the product's own kernel, as it fetches each element. */
#include "jit/cuda/schedule.h"
#include "jit/lower/lowering.h"

enum {
    LEAST_ELEMENTS = 1 << 14 /* a smaller matrix is not worth the arithmetic */,
    MOST_OPS = 12,
    MOST_VISITS = 48
};

typedef struct Widening {
    const Value *values[MOST_OPS];
    int count, visits;
    double stored_bytes;
} Widening;

static bool is_cheap(Op op) {
    return op == OP_CAST || op == OP_BITCAST || op == OP_ADD || op == OP_SUB || op == OP_MUL ||
           op == OP_AND || op == OP_XOR || op == OP_SHIFT_LEFT || op == OP_SHIFT_RIGHT;
}

static double bytes_of(const Value *value) {
    return (double)type_static_count(type_of(value)) * (double)tj_dtype_size(dtype_of(value));
}

/* False if it takes too many ops. */
static bool follow(Widening *widening, const Value *value) {
    const Node *node = value->node;
    if (++widening->visits > MOST_VISITS) return false;
    if (node && is_view(node)) return follow(widening, node->inputs[0]);
    if (!node || !is_cheap(node->op)) {
        widening->stored_bytes += bytes_of(value);
        return true;
    }
    if (widening->count == MOST_OPS) return false;
    widening->values[widening->count++] = value;
    for (int i = 0; i < node->input_count; i++)
        if (!follow(widening, node->inputs[i])) return false;
    return true;
}

bool keep_narrow(Lowering *l, const Value *weight) {
    Widening widening = {0};
    if (!lowered(l, weight)->constant || type_static_count(type_of(weight)) < LEAST_ELEMENTS ||
        !follow(&widening, weight) || !widening.count || widening.stored_bytes > 0.75 * bytes_of(weight))
        return false;
    for (int i = 0; i < widening.count; i++)
        l->generated[widening.values[i]->id] = true;
    return true;
}
