/* The limits of an evaluation. Nothing tells code that never ends from code that is long, so a loop or a
 * recursion gets a small part of the limits, and earns the rest only by coming nearer to a known end. */
#include "script/eval/evaluation.h"

#include "support/integers.h"
#include "tracer/core/objects.h"
#include "tracer/core/views.h"
#include "tracer/record/recording.h"

static Effort effort_taken(const Evaluation *eval) {
    size_t recorded = recording_bytes(eval->context);
    size_t bytes = eval->arena.total + (recorded > eval->bytes_before ? recorded - eval->bytes_before : 0);
    /* `__init__` has a context of its own, which keeps every tensor until it returns. */
    if (eval->constructing) bytes += context_next_serial(eval->context) * (sizeof(tj_tensor) + sizeof(Array));
    return (Effort){eval->steps, (int64_t)bytes};
}

static bool refuse_effort(Evaluation *eval, bool is_unrolling, int part, int whole, const char *unit) {
    eval->exhausted = true;
    if (!is_unrolling)
        return env_fail(eval_env(eval), TJ_ERROR_LIMIT, "evaluation takes more than %d %s", whole, unit);
    return env_fail(eval_env(eval), TJ_ERROR_LIMIT,
                    "evaluation takes more than %d %s to unroll one loop or recursion; does it never end? "
                    "A `for` of known length may take up to %d",
                    part, unit, whole);
}

bool eval_spend(Evaluation *eval, int64_t steps) {
    if (!eval_ok(eval)) return false;
    if (steps > MAX_EVALUATION_STEPS - eval->withheld.steps - eval->steps)
        return refuse_effort(eval, eval->withheld.steps, MAX_OPEN_ENDED_STEPS, MAX_EVALUATION_STEPS, "steps");
    if (effort_taken(eval).bytes > MAX_EVALUATION_BYTES - eval->withheld.bytes)
        return refuse_effort(eval, eval->withheld.bytes, MAX_OPEN_ENDED_BYTES >> 20,
                             MAX_EVALUATION_BYTES >> 20, "MiB");
    eval->steps += steps > 0 ? steps : 0;
    return true;
}

void eval_expect_steps(Evaluation *eval, int64_t count) {
    if (!eval_ok(eval) || count <= MAX_EVALUATION_STEPS) return;
    env_fail(eval_env(eval), TJ_ERROR_LIMIT, "%lld items are too many: evaluation takes at most %d steps",
             (long long)count, MAX_EVALUATION_STEPS);
    eval->exhausted = true;
}

int *eval_descend(Evaluation *eval) {
    if (!eval_spend(eval, 1)) return NULL;
    if (eval->depth == MAX_EVALUATION_DEPTH)
        return env_fail_null(eval_env(eval), TJ_ERROR_LIMIT,
                             "calls, blocks and values may nest at most %d deep in all",
                             MAX_EVALUATION_DEPTH);
    eval->depth++;
    return &eval->depth;
}

Unrolling unrolling_begin(const Evaluation *eval) {
    return (Unrolling){effort_taken(eval), eval->withheld};
}

static int64_t withhold(int64_t left, int64_t advance, double progress) {
    return max_int((int64_t)((double)left * (1 - progress)) - advance, 0);
}

void unrolling_limit(Evaluation *eval, const Unrolling *unrolling, int64_t done, int64_t count) {
    /* An eager call has real work to do in its loops, and keeps no graph of it. */
    if (!eval->constructing && !context_is_recording(eval->context)) return;
    Effort start = unrolling->start, outer = unrolling->outer;
    double progress = done ? (double)done / (double)count : 0;
    eval->withheld.steps = outer.steps + withhold(MAX_EVALUATION_STEPS - outer.steps - start.steps,
                                                  MAX_OPEN_ENDED_STEPS, progress);
    eval->withheld.bytes = outer.bytes + withhold(MAX_EVALUATION_BYTES - outer.bytes - start.bytes,
                                                  MAX_OPEN_ENDED_BYTES, progress);
}

bool unrolling_is_large(const Evaluation *eval, const Unrolling *unrolling) {
    Effort taken = effort_taken(eval);
    return taken.steps - unrolling->start.steps > MAX_OPEN_ENDED_STEPS / 8 ||
           taken.bytes - unrolling->start.bytes > MAX_OPEN_ENDED_BYTES / 8;
}

void unrolling_end(Evaluation *eval, const Unrolling *unrolling) {
    eval->withheld = unrolling->outer;
}
