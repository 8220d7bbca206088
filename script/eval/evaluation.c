/* An evaluation's errors, places and limits. */
#include "script/eval/evaluation.h"

#include "tracer/record/recording.h"

Env *eval_env(const Evaluation *eval) {
    return eval->arena.env;
}

bool eval_ok(const Evaluation *eval) {
    return !env_failed(eval_env(eval));
}

Item no_item(bool failure) {
    (void)failure;
    return NO_ITEM;
}

Item eval_raise(Evaluation *eval, const char *format, ...) {
    eval->raised |= eval_ok(eval);
    va_list arguments;
    va_start(arguments, format);
    env_vfail(eval_env(eval), TJ_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    return NO_ITEM;
}

void eval_explain(Evaluation *eval) {
    if (eval_ok(eval) || !eval->place.source) return;
    const FunctionDef *function = eval->function;
    Label heading = {0};
    if (!function)
        label_append(&heading, "at the top level of the script");
    else if (function->owner)
        label_append(&heading, "in %s.%s", function->owner->name, function->name);
    else
        label_append(&heading, "in %s", function->name);
    if (eval->module && *module_path(eval->module))
        label_append(&heading, ", of \"%s\"", module_path(eval->module));
    place_explain(eval_env(eval), eval->place, heading.text);
}

void eval_move_to(Evaluation *eval, Place place) {
    if (!eval_ok(eval) || !place.source || place.source->built_in) return;
    eval->place = place;
    eval->function = eval->frame.slots ? eval->frame.slots->function : NULL;
}

void eval_set_origin(Evaluation *eval) {
    if (!eval_ok(eval) || !context_is_recording(eval->context) || !eval->place.source) return;
    Builder *b = tracer_builder(eval->context);
    if (eval->place.source != eval->origin_place.source || eval->place.line != eval->origin_place.line) {
        eval->origin_place = eval->place;
        eval->origin = arena_format(builder_arena(b), "%s:%d", eval->place.source->name, eval->place.line);
    }
    const char *path = module_path(eval->module);
    b->origin = (Origin){eval->origin, *path ? arena_string(builder_arena(b), path) : NULL};
}

static size_t bytes_taken(const Evaluation *eval) {
    size_t recorded = recording_bytes(eval->context);
    return eval->arena.total + (recorded > eval->bytes_before ? recorded - eval->bytes_before : 0);
}

/* Eager code has real work to do in its loops, and keeps no graph of it. */
size_t eval_mistrust(Evaluation *eval) {
    size_t outer = eval->bytes_allowed;
    if (!outer && context_is_recording(eval->context))
        eval->bytes_allowed = bytes_taken(eval) + MAX_OPEN_ENDED_BYTES;
    return outer;
}

void eval_expect_steps(Evaluation *eval, int64_t count) {
    if (!eval_ok(eval) || count <= MAX_EVALUATION_STEPS) return;
    env_fail(eval_env(eval), TJ_ERROR_LIMIT, "%lld items are too many: evaluation takes at most %d steps",
             (long long)count, MAX_EVALUATION_STEPS);
    eval->exhausted = true;
}

bool eval_spend(Evaluation *eval, int64_t steps) {
    if (!eval_ok(eval)) return false;
    size_t bytes = bytes_taken(eval);
    if (steps > MAX_EVALUATION_STEPS - eval->steps) {
        env_fail(eval_env(eval), TJ_ERROR_LIMIT,
                 "evaluation takes more than %d steps; does a loop never end?", MAX_EVALUATION_STEPS);
    } else if (eval->bytes_allowed && bytes > eval->bytes_allowed) {
        env_fail(eval_env(eval), TJ_ERROR_LIMIT,
                 "evaluation takes more than %d MiB to unroll one loop or recursion; does it never end?",
                 MAX_OPEN_ENDED_BYTES >> 20);
    } else if (bytes > MAX_EVALUATION_BYTES) {
        env_fail(eval_env(eval), TJ_ERROR_LIMIT, "evaluation takes more than %d bytes", MAX_EVALUATION_BYTES);
    } else {
        eval->steps += steps > 0 ? steps : 0;
        return true;
    }
    eval->exhausted = true;
    return false;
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

Item eval_finish_string(Evaluation *eval, Text *text) {
    bool affordable = eval_spend(eval, (int64_t)text->length);
    Item string = string_item(affordable ? arena_string(&eval->arena, text_string(text)) : NULL);
    text_free(text);
    return string;
}
