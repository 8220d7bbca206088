/* The emitter's IR is already vectorised, unrolled and hoisted, so it goes to the code generator as it is.
 * ORC then links the object into one block of our own. */
#include "jit/llvm/compile.h"

#include "jit/llvm/emitter.h"
#include "support/integers.h"

#include <elf.h>
#include <stdio.h>
#include <string.h>

#define ENTRY_NAME "kernel"

typedef struct Translation {
    const Llvm *llvm;
    Env *env;
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMTargetMachineRef generator;
} Translation;

static bool fail_with_message(const Translation *t, const char *action, char *message) {
    env_fail(t->env, TJ_ERROR_BACKEND, "LLVM could not %s: %s", action, message);
    t->llvm->DisposeMessage(message);
    return false;
}

static bool succeeded(const Translation *t, LLVMErrorRef error) {
    if (!error) return true;
    char *message = t->llvm->GetErrorMessage(error);
    env_fail(t->env, TJ_ERROR_BACKEND, "LLVM could not finish the code: %s", message);
    t->llvm->DisposeErrorMessage(message);
    return false;
}

/* The module starts as `source`, which is LLVM's text. */
static bool open_translation(Translation *t, const char *triple, const char *cpu, const char *name,
                             const char *source) {
    const Llvm *llvm = t->llvm;
    LLVMTargetRef target;
    char *message = NULL;
    if (llvm->GetTargetFromTriple(triple, &target, &message))
        return fail_with_message(t, "find its target", message);
    t->generator = llvm->CreateTargetMachine(target, triple, cpu, "", LLVMCodeGenLevelDefault, LLVMRelocPIC,
                                             LLVMCodeModelSmall);
    t->context = llvm->ContextCreate();
    LLVMMemoryBufferRef text = llvm->CreateMemoryBufferWithMemoryRange(source, strlen(source), name, true);
    if (llvm->ParseIRInContext(t->context, text, &t->module, &message))
        return fail_with_message(t, "read the code", message);
    llvm->SetTarget(t->module, triple);
    LLVMTargetDataRef layout = llvm->CreateTargetDataLayout(t->generator);
    llvm->SetModuleDataLayout(t->module, layout);
    llvm->DisposeTargetData(layout);
    return true;
}

static bool verify(const Translation *t) {
    char *message = NULL;
    if (t->llvm->VerifyModule(t->module, LLVMReturnStatusAction, &message))
        return fail_with_message(t, "accept the code", message);
    t->llvm->DisposeMessage(message);
    return true;
}

static bool translate_kernel(Translation *t, const Machine *machine, const Kernel *kernel, const char *name) {
    return open_translation(t, machine->triple, machine->cpu, name, "") &&
           emit_kernel(t->llvm, t->env, machine, t->context, t->module, kernel, name) && verify(t);
}

static void close_translation(Translation *t) {
    if (!t->generator) return;
    if (t->module) t->llvm->DisposeModule(t->module);
    t->llvm->ContextDispose(t->context);
    t->llvm->DisposeTargetMachine(t->generator);
}

static LLVMMemoryBufferRef generate(Translation *t, LLVMCodeGenFileType kind) {
    LLVMMemoryBufferRef buffer = NULL;
    char *message = NULL;
    if (t->llvm->TargetMachineEmitToMemoryBuffer(t->generator, t->module, kind, &message, &buffer))
        fail_with_message(t, "compile the code", message);
    return buffer;
}

static bool append_generated(Translation *t, LLVMCodeGenFileType kind, Text *text) {
    LLVMMemoryBufferRef buffer = generate(t, kind);
    if (!buffer) return false;
    text_append(text, t->llvm->GetBufferStart(buffer), t->llvm->GetBufferSize(buffer));
    t->llvm->DisposeMemoryBuffer(buffer);
    return !env_failed(t->env);
}

static bool is_declared(const Translation *t, const char *name) {
    return t->llvm->GetNamedFunction(t->module, name) || strcmp(name, "memcpy") == 0 ||
           strcmp(name, "memset") == 0;
}

/* The code generator may turn an instruction into a call of a compiler's support library. An image can call
 * nothing, since an address from this process would be wrong in the next one; an object can call what its
 * driver declares. */
static bool check_calls(const Translation *t, const char *object, bool has_driver) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)object;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(object + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++) {
        if (sections[i].sh_type != SHT_SYMTAB) continue;
        const Elf64_Sym *symbols = (const Elf64_Sym *)(object + sections[i].sh_offset);
        for (size_t j = 1; j < sections[i].sh_size / sizeof *symbols; j++) {
            const char *name = object + sections[sections[i].sh_link].sh_offset + symbols[j].st_name;
            if (symbols[j].st_shndx == SHN_UNDEF && !(has_driver && is_declared(t, name)))
                return env_fail(t->env, TJ_ERROR_INTERNAL, "a kernel calls %s", name);
        }
    }
    return true;
}

/* Where the linker puts the sections, one after another. */
typedef struct Image {
    const Llvm *llvm;
    uint8_t *memory;
    size_t used, capacity;
} Image;

static uint8_t *place_section(void *user, uintptr_t size, unsigned alignment, unsigned id, const char *name) {
    (void)id, (void)name;
    Image *image = user;
    size_t start = (size_t)round_up((int64_t)image->used, max_int(alignment, CACHE_LINE));
    if (start + size > image->capacity) return NULL;
    image->used = start + size;
    return image->memory + start;
}

static uint8_t *place_data(void *user, uintptr_t size, unsigned alignment, unsigned id, const char *name,
                           LLVMBool read_only) {
    (void)read_only;
    return place_section(user, size, alignment, id, name);
}

