/* The emitter's IR is already vectorised, unrolled and hoisted, so it goes to the code generator as it is.
 * ORC then links the object into one block of our own. */
#include "jit/cpu/llvm/compile.h"

#include "jit/cpu/llvm/emitter.h"
#include "jit/cpu/llvm/translation.h"
#include "support/integers.h"

#include <stdio.h>
#include <string.h>

#define ENTRY_NAME "kernel"

static bool succeeded(const Translation *t, LLVMErrorRef error) {
    if (!error) return true;
    char *message = t->llvm->GetErrorMessage(error);
    env_fail(t->env, TJ_ERROR_BACKEND, "LLVM could not finish the code: %s", message);
    t->llvm->DisposeErrorMessage(message);
    return false;
}

static bool translate_kernel(Translation *t, const Machine *machine, const Kernel *kernel, const char *name) {
    if (!translation_open(t, machine->triple, machine->cpu, name, "", 0)) return false;
    LLVMValueRef function = emit_kernel(t->llvm, t->env, machine, t->context, t->module, kernel, name);
    return function && translation_verify(t);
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
        translate_kernel(&t, machine, kernel, ENTRY_NAME) ? translation_generate(&t, LLVMObjectFile) : NULL;
    translation_close(&t);
    if (!object) return NULL;
    /* The linker asks for room for a stub with each relocation, though it needs none. */
    Image image = {llvm, .used = sizeof(ImageHeader),
                   .capacity = 2 * llvm->GetBufferSize(object) + IMAGE_ALIGNMENT};
    uint8_t *room = arena_alloc(arena, image.capacity + IMAGE_ALIGNMENT, 1);
    if (!room || !translation_check_calls(&t, llvm->GetBufferStart(object), false)) {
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
        translation_append(&t, LLVMAssemblyFile, text);
    } else if (opened) {
        char *listing = llvm->PrintModuleToString(t.module);
        text_put(text, listing);
        llvm->DisposeMessage(listing);
    }
    translation_close(&t);
    return !env_failed(text->env);
}
