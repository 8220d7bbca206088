/* Widening elements into cells, and narrowing them again. */
#include "runtime/interpreter/cells.h"

#include <math.h>

Domain domain_of(tj_dtype dtype) {
    if (dtype_is(dtype, DTYPE_FLOAT)) return DOMAIN_REAL;
    return dtype_is(dtype, DTYPE_SIGNED) ? DOMAIN_SIGNED : DOMAIN_UNSIGNED;
}

/* A step of one has a loop of its own, which the compiler vectorises. */
#define LOAD(Element, member, widen)                             \
    do {                                                         \
        typedef Element Unaligned __attribute__((aligned(1)));   \
        const Unaligned *from = (const Unaligned *)data + first; \
        if (step == 1)                                           \
            for (int64_t i = 0; i < count; i++)                  \
                cells[i].member = widen(from[i]);                \
        else                                                     \
            for (int64_t i = 0; i < count; i++)                  \
                cells[i].member = widen(from[i * step]);         \
    } while (0)

void cells_load(Cell *cells, int64_t count, tj_dtype dtype, const void *data, int64_t first, int64_t step) {
    if (count == 0) return;
    switch (dtype) {
    case TJ_FLOAT32: LOAD(float, real, (double)); break;
    case TJ_FLOAT64: LOAD(double, real, (double)); break;
    case TJ_FLOAT16: LOAD(uint16_t, real, float16_to_float); break;
    case TJ_BFLOAT16: LOAD(uint16_t, real, bfloat16_to_float); break;
    case TJ_INT8: LOAD(int8_t, integer, (int64_t)); break;
    case TJ_INT16: LOAD(int16_t, integer, (int64_t)); break;
    case TJ_INT32: LOAD(int32_t, integer, (int64_t)); break;
    case TJ_INT64: LOAD(int64_t, integer, (int64_t)); break;
    case TJ_UINT16: LOAD(uint16_t, word, (uint64_t)); break;
    case TJ_UINT32: LOAD(uint32_t, word, (uint64_t)); break;
    case TJ_UINT64: LOAD(uint64_t, word, (uint64_t)); break;
    case TJ_BOOL: LOAD(uint8_t, word, (bool)); break;
    default: LOAD(uint8_t, word, (uint64_t)); break;
    }
}

#define STORE(Element, member, narrow)         \
    do {                                       \
        Element *to = (Element *)data + first; \
        for (int64_t i = 0; i < count; i++)    \
            to[i] = narrow(cells[i].member);   \
    } while (0)

void cells_store(const Cell *cells, int64_t count, tj_dtype dtype, void *data, int64_t first) {
    if (count == 0) return;
    switch (dtype) {
    case TJ_FLOAT32: STORE(float, real, (float)); break;
    case TJ_FLOAT64: STORE(double, real, (double)); break;
    case TJ_FLOAT16: STORE(uint16_t, real, float16_from_double); break;
    case TJ_BFLOAT16: STORE(uint16_t, real, bfloat16_from_double); break;
    case TJ_INT16:
    case TJ_UINT16: STORE(uint16_t, word, (uint16_t)); break;
    case TJ_INT32:
    case TJ_UINT32: STORE(uint32_t, word, (uint32_t)); break;
    case TJ_INT64:
    case TJ_UINT64: STORE(uint64_t, word, (uint64_t)); break;
    case TJ_BOOL: STORE(uint8_t, word, (bool)); break;
    default: STORE(uint8_t, word, (uint8_t)); break;
    }
}

Cell *cells_of(Arena *arena, const Array *array) {
    Cell *cells = ARENA_NEW(arena, Cell, array->count);
    if (cells) cells_load(cells, array->count, array->dtype, array->data, 0, 1);
    return cells;
}

bool cells_into(Array *array, const Cell *cells) {
    cells_store(cells, array->count, array->dtype, array->data, 0);
    return true;
}

Cell cell_identity(Op combiner, tj_dtype dtype) {
    Domain domain = domain_of(dtype);
    if (combiner == OP_ADD) return (Cell){.word = 0};
    if (combiner == OP_MUL) return domain == DOMAIN_REAL ? (Cell){.real = 1} : (Cell){.word = 1};
    if (domain == DOMAIN_REAL) return (Cell){.real = combiner == OP_MAX ? -INFINITY : INFINITY};
    uint64_t highest = UINT64_MAX >> (64 - 8 * tj_dtype_size(dtype) + (domain == DOMAIN_SIGNED));
    if (combiner == OP_MIN) return (Cell){.word = highest};
    return (Cell){.word = domain == DOMAIN_SIGNED ? ~highest : 0};
}
