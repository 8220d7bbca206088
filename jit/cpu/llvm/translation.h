/* One LLVM module on its way to machine code. */
#pragma once

#include "jit/cpu/llvm/api.h"
#include "support/text.h"

typedef struct Translation {
    const Llvm *llvm;
    Env *env;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMTargetMachineRef generator;
} Translation;

/* The module starts as `bitcode`, or empty if that has no bytes. translation_close is due even if this fails.
 */
bool translation_open(Translation *t, const char *triple, const char *cpu, const char *name,
                      const void *bitcode, size_t size);
void translation_close(Translation *t);
bool translation_verify(const Translation *t);
LLVMMemoryBufferRef translation_generate(Translation *t, LLVMCodeGenFileType kind);
bool translation_append(Translation *t, LLVMCodeGenFileType kind, Text *text);
/* The code generator may turn an instruction into a call of a compiler's support library. An image can call
 * nothing, since an address from this process would be wrong in the next one; an object with a runtime can
 * call what its module declares. */
bool translation_check_calls(const Translation *t, const char *object, bool has_runtime);
