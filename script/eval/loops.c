/* `for` and `while`. A loop is unrolled for as long as it is known to go on, and recorded from there. */
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "support/integers.h"

/* A loop over tensors with more known iterations than this is recorded too, if it can be. */
enum { MOST_UNROLLED_ITERATIONS = 64 };
/* Loops within each other that have more in all are mistrusted, like a `while` that is still going. */
enum { MOST_TRUSTED_ITERATIONS = 1024 };

typedef struct Traversal {
    const Stmt *loop;
    Item sequence, place, count;
} Traversal;

/* A continue ends here. */
static void execute_body(Evaluation *eval, const Stmt *loop) {
    execute(eval, loop->body);
    frame_set_flag(eval, SLOT_SKIPPING, frame_flag(eval, SLOT_STOPPED));
}

/* A break ends here. */
static void end_loop(Evaluation *eval) {
    frame_set_flag(eval, SLOT_SKIPPING, frame_flag(eval, SLOT_RETURNED));
    frame_set_flag(eval, SLOT_STOPPED, frame_flag(eval, SLOT_RETURNED));
}

static const Node *last_node(Evaluation *eval) {
    return eval_ok(eval) && context_is_recording(eval->context) ? tracer_builder(eval->context)->block->last
                                                                : NULL;
}

/* Runs `record`, or undoes it if it fails, since the loop can still be unrolled. */
static bool try_recording(Evaluation *eval, bool (*record)(Evaluation *, const Traversal *),
                          const Traversal *traversal) {
    tj_module *module = eval->module;
    if (record(eval, traversal)) return true;
    tj_status status = eval_env(eval)->error.status;
    if (eval->restarted_loop || status == TJ_ERROR_MEMORY || status == TJ_ERROR_LIMIT) return true;
    env_clear(eval_env(eval));
    eval->raised = false;
    eval->module = module;
    return false;
}

/* ---- for */

static Item run_iteration(Evaluation *eval, const void *subject) {
    const Traversal *traversal = subject;
    assign(eval, traversal->loop->targets.at[0],
           sequence_element(eval, traversal->sequence, traversal->place));
    execute_body(eval, traversal->loop);
    return NONE_ITEM;
}

static Item run_for_iteration(Evaluation *eval, const Stmt *loop, const void *subject, Value *number) {
    Traversal traversal = *(const Traversal *)subject;
    const Expr *target = loop->targets.at[0];
    if (target->kind == EXPR_NAME &&
        eval->frame.slots->function->locals.at[target->slot].last_read <= target->place.offset) {
        execute_body(eval, loop);
    } else {
        /* As a size, the counter keeps slices such as x[t : t + 1] at a known extent. */
        Item iteration = dim_item(build_bind_size(tracer_builder(eval->context), number));
        traversal.place = number_op(eval, "add", traversal.place, iteration);
        if (!traversal.count.tensor)
            journal_assume(eval, number_op(eval, "lt", traversal.place, traversal.count));
        run_iteration(eval, &traversal);
    }
    return bool_negate(eval, frame_flag(eval, SLOT_STOPPED));
}

static bool record_for(Evaluation *eval, const Traversal *traversal) {
    Item iterations = number_op(eval, "sub", traversal->count, traversal->place);
    return record_iterations(eval, traversal->loop, iterations,
                             bool_negate(eval, frame_flag(eval, SLOT_SKIPPING)), run_for_iteration,
                             traversal);
}

static void count_iterations(Evaluation *eval, const Stmt *loop, int64_t outer, int64_t count) {
    if (loop->place.source->built_in && count <= MOST_TRUSTED_ITERATIONS) return;
    eval->iterations = min_int(max_int(outer, 1) * min_int(count, INT32_MAX), INT32_MAX);
    if (eval->iterations > MOST_TRUSTED_ITERATIONS) eval_mistrust(eval);
}

/* A loop of known length has an end in sight while its iterations keep to their share of all the memory. */
static void grant_iteration(Evaluation *eval) {
    if (eval->bytes_allowed) eval->bytes_allowed += (size_t)(MAX_EVALUATION_BYTES / eval->iterations);
}

