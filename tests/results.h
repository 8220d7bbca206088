/* PyTorch's results as tests/record stores them, and the comparison that a result must pass.
 *
 *     === title
 *     f32[2,3] = 0.5 -1 nan ...
 *     weight: f32[2] = 1 2
 *
 * Each function fails the test on text that it cannot read. */
#pragma once

#include "support/map.h"
#include "support/vec.h"
#include "tests/arrays.h"

/* "f32[2,3] = 1 2 ...", up to a semicolon or the end of the line. Without "=", the elements are zeros and
 * *listed is false. */
Array *parse_tensor(Env *env, const char *text, bool *listed);

typedef struct StoredTensor {
    const char *name; /* "" if it has none */
    const char *text; /* for parse_tensor */
} StoredTensor;

typedef struct Record {
    const char *title;
    VEC(StoredTensor) tensors;
} Record;

typedef struct Records {
    VEC(Record *) all;
    Map by_title;
} Records;

/* A file below tests/, as a string. */
char *read_test_file(Arena *arena, const char *name);
Records read_records(Arena *arena, const char *name);
Array *stored_array(Env *env, const StoredTensor *tensor);

/* What a few roundings in `dtype` explain. A gradient starts from results that are already rounded, and takes
 * more steps. */
double rounding_allowance(tj_dtype dtype, bool gradient);

/* Each float is held to `allowed` of itself. Where terms cancel that is too much to ask, so small elements
 * are held relative to the largest, or to 1 if that is less. Anything else must be equal. */
bool result_agrees(const Array *expected, const Array *actual, double allowed, Label *complaint);
