/* The gradients of `if` and `loop`.
 *
 * Nothing inside a block is kept for the gradient. The backward block builds the forward block again and
 * sweeps that copy, which gives the same values because the graph is pure. A loop only records what it
 * carries into each iteration, and the small parts of that which it reads, so that the rest may never be
 * needed. */
#include "ir/control.h"
#include "ir/passes/sweep.h"
#include "ir/rewrite.h"

/* ---- Values that a block takes from outside */

typedef struct Captures {
    ValueVec values;
    Map seen;
} Captures;

static bool is_inside(const Value *value, const Node *owner) {
    for (const Block *block = value_block(value); block; block = block->outer)
        if (block->owner == owner) return true;
    return false;
}

static void capture(const Sweep *sweep, const Node *owner, Value *const *values, int count,
                    Captures *captures) {
    for (int i = 0; i < count; i++)
        if (is_active(sweep, values[i]) && !map_get_pointer(&captures->seen, values[i]) &&
            !is_inside(values[i], owner) &&
            map_put_pointer(sweep->scratch, &captures->seen, values[i], values[i]))
            VEC_PUSH(sweep->scratch, &captures->values, values[i]);
}

/* Collects the active values from outside `owner` that the blocks of `node` use. */
static void find_captures(const Sweep *sweep, const Node *owner, const Node *node, Captures *captures) {
    for (int k = 0; k < node->block_count; k++) {
        FOR_EACH_NODE (inner, node->blocks[k]) {
            capture(sweep, owner, inner->inputs, inner->input_count, captures);
            find_captures(sweep, owner, inner, captures);
        }
        capture(sweep, owner, node->blocks[k]->results.at, node->blocks[k]->results.count, captures);
    }
}

/* ---- A block, built again and swept */

typedef struct Replay {
    Builder b;
    Copier copier;
    Tape tape;
    Map records;      /* by result: its values in all iterations, stacked */
    Value *iteration; /* the one to take from those */
    ValueVec outputs, seeds, inputs;
    Value **gradients; /* in step with `inputs` */
} Replay;

static Replay replay_new(const Sweep *sweep) {
    return (Replay){builder_nested(sweep->b), {.arena = sweep->scratch}};
}

static bool replay_copy(Replay *replay, const Block *block) {
    if (!builder_ok(&replay->b)) return false;
    Node *mark = replay->b.block->last;
    FOR_EACH_NODE (node, block) {
        if (!copy_node(&replay->copier, &replay->b, node)) return false;
        Value *record = node->result_count ? map_get_pointer(&replay->records, node->results[0]) : NULL;
        if (!record) continue;
        Value *copy = copier_value(&replay->copier, node->results[0]);
        Value *recorded = build_take(&replay->b, record, replay->iteration, 0);
        copier_map_value(&replay->copier, node->results[0],
                         build_binary(&replay->b, OP_STRAIGHT_THROUGH, recorded, copy));
    }
    return builder_ok(&replay->b) &&
           tape_append(replay->copier.arena, &replay->tape, mark ? mark->next : replay->b.block->first, NULL);
}

/* The seed is cut or padded to the copy's extents. That changes nothing in a block that really ran. */
static void replay_seed(Replay *replay, const Value *result, Value *seed) {
    Value *copy = copier_value(&replay->copier, result);
    if (seed && VEC_PUSH(replay->copier.arena, &replay->outputs, copy))
        VEC_PUSH(replay->copier.arena, &replay->seeds, build_fitted(&replay->b, seed, dims_of(copy)));
}

static void replay_ask(Replay *replay, const Value *value) {
    VEC_PUSH(replay->copier.arena, &replay->inputs, copier_value(&replay->copier, value));
}

static bool replay_sweep(Replay *replay) {
    Arena *scratch = replay->copier.arena;
    replay->gradients = ARENA_NEW(scratch, Value *, (size_t)replay->inputs.count);
    return sweep_tape(&replay->b, scratch, &replay->tape, values_of(&replay->outputs),
                      values_of(&replay->seeds), values_of(&replay->inputs), replay->gradients);
}

static void replay_give(Replay *replay, Value *value) {
    block_add_result(replay->b.graph, replay->b.block, value);
}

/* ---- if */

