/* An object file: the runtime's bitcode, the program as data, and its kernels. It has four symbols of its
 * own, and needs only libc's and libm's. The records here follow those of aot_call.h and
 * runtime/program/object.h, member by member. */
#include "jit/cpu/llvm/object.h"
#include "jit/aot/build.h"
#include "jit/cpu/library.h"

#include "object_runtime.h"

#define RECORD(m, ...) \
    object_record(m, (const Constant[]){__VA_ARGS__}, COUNT_OF(((const Constant[]){__VA_ARGS__})))

enum { VERIFY, PLAN, RUN, MODEL, EXPORT_COUNT };

static Constant store_port(ObjectModule *m, const Program *program, const ProgramPort *port, bool is_state) {
    const Size *extents = TABLE_ITEMS(program, Size, port->shape);
    Constant shape[TJ_AOT_MAX_RANK], texts[3];
    for (int axis = 0; axis < TJ_AOT_MAX_RANK; axis++) {
        Size extent = axis < port->shape.count ? extents[axis] : (Size){0};
        shape[axis] = object_integer(m, 64, extent.terms.count ? -1 : extent.constant);
    }
    texts[0] = object_store_string(m, program_string(program, port->name));
    texts[1] = object_store_string(m, tj_dtype_name((tj_dtype)port->dtype));
    texts[2] = object_store_string(m, program_string(program, port->type));
    return object_store(m, RECORD(m, texts[0], texts[1], texts[2], object_integer(m, 64, port->element_size),
                                  object_integer(m, 32, port->shape.count), object_integer(m, 32, is_state),
                                  object_record(m, shape, TJ_AOT_MAX_RANK)));
}

static Constant store_ports(ObjectModule *m, AotBuild *build, Table ports, const bool *is_state) {
    const Program *program = build->flat.program;
    Constant *addresses = ARENA_NEW(&build->arena, Constant, (size_t)ports.count);
    for (int i = 0; addresses && i < ports.count; i++)
        addresses[i] = store_port(m, program, &TABLE_ITEMS(program, ProgramPort, ports)[i], is_state[i]);
    return object_store(m, object_record(m, addresses, ports.count));
}

static Constant store_model(ObjectModule *m, AotBuild *build, const ObjectExport *exports) {
    const Program *program = build->flat.program;
    Constant name = object_store_string(m, build->prefix),
             target = object_store_string(m, build->level->name);
    Constant inputs = store_ports(m, build, program->inputs, build->input_is_state);
    Constant outputs = store_ports(m, build, program->outputs, build->output_is_state);
    return object_store(m, RECORD(m, object_integer(m, 64, sizeof(tj_aot_model)), name, target,
                                  object_integer(m, 64, (int64_t)build->facts.weights.size), inputs, outputs,
                                  object_integer(m, 32, program->inputs.count),
                                  object_integer(m, 32, program->outputs.count), exports[VERIFY].address,
                                  exports[PLAN].address, exports[RUN].address));
}

/* The preparation has been done, so the kernels that only it uses are left out. */
static bool *find_called_kernels(AotBuild *build) {
    const Program *program = build->flat.program;
    bool *is_called = ARENA_NEW(&build->arena, bool, (size_t)program->kernels.count);
    for (int i = program->first_call_step; is_called && i < program->steps.count; i++)
        FOR_EACH_ITEM (ProgramLaunch, launch, program, program_step(program, i)->launches)
            is_called[launch->kernel] = true;
    return is_called;
}

static Constant store_kernels(ObjectModule *m, AotBuild *build, const bool *is_called) {
    int count = build->flat.program->kernels.count;
    Constant *code = ARENA_NEW(&build->arena, Constant, (size_t)count);
    for (int i = 0; code && i < count; i++)
        code[i] = is_called[i] ? object_kernel(m, build->flat.kernels[i]) : object_null(m);
    return object_store(m, object_record(m, code, count));
}

/* The table has only the functions that some kernel may call, so that a static link takes no others. */
static Constant store_library(ObjectModule *m, AotBuild *build, const bool *is_called) {
    Constant *functions = ARENA_NEW(&build->arena, Constant, (size_t)library_size());
    if (!functions) return NULL;
    for (int i = 0; i < library_size(); i++)
        functions[i] = object_null(m);
    for (int i = 0; i < build->flat.program->kernels.count; i++) {
        ExprVec live = is_called[i] ? kernel_live(build->flat.kernels[i]) : (ExprVec){0};
        for (int j = 0; j < live.count; j++) {
            bool may_call = live.at[j]->kind == EXPR_OP || live.at[j]->kind == EXPR_FALLBACK;
            int place = may_call ? library_place(live.at[j]->op, live.at[j]->dtype) : -1;
            if (place >= 0) functions[place] = object_function(m, library_name(place));
        }
    }
    return object_store(m, object_record(m, functions, library_size()));
}

static bool fill_module(ObjectModule *m, AotBuild *build, Text *object) {
    const Program *program = build->flat.program;
    ObjectExport exports[EXPORT_COUNT];
    static const char *const names[] = {
        [VERIFY] = "verify", [PLAN] = "plan", [RUN] = "run", [MODEL] = "model"};
    for (int i = 0; i < EXPORT_COUNT; i++) {
        const char *entry = arena_format(&build->arena, "entry_%s", names[i]);
        exports[i].symbol = arena_format(&build->arena, "%s_%s", build->prefix, names[i]);
        exports[i].address = i == MODEL ? store_model(m, build, exports) : object_function(m, entry);
    }
    const bool *is_called = find_called_kernels(build);
    if (!is_called) return false;
    Constant facts = object_store_bytes(m, &build->facts, sizeof build->facts);
    Constant steps = object_store_bytes(m, program, (size_t)program->bytes_of_code);
    Constant offsets =
        object_store_bytes(m, build->weight_offsets, (size_t)program->buffers.count * sizeof(uint64_t));
    Constant code = store_kernels(m, build, is_called), library = store_library(m, build, is_called);
    object_define(m, "this_object",
                  object_store(m, RECORD(m, exports[MODEL].address, facts, steps, offsets, code, library)));
    return object_finish(m, exports, EXPORT_COUNT, object);
}

bool aot_object(AotBuild *build, Text *object) {
    const Llvm *llvm = llvm_open(&build->arena);
    const Embedded *runtime = level_is_x86(build->level) ? &x86_64_bc : &aarch64_bc;
    const char *bitcode = embedded_bytes(&build->arena, runtime);
    ObjectModule *m =
        bitcode ? object_module_open(&build->arena, llvm, build->level, bitcode, runtime->size) : NULL;
    bool done = m && fill_module(m, build, object);
    object_module_close(m);
    return done;
}
