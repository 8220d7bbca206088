/* `for` and `while`. A loop is unrolled for as long as it is known to go on, and recorded from there. */
#include "script/eval/control.h"
#include "script/eval/ops.h"
#include "support/integers.h"

/* A loop over tensors with more known iterations than this is recorded too, if it can be. */
enum { MOST_UNROLLED_ITERATIONS = 64 };
/* Besides its body's, for the counter and the flags. */
enum { STEPS_PER_ITERATION = 8 };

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

void execute_for(Evaluation *eval, const Stmt *loop) {
    int64_t first_count = 0;
    Traversal traversal = {loop, as_present(eval, evaluate(eval, loop->value))};
    /* The library counts over axes and parts, which have to stay apart. */
    bool may_record = traversal.sequence.kind == ITEM_TENSOR ||
                      (traversal.sequence.kind == ITEM_RANGE && !loop->place.source->built_in);
    bool computes = false;
    Unrolling unrolling = unrolling_begin(eval);
    for (int64_t done = 0;
         eval_spend(eval, STEPS_PER_ITERATION) && !is_known(frame_flag(eval, SLOT_SKIPPING), true); done++) {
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
        /* A script's own loop may be recorded, or left early. */
        if (!done && !may_record && loop->place.source->built_in)
            eval_expect_steps(eval, int_of(traversal.count));
        bool may_have_stopped = !is_constant(frame_flag(eval, SLOT_SKIPPING));
        if (may_record &&
            (may_have_stopped || (computes && int_of(traversal.count) > MOST_UNROLLED_ITERATIONS))) {
            /* That does all the iterations that are left, so it has all their shares. */
            unrolling_end(eval, &unrolling);
            if (try_recording(eval, record_for, &traversal)) break;
            may_record = false;
        }
        unrolling_limit(eval, &unrolling, int_of(traversal.count) > first_count ? 0 : done + 1, first_count);
        const Node *last = last_node(eval);
        unless_skipping(eval, (Arm){run_iteration, &traversal}, loop->end);
        computes |= last != last_node(eval);
    }
    unrolling_end(eval, &unrolling);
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

/* The body is recorded a few times over, so that gets an allowance of its own. */
static bool try_recording_while(Evaluation *eval, const Unrolling *unrolling, const Traversal *traversal) {
    unrolling_end(eval, unrolling);
    Unrolling attempt = unrolling_begin(eval);
    unrolling_limit(eval, &attempt, 0, 0);
    return try_recording(eval, record_while, traversal);
}

void execute_while(Evaluation *eval, const Stmt *loop) {
    const Node *last = last_node(eval);
    Unrolling unrolling = unrolling_begin(eval);
    bool may_record = true;
    for (int64_t done = 0; eval_spend(eval, STEPS_PER_ITERATION); done++) {
        Traversal traversal = {loop, .count = control_decided(eval, goes_on(eval, loop))};
        eval_move_to(eval, loop->place);
        if (!is_constant(traversal.count)) {
            unrolling_end(eval, &unrolling);
            record_while(eval, &traversal);
        }
        if (!is_known(traversal.count, true)) break;
        if (may_record && last != last_node(eval) &&
            (done == MOST_UNROLLED_ITERATIONS || unrolling_is_large(eval, &unrolling))) {
            if (try_recording_while(eval, &unrolling, &traversal)) break;
            may_record = false;
        }
        unrolling_limit(eval, &unrolling, 0, 0);
        execute_body(eval, loop);
    }
    unrolling_end(eval, &unrolling);
    end_loop(eval);
}
