/* The ops that take graphs: control flow, and the wrappers that set a mode. PyTorch has made sure that a
 * branch or a body returns no alias, so only values cross, and none of the evaluator's journals is needed. */
#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "support/span.h"

#include <string.h>
#include <tracejit/ops.h>

#define NO_ITEMS ((Items){0})

/* ---- Arguments */

/* One letter for each argument: g is a graph, l a list, and . anything. `more` allows others to follow. */
static bool takes(const HigherOrderCall *call, const char *kinds, bool more) {
    ExportedArguments given = call->node->inputs;
    int count = (int)strlen(kinds);
    bool fits = more ? given.count >= count : given.count == count;
    for (int i = 0; fits && i < count; i++)
        fits = kinds[i] == '.' || given.at[i].kind == (kinds[i] == 'g' ? ARGUMENT_GRAPH : ARGUMENT_LIST);
    return fits ||
           env_fail(eval_env(&call->replay->eval), TJ_ERROR_FORMAT, "it does not take these arguments");
}

static Items list_at(const HigherOrderCall *call, int index) {
    return items_of(call->arguments.at[index]);
}

static Items rest_from(Items items, int first) {
    return first < items.count ? (Items){items.at + first, items.count - first} : NO_ITEMS;
}

static Items joined(Evaluation *eval, Items first, Items second) {
    Items all = {0};
    for (int i = 0; i < first.count + second.count; i++)
        items_add(eval, &all, i < first.count ? first.at[i] : second.at[i - first.count]);
    return all;
}

static Items run_graph_at(const HigherOrderCall *call, int index, Items inputs) {
    return replay_graph(call->replay, call->node->inputs.at[index].graph, inputs);
}

/* A number crosses as a scalar, and what the program records of it makes it a number again. */
static void append_values(Evaluation *eval, Items items, ValueVec *values) {
    for (int i = 0; i < items.count && eval_ok(eval); i++)
        VEC_PUSH(builder_arena(tracer_builder(eval->context)), values,
                 tensor_value(eval->context, to_tensor(eval, items.at[i])));
}

static Values values_of_items(Evaluation *eval, Items items) {
    ValueVec values = {0};
    append_values(eval, items, &values);
    return values_of(&values);
}

static Items items_of_values(Evaluation *eval, Values values) {
    Items items = {0};
    for (int i = 0; i < values.count && eval_ok(eval); i++)
        items_add(eval, &items, tensor_item(tensor_from_value(eval->context, values.at[i])));
    return items;
}

static Value *truth_value(Evaluation *eval, Item condition) {
    return tensor_value(eval->context, to_tensor(eval, item_truth(eval, condition)));
}

/* ---- cond(condition, then, else, operands) */

typedef struct Branch {
    Region *region;
    Values results;
} Branch;

static Branch record_branch(const HigherOrderCall *call, int index, Item condition) {
    Evaluation *eval = &call->replay->eval;
    const Fact *facts = eval->facts;
    Branch branch = {region_open(eval->context)};
    journal_assume(eval, condition);
    branch.results = values_of_items(eval, run_graph_at(call, index, list_at(call, 3)));
    eval->facts = facts;
    region_suspend(branch.region);
    return branch;
}

static Items cond(const HigherOrderCall *call) {
    Evaluation *eval = &call->replay->eval;
    Item condition = takes(call, ".ggl", false) ? item_truth(eval, call->arguments.at[0]) : NO_ITEM;
    if (!eval_ok(eval)) return NO_ITEMS;
    if (is_constant(condition))
        return items_of_values(
            eval, values_of_items(eval, run_graph_at(call, condition.truth ? 1 : 2, list_at(call, 3))));
    Value *truth = truth_value(eval, condition);
    Branch yes = record_branch(call, 1, condition.comparison ? condition : NO_ITEM);
    Branch no = record_branch(call, 2, condition.comparison ? bool_negate(eval, condition) : NO_ITEM);
    Value **results = ARENA_NEW(&eval->arena, Value *, yes.results.count);
    record_if(eval->context, truth, yes.region, yes.results, no.region, no.results, results);
    return items_of_values(eval, (Values){results, yes.results.count});
}

/* ---- while_loop(condition, body, carried, operands) */

static Value *goes_on(const HigherOrderCall *call, Items carried) {
    Evaluation *eval = &call->replay->eval;
    Items answer = run_graph_at(call, 0, joined(eval, carried, list_at(call, 3)));
    if (answer.count == 1) return truth_value(eval, answer.at[0]);
    return env_fail_null(eval_env(eval), TJ_ERROR_FORMAT, "the condition gives %d values", answer.count);
}

static bool check_carried(Evaluation *eval, Items results, int carried, bool more) {
    if (results.count < carried || (results.count > carried && !more))
        env_fail(eval_env(eval), TJ_ERROR_FORMAT, "the body carries %d values, but gives %d", carried,
                 results.count);
    return eval_ok(eval);
}

static bool record_while_iteration(void *user, Iteration *iteration) {
    const HigherOrderCall *call = user;
    Evaluation *eval = &call->replay->eval;
    Items next =
        run_graph_at(call, 1, joined(eval, items_of_values(eval, iteration->carried), list_at(call, 3)));
    if (!check_carried(eval, next, iteration->carried.count, false)) return false;
    append_values(eval, next, &iteration->next);
    iteration->go = goes_on(call, next);
    return eval_ok(eval);
}

