/* LLVM's C API, found in the shared library on first use. `llvm->BuildLoad2` is LLVMBuildLoad2. */
#pragma once

#include "support/arena.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/OrcEE.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>

typedef struct Llvm {
    unsigned version; /* the major one */
#define LLVM(name) __typeof__(LLVM##name) *name;
#include "jit/cpu/llvm/functions.def"
#undef LLVM
} Llvm;
