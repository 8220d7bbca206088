/* Computes large pairwise values a block at a time, so that attention takes memory in proportion to its
 * length however it is spelled, and so does its gradient. Each stage of a region (regions.h) becomes a loop,
 * which computes anew all that its exits need. A round cuts one axis: first the batch, then the heads, and
 * the queries only while a block is still large. */
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/passes/passes.h"
#include "ir/passes/regions.h"
#include "ir/rewrite.h"
#include "support/integers.h"

enum { MOST_STAGES = 4 /* as many as a second derivative has */ };

/* All blocks have one size. The last is moved back over the one before it, unless they are `even`. */
typedef struct Blocks {
    Dim extent, size, count;
    bool even;
} Blocks;

typedef struct Cutter {
    const Regions *regions;
    const bool *generated;
    Arena arena; /* for what all rounds share */
    Map cut_bodies;
    Blocks blocks;
    /* Of the loop that is being built. */
    const Stage *stage;
    Builder *b;
    Map parts;
} Cutter;

/* ---- The size of a block */

static int64_t least_lines(const Value *pairs, int axis) {
    return axis < rank_of(pairs) - 2 ? 1 : LEAST_BLOCK_LINES;
}

static Blocks static_blocks(int64_t extent, int64_t most) {
    int64_t size = min_int(most, extent);
    while (extent % size && size > most / 2)
        size--;
    if (extent % size) size = ceil_div(extent, ceil_div(extent, most));
    return (Blocks){dim_const(extent), dim_const(size), dim_const(ceil_div(extent, size)),
                    extent % size == 0};
}

static Blocks choose_blocks(Arena *arena, const Value *pairs, int axis, int64_t elements) {
    Type line = type_with_extent(pairs, axis, dim_const(1));
    Dim extent = dim_of(pairs, axis), one = dim_const(1);
    /* What would not be cut if its size were known is then one block. */
    if (!type_is_static(&pairs->type)) elements *= LEAST_BLOCKS;
    Dim fitting =
        dim_div(arena, dim_const(elements), dim_max(arena, dim_product(arena, type_dims(&line)), one));
    Dim most = dim_max(arena, fitting, dim_const(least_lines(pairs, axis)));
    if (dim_is(most, 1)) return (Blocks){extent, one, extent, true};
    if (dim_is_const(extent) && dim_is_const(most)) return static_blocks(extent.constant, most.constant);
    Dim count = dim_ceil_div(arena, extent, most);
    return (Blocks){extent, dim_ceil_div(arena, extent, dim_max(arena, count, one)), count};
}

/* ---- One block */

typedef struct Part {
    int axis;
    Dim start;
    Value *value;
} Part;

static int loop_of(const Cutter *c, const Node *member) {
    return c->regions->facts[member->results[0]->id].loop;
}

static Value *part_of(Cutter *c, Value *value, int axis, Dim start);

static Dims with_item(Arena *arena, Dims dims, int index, Dim item) {
    Dim *copy = dims.count ? arena_copy(arena, dims.at, (size_t)dims.count, sizeof item) : NULL;
    if (!copy) return dims;
    copy[index] = item;
    return (Dims){copy, dims.count};
}

/* As the gradient of a maximum looks for that among the elements, even where it comes in as an input. */
static bool needs_same_bits(const Cutter *c, const Node *node) {
    bool tests_equality = (node->op == OP_EQUAL || node->op == OP_NOT_EQUAL) &&
                          holds_floats(node->inputs[0]) && node->inputs[0] != node->inputs[1] &&
                          !made_by(node->inputs[0], OP_CONSTANT) && !made_by(node->inputs[1], OP_CONSTANT);
    return tests_equality || compares_with_choice(c->regions, node, CHOICE_PICKED);
}

static Value **operand_parts(Cutter *c, const Node *node, int loop, Dim start) {
    Arena *arena = c->regions->arena;
    Value **parts = ARENA_NEW(arena, Value *, (size_t)node->input_count);
    for (int i = 0; parts && i < node->input_count; i++) {
        Value *operand = node->inputs[i];
        int axis = operand_axis(arena, node, loop, i);
        bool is_read = needs_same_bits(c, node) && axis != AXIS_UNUSED && !is_recomputed(c->regions, operand);
        parts[i] = is_read ? build_narrow(c->b, operand, axis, start, c->blocks.size)
                           : part_of(c, operand, axis, start);
    }
    return parts;
}

