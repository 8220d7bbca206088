/* torch.vmap. A program that is not lowered has the mapped function's nodes, with the shapes of one sample,
 * between a node that opens the map and one that closes it. They become the body of a loop over the samples.
 */
#include "ir/control.h"
#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "support/span.h"
#include "tracer/core/views.h"

#include <string.h>

typedef struct Result {
    ExportedArguments names;
    Item axis; /* where the samples go */
} Result;

typedef struct Vmap {
    Scope scope;
    int first, end; /* of the nodes inside */
    Item count, sample;
    Iteration *iteration;
    VEC(Result) results;
} Vmap;

VmapStep vmap_step(const char *target) {
    static const char *const names[] = {[VMAP_PREPARE] = "lazy_load_decompositions",
                                        [VMAP_OPEN] = "_vmap_increment_nesting",
                                        [VMAP_TAKE] = "_add_batch_dim",
                                        [VMAP_GIVE] = "_remove_batch_dim",
                                        [VMAP_CLOSE] = "_vmap_decrement_nesting"};
    const char *name = after_prefix(target, "torch._functorch.predispatch.");
    for (VmapStep step = VMAP_PREPARE; name && step <= VMAP_CLOSE; step++)
        if (!strcmp(name, names[step])) return step;
    return VMAP_NONE;
}

static int closing_node(const Scope *scope, int opening, int end) {
    Evaluation *eval = &scope->replay->eval;
    for (int i = opening, depth = 0; i < end && eval_spend(eval, 1); i++) {
        VmapStep step = vmap_step(scope->graph->nodes.at[i].target);
        depth += (step == VMAP_OPEN) - (step == VMAP_CLOSE);
        if (!depth) return i;
    }
    env_fail(eval_env(eval), TJ_ERROR_FORMAT, "the map has no end");
    return opening;
}

/* The body has its own copy of the values, since those that it makes are gone after the loop. */
static bool record_sample(void *user, Iteration *iteration) {
    Vmap *vmap = user;
    Scope inner = vmap->scope;
    Evaluation *eval = &inner.replay->eval;
    Builder *b = tracer_builder(eval->context);
    int count = inner.graph->value_count;
    inner.vmap = vmap;
    inner.values = eval_spend(eval, count) ? ARENA_NEW(&eval->arena, Item, count) : NULL;
    if (!inner.values) return false;
    memcpy(inner.values, vmap->scope.values, count * sizeof(Item));
    vmap->iteration = iteration;
    vmap->results.count = 0;
    vmap->sample = dim_item(build_bind_size(b, iteration->number));
    const Fact *facts = eval->facts;
    journal_assume(eval, number_op(eval, "lt", vmap->sample, vmap->count));
    replay_nodes(&inner, vmap->first, vmap->end);
    eval->facts = facts;
    for (int i = 0; i < count; i++) {
        Item *outer = &vmap->scope.values[i], own = inner.values[i];
        if (outer->kind == ITEM_TENSOR && region_wrote(iteration->region, outer->tensor))
            eval_refuse(eval, "a function under vmap cannot write to a tensor from outside");
        /* PyTorch reads each size once, wherever it is first needed. */
        if (!outer->kind && own.kind == ITEM_INT && !own.tensor && !dim_is_local(own.dim, b->block))
            *outer = own;
        else if (!outer->kind && own.kind)
            *outer = (Item){ITEM_LOST, .text = "is made inside a vmap, and cannot be used after it"};
    }
    iteration->go = build_int(b, TJ_BOOL, true);
    return eval_ok(eval);
}

static int record_map(const Scope *scope, int opening, int end, Item count, Item randomness) {
    Evaluation *eval = &scope->replay->eval;
    Vmap vmap = {*scope, opening + 1, closing_node(scope, opening, end),
                 number_convert(eval, count, ITEM_INT)};
    if (!strcmp(as_string(eval, randomness), "same"))
        eval_refuse(eval, "vmap with the same random numbers for each sample is not supported");
    if (!eval_ok(eval)) return opening;
    Value *samples = tensor_value(eval->context, to_tensor(eval, vmap.count));
    ValueVec stacked = {0};
    record_loop(eval->context, samples, build_int(tracer_builder(eval->context), TJ_BOOL, true), NO_VALUES,
                record_sample, &vmap, &stacked);
    for (int i = 0; i < vmap.results.count && eval_ok(eval); i++) {
        uint64_t first_serial = context_next_serial(eval->context);
        Item all = tensor_item(tensor_from_value(eval->context, stacked.at[i]));
        Item placed = call_op(eval, "movedim", POSITIONAL(all, int_item(0), vmap.results.at[i].axis));
        define_values(scope, vmap.results.at[i].names, ITEMS(placed), first_serial);
    }
    return vmap.end;
}

/* The arguments are (count, randomness) to open, (tensor, axis, level) to take a sample, and (tensor, level,
 * count, axis) to give one. */
int replay_vmap_step(const Scope *scope, int index, int end) {
    Evaluation *eval = &scope->replay->eval;
    const ExportedNode *node = &scope->graph->nodes.at[index];
    VmapStep step = vmap_step(node->target);
    Items given = argument_items(scope, node->inputs);
    Vmap *vmap = scope->vmap;
    if (!eval_ok(eval) || step == VMAP_PREPARE) return index;
    if (step == VMAP_OPEN && given.count == 2) return record_map(scope, index, end, given.at[0], given.at[1]);
    if (vmap && step == VMAP_TAKE && given.count == 3) {
        Item sample = call_op(eval, "select", POSITIONAL(given.at[0], given.at[1], vmap->sample));
        define_values(scope, node->outputs, ITEMS(sample), UINT64_MAX);
    } else if (vmap && step == VMAP_GIVE && given.count == 4) {
        VEC_PUSH(&eval->arena, &vmap->results, (Result){node->outputs, given.at[3]});
        VEC_PUSH(builder_arena(tracer_builder(eval->context)), &vmap->iteration->stacked,
                 tensor_value(eval->context, as_tensor(eval, given.at[0])));
    } else {
        env_fail(eval_env(eval), TJ_ERROR_FORMAT, "it is outside a map, or does not take these arguments");
    }
    return index;
}
