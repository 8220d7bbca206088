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
    const struct Placed *counted_for; /* the last buffer that has been put on this one */
} Placed;

/* The buffers of one kind, from the bottom up. */
typedef struct Stack {
    const char *region;
    VEC(Placed) placed;
} Stack;

static int compare_offsets(const void *a, const void *b) {
    const Placed *x = a, *y = b;
    if (x->typical_offset != y->typical_offset) return x->typical_offset < y->typical_offset ? -1 : 1;
    return x->buffer->id - y->buffer->id;
}

static Stack find_order(AotBuild *build, BufferKind kind) {
    Stack stack = {kind == BUFFER_SCRATCH ? "scratch" : "planned"};
    size_t base = kind == BUFFER_SCRATCH ? build->workspace.planned : 0;
    for (int i = 0; i < build->program->buffers.count; i++) {
        const Buffer *buffer = build->program->buffers.at[i];
        if (buffer->kind == kind && buffer->first_use >= 0)
            VEC_PUSH(&build->arena, &stack.placed, (Placed){buffer, build->workspace.offsets[i] - base});
    }
    if (stack.placed.count)
        qsort(stack.placed.at, (size_t)stack.placed.count, sizeof(Placed), compare_offsets);
    return stack;
}

/* Gives the stack's height, and leaves each buffer's place in %spans. Those are in memory, since thousands of
 * values that live across calls would be slow to allocate registers for. */
static Operand write_stacking(Driver *d, Stack *stack) {
    /* For each step, the highest buffer so far that is alive in it. */
    Placed **tops = ARENA_NEW(&d->build->arena, Placed *, (size_t)d->build->program->step_count);
    Operand height = driver_number(0);
    for (int i = 0; tops && i < stack->placed.count; i++) {
        Placed *next = &stack->placed.at[i];
        const Buffer *buffer = next->buffer;
        driver_pause(d);
        Operand offset = driver_number(0);
        for (int step = buffer->first_use; step <= buffer->last_use; step++) {
            if (tops[step] && tops[step]->counted_for != next) {
                offset = driver_value(d, "call i64 @above(ptr %%spans, i64 %d, i64 %s)",
                                      (int)(tops[step] - stack->placed.at), offset.text);
                tops[step]->counted_for = next;
            }
            tops[step] = next;
        }
        text_format(&d->code,
                    "  call void @set.span(ptr %%frame, ptr %%spans, i64 %d, i64 %s, i64 %s, i64 %zu)\n", i,
                    offset.text, driver_size(d, buffer->count).text, tj_dtype_size(buffer->dtype));
        height = driver_value(d, "call i64 @above(ptr %%spans, i64 %d, i64 %s)", i, height.text);
    }
    return height;
}

/* Writes @lay_out.REGION, which gives the region's size, and sets its buffers' pointers unless `base` is
 * null. */
static void write_region(Driver *d, BufferKind kind, size_t fixed_size) {
    bool is_fixed = d->build->workspace.is_fixed;
    Stack stack = find_order(d->build, kind);
    text_format(&d->code, "define internal i64 @lay_out.%s(ptr %%frame, ptr %%base) " LONG_FUNCTION " {\n",
                stack.region);
    if (!is_fixed) text_format(&d->code, "  %%spans = alloca [%d x %%Span], align 8\n", stack.placed.count);
    Operand size = is_fixed ? driver_number((int64_t)fixed_size) : write_stacking(d, &stack);
    text_put(&d->code, "  %measuring = icmp eq ptr %base, null\n"
                       "  br i1 %measuring, label %done, label %place\n"
                       "place:\n");
    for (int i = 0; i < stack.placed.count; i++) {
        const Placed *placed = &stack.placed.at[i];
        driver_pause(d);
        Operand offset = is_fixed ? driver_number((int64_t)placed->typical_offset)
                                  : driver_value(d, "call i64 @span.start(ptr %%spans, i64 %d)", i);
        text_format(&d->code, "  call void @place(ptr %%frame, i64 %d, ptr %%base, i64 %s)\n",
                    placed->buffer->id, offset.text);
    }
    text_format(&d->code, "  br label %%done\ndone:\n  ret i64 %s\n}\n", size.text);
}

void driver_write_workspace(Driver *d) {
    write_region(d, BUFFER_PLANNED, d->build->workspace.planned);
    write_region(d, BUFFER_SCRATCH, d->build->workspace.scratch);
}
