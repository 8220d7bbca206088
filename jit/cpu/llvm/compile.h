/* From a scheduled kernel to machine code, through LLVM. Any number of threads may compile at once. */
#pragma once

#include "jit/cpu/machine.h"
#include "jit/kernel/kernel.h"

enum { IMAGE_ALIGNMENT = 4096 };

typedef struct Llvm Llvm;

Llvm *llvm_open(Arena *arena);
/* Gives back the memory under its code, which the next compile maps again. */
void llvm_drop_pages(const Llvm *llvm);

typedef struct ImageHeader {
    uint64_t entry; /* the offset of the KernelFunction */
} ImageHeader;

/* An image: a header, then code and constants. It runs from any multiple of IMAGE_ALIGNMENT. */
const uint8_t *llvm_compile(const Llvm *llvm, const Machine *machine, const Kernel *kernel, Arena *arena,
                            size_t *size);

/* Appends LLVM IR or assembly for a function named `kernel_NUMBER`. */
bool llvm_list(const Llvm *llvm, const Machine *machine, const Kernel *kernel, int number, bool assembly,
               Text *text);
