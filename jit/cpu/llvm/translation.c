#include "jit/cpu/llvm/translation.h"

#include <elf.h>
#include <string.h>

static bool fail_with_message(const Translation *t, const char *action, char *message) {
    env_fail(t->env, TJ_ERROR_BACKEND, "LLVM could not %s: %s", action, message);
    t->llvm->DisposeMessage(message);
    return false;
}

bool translation_open(Translation *t, const char *triple, const char *cpu, const char *name,
                      const void *bitcode, size_t size) {
    const Llvm *llvm = t->llvm;
    LLVMTargetRef target;
    char *message = NULL;
    if (llvm->GetTargetFromTriple(triple, &target, &message))
        return fail_with_message(t, "find its target", message);
    /* No level promises a prefetch for writing, but from the second on a processor has it or ignores it. */
    const char *features = strncmp(cpu, "x86-64-v", strlen("x86-64-v")) == 0 ? "+prfchw" : "";
    t->generator = llvm->CreateTargetMachine(target, triple, cpu, features, LLVMCodeGenLevelDefault,
                                             LLVMRelocPIC, LLVMCodeModelSmall);
    t->context = llvm->ContextCreate();
    LLVMMemoryBufferRef text = llvm->CreateMemoryBufferWithMemoryRangeCopy(bitcode, size, name);
    if (llvm->ParseIRInContext(t->context, text, &t->module, &message))
        return fail_with_message(t, "read the code", message);
    llvm->SetTarget(t->module, triple);
    LLVMTargetDataRef layout = llvm->CreateTargetDataLayout(t->generator);
    llvm->SetModuleDataLayout(t->module, layout);
    llvm->DisposeTargetData(layout);
    return true;
}

bool translation_verify(const Translation *t) {
    char *message = NULL;
    if (t->llvm->VerifyModule(t->module, LLVMReturnStatusAction, &message))
        return fail_with_message(t, "accept the code", message);
    t->llvm->DisposeMessage(message);
    return true;
}

void translation_close(Translation *t) {
    if (!t->generator) return;
    if (t->module) t->llvm->DisposeModule(t->module);
    t->llvm->ContextDispose(t->context);
    t->llvm->DisposeTargetMachine(t->generator);
}

LLVMMemoryBufferRef translation_generate(Translation *t, LLVMCodeGenFileType kind) {
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    if (t->llvm->TargetMachineEmitToMemoryBuffer(t->generator, t->module, kind, &message, &buffer))
        fail_with_message(t, "compile the code", message);
    return buffer;
}

bool translation_append(Translation *t, LLVMCodeGenFileType kind, Text *text) {
    LLVMMemoryBufferRef buffer = translation_generate(t, kind);
    if (!buffer) return false;
    text_append(text, t->llvm->GetBufferStart(buffer), t->llvm->GetBufferSize(buffer));
    t->llvm->DisposeMemoryBuffer(buffer);
    return !env_failed(t->env);
}

static bool is_declared(const Translation *t, const char *name) {
    return t->llvm->GetNamedFunction(t->module, name) || strcmp(name, "memcpy") == 0 ||
           strcmp(name, "memset") == 0;
}

bool translation_check_calls(const Translation *t, const char *object, bool has_runtime) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)object;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(object + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        if (sections[i].sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(object + sections[i].sh_offset);
        for (size_t j = 1; j < sections[i].sh_size / sizeof *symbols; j++) {
            const char *name = object + sections[sections[i].sh_link].sh_offset + symbols[j].st_name;
            if (symbols[j].st_shndx == SHN_UNDEF && !(has_runtime && is_declared(t, name)))
                return env_fail(t->env, TJ_ERROR_INTERNAL, "a kernel calls %s", name);
        }
    }
    return true;
}