bool differentiate_if(Sweep *sweep, const Node *node) {
    Captures captures = {0};
    find_captures(sweep, node, node, &captures);
    Replay branches[2];
    for (int k = 0; k < 2; k++) {
        Replay *branch = &branches[k];
        *branch = replay_new(sweep);
        if (!replay_copy(branch, node->blocks[k])) return false;
        for (int i = 0; i < node->result_count; i++)
            replay_seed(branch, node->blocks[k]->results.at[i], gradient_of(sweep, node->results[i]));
        for (int i = 0; i < captures.values.count; i++)
            replay_ask(branch, captures.values.at[i]);
        if (!replay_sweep(branch)) return false;
    }
    ValueVec reached = {0};
    for (int i = 0; i < captures.values.count; i++) {
        if (!branches[0].gradients[i] && !branches[1].gradients[i]) continue;
        VEC_PUSH(sweep->scratch, &reached, captures.values.at[i]);
        for (Replay *branch = branches; branch < branches + 2; branch++)
            replay_give(branch, branch->gradients[i] ? branch->gradients[i]
                                                     : build_zeros_like(&branch->b, captures.values.at[i]));
    }
    Node *backward =
        reached.count ? build_if(sweep->b, node->inputs[0], branches[0].b.block, branches[1].b.block) : NULL;
    for (int i = 0; backward && i < reached.count; i++)
        add_gradient(sweep, reached.at[i], backward->results[i]);
    return builder_ok(sweep->b);
}

/* ---- loop: recording the forward iterations */

typedef struct Carried {
    Value *initial, *parameter, *next, *last;
    Type widest;                 /* holds the value on every iteration, and after the last */
    Value *extents[TJ_MAX_RANK]; /* of each iteration, for the axes that change */
    Value *history;              /* the value entering each iteration, padded to `widest` */
    Value *gradient;             /* the backward loop's parameter, padded too; NULL if none flows */
} Carried;

/* A read of part of a captured value, such as x[iteration]. Its gradients are stacked and scattered once,
 * since adding each to an accumulator as large as x would take time quadratic in the number of iterations. */
typedef struct Pick {
    const Node *node;
    int axis;
} Pick;

typedef struct LoopGradient {
    Sweep *sweep;
    Node *node;
    Carried *carried;
    int carried_count;
    Dim iterations;
    Captures captures;
    Map records; /* as in Replay */
    VEC(Pick) picks;
    Replay body;
    Value *iteration; /* the forward iteration that the backward body is undoing */
    ValueVec initial; /* what the backward loop carries */
} LoopGradient;

/* Has the loop stack the extents that change, and finds the greatest of each. Returns whether there are any.
 */
static bool record_extents(Builder *b, Node *loop, Carried *carried) {
    Builder body = builder_at_end(b->graph, loop->blocks[0]);
    bool changes = false;
    carried->widest = carried->last->type;
    for (int axis = 0; axis < carried->widest.rank; axis++) {
        Dim extent = dim_of(carried->parameter, axis);
        if (dim_equal(extent, dim_of(carried->last, axis))) continue;
        carried->extents[axis] = loop_add_stacked(b->graph, loop, build_size(&body, extent));
        Value *greatest = build_reduce_all(b, OP_REDUCE_MAX, carried->extents[axis]);
        carried->widest.dims[axis] =
            build_bind_size(b, build_binary(b, OP_MAX, greatest, build_size(b, dim_of(carried->last, axis))));
        changes = true;
    }
    return changes;
}

static bool can_be_stacked(const Value *value, const Block *body) {
    return !has_local_extent(value, body) && rank_of(value) < TJ_MAX_RANK;
}

static bool is_version_of_carried(const Value *value, const Block *body) {
    while (made_by(value, OP_SLICE_UPDATE) || made_by(value, OP_SCATTER) || made_by(value, OP_RESHAPE) ||
           made_by(value, OP_TRANSPOSE))
        value = value->node->inputs[0];
    return !value->node && value->block == body;
}

/* A loop that fills a tensor row by row, and reads back a row, need then not keep that tensor of each
 * iteration. */
static void record_reads(LoopGradient *loop) {
    const Block *body = loop->node->blocks[0];
    FOR_EACH_NODE (node, body) {
        bool is_small = node->op == OP_TAKE
                            ? type_static_count(type_of(node->inputs[1])) == 1
                            : node->op == OP_SLICE && is_small_part(node->results[0], node->inputs[0]);
        if (is_small && dtype_is(dtype_of(node->results[0]), DTYPE_FLOAT) &&
            can_be_stacked(node->results[0], body) && is_version_of_carried(node->inputs[0], body))
            map_put_pointer(loop->sweep->scratch, &loop->records, node->results[0],
                            loop_add_stacked(loop->sweep->b->graph, loop->node, node->results[0]));
    }
}

/* Stacked values keep one shape. So where extents change, the loop runs once to find the widest, and a copy
 * of it runs to record. */
