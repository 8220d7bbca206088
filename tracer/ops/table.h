/* Finding a row in a table of ops by the name that the public macros pass. */
#pragma once

#include "tracer/core/tracer.h"

#include <string.h>

/* Each row starts with its name. Fails if there is none. */
static inline const void *find_row(Builder *b, const void *rows, int count, size_t row_size,
                                   const char *name) {
    for (int i = 0; name && i < count; i++) {
        const void *row = (const char *)rows + (size_t)i * row_size;
        if (strcmp(*(const char *const *)row, name) == 0) return row;
    }
    return build_fail(b, "there is no such op");
}

#define FIND_ROW(b, table, name) find_row(b, table, COUNT_OF(table), sizeof *(table), name)

/* What an op computes in, given what its operands promote to. */
typedef enum Domain {
    DOMAIN_SAME,
    DOMAIN_FLOAT, /* float32 for integers and bools */
    DOMAIN_BOOL,
    DOMAIN_WIDE /* int64 for integers and bools */
} Domain;

static inline tj_dtype domain_dtype(Domain domain, tj_dtype dtype) {
    if (domain == DOMAIN_BOOL) return TJ_BOOL;
    if (domain == DOMAIN_SAME || !dtype_is(dtype, DTYPE_INTEGER | DTYPE_BOOL)) return dtype;
    return domain == DOMAIN_FLOAT ? TJ_FLOAT32 : TJ_INT64;
}
