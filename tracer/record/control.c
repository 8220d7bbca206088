/* tj_if and tj_while: run at once on data, or recorded as regions. */
#include "tracer/core/objects.h"
#include "tracer/record/recording.h"

#include <tracejit/ops.h>

static bool follows_data(const tj_context *context) {
    return !context->recording || context->recording->unrolls;
}

/* Under autocast a branch or an iteration may give either precision, so values cross in float32. */
static Values tuple_values(tj_context *context, tj_tensor *tuple) {
    Value **values = ARENA_NEW(builder_arena(tracer_builder(context)), Value *, (size_t)tj_count(tuple));
    for (int i = 0; values && i < tj_count(tuple); i++) {
        tj_tensor *item = tj_item(tuple, i);
        values[i] =
            operand_value(context, TJ_OPERAND(item), autocast_widened(context, tensor_type(item)->dtype));
    }
    if (!tuple) tensor_check(context, tuple);
    return context_ok(context) ? (Values){values, tj_count(tuple)} : NO_VALUES;
}

static Value *condition_value(tj_context *context, tj_tensor *condition) {
    Builder *b = tracer_builder(context);
    Value *value = tensor_value(context, condition);
    if (type_static_count(type_of(value)) != 1)
        return build_fail(b, "the condition is %s, not one element", type_label(type_of(value)).text);
    return build_reshape(b, build_cast(b, value, TJ_BOOL), (Dims){0});
}

static bool holds(const char *place, const char *op, tj_context *context, tj_tensor *condition) {
    OpScope scope;
    if (!op_scope_begin(&scope, context, place, op)) return false;
    Array *truth = tracer_fix_value(context, condition_value(context, condition));
    bool result = truth && array_int(truth, 0);
    op_scope_end(&scope, NULL);
    return result;
}

static tj_tensor *cloned(const char *place, const char *op, tj_context *context, tj_tensor *tuple) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, op);
    return op_scope_end(&scope, tensors_from_values(context, tuple_values(context, tuple)));
}

static tj_tensor *run_branch(const char *place, tj_module *module, tj_forward branch, tj_tensor *input) {
    return branch ? run_callback(place, module, branch, input) : input;
}

typedef struct Branch {
    Region *region;
    Values results;
} Branch;

static Branch record_branch(const char *place, tj_module *module, tj_forward code, tj_tensor *input) {
    tj_context *context = tj_module_context(module);
    Branch branch = {region_open(context)};
    tj_tensor *output = run_branch(place, module, code, input);
    OpScope scope;
    if (op_scope_begin(&scope, context, place, "if")) {
        branch.results = tuple_values(context, output);
        op_scope_end(&scope, NULL);
    }
    region_suspend(branch.region);
    return branch;
}

tj_tensor *tj_if_at(const char *place, tj_module *module, tj_tensor *condition, tj_forward then_branch,
                    tj_forward else_branch, tj_tensor *input) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    if (follows_data(context)) {
        tj_forward taken = holds(place, "if", context, condition) ? then_branch : else_branch;
        return cloned(place, "if", context, run_branch(place, module, taken, input));
    }
    Branch yes = record_branch(place, module, then_branch, input),
           no = record_branch(place, module, else_branch, input);
    BEGIN_OP_OR_RETURN(scope, b, context, place, "if");
    Value **results = ARENA_NEW(builder_arena(b), Value *, (size_t)yes.results.count);
    record_if(context, condition_value(context, condition), yes.region, yes.results, no.region, no.results,
              results);
    return op_scope_end(&scope, tensors_from_values(context, (Values){results, yes.results.count}));
}

typedef struct While {
    const char *place;
    tj_module *module;
    tj_forward condition, body;
} While;

static bool same_kinds(const While *loop, tj_tensor *state, tj_tensor *next) {
    tj_context *context = tj_module_context(loop->module);
    if (tj_count(next) != tj_count(state))
        tj_fail_at(loop->place, context, TJ_ERROR_ARGUMENT, "while: the body takes %d tensors but gives %d",
                   tj_count(state), tj_count(next));
    for (int i = 0; context_ok(context) && i < tj_count(state); i++) {
        const Type *before = tensor_type(tj_item(state, i)), *after = tensor_type(tj_item(next, i));
        if (before->dtype != after->dtype || before->rank != after->rank)
            tj_fail_at(loop->place, context, TJ_ERROR_ARGUMENT,
                       "while: item %d of the state starts as %s and becomes %s", i, type_label(before).text,
                       type_label(after).text);
    }
    return context_ok(context);
}

static tj_tensor *next_state(const While *loop, tj_tensor *state) {
    tj_tensor *next = run_callback(loop->place, loop->module, loop->body, state);
    next = cloned(loop->place, "while", tj_module_context(loop->module), next);
    return same_kinds(loop, state, next) ? next : NULL;
}

static tj_tensor *run_while(const While *loop, tj_tensor *state) {
    tj_context *context = tj_module_context(loop->module);
    tj_scope scope = tj_scope_begin(context);
    while (
        holds(loop->place, "while", context, run_callback(loop->place, loop->module, loop->condition, state)))
        state = tj_scope_end(scope, next_state(loop, state));
    return tj_scope_end(scope, context_ok(context) ? state : NULL);
}

/* Whether to go on from this state, and the state's values once the condition has run. */
static Value *record_test(const While *loop, tj_tensor *state, Values *values) {
    tj_context *context = tj_module_context(loop->module);
    tj_tensor *condition = run_callback(loop->place, loop->module, loop->condition, state);
    BEGIN_OP_OR_RETURN(scope, b, context, loop->place, "while");
    Value *go = condition_value(context, condition);
    *values = tuple_values(context, state);
    op_scope_end(&scope, NULL);
    return go;
}

static bool record_iteration(void *user, Iteration *iteration) {
    const While *loop = user;
    tj_context *context = tj_module_context(loop->module);
    Values next = NO_VALUES;
    iteration->go =
        record_test(loop, next_state(loop, tensors_from_values(context, iteration->carried)), &next);
    for (int i = 0; i < next.count; i++)
        VEC_PUSH(builder_arena(tracer_builder(context)), &iteration->next, next.at[i]);
    return context_ok(context);
}

tj_tensor *tj_while_at(const char *place, tj_module *module, tj_forward condition, tj_forward body,
                       tj_tensor *state) {
    tj_context *context = tj_module_context(module);
    While loop = {place, module, condition, body};
    if (!(state = cloned(place, "while", context, state))) return NULL;
    if (follows_data(context)) return run_while(&loop, state);
    Values initial = NO_VALUES;
    Value *go = record_test(&loop, state, &initial);
    Builder *b = tracer_builder(context);
    Origin outer = b->origin;
    if (place) b->origin.place = recording_string(context->recording, place);
    ValueVec results = {0};
    record_loop(context, build_int(b, TJ_INT64, INT64_MAX), go, initial, record_iteration, &loop, &results);
    b->origin = outer;
    return tensors_from_values(context, values_of(&results));
}
