/* Where an object puts its buffers. With fixed shapes that is the JIT's memory plan. With open ones, the plan
 * for typical shapes decides only which buffer lies above which. A call then stacks them in that order, each
 * on the highest of those below it that are alive with it, which is sound for any shapes. */
#include "jit/aot/driver.h"
#include "jit/memory.h"
#include "support/integers.h"

#include <stdlib.h>

enum { TYPICAL_EXTENT = 16, FIRST_GROWING_BYTES = 64 << 10 };

static bool plan_for(AotBuild *build, Planner *planner, int64_t extent, MemoryPlan *plan) {
    int64_t *sizes = ARENA_NEW(&build->arena, int64_t, (size_t)build->program->slots.count);
    for (int i = 0; sizes && i < build->program->slots.count; i++)
        sizes[i] = extent;
    return sizes && plan_memory(planner, build->env, sizes, 0, plan);
}

bool workspace_lay_out(AotBuild *build) {
    const BufferVec *buffers = &build->program->buffers;
    Planner planner;
    MemoryPlan plan = {ARENA_NEW(&build->arena, size_t, (size_t)buffers->count)};
    if (!plan.offsets || !planner_init(&planner, &build->arena, build->program)) return false;
    /* A product of many open extents may pass the limit on elements. */
    if (!plan_for(build, &planner, TYPICAL_EXTENT, &plan)) {
        if (build->env->error.status != TJ_ERROR_LIMIT) return false;
        env_clear(build->env);
        if (!plan_for(build, &planner, 1, &plan)) return false;
    }
    Workspace *workspace = &build->workspace;
    *workspace =
        (Workspace){.tables = (size_t)round_up(buffers->count * (int64_t)(2 * sizeof(int64_t)), SHARE_BYTES),
                    .is_fixed = true,
                    .planned = plan.total,
                    .scratch = plan.scratch_stride,
                    .offsets = plan.offsets};
    for (int i = 0; i < planner.count; i++)
        workspace->is_fixed &= dim_is_const(planner.by_birth[i]->count);
    for (int i = 0; i < buffers->count; i++)
        workspace->grows |= buffers->at[i]->kind == BUFFER_DYNAMIC;
    workspace->overhead = workspace->tables + SHARE_BYTES + (workspace->grows ? FIRST_GROWING_BYTES : 0);
    return true;
}

typedef struct Placed {
    const Buffer *buffer;
    size_t typical_offset;
    Operand offset, end;
    const struct Placed *counted_for; /* the last buffer that has taken this one's end into account */
} Placed;

typedef struct Stack {
    VEC(Placed) placed; /* from the bottom up */
    Operand height;
} Stack;

static int compare_offsets(const void *a, const void *b) {
    const Placed *x = a, *y = b;
    if (x->typical_offset != y->typical_offset) return x->typical_offset < y->typical_offset ? -1 : 1;
    return x->buffer->id - y->buffer->id;
}

static Operand higher(Driver *d, Operand a, Operand b) {
    return driver_value(d, "call i64 @greatest(ptr %%frame, i64 %s, i64 %s)", a.text, b.text);
}

/* `tops` has, for each step, the highest buffer so far that is alive in it. */
static void put_on_top(Driver *d, Placed *next, Placed **tops) {
    const Buffer *buffer = next->buffer;
    next->offset = driver_number(0);
    for (int step = buffer->first_use; step <= buffer->last_use; step++) {
        if (tops[step] && tops[step]->counted_for != next) {
            next->offset = higher(d, next->offset, tops[step]->end);
            tops[step]->counted_for = next;
        }
        tops[step] = next;
    }
    next->end =
        driver_value(d, "call i64 @end.of.buffer(ptr %%frame, i64 %s, i64 %s, i64 %zu)", next->offset.text,
                     driver_size(d, buffer->count).text, tj_dtype_size(buffer->dtype));
}

static Stack stack_buffers(Driver *d, BufferKind kind) {
    AotBuild *build = d->build;
    const Workspace *workspace = &build->workspace;
    size_t base = kind == BUFFER_SCRATCH ? workspace->planned : 0;
    Stack stack = {
        .height = driver_number((int64_t)(kind == BUFFER_SCRATCH ? workspace->scratch : workspace->planned))};
    for (int i = 0; i < build->program->buffers.count; i++) {
        const Buffer *buffer = build->program->buffers.at[i];
        if (buffer->kind != kind || buffer->first_use < 0) continue;
        size_t offset = workspace->offsets[i] - base;
        VEC_PUSH(&build->arena, &stack.placed, (Placed){buffer, offset, driver_number((int64_t)offset)});
    }
    Placed **tops = ARENA_NEW(&build->arena, Placed *, (size_t)build->program->step_count);
    if (workspace->is_fixed || stack.placed.count == 0 || !tops) return stack;
    qsort(stack.placed.at, (size_t)stack.placed.count, sizeof(Placed), compare_offsets);
    stack.height = driver_number(0);
    for (int i = 0; i < stack.placed.count; i++) {
        put_on_top(d, &stack.placed.at[i], tops);
        stack.height = higher(d, stack.height, stack.placed.at[i].end);
    }
    return stack;
}

static void store_pointers(Driver *d, const Stack *stack, const char *region) {
    Operand base = driver_value(d, "call ptr @frame.%s(ptr %%frame)", region);
    for (int i = 0; i < stack->placed.count; i++) {
        const Placed *placed = &stack->placed.at[i];
        Operand pointer = driver_value(d, "getelementptr i8, ptr %s, i64 %s", base.text, placed->offset.text);
        text_format(&d->code, "  call void @set.pointer(ptr %%frame, i64 %d, ptr %s)\n", placed->buffer->id,
                    pointer.text);
    }
}

void driver_write_workspace(Driver *d) {
    text_put(&d->code, "define internal void @lay_out(ptr %frame, i1 %placing) {\n");
    Stack planned = stack_buffers(d, BUFFER_PLANNED), scratch = stack_buffers(d, BUFFER_SCRATCH);
    text_format(&d->code,
                "  call void @need.workspace(ptr %%frame, i64 %s, i64 %s)\n"
                "  br i1 %%placing, label %%place, label %%done\n"
                "place:\n",
                planned.height.text, scratch.height.text);
    store_pointers(d, &planned, "planned");
    store_pointers(d, &scratch, "scratch");
    text_put(&d->code, "  br label %done\ndone:\n");
    driver_end(d);
}