static bool record_iterations(LoopGradient *loop) {
    Builder *b = loop->sweep->b;
    Node *node = loop->node, *recorder = node;
    bool changes = false;
    for (int i = 0; i < loop->carried_count; i++) {
        loop->carried[i] =
            (Carried){node->inputs[LOOP_FIXED_INPUTS + i], node->blocks[0]->parameters.at[1 + i],
                      node->blocks[0]->results.at[1 + i], node->results[i]};
        changes |= record_extents(b, node, &loop->carried[i]);
    }
    if (!changes) record_reads(loop);
    if (changes) {
        Copier copier = {.arena = loop->sweep->scratch};
        if (!copy_node(&copier, b, node)) return false;
        recorder = copier_value(&copier, node->results[0])->node;
    }
    Builder body = builder_at_end(b->graph, recorder->blocks[0]);
    for (int i = 0; i < loop->carried_count; i++) {
        Value *padded = build_fitted(&body, recorder->blocks[0]->parameters.at[1 + i],
                                     type_dims(&loop->carried[i].widest));
        loop->carried[i].history = loop_add_stacked(b->graph, recorder, padded);
    }
    loop->iterations = dim_of(node->results[node->result_count - 1], 0);
    return builder_ok(b);
}

/* ---- loop: the backward body */

/* The one axis on which a slice takes a single element, if it takes all of the others; else -1. */
static int picked_axis(const Node *slice) {
    int picked = -1;
    for (int axis = 0; axis < rank_of(slice->inputs[0]); axis++) {
        Dim count = slice->attrs->shape.at[axis];
        if (dim_equal(count, dim_of(slice->inputs[0], axis)) && ints_or(slice->attrs->strides, axis, 1) == 1)
            continue;
        if (picked >= 0 || !dim_is(count, 1)) return -1;
        picked = axis;
    }
    return picked;
}

/* Finds the picks, and takes their copies off the tape, so that gradients stop at their results. */
static void cut_at_picks(LoopGradient *loop) {
    const Block *body = loop->node->blocks[0];
    Arena *scratch = loop->sweep->scratch;
    Map cut = {0};
    FOR_EACH_NODE (node, body) {
        int axis = node->op == OP_TAKE    ? (int)node->attrs->axis
                   : node->op == OP_SLICE ? picked_axis(node)
                                          : -1;
        if (axis < 0 || !is_active(loop->sweep, node->results[0]) ||
            !map_get_pointer(&loop->captures.seen, node->inputs[0]) ||
            !can_be_stacked(node->results[0], body))
            continue;
        Node *copy = copier_value(&loop->body.copier, node->results[0])->node;
        if (map_put_pointer(scratch, &cut, copy, copy)) VEC_PUSH(scratch, &loop->picks, (Pick){copy, axis});
    }
    Tape *tape = &loop->body.tape;
    int kept = 0;
    for (int i = 0; i < tape->count; i++)
        if (!map_get_pointer(&cut, tape->at[i])) tape->at[kept++] = tape->at[i];
    tape->count = kept;
}

/* Adds a carried value to the backward loop, and returns its parameter. */
static Value *carry(LoopGradient *loop, Value *initial) {
    VEC_PUSH(loop->sweep->scratch, &loop->initial, initial);
    return block_add_parameter(loop->body.b.graph, loop->body.b.block, type_of(initial));
}

static void restore_carried(LoopGradient *loop, Carried *carried) {
    Builder *outside = loop->sweep->b, *b = &loop->body.b;
    Type type = carried->widest;
    for (int axis = 0; axis < type.rank; axis++) {
        if (!carried->extents[axis]) continue;
        type.dims[axis] = build_bind_size(b, build_take(b, carried->extents[axis], loop->iteration, 0));
        copier_map_symbol(&loop->body.copier, dim_symbol_name(dim_of(carried->parameter, axis)),
                          type.dims[axis]);
    }
    copier_map_value(&loop->body.copier, carried->parameter,
                     build_as_type(b, build_take(b, carried->history, loop->iteration, 0), &type));
    if (!is_active(loop->sweep, carried->parameter)) return;
    Value *last = gradient_of(loop->sweep, carried->last);
    Dims widest = type_dims(&carried->widest);
    carried->gradient =
        carry(loop, last ? build_fitted(outside, last, widest) : build_full(outside, type.dtype, widest, 0));
}