static Value *compute_part(Cutter *c, const Node *node, int axis, Dim start) {
    Arena *arena = c->regions->arena;
    Attrs attrs = *node->attrs;
    if (attrs.starts.count) start = dim_add(arena, start, attrs.starts.at[axis]);
    attrs.starts = with_item(arena, attrs.starts, axis, dim_const(0));
    attrs.shape = with_item(arena, attrs.shape, axis, c->blocks.size);
    Value **parts = operand_parts(c, node, axis, start);
    c->b->origin = node->origin;
    return parts ? build(c->b, node->op, (Values){parts, node->input_count}, &attrs) : NULL;
}

static Value *part_of(Cutter *c, Value *value, int axis, Dim start) {
    if (axis == AXIS_UNUSED) return value;
    if (!builder_ok(c->b)) return NULL;
    Arena *arena = c->regions->arena;
    const Part *known = map_get_pointer(&c->parts, value);
    if (known && known->axis == axis && dim_equal(known->start, start)) return known->value;
    bool is_computed = (is_recomputed(c->regions, value) && value->node->parent == c->b->block->outer) ||
                       (c->generated[value->id] && can_cut(arena, value->node, axis));
    Part part = {axis, start,
                 is_computed ? compute_part(c, value->node, axis, start)
                             : build_narrow(c->b, value, axis, start, c->blocks.size)};
    map_put_pointer(arena, &c->parts, value, arena_copy(arena, &part, 1, sizeof part));
    return part.value;
}

/* A block's share of a sum, widened. Its first `repeated` lines belong to the block before it. */
static Value *compute_term(Cutter *c, const Node *node, Dim start, Dim repeated) {
    Builder *b = c->b;
    int loop = loop_of(c, node);
    Value **parts = operand_parts(c, node, loop, start);
    if (!parts) return NULL;
    b->origin = node->origin;
    for (int i = 0; i < node->input_count && !c->blocks.even; i++) {
        int axis = operand_axis(c->regions->arena, node, loop, i);
        Value *lines = build_iota_along(b, c->blocks.size, axis, rank_of(node->inputs[i]));
        parts[i] = build_masked(b, build_binary(b, OP_LESS_EQUAL, build_size(b, repeated), lines), parts[i]);
    }
    if (node->op == OP_MATMUL) return build_wide_matmul(b, parts[0], parts[1]);
    return build(b, node->op, VALUES(build_widened(b, parts[0])), node->attrs);
}

/* ---- The loop of a stage. It carries each exit, and adds a term to it or writes a block of it. */

static Value *with_block(Cutter *c, const Node *exit, Value *whole, Dim start) {
    int axis = loop_of(c, exit);
    Dim starts[TJ_MAX_RANK] = {{0}};
    starts[axis] = start;
    Value *block = compute_part(c, exit, axis, start);
    return build(c->b, OP_SLICE_UPDATE, VALUES(whole, block), &(Attrs){.starts = {starts, rank_of(whole)}});
}

static void compute_block(Builder *b, void *user, Value *iteration, Value *const *carried, Value **results) {
    Cutter *c = user;
    Arena *arena = builder_arena(b);
    c->b = b;
    c->parts = (Map){0};
    map_put_pointer(&c->arena, &c->cut_bodies, b->block, b->block);
    Dim first = dim_mul(arena, build_bind_size(b, iteration), c->blocks.size), start = first;
    if (!c->blocks.even) start = dim_min(arena, first, dim_sub(arena, c->blocks.extent, c->blocks.size));
    for (int i = 0; i < c->stage->exits.count; i++) {
        const Node *exit = c->stage->exits.at[i];
        results[i] =
            is_summed(c->regions, exit)
                ? build_add(b, carried[i], compute_term(c, exit, start, dim_sub(arena, first, start)))
                : with_block(c, exit, carried[i], start);
    }
}

