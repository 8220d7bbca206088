#include "jit/cpu/llvm/object.h"

#include "jit/cpu/llvm/emitter.h"
#include "jit/cpu/llvm/translation.h"

#include <string.h>

struct ObjectModule {
    Translation t;
    const Level *level;
};

static bool is_sound(const ObjectModule *m) {
    return m && !env_failed(m->t.env);
}

static LLVMTypeRef pointer_type(const ObjectModule *m) {
    return m->t.llvm->PointerTypeInContext(m->t.context, 0);
}

ObjectModule *object_module_open(Arena *arena, const Llvm *llvm, const Level *level, const void *bitcode,
                                 size_t size) {
    ObjectModule *m = llvm ? ARENA_NEW(arena, ObjectModule, 1) : NULL;
    if (!m) return NULL;
    *m = (ObjectModule){{llvm, arena->env}, level};
    translation_open(&m->t, level->machine.triple, level_base_cpu(level), "tracejit", bitcode, size);
    return m;
}

void object_module_close(ObjectModule *m) {
    if (m) translation_close(&m->t);
}

Constant object_integer(ObjectModule *m, int bits, int64_t value) {
    if (!is_sound(m)) return NULL;
    return m->t.llvm->ConstInt(m->t.llvm->IntTypeInContext(m->t.context, (unsigned)bits), (uint64_t)value,
                               true);
}

Constant object_null(ObjectModule *m) {
    return is_sound(m) ? m->t.llvm->ConstNull(pointer_type(m)) : NULL;
}

Constant object_record(ObjectModule *m, const Constant *members, int count) {
    if (!is_sound(m)) return NULL;
    return m->t.llvm->ConstStructInContext(m->t.context, (LLVMValueRef *)members, (unsigned)count, false);
}

Constant object_store(ObjectModule *m, Constant value) {
    if (!is_sound(m)) return NULL;
    const Llvm *llvm = m->t.llvm;
    LLVMValueRef global = llvm->AddGlobal(m->t.module, llvm->TypeOf(value), "");
    llvm->SetInitializer(global, value);
    llvm->SetGlobalConstant(global, true);
    llvm->SetLinkage(global, LLVMPrivateLinkage);
    llvm->SetAlignment(global, sizeof(int64_t));
    return global;
}

Constant object_store_bytes(ObjectModule *m, const void *bytes, size_t size) {
    return is_sound(m) ? object_store(m, m->t.llvm->ConstStringInContext2(m->t.context, bytes, size, true))
                       : NULL;
}

Constant object_store_string(ObjectModule *m, const char *string) {
    return object_store_bytes(m, string, strlen(string) + 1);
}

Constant object_kernel(ObjectModule *m, const Kernel *kernel) {
    if (!is_sound(m)) return NULL;
    if (kernel->routine) {
        Label name = {0};
        label_append(&name, "routine_%s", kernel->routine);
        return object_function(m, name.text);
    }
    const Translation *t = &m->t;
    const Machine *machine = &m->level->machine;
    LLVMValueRef function = emit_kernel(t->llvm, t->env, machine, t->context, t->module, kernel, "kernel");
    if (function) t->llvm->AddTargetDependentFunctionAttr(function, "target-cpu", machine->cpu);
    return function;
}

Constant object_function(ObjectModule *m, const char *name) {
    if (!is_sound(m)) return NULL;
    const Llvm *llvm = m->t.llvm;
    LLVMValueRef known = llvm->GetNamedFunction(m->t.module, name);
    return known ? known
                 : llvm->AddFunction(m->t.module, name, llvm->FunctionType(pointer_type(m), NULL, 0, false));
}

void object_define(ObjectModule *m, const char *name, Constant address) {
    if (!is_sound(m)) return;
    LLVMValueRef declaration = m->t.llvm->GetNamedGlobal(m->t.module, name);
    m->t.llvm->ReplaceAllUsesWith(declaration, address);
    m->t.llvm->DeleteGlobal(declaration);
}

/* A dot keeps the runtime's names apart from any that the user may choose. */
static void hide_functions(ObjectModule *m) {
    const Llvm *llvm = m->t.llvm;
    for (LLVMValueRef function = llvm->GetFirstFunction(m->t.module); function;
         function = llvm->GetNextFunction(function)) {
        if (llvm->IsDeclaration(function)) continue;
        size_t length;
        Label name = {0};
        label_append(&name, "tracejit.%s", llvm->GetValueName2(function, &length));
        llvm->SetValueName2(function, name.text, strlen(name.text));
        llvm->SetLinkage(function, LLVMInternalLinkage);
    }
}

/* The bitcode has every routine, and an object needs few of them or none. */
static bool drop_unused_functions(ObjectModule *m) {
    const Llvm *llvm = m->t.llvm;
    LLVMPassBuilderOptionsRef options = llvm->CreatePassBuilderOptions();
    LLVMErrorRef error = llvm->RunPasses(m->t.module, "globaldce", m->t.generator, options);
    llvm->DisposePassBuilderOptions(options);
    if (!error) return true;
    char *message = llvm->GetErrorMessage(error);
    env_fail(m->t.env, TJ_ERROR_BACKEND, "LLVM could not drop unused code: %s", message);
    llvm->DisposeErrorMessage(message);
    return false;
}

bool object_finish(ObjectModule *m, const ObjectExport *exports, int count, Text *object) {
    if (!is_sound(m)) return false;
    const Llvm *llvm = m->t.llvm;
    hide_functions(m);
    for (int i = 0; i < count; i++)
        llvm->AddAlias2(m->t.module, llvm->GlobalGetValueType(exports[i].address), 0, exports[i].address,
                        exports[i].symbol);
    return translation_verify(&m->t) && drop_unused_functions(m) &&
           translation_append(&m->t, LLVMObjectFile, object) &&
           translation_check_calls(&m->t, object->bytes, true);
}
