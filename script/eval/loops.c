/* `for` and `while`. A loop is unrolled for as long as it is known to go on, and recorded from there. */
#include "script/eval/control.h"
#include "script/eval/ops.h"

/* A loop over tensors with more known trips than this is recorded too, if it can be. */
enum { MOST_UNROLLED_TRIPS = 64 };

typedef struct Iteration {
    const Stmt *loop;
    Item sequence, place, count;
} Iteration;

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
static bool try_recording(Evaluation *eval, bool (*record)(Evaluation *, const Iteration *),
                          const Iteration *iteration) {
    tj_module *module = eval->module;
    if (record(eval, iteration)) return true;
    tj_status status = eval_env(eval)->error.status;
    if (eval->restarted_loop || status == TJ_ERROR_MEMORY || status == TJ_ERROR_LIMIT) return true;
    env_clear(eval_env(eval));
    eval->raised = false;
    eval->module = module;
    return false;
}

/* ---- for */

static Item run_iteration(Evaluation *eval, const void *subject) {
    const Iteration *iteration = subject;
    assign(eval, iteration->loop->targets.at[0],
           sequence_element(eval, iteration->sequence, iteration->place));
    execute_body(eval, iteration->loop);
    return NONE_ITEM;
}

static Item run_for_trip(Evaluation *eval, const Stmt *loop, const void *subject, Value *number) {
    Iteration iteration = *(const Iteration *)subject;
    const Expr *target = loop->targets.at[0];
    if (target->kind == EXPR_NAME &&
        eval->frame.slots->function->locals.at[target->slot].last_read <= target->place.offset) {
        execute_body(eval, loop);
    } else {
        /* As a size, the counter keeps slices such as x[t : t + 1] at a known extent. */
        Item trip = dim_item(build_bind_size(tracer_builder(eval->context), number));
        iteration.place = number_op(eval, "add", iteration.place, trip);
        if (!iteration.count.tensor)
            journal_assume(eval, number_op(eval, "lt", iteration.place, iteration.count));
        run_iteration(eval, &iteration);
    }
    return bool_negate(eval, frame_flag(eval, SLOT_STOPPED));
}

static bool record_for(Evaluation *eval, const Iteration *iteration) {
    Item trips = number_op(eval, "sub", iteration->count, iteration->place);
    return record_trips(eval, iteration->loop, trips, bool_negate(eval, frame_flag(eval, SLOT_SKIPPING)),
                        run_for_trip, iteration);
}

void execute_for(Evaluation *eval, const Stmt *loop) {
    Iteration iteration = {loop, as_present(eval, evaluate(eval, loop->value))};
    /* The library counts over axes and parts, which have to stay apart. */
    bool may_record = iteration.sequence.kind == ITEM_TENSOR ||
                      (iteration.sequence.kind == ITEM_RANGE && !loop->place.source->built_in);
    bool computes = false;
    for (int64_t done = 0; eval_spend(eval, 1) && !is_known(frame_flag(eval, SLOT_SKIPPING), true); done++) {
        eval_move_to(eval, loop->place);
        iteration.place = int_item(done);
        /* A list may grow meanwhile. */
        if (!done || iteration.sequence.kind == ITEM_LIST)
            iteration.count = sequence_length(eval, iteration.sequence);
        if (!is_constant(iteration.count)) {
            record_for(eval, &iteration);
            break;
        }
        if (done >= int_of(iteration.count)) break;
        bool may_have_stopped = !is_constant(frame_flag(eval, SLOT_SKIPPING));
        if (may_record && (may_have_stopped || (computes && int_of(iteration.count) > MOST_UNROLLED_TRIPS))) {
            if (try_recording(eval, record_for, &iteration)) break;
            may_record = false;
        }
        const Node *last = last_node(eval);
        unless_skipping(eval, (Arm){run_iteration, &iteration}, loop->end);
        computes |= last != last_node(eval);
    }
    end_loop(eval);
}

/* ---- while */

static Item test_condition(Evaluation *eval, const void *loop) {
    return item_truth(eval, evaluate(eval, ((const Stmt *)loop)->value));
}

static Item give_false(Evaluation *eval, const void *subject) {
    (void)eval;
    (void)subject;
    return bool_item(false);
}

static Item goes_on(Evaluation *eval, const Stmt *loop) {
    Item stopped = frame_flag(eval, SLOT_SKIPPING);
    if (loop->value->kind == EXPR_BOOL && loop->value->integer) return bool_negate(eval, stopped);
    return branch(eval, stopped, (Arm){give_false}, (Arm){test_condition, loop}, 0);
}

static Item run_while_trip(Evaluation *eval, const Stmt *loop, const void *subject, Value *number) {
    (void)subject;
    (void)number;
    execute_body(eval, loop);
    return goes_on(eval, loop);
}

/* `count` holds the condition. */
static bool record_while(Evaluation *eval, const Iteration *iteration) {
    return record_trips(eval, iteration->loop, int_item(INT64_MAX), iteration->count, run_while_trip, NULL);
}

void execute_while(Evaluation *eval, const Stmt *loop) {
    const Node *last = last_node(eval);
    for (int64_t done = 0; eval_spend(eval, 1); done++) {
        Iteration iteration = {loop, .count = goes_on(eval, loop)};
        eval_move_to(eval, loop->place);
        if (!is_constant(iteration.count)) record_while(eval, &iteration);
        if (!is_known(iteration.count, true)) break;
        if (done == MOST_UNROLLED_TRIPS && last != last_node(eval) &&
            try_recording(eval, record_while, &iteration))
            break;
        execute_body(eval, loop);
    }
    end_loop(eval);
}
