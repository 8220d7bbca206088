/* Putting kernels in running order, as the steps of a program. */
#include "jit/lower/contraction.h"

Step *lower_add_step(Lowering *l, Steps *steps, Step draft) {
    Step *step = arena_copy(l->arena, &draft, 1, sizeof draft);
    return !env_failed(l->env) && VEC_PUSH(l->arena, steps, step) ? step : NULL;
}

/* Such as that of a divisor which turned out to be a constant. A kernel that cannot fail may be prepacked. */
static void forget_settled_checks(Kernel *k) {
    ExprVec live = k->checks.count ? kernel_live(k) : (ExprVec){0};
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->kind == EXPR_CHECK) return;
    k->checks.count = 0;
}

static void finish_kernel(Fused *fused) {
    transform_kernel(&(Transform){.k = fused->k});
    if (fused->tiling) transform_kernel(fused->tiling);
    kernel_merge_axes(fused->k);
    forget_settled_checks(fused->k);
}

/* They count for the kernel that does the arithmetic, which may be a feeder. */
static void add_contraction_flops(Lowering *l, const Node *node, const Fused *fused, Step *step) {
    Contraction c = contraction_of(l, node);
    if (fused->multiplier && fused->multiplier->step) step = fused->multiplier->step;
    step->flops += contraction_flops(&c);
}

static double attention_flops(Lowering *l, const Node *node) {
    Dims key = lowered_shape(l, node->inputs[1]), result = lowered_shape(l, node->results[0]);
    double widths = typical_size(key.at[key.count - 1]) + typical_size(result.at[result.count - 1]);
    return 2 * widths * typical_size(key.at[key.count - 2]) *
           typical_size(dim_product(l->arena, (Dims){result.at, result.count - 1}));
}

static void describe_step(Lowering *l, const Fused *fused, Step *step) {
    Arena *arena = l->arena;
    Label ops = {0};
    const Node *main = NULL;
    if (fused->stage) label_append(&ops, "%s", step->ops);
    for (int i = fused->nodes.count - 1; i >= 0; i--) {
        const Node *node = fused->nodes.at[i];
        label_append(&ops, "%s%s", ops.text[0] ? " " : "", op_name(node->op));
        if (!main || op_is(node->op, OP_CONTRACTION) ||
            (op_is(node->op, OP_REDUCTION) && !fused->has_contraction))
            main = node;
        const Value *counted = op_is(node->op, OP_REDUCTION) ? node->inputs[0] : node->results[0];
        if (op_is(node->op, OP_CONTRACTION))
            add_contraction_flops(l, node, fused, step);
        else if (node->op == OP_ATTENTION)
            step->flops += attention_flops(l, node);
        else
            step->flops += typical_size(dim_product(l->arena, lowered_shape(l, counted)));
    }
    step->name = main && !is_feeder(fused) ? op_name(main->op) : fused->role;
    step->ops = arena_string(arena, ops.text);
    if (!main) main = fused->anchor;
    step->module = main && main->origin.module ? main->origin.module : "";
}

static void add_launch(Lowering *l, Fused *fused, Step *step) {
    if (fused->stage) add_launch(l, fused->stage, step);
    finish_kernel(fused);
    step->rolls |= fused->rolls;
    VEC_PUSH(l->arena, &step->launches, (Launch){fused->k, .period = fused->period});
    describe_step(l, fused, step);
    fused->step = step;
}

/* Returns the step that the next kernel is to join, if any. */
static Step *add_kernel(Lowering *l, Fused *fused, Steps *steps, Step *open) {
    if (dim_is(fused->elements, 0)) return NULL;
    for (const Fused *stage = fused; stage; stage = stage->stage)
        for (int i = 0; i < stage->feeders.count; i++)
            open = add_kernel(l, stage->feeders.at[i], steps, open);
    Step *step = open ? open
                      : lower_add_step(l, steps,
                                       (Step){.kind = STEP_KERNELS,
                                              .size = fused->elements,
                                              .packs = fused->kind == FUSED_PACKER});
    if (step) add_launch(l, fused, step);
    return fused->shares_tasks ? step : NULL;
}

void lower_kernel_steps(Lowering *l, Fused *fused, Steps *steps) {
    if (fused->saver && !dim_is(fused->elements, 0)) undo_saver_steps(l, fused, steps);
    add_kernel(l, fused, steps, NULL);
}

void lower_placed_steps(Lowering *l, const void *place, Steps *steps) {
    const FusedVec *placed = map_get_pointer(&l->placed, place);
    for (int last = 0; placed && last < 2; last++)
        for (int i = 0; i < placed->count && !env_failed(l->env); i++)
            if (placed->at[i]->runs_last == last) lower_kernel_steps(l, placed->at[i], steps);
}

void lower_block_steps(Lowering *l, const Block *block, Steps *steps) {
    lower_placed_steps(l, &block->parameters, steps);
    for (const Node *node = block->first; node && !env_failed(l->env); node = node->next)
        lower_control_steps(l, node, steps);
}