static void *same_image(void *image) {
    return image;
}

static void keep_image(void *image) {
    (void)image;
}

static LLVMBool leave_protection(void *image, char **message) {
    (void)image, (void)message;
    return 0;
}

static LLVMOrcObjectLayerRef make_linker(void *image, LLVMOrcExecutionSessionRef session,
                                         const char *triple) {
    (void)triple;
    return ((Image *)image)
        ->llvm->OrcCreateRTDyldObjectLinkingLayerWithMCJITMemoryManagerLikeCallbacks(
            session, image, same_image, keep_image, place_section, place_data, leave_protection, keep_image);
}

/* Takes the object over. */
static bool link_object(const Translation *t, LLVMMemoryBufferRef object, Image *image) {
    const Llvm *llvm = t->llvm;
    LLVMOrcLLJITBuilderRef builder = llvm->OrcCreateLLJITBuilder();
    llvm->OrcLLJITBuilderSetObjectLinkingLayerCreator(builder, make_linker, image);
    LLVMOrcLLJITRef linker;
    if (!succeeded(t, llvm->OrcCreateLLJIT(&linker, builder))) {
        llvm->DisposeMemoryBuffer(object);
        return false;
    }
    LLVMOrcExecutorAddress entry = 0;
    bool linked =
        succeeded(t, llvm->OrcLLJITAddObjectFile(linker, llvm->OrcLLJITGetMainJITDylib(linker), object)) &&
        succeeded(t, llvm->OrcLLJITLookup(linker, &entry, ENTRY_NAME));
    *(ImageHeader *)image->memory = (ImageHeader){entry - (uintptr_t)image->memory};
    return succeeded(t, llvm->OrcDisposeLLJIT(linker)) && linked;
}

const uint8_t *llvm_compile(const Llvm *llvm, const Machine *machine, const Kernel *kernel, Arena *arena,
                            size_t *size) {
    Translation t = {llvm, arena->env};
    LLVMMemoryBufferRef object =
        translate_kernel(&t, machine, kernel, ENTRY_NAME) ? generate(&t, LLVMObjectFile) : NULL;
    close_translation(&t);
    if (!object) return NULL;
    /* The linker asks for room for a stub with each relocation, though it needs none. */
    Image image = {llvm, .used = sizeof(ImageHeader),
                   .capacity = 2 * llvm->GetBufferSize(object) + IMAGE_ALIGNMENT};
    uint8_t *room = arena_alloc(arena, image.capacity + IMAGE_ALIGNMENT, 1);
    if (!room || !check_calls(&t, llvm->GetBufferStart(object), false)) {
        llvm->DisposeMemoryBuffer(object);
        return NULL;
    }
    image.memory = room + (IMAGE_ALIGNMENT - (uintptr_t)room % IMAGE_ALIGNMENT);
    if (!link_object(&t, object, &image)) return NULL;
    *size = image.used;
    return image.memory;
}

bool llvm_list(const Llvm *llvm, const Machine *machine, const Kernel *kernel, int number, bool assembly,
               Text *text) {
    Translation t = {llvm, text->env};
    char name[32];
    (void)snprintf(name, sizeof name, ENTRY_NAME "_%d", number);
    bool opened = translate_kernel(&t, machine, kernel, name);
    if (opened && assembly) {
        append_generated(&t, LLVMAssemblyFile, text);
    } else if (opened) {
        char *listing = llvm->PrintModuleToString(t.module);
        text_put(text, listing);
        llvm->DisposeMessage(listing);
    }
    close_translation(&t);
    return !env_failed(text->env);
}

/* A driver is written with a function for each field and constant. */
static bool tidy_driver(const Translation *t) {
    const Llvm *llvm = t->llvm;
    LLVMPassBuilderOptionsRef options = llvm->CreatePassBuilderOptions();
    LLVMErrorRef error = llvm->RunPasses(t->module, "always-inline,function(early-cse,simplifycfg),globaldce",
                                         t->generator, options);
    llvm->DisposePassBuilderOptions(options);
    return succeeded(t, error);
}

static bool define_kernel(const Translation *t, const Machine *machine, const Kernel *kernel, int number) {
    const Llvm *llvm = t->llvm;
    Label declared = {0}, defined = {0};
    label_append(&declared, ENTRY_NAME ".%d", number);
    label_append(&defined, ENTRY_NAME "_%d", number);
    if (!emit_kernel(llvm, t->env, machine, t->context, t->module, kernel, defined.text)) return false;
    LLVMValueRef declaration = llvm->GetNamedFunction(t->module, declared.text),
                 function = llvm->GetNamedFunction(t->module, defined.text);
    llvm->SetLinkage(function, LLVMInternalLinkage);
    llvm->AddTargetDependentFunctionAttr(function, "target-cpu", machine->cpu);
    if (!declaration) return true; /* its step never runs */
    llvm->ReplaceAllUsesWith(declaration, function);
    llvm->DeleteFunction(declaration);
    return true;
}

bool llvm_compile_object(const Llvm *llvm, const Level *level, const char *driver, Kernel *const *kernels,
                         int count, Text *object) {
    Translation t = {llvm, object->env};
    bool done = open_translation(&t, level->machine.triple, level_base_cpu(level), "tracejit", driver) &&
                verify(&t) && tidy_driver(&t);
    for (int i = 0; done && i < count; i++)
        done = define_kernel(&t, &level->machine, kernels[i], i);
    done = done && verify(&t) && append_generated(&t, LLVMObjectFile, object) &&
           check_calls(&t, object->bytes, true);
    close_translation(&t);
    return done;
}
