/* What the readers of all formats share. */
#pragma once

#include "ir/model.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files hold little-endian data, used in place");

enum {
    READING_ALLOWANCE = 64 << 20, /* bytes that any file may grow into while it is read */
    MAX_READING_EXPANSION = 256,  /* and more for each of its own bytes */
};

static inline uint64_t reading_budget(size_t file_size) {
    return READING_ALLOWANCE + (uint64_t)file_size * MAX_READING_EXPANSION;
}

/* Fails with "WHAT would take over 256 times the file's size in memory". Always returns false. */
bool refuse_expansion(Env *env, const char *what);

/* The IR reports a wrong shape or name as its caller's mistake. In a reader, the mistake is the file's: this
 * turns such an error into TJ_ERROR_FORMAT. Always returns false. */
bool blame_the_file(Env *env);

/* Gives `model` if the Env holds no error. Otherwise frees it, which may be NULL, and blames the file. */
Model *finish_reading(Env *env, Model *model);

/* Fails unless `size` is the number of bytes in such an array. */
bool check_data_size(Env *env, tj_dtype dtype, int rank, const int64_t *shape, uint64_t size);

/* Fails on a bool other than 0 or 1, and on a code with more bits than its storage dtype. Kernels rely on
 * both. */
bool check_element_codes(Env *env, const Array *array);

/* "argument", "parameter", "buffer" or "random", as files spell them. */
const char *port_kind_name(PortKind kind);

/* An unsigned integer of `size` bytes. */
uint64_t read_little_endian(const uint8_t *bytes, int size);
uint64_t read_big_endian(const uint8_t *bytes, int size);
/* Reverses the bytes of each element. */
void swap_byte_order(Array *array);