static void build_stage(Cutter *c, Graph *graph, const Stage *stage) {
    const NodeVec *exits = &stage->exits;
    Node *last = exits->at[exits->count - 1];
    Builder b = {graph, last->parent, last->next, last->origin};
    Value **zeros = ARENA_NEW(c->regions->arena, Value *, (size_t)exits->count);
    if (!zeros) return;
    for (int i = 0; i < exits->count; i++) {
        const Value *exit = exits->at[i]->results[0];
        tj_dtype dtype = is_summed(c->regions, exit->node) ? dtype_widened(dtype_of(exit)) : dtype_of(exit);
        zeros[i] = build_full(&b, dtype, dims_of(exit), 0);
    }
    c->stage = stage;
    Node *loop =
        build_repeat(&b, c->blocks.count, (Values){zeros, exits->count}, exits->count, compute_block, c);
    for (int i = 0; loop && i < exits->count; i++) {
        Value *exit = exits->at[i]->results[0];
        value_replace(exit, build_cast(&b, loop->results[i], dtype_of(exit)));
    }
    for (int i = 0; i < stage->followers.count; i++) {
        node_remove(stage->followers.at[i]);
        node_insert(b.block, b.before, stage->followers.at[i]);
    }
}

/* ---- The pass */

static bool reorders_a_sum(const Regions *regions, const Region *region) {
    for (int i = 0; i < region->members.count; i++)
        if (is_summed(regions, region->members.at[i])) return true;
    return false;
}

/* -1 if there is none. A dynamic length is cut at once, since no batch is small enough for every length. */
static int choose_axis(const Regions *regions, const Region *region, bool exact) {
    const Value *pairs = region->members.at[0]->results[0];
    for (int axis = dim_is_const(dim_of(pairs, -1)) ? 0 : rank_of(pairs) - 2; axis < rank_of(pairs); axis++)
        if (long_size(dim_of(pairs, axis)) > (double)least_lines(pairs, axis) &&
            assign_loops(regions, region, axis) && !(exact && reorders_a_sum(regions, region)))
            return axis;
    return -1;
}

/* Whether the back end will store none of the region's pairwise values as it is. */
static bool is_left_to_back_end(const Regions *regions, const Region *region, const PassOptions *options) {
    if (!options->recomputes) return false;
    for (int i = 0; i < region->members.count; i++) {
        const Node *member = region->members.at[i];
        const Value *value = member->results[0];
        bool is_exit = !is_recomputed(regions, value) || regions->facts[value->id].member_uses < value->uses;
        if (is_exit && !options->recomputes(member)) return false;
    }
    return true;
}

static bool cut_region(Cutter *c, Graph *graph, const Region *region, const PassOptions *options) {
    if (is_left_to_back_end(c->regions, region, options)) return false;
    int axis = choose_axis(c->regions, region, options->exact);
    if (axis < 0) return false;
    StageVec stages = plan_stages(c->regions, region);
    if (stages.count > MOST_STAGES || (stages.count > 1 && !is_worth_recomputing(region->members.at[0])))
        return false;
    c->blocks =
        choose_blocks(&graph->arena, region->members.at[0]->results[0], axis, c->regions->block_elements);
    for (int i = 0; i < stages.count && !env_failed(graph_env(graph)); i++)
        build_stage(c, graph, &stages.at[i]);
    return stages.count > 0;
}

/* Returns whether it changed the graph. */
static bool cut_regions(Cutter *c, Graph *graph, const PassOptions *options) {
    Arena scratch = {.env = graph_env(graph)};
    Regions regions = {&scratch, options->block_elements, &c->cut_bodies};
    bool found = find_regions(&regions, graph) && regions.found.count, changed = false;
    c->regions = &regions;
    c->generated = found ? find_generated_values(&scratch, graph, options->block_elements, false) : NULL;
    for (int i = 0; c->generated && i < regions.found.count; i++)
        changed |= cut_region(c, graph, regions.found.at[i], options);
    c->regions = NULL;
    arena_free(&scratch);
    return changed && !env_failed(graph_env(graph));
}

bool compute_blockwise(Graph *graph, const PassOptions *options) {
    Cutter cutter = {.arena = {.env = graph_env(graph)}};
    for (int round = 0;
         options->block_elements && round < TJ_MAX_RANK && cut_regions(&cutter, graph, options); round++) {
        graph_apply_replacements(graph);
        eliminate_dead_code(graph, options);
    }
    arena_free(&cutter.arena);
    return !env_failed(graph_env(graph));
}
