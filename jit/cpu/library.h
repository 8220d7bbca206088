/* The functions that kernels call for what is not worth expanding inline. A kernel gets them as a table, so
 * its code refers to no symbol and runs wherever it is put. */
#pragma once

#include "ir/op.h"

/* Each takes one or two doubles and gives a double; the powers of integers take and give 64-bit ones. */
typedef void (*LibraryFunction)(void);

/* Those from FIRST_FLOAT_FUNCTION on are libm's. */
enum { SIGNED_POWER, UNSIGNED_POWER, FIRST_FLOAT_FUNCTION };

extern const LibraryFunction kernel_library[];
int library_size(void);
const char *library_name(int place);

/* The op's place in the table, or -1. */
int library_place(Op op, tj_dtype dtype);

/* Does tasks [begin, end). Returns zero, or one more than the number of the check that failed. */
typedef int (*KernelFunction)(void *const *buffers, const int64_t *sizes, int64_t begin, int64_t end,
                              const LibraryFunction *library);