void execute_for(Evaluation *eval, const Stmt *loop) {
    size_t bytes_allowed = eval->bytes_allowed;
    int64_t outer_iterations = eval->iterations, first_count = 0;
    Traversal traversal = {loop, as_present(eval, evaluate(eval, loop->value))};
    /* The library counts over axes and parts, which have to stay apart. */
    bool may_record = traversal.sequence.kind == ITEM_TENSOR ||
                      (traversal.sequence.kind == ITEM_RANGE && !loop->place.source->built_in);
    bool computes = false;
    for (int64_t done = 0; eval_spend(eval, 1) && !is_known(frame_flag(eval, SLOT_SKIPPING), true); done++) {
        eval_move_to(eval, loop->place);
        traversal.place = int_item(done);
        /* A list may grow meanwhile. */
        if (!done || traversal.sequence.kind == ITEM_LIST)
            traversal.count = control_decided(eval, sequence_length(eval, traversal.sequence));
        if (!is_constant(traversal.count)) {
            record_for(eval, &traversal);
            break;
        }
        if (done >= int_of(traversal.count)) break;
        if (!done) first_count = int_of(traversal.count);
        count_iterations(eval, loop, outer_iterations, int_of(traversal.count));
        /* A script's own loop may be recorded, or left early. */
        if (!done && !may_record && loop->place.source->built_in)
            eval_expect_steps(eval, int_of(traversal.count));
        if (int_of(traversal.count) > first_count)
            eval_mistrust(eval);
        else if (!bytes_allowed)
            grant_iteration(eval);
        bool may_have_stopped = !is_constant(frame_flag(eval, SLOT_SKIPPING));
        if (may_record &&
            (may_have_stopped || (computes && int_of(traversal.count) > MOST_UNROLLED_ITERATIONS))) {
            if (try_recording(eval, record_for, &traversal)) break;
            may_record = false;
        }
        const Node *last = last_node(eval);
        unless_skipping(eval, (Arm){run_iteration, &traversal}, loop->end);
        computes |= last != last_node(eval);
    }
    eval->bytes_allowed = bytes_allowed;
    eval->iterations = outer_iterations;
    end_loop(eval);
}

/* ---- while */

static bool is_while_true(const Stmt *loop) {
    return loop->value->kind == EXPR_BOOL && loop->value->integer;
}

static Item goes_on(Evaluation *eval, const Stmt *loop) {
    Item stopped = frame_flag(eval, SLOT_SKIPPING);
    if (is_while_true(loop)) return bool_negate(eval, stopped);
    return branch(eval, stopped, (Arm){give_item, &(Item){ITEM_BOOL}}, (Arm){run_truth, loop->value}, 0);
}

static Item run_while_iteration(Evaluation *eval, const Stmt *loop, const void *subject, Value *number) {
    (void)subject;
    (void)number;
    execute_body(eval, loop);
    return goes_on(eval, loop);
}

/* `count` holds the condition. */
static bool record_while(Evaluation *eval, const Traversal *traversal) {
    return record_iterations(eval, traversal->loop, int_item(INT64_MAX), traversal->count,
                             run_while_iteration, NULL);
}

void execute_while(Evaluation *eval, const Stmt *loop) {
    const Node *last = last_node(eval);
    size_t bytes_allowed = eval->bytes_allowed;
    for (int64_t done = 0; eval_spend(eval, 1); done++) {
        if (done == (is_while_true(loop) ? 1 : MOST_UNROLLED_ITERATIONS)) eval_mistrust(eval);
        Traversal traversal = {loop, .count = control_decided(eval, goes_on(eval, loop))};
        eval_move_to(eval, loop->place);
        if (!is_constant(traversal.count)) record_while(eval, &traversal);
        if (!is_known(traversal.count, true)) break;
        if (done == MOST_UNROLLED_ITERATIONS && last != last_node(eval) &&
            try_recording(eval, record_while, &traversal))
            break;
        execute_body(eval, loop);
    }
    eval->bytes_allowed = bytes_allowed;
    end_loop(eval);
}
