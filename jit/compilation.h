/* Compiling one variant, in stages that can be spread over many calls. */
#pragma once

#include "jit/variants.h"

typedef enum CompilationStage {
    STAGE_LOOK_UP, /* in the disk cache, from which it goes straight to the preparation */
    STAGE_LOWER,
    STAGE_LOAD_CODE,
    STAGE_PREPARE,
    STAGE_DONE,
} CompilationStage;

typedef struct Compilation {
    Variants *variants;
    Variant *variant;
    CompilationStage stage;
    Arena scratch;
    Graph *graph;
    Kernel *const *kernels;
    int kernels_loaded;
    bool leaves_unprepared;
} Compilation;

Compilation compilation_begin(Variants *variants, Variant *draft);
/* Does the next stage, but loads no more than `most_kernels`. Errors go to the variants' Env. */
bool compilation_advance(Compilation *compilation, int most_kernels);
/* Returns whether the variant can run. If not, it is a draft again. */
bool compilation_end(Compilation *compilation);

/* All the stages at once. */
bool variant_compile(Variants *variants, Variant *draft);
/* The same, but the weights are left for its first call to pack. */
bool variant_compile_unprepared(Variants *variants, Variant *draft);
/* As variant_compile, but false without an error if the disk cache lacks the program or one of its kernels.
 */
bool variant_load_cached(Variants *variants, Variant *draft);
bool variant_prepare(Variants *variants, Variant *variant, Preparation extent);
