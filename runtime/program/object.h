/* The host of the stepper in an ahead-of-time object: the three functions of aot_call.h. The workspace holds
 * the tables of pointers and capacities, each thread's share of a kernel's tasks, the memory plan's arena,
 * and then the buffers that grow. */
#pragma once

#include "runtime/program/plan.h"
#include "runtime/program/tasks.h"

#include <tracejit/aot_call.h>

/* The start of a weights file. Numbers are little-endian. */
typedef struct WeightsHeader {
    char magic[8];
    uint64_t version;
    uint64_t size;   /* of the whole file, a multiple of TJ_AOT_WEIGHTS_ALIGNMENT */
    uint64_t digest; /* XXH64 of all that follows it */
} WeightsHeader;

typedef struct ProcessorFeatures {
    /* On x86: bits of cpuid's leaf 1 in ecx, of its leaf 7 in ebx, of its leaf 0x80000001 in ecx, and of
     * XCR0. */
    uint32_t basic, structured, extended, saved_registers;
    uint64_t dot_product; /* on AArch64: whether it has `sdot` */
} ProcessorFeatures;

typedef struct ObjectFacts {
    WeightsHeader weights;
    ProcessorFeatures features; /* that its kernels need */
    int64_t random_input;       /* or NONE */
} ObjectFacts;

/* All that one object has of its own. The compiler fills it in, field by field. */
typedef struct Object {
    const tj_aot_model *model;
    const ObjectFacts *facts;
    const Program *program;
    /* By buffer: where the weights have a constant, a prepared buffer or the first value of state. Else zero.
     */
    const uint64_t *weight_offsets;
    const void *const *code;
    const LibraryFunction *library;
} Object;

tj_aot_status object_verify(const Object *object, tj_aot_call *call);
tj_aot_status object_plan(const Object *object, tj_aot_call *call);
/* `processor_is_checked` remembers a yes, since in a virtual machine the question takes longer than a small
 * model does. */
tj_aot_status object_run(const Object *object, _Atomic bool *processor_is_checked, tj_aot_call *call);

bool program_has_dynamic_buffers(const Program *program);
/* With a first guess for any buffers that grow. */
size_t object_workspace_bytes(const Program *program, const MemoryPlan *plan, int threads);

/* ---- object_checks.c: of what an object is given once, and relies on ever after. */

bool check_processor(Stepper *s, const Object *object);
bool check_weights_header(Stepper *s, const Object *object, const tj_aot_call *call);
bool check_weights_digest(Stepper *s, const Object *object, const tj_aot_call *call);
/* `name` is the subject of the message. */
bool check_alignment(Stepper *s, const char *name, const void *data, size_t alignment);
