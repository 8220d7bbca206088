/* An ahead-of-time object while LLVM holds it: the runtime's bitcode, and the kernels and constants that are
 * added to that. After a failure, which the Env records, the functions here do nothing and return NULL. */
#pragma once

#include "jit/cpu/llvm/compile.h"

typedef struct ObjectModule ObjectModule;
/* An LLVM constant: a number, an address, or a record or array of those. */
typedef struct LLVMOpaqueValue *Constant;

/* The module lives in the arena, until object_module_close. */
ObjectModule *object_module_open(Arena *arena, const Llvm *llvm, const Level *level, const void *bitcode,
                                 size_t size);
void object_module_close(ObjectModule *m);

Constant object_integer(ObjectModule *m, int bits, int64_t value);
Constant object_null(ObjectModule *m);
/* Laid out as a struct of those members is. */
Constant object_record(ObjectModule *m, const Constant *members, int count);

/* These give addresses. */
Constant object_store(ObjectModule *m, Constant value);
Constant object_store_bytes(ObjectModule *m, const void *bytes, size_t size);
Constant object_store_string(ObjectModule *m, const char *string);
/* Only kernels use the level's own instructions, so the runtime can look whether they are there. */
Constant object_kernel(ObjectModule *m, const Kernel *kernel);
/* One of the runtime's, or else one of libm's. */
Constant object_function(ObjectModule *m, const char *name);

/* Gives a value to a variable that the runtime only declares. */
void object_define(ObjectModule *m, const char *name, Constant address);

typedef struct ObjectExport {
    Constant address;
    const char *symbol;
} ObjectExport;

/* Appends the relocatable object, which defines no other symbols than these. */
bool object_finish(ObjectModule *m, const ObjectExport *exports, int count, Text *object);
