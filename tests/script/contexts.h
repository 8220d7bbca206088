/* What the tests of script's API and of its archives share. */
#pragma once

#include "tests/arrays.h"
#include "tracer/core/tracer.h"

/* On the interpreter, with the allocator of an ENV_TEST. */
static inline tj_context *new_context(void **state) {
    return tj_context_new(.device = TJ_REFERENCE, .allocator = ((Env *)*state)->allocator);
}

/* Fails the test with the context's error if there is no tensor. */
static inline Array *elements(tj_context *context, tj_tensor *tensor) {
    Array *array = tensor_array(tensor);
    assert_ok(context_env(context), array);
    return array;
}
