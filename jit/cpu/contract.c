/* Hands each contraction to the template whose plan is cheapest. */
#include "ir/compose.h"
#include "ir/rewrite.h"
#include "jit/cpu/dots.h"
#include "jit/cpu/templates.h"

enum { LEAST_STORED_SUMS = 4096 };

/* The processor multiplies in float32, and an operand is read many times, so each is widened once. */
static void widen_contraction(void *user, Builder *b, Node *node) {
    (void)user;
    if (!op_is(node->op, OP_CONTRACTION) && node->op != OP_ATTENTION) return;
    tj_dtype dtype = dtype_of(node->results[0]), wide = dtype_widened(dtype);
    if (wide == dtype_of(node->inputs[0])) return;
    Value *inputs[4];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = build_cast(b, node->inputs[i], wide);
    value_replace(node->results[0],
                  build_cast(b, build(b, node->op, (Values){inputs, node->input_count}, node->attrs), dtype));
}

bool cpu_adapt(const LoweringTarget *target, Graph *graph) {
    (void)target;
    return graph_rewrite(graph, widen_contraction, NULL);
}

void note_choice(Kernel *k, const char *name, const Choice *choice) {
    const GemmTile *tile = &choice->tile;
    Label note = {0};
    label_append(&note, "%s%s", name, choice->transposed ? ", transposed" : "");
    for (int i = 0; i < MOST_SPATIAL_AXES && choice->forms[i].outputs; i++)
        label_append(&note, "%s%d", i ? "x" : ", ", choice->forms[i].outputs);
    if (choice->forms[0].outputs) label_append(&note, " outputs");

    if (choice->block_tiles) label_append(&note, " in blocks of %d", (int)choice->block_tiles);
    if (choice->part_panels)
        label_append(&note, " by %d", (int)choice->part_panels * tile->columns.copies * tile->columns.lanes);
    label_append(&note, ", tile %dx%d", tile->rows.copies, tile->columns.copies * tile->columns.lanes);
    if (tile->depth_lanes > 1) label_append(&note, ", vectors along the depth");
    k->note = arena_format(k->arena, "%s, %.0f cycles", note.text, choice->cycles);
}

const Template *choose_template(const Contraction *c, Choice *best) {
    static const Template *const templates[] = {&narrow_product_template,  &matmul_template,
                                                &weight_gradient_template, &narrow_groups_template,
                                                &direct_template,          &winograd_template,
                                                &along_lines_template,     &one_row_template,
                                                &deep_product_template,    &integer_winograd_template};
    const Template *chosen = NULL;
    for (int i = 0; i < COUNT_OF(templates); i++) {
        Choice choice = {0};
        if (contraction_dot_terms(c) && !templates[i]->takes_dots) continue;
        if (!templates[i]->plan(c, &choice)) continue;
        if (chosen && choice.cycles >= (1 - templates[i]->margin) * best->cycles) continue;
        chosen = templates[i];
        *best = choice;
        if (chosen->preempts) break;
    }
    return chosen;
}

/* Vectors along the depth leave each sum a scalar. A costly function of many is better applied afterwards, by
 * vectors. */
static bool has_costly_scalar_epilogue(const Contraction *c, const Choice *choice, const Fused *owner) {
    if (!c->spatial || choice->tile.depth_lanes <= 1 || owner->staged_index ||
        typical_size(owner->elements) < LEAST_STORED_SUMS)
        return false;
    for (int i = 0; i < owner->nodes.count; i++)
        if (op_is(owner->nodes.at[i]->op, OP_COSTLY)) return true;
    return false;
}

/* The order in which the access goes through the result's axes. Those of extent one come first. */
static Order order_of_access(const Access *access, int rank) {
    const Kernel *k = access->site.fused->k;
    Order order = {0};
    int count = 0;
    for (int level = -1; level < k->nest.count; level++)
        for (int axis = 0; axis < rank; axis++)
            if (counted_axis(k, access->index[axis]) == (level < 0 ? NULL : k->nest.at[level]))
                order.axes[count++] = axis;
    return order;
}

/* Has the template fill a buffer, in a kernel of its own. */
static Expr *build_apart(const Template *chosen, const Contraction *c, const Choice *choice,
                         const Access *access) {
    Lowering *l = c->l;
    Fused *owner = access->site.fused;
    int rank = c->shape.count;
    Order order = order_of_access(access, rank);
    Storage sums = storage_new(l, dtype_of(c->left), c->shape, order, NULL);
    Fused *feeder = owner->multiplier = add_feeder(l, owner, op_name(c->node->op));
    Dim *index = ARENA_NEW(l->arena, Dim, (size_t)rank);
    if (env_failed(l->env)) return NULL;
    feeder->constant = owner->constant;
    note_choice(feeder->k, chosen->name, choice);
    Expr *sum = chosen->build(c, choice, &(Access){fused_span(feeder, c->shape, order, index), index});
    kernel_store(feeder->k, sums.buffer, storage_address(l->arena, &sums, (Dims){index, rank}), sum, NULL);
    return expr_load(owner->k, sums.buffer, storage_address(l->arena, &sums, (Dims){access->index, rank}),
                     NULL);
}

Expr *cpu_contract(const LoweringTarget *target, Lowering *l, const Access *access, const Node *node) {
    (void)target;
    Contraction c = contraction_of(l, node);
    Choice choice = {0};
    const Template *chosen = contraction_take_dots(&c) ? choose_template(&c, &choice) : NULL;
    if (!chosen) {
        c = contraction_of(l, node);
        chosen = choose_template(&c, &choice);
    }
    if (!chosen || env_failed(l->env)) return NULL;
    if (has_costly_scalar_epilogue(&c, &choice, access->site.fused))
        return build_apart(chosen, &c, &choice, access);
    note_choice(access->site.fused->k, chosen->name, &choice);
    return chosen->build(&c, &choice, access);
}
