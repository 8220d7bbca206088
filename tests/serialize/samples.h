/* What the tests of file formats share: sample files, and ways to mistreat a reader or a writer. */
#pragma once

#include "tests/testing.h"

#include "serialize/equal.h"
#include "serialize/format.h"

/* A file of tests/serialize/data. */
TestPath sample_path(const char *name);
Blob *open_sample(Env *env, const char *name);
/* The model of version1.tjir, which has one of everything. */
Model *sample_model(Env *env);
/* Each gives NULL, with the Env's error, if its input is refused. */
Model *model_from_text(Env *env, const char *text);
/* Readers for model_from_file, without custom ops. */
Model *read_plain_tjm(Env *env, Blob *blob);
Model *read_plain_tjir(Env *env, Blob *blob);
Model *model_from_file(Env *env, const char *path, Model *(*read)(Env *, Blob *));

#define assert_same_models(env, a, b) check_same_models(env, a, b, __FILE__, __LINE__)
void check_same_models(Env *env, const Model *a, const Model *b, const char *file, int line);
bool files_are_identical(Env *env, const char *first_path, const char *second_path);

/* Reads the blob as that format and frees the result. */
bool try_reading(Env *env, Format format, Blob *blob);

enum { DAMAGED_COPIES = 1000 };

/* Cut short if `number` is odd, and otherwise with a bit or a byte changed. */
Blob *damaged_copy(Env *env, const Blob *blob, TestRandom *random, int number);

/* Of a thousand damaged copies, half cut short and half with a byte changed, how many were read all the same.
 * The test fails if one is refused without a message, or is blamed on the caller, tracejit or memory. */
typedef struct Survivors {
    int truncated, changed;
} Survivors;

Survivors read_damaged_copies(Env *env, Format format, const Blob *blob);

/* Runs `attempt` with its first allocation refused, then its second, and so on until it succeeds. Each
 * failure must be TJ_ERROR_MEMORY and leak nothing. */
void refuse_each_allocation(bool (*attempt)(Env *env, const void *user), const void *user);
/* The same for reading a sample file. */
void refuse_each_allocation_reading(const char *name);
