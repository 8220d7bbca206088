/* The table of the functions that kernels call. */
#pragma once

#include "ir/op.h"
#include "runtime/program/tasks.h"

/* Those from FIRST_FLOAT_FUNCTION on are libm's. */
enum { SIGNED_POWER, UNSIGNED_POWER, FIRST_FLOAT_FUNCTION };

extern const LibraryFunction kernel_library[];
int library_size(void);
/* A copy of the table, with room for so many more. */
LibraryFunction *library_with_room(Arena *arena, int more);
const char *library_name(int place);

/* The op's place in the table, or -1. */
int library_place(Op op, tj_dtype dtype);
