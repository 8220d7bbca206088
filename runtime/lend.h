/* Showing an array to the embedding program. */
#pragma once

#include "ir/array.h"

#include <string.h>
#include <tracejit/function.h>

/* It has no `owner`, so the array must outlive its use. */
static inline tj_array array_lent(const Array *array) {
    tj_array lent = {array->data, array->dtype, array->rank, .device = array->device};
    memcpy(lent.shape, array->shape, (size_t)array->rank * sizeof *array->shape);
    return lent;
}
