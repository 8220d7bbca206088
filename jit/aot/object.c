/* An object file: the driver and the kernels, with four symbols of its own and only libc's and libm's
 * besides. */
#include "jit/aot/driver.h"
#include "jit/cpu/library.h"
#include "jit/llvm/compile.h"

/* The table has only the functions that some kernel may call, so that a static link takes no others. */
static void write_library(Driver *d) {
    int count = library_size();
    bool *used = ARENA_NEW(&d->build->arena, bool, (size_t)count);
    if (!used) return;
    for (int i = 0; i < d->kernels.count; i++) {
        ExprVec live = kernel_live(d->kernels.at[i]);
        for (int j = 0; j < live.count; j++) {
            int place = live.at[j]->kind == EXPR_OP ? library_place(live.at[j]->op, live.at[j]->dtype) : -1;
            if (place >= 0) used[place] = true;
        }
    }
    for (int i = FIRST_FLOAT_FUNCTION; i < count; i++)
        if (used[i]) text_format(&d->data, "declare void @%s()\n", library_name(i));
    text_format(&d->data, "@library = private constant [%d x ptr] [", count);
    for (int i = 0; i < count; i++)
        text_format(&d->data, "%sptr %s%s", i ? ", " : "", used[i] ? "@" : "null",
                    used[i] ? library_name(i) : "");
    text_put(&d->data, "]\n");
}

static void write_symbols(Driver *d) {
    static const char *const functions[] = {"verify", "plan", "run"};
    const char *prefix = d->build->prefix;
    for (int i = 0; i < COUNT_OF(functions); i++)
        text_format(&d->data, "@%s_%s = alias i32 (ptr), ptr @%s\n", prefix, functions[i], functions[i]);
    text_format(&d->data, "@%s_model = alias %%Model, ptr @model\n", prefix);
}

bool aot_object(AotBuild *build, Text *object) {
    Driver d = {build, {.env = build->env}, {.env = build->env}};
    text_put(&d.data, "%Check = type {i64, ptr}\n"); /* a status and a message */
    driver_write_runtime(&d);
    driver_write_ports(&d);
    driver_write_workspace(&d);
    driver_write_steps(&d);
    write_library(&d);
    write_symbols(&d);
    text_append(&d.data, d.code.bytes, d.code.length);
    const Llvm *llvm = env_failed(build->env) ? NULL : llvm_open(&build->arena);
    bool done = llvm && llvm_compile_object(llvm, build->level, text_string(&d.data), d.kernels.at,
                                            d.kernels.count, object);
    text_free(&d.code);
    text_free(&d.data);
    return done;
}