static Items while_loop(const HigherOrderCall *call) {
    Evaluation *eval = &call->replay->eval;
    if (!takes(call, "ggll", false)) return NO_ITEMS;
    Value *go = goes_on(call, list_at(call, 2));
    Values carried = values_of_items(eval, list_at(call, 2));
    ValueVec results = {0};
    record_loop(eval->context, build_int(tracer_builder(eval->context), TJ_INT64, INT64_MAX), go, carried,
                record_while_iteration, (void *)call, &results);
    return items_of_values(eval, values_of(&results));
}

/* ---- scan(body, carried, sequences, operands), and map(body, sequences, operands), which carries nothing */

typedef struct Scan {
    const HigherOrderCall *call;
    Items sequences, operands;
    Item length;
} Scan;

static bool record_scan_iteration(void *user, Iteration *iteration) {
    const Scan *scan = user;
    Evaluation *eval = &scan->call->replay->eval;
    Builder *b = tracer_builder(eval->context);
    const Fact *facts = eval->facts;
    Item place = dim_item(build_bind_size(b, iteration->number));
    journal_assume(eval, number_op(eval, "lt", place, scan->length));
    Items inputs = items_of_values(eval, iteration->carried);
    for (int i = 0; i < scan->sequences.count; i++)
        items_add(eval, &inputs, sequence_element(eval, scan->sequences.at[i], place));
    Items results = run_graph_at(scan->call, 0, joined(eval, inputs, scan->operands));
    eval->facts = facts;
    if (!check_carried(eval, results, iteration->carried.count, true)) return false;
    append_values(eval, (Items){results.at, iteration->carried.count}, &iteration->next);
    append_values(eval, rest_from(results, iteration->carried.count), &iteration->stacked);
    iteration->go = build_int(b, TJ_BOOL, true);
    return eval_ok(eval);
}

static Items record_scan(const HigherOrderCall *call, Items carried, Items sequences, Items operands) {
    Evaluation *eval = &call->replay->eval;
    if (!sequences.count) env_fail(eval_env(eval), TJ_ERROR_FORMAT, "there is no sequence");
    for (int i = 0; i < sequences.count; i++)
        as_tensor(eval, sequences.at[i]);
    if (!eval_ok(eval)) return NO_ITEMS;
    Scan scan = {call, sequences, operands, sequence_length(eval, sequences.at[0])};
    for (int i = 1; i < sequences.count; i++)
        eval_require(eval, number_op(eval, "eq", sequence_length(eval, sequences.at[i]), scan.length),
                     "the sequences differ in length");
    Value *length = tensor_value(eval->context, to_tensor(eval, scan.length));
    Values initial = values_of_items(eval, carried);
    ValueVec results = {0};
    record_loop(eval->context, length, build_int(tracer_builder(eval->context), TJ_BOOL, true), initial,
                record_scan_iteration, &scan, &results);
    return items_of_values(eval, values_of(&results));
}

static Items scan(const HigherOrderCall *call) {
    if (!takes(call, "glll", false)) return NO_ITEMS;
    return record_scan(call, list_at(call, 1), list_at(call, 2), list_at(call, 3));
}

static Items map(const HigherOrderCall *call) {
    return takes(call, "gll", false) ? record_scan(call, NO_ITEMS, list_at(call, 1), list_at(call, 2))
                                     : NO_ITEMS;
}

/* ---- Modes */

/* (enabled, graph, operands...) */
static Items with_grad_mode(const HigherOrderCall *call) {
    Evaluation *eval = &call->replay->eval;
    if (!takes(call, ".g", true)) return NO_ITEMS;
    bool outer = eval->no_grad;
    eval->no_grad = !as_bool(eval, call->arguments.at[0]);
    Items results = run_graph_at(call, 1, rest_from(call->arguments, 2));
    eval->no_grad = outer;
    return results;
}

/* (device, dtype, enabled, cache, graph, operands...). Which ops it casts depends on the device and on
 * PyTorch's version, so the recorded dtypes decide. An inner scope that is off leaves another device's on. */
static Items with_autocast(const HigherOrderCall *call) {
    Replay *replay = call->replay;
    if (!takes(call, "....g", true)) return NO_ITEMS;
    bool outer = replay->autocasts;
    replay->autocasts |= as_bool(&replay->eval, call->arguments.at[2]);
    Items results = run_graph_at(call, 4, rest_from(call->arguments, 5));
    replay->autocasts = outer;
    return results;
}

HigherOrderOp find_higher_order_op(const char *target) {
    static const struct {
        const char *name;
        HigherOrderOp op;
    } ops[] = {{"cond", cond},
               {"while_loop", while_loop},
               {"scan", scan},
               {"map_impl", map},
               {"wrap_with_set_grad_enabled", with_grad_mode},
               {"wrap_with_autocast", with_autocast}};
    const char *name = after_prefix(target, "torch.ops.higher_order.");
    for (int i = 0; name && i < COUNT_OF(ops); i++)
        if (!strcmp(name, ops[i].name)) return ops[i].op;
    return NULL;
}
