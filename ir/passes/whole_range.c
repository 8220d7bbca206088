/* The range of a value whose elements are whole numbers. */
#include "ir/passes/integer_products.h"

#include "ir/build.h"

#include <math.h>

enum { MOST_PASSED_NODES = 14, SMALL_BYTE = 64, BYTES_AT_ONCE = 1024 };

#define UNKNOWN ((WholeRange){-INFINITY, INFINITY})

/* Every whole number in it is one of the dtype's. */
static WholeRange exact_range(tj_dtype dtype) {
    double end = ldexp(1, dtype_significant_bits(dtype));
    if (dtype_is(dtype, DTYPE_FLOAT)) return (WholeRange){-end, end};
    end = ldexp(1, dtype_bits(dtype) - dtype_is(dtype, DTYPE_SIGNED));
    return (WholeRange){dtype_is(dtype, DTYPE_SIGNED) ? -end : 0, end - 1};
}

bool range_fits(WholeRange range, tj_dtype dtype) {
    WholeRange exact = exact_range(dtype);
    return range.low >= exact.low && range.high <= exact.high;
}

double range_magnitude(WholeRange range) {
    return fmax(-range.low, range.high);
}

static WholeRange range_of_array(const Array *array) {
    WholeRange range = {0, 0};
    for (int64_t i = 0; i < array->count; i++) {
        double number = array_double(array, i);
        if (number != floor(number)) return UNKNOWN;
        range = i ? (WholeRange){fmin(range.low, number), fmax(range.high, number)}
                  : (WholeRange){number, number};
    }
    return range;
}

/* A constant count lets the compiler use vectors. */
static inline bool are_small(const uint8_t *bytes, int count) {
    uint8_t greatest = 0;
    for (int i = 0; i < count; i++) {
        uint8_t raised = (uint8_t)(bytes[i] + SMALL_BYTE);
        greatest = raised > greatest ? raised : greatest;
    }
    return greatest <= 2 * SMALL_BYTE;
}

static bool scan_for_small_bytes(const Array *array) {
    const uint8_t *bytes = array->data;
    int64_t left = array->count;
    for (; left >= BYTES_AT_ONCE; left -= BYTES_AT_ONCE, bytes += BYTES_AT_ONCE)
        if (!are_small(bytes, BYTES_AT_ONCE)) return false;
    return are_small(bytes, (int)left);
}

/* An array that is not read-only may be written to between two compiles, so no answer is kept for it. */
bool array_has_small_bytes(Array *array) {
    enum { NOT_SCANNED, SMALL, LARGE };
    if (array->dtype != TJ_INT8) return false;
    if (!array->read_only) return scan_for_small_bytes(array);
    if (array->byte_range == NOT_SCANNED) array->byte_range = scan_for_small_bytes(array) ? SMALL : LARGE;
    return array->byte_range == SMALL;
}

static WholeRange follow(const PassOptions *options, const Value *value, int passed);

/* As if the node neither wrapped nor rounded. */
static WholeRange range_of_node(const PassOptions *options, const Node *node, int passed) {
    switch (node->op) {
    case OP_CONSTANT:
        if (pass_may_read(options, node->results[0])) return range_of_array(node->attrs->data);
        return array_has_small_bytes(node->attrs->data) ? (WholeRange){-SMALL_BYTE, SMALL_BYTE} : UNKNOWN;
    case OP_PAD: {
        WholeRange x = follow(options, node->inputs[0], passed);
        WholeRange fill = node_input(node, 1) ? follow(options, node->inputs[1], passed) : (WholeRange){0, 0};
        return (WholeRange){fmin(x.low, fill.low), fmax(x.high, fill.high)};
    }
    case OP_CAST:
    case OP_RESHAPE:
    case OP_TRANSPOSE:
    case OP_BROADCAST:
    case OP_SLICE: return follow(options, node->inputs[0], passed);
    case OP_ADD:
    case OP_SUB: {
        WholeRange x = follow(options, node->inputs[0], passed), y = follow(options, node->inputs[1], passed);
        return node->op == OP_ADD ? (WholeRange){x.low + y.low, x.high + y.high}
                                  : (WholeRange){x.low - y.high, x.high - y.low};
    }
    default: return UNKNOWN;
    }
}

static WholeRange follow(const PassOptions *options, const Value *value, int passed) {
    tj_dtype dtype = dtype_of(value);
    if (!dtype_is(dtype, DTYPE_INTEGER | DTYPE_FLOAT)) return UNKNOWN;
    WholeRange range =
        value->node && passed < MOST_PASSED_NODES ? range_of_node(options, value->node, passed + 1) : UNKNOWN;
    if (range_fits(range, dtype)) return range;
    return dtype_is(dtype, DTYPE_INTEGER) ? exact_range(dtype) : UNKNOWN;
}

WholeRange whole_range(const PassOptions *options, const Value *value) {
    return follow(options, value, 0);
}