static bool replay_iteration(LoopGradient *loop) {
    Replay *body = &loop->body;
    Builder *b = &body->b;
    const Block *forward = loop->node->blocks[0];
    Value *done = block_add_parameter(b->graph, b->block, type_of(forward->parameters.at[0]));
    loop->iteration = build_sub(b, build_size(b, dim_offset(builder_arena(b), loop->iterations, -1)), done);
    copier_map_value(&body->copier, forward->parameters.at[0], loop->iteration);
    for (int i = 0; i < loop->carried_count; i++)
        restore_carried(loop, &loop->carried[i]);
    body->records = loop->records;
    body->iteration = loop->iteration;
    if (!replay_copy(body, forward)) return false;
    cut_at_picks(loop);

    for (int i = 0; i < loop->carried_count; i++) {
        replay_seed(body, loop->carried[i].next, loop->carried[i].gradient);
        if (loop->carried[i].gradient) replay_ask(body, loop->carried[i].parameter);
    }
    for (int i = loop->carried_count; i < loop->node->result_count; i++) {
        Value *stacked = gradient_of(loop->sweep, loop->node->results[i]);
        if (stacked)
            replay_seed(body, forward->results.at[1 + i], build_take(b, stacked, loop->iteration, 0));
    }
    for (int i = 0; i < loop->captures.values.count; i++)
        replay_ask(body, loop->captures.values.at[i]);
    for (int i = 0; i < loop->picks.count; i++)
        replay_ask(body, loop->picks.at[i].node->results[0]);
    return replay_sweep(body);
}

/* Gives, in the order in which they were asked for: the carried gradients, an accumulator for each capture
 * that a gradient reached, and then stacks of the indices and the gradients of each such pick. */
static void give_iteration_results(LoopGradient *loop) {
    Replay *body = &loop->body;
    Builder *b = &body->b;
    Value *const *gradient = body->gradients;
    for (const Carried *carried = loop->carried; carried < loop->carried + loop->carried_count; carried++) {
        if (!carried->gradient) continue;
        replay_give(body, *gradient ? build_fitted(b, *gradient, dims_of(carried->gradient))
                                    : build_zeros_like(b, carried->gradient));
        gradient++;
    }
    for (int i = 0; i < loop->captures.values.count; i++, gradient++) {
        if (!*gradient) continue;
        Value *added = build_widened(b, *gradient);
        replay_give(body, build_accumulated(b, carry(loop, build_zeros_like(loop->sweep->b, added)), added));
    }
    for (int i = 0; i < loop->picks.count; i++, gradient++) {
        if (!*gradient) continue;
        const Pick *pick = &loop->picks.at[i];
        const Node *node = pick->node;
        replay_give(body, node->op == OP_TAKE ? node->inputs[1]
                                              : build_size(b, node->attrs->starts.at[pick->axis]));
        replay_give(body, *gradient);
    }
}

static void add_loop_gradients(LoopGradient *loop, Value *const *result) {
    Sweep *sweep = loop->sweep;
    Builder *b = sweep->b;
    Value *const *reached = loop->body.gradients;
    for (const Carried *carried = loop->carried; carried < loop->carried + loop->carried_count; carried++) {
        if (!carried->gradient) continue;
        add_gradient(sweep, carried->initial, build_as_type(b, *result++, type_of(carried->initial)));
        reached++;
    }
    for (int i = 0; i < loop->captures.values.count; i++)
        if (*reached++) add_gradient(sweep, loop->captures.values.at[i], *result++);
    for (int i = 0; i < loop->picks.count; i++) {
        if (!*reached++) continue;
        const Pick *pick = &loop->picks.at[i];
        Value *x = pick->node->inputs[0],
              *gradients = build_move_axis(b, build_widened(b, result[1]), 0, pick->axis);
        add_gradient(sweep, x, build_take_gradient(b, x, result[0], pick->axis, gradients));
        result += 2;
    }
}

bool differentiate_loop(Sweep *sweep, Node *node) {
    Builder *b = sweep->b;
    LoopGradient loop = {sweep, node, .carried_count = carried_count(node)};
    loop.carried = ARENA_NEW(sweep->scratch, Carried, (size_t)loop.carried_count);
    find_captures(sweep, node, node, &loop.captures);
    if (!builder_ok(b) || !record_iterations(&loop)) return false;
    if (dim_is(loop.iterations, 0)) {
        for (int i = 0; i < loop.carried_count; i++)
            add_gradient(sweep, loop.carried[i].initial, gradient_of(sweep, node->results[i]));
        return builder_ok(b);
    }
    Value *go = build_int(b, TJ_BOOL, 1);
    loop.body = replay_new(sweep);
    replay_give(&loop.body, go);
    if (!builder_ok(b) || !replay_iteration(&loop)) return false;
    give_iteration_results(&loop);
    Node *backward =
        build_loop(b, build_size(b, loop.iterations), go, values_of(&loop.initial), loop.body.b.block);
    if (backward) add_loop_gradients(&loop, backward->results);
    return builder_ok(b);
}
