/* An evaluation's errors and places. */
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

Whereabouts eval_whereabouts(const Evaluation *eval) {
    return (Whereabouts){eval->place, eval->function, eval->module};
}

void eval_return_to(Evaluation *eval, const Whereabouts *whereabouts) {
    if (!eval_ok(eval) || !whereabouts) return;
    eval->place = whereabouts->place;
    eval->function = whereabouts->function;
    eval->module = whereabouts->module;
}

void eval_note_edit(Evaluation *eval, const Collection *collection, int index) {
    intptr_t key[] = {(intptr_t)collection, index};
    Whereabouts *edit = map_get(&eval->edits, key, sizeof key);
    if (!edit) edit = ARENA_NEW(&eval->arena, Whereabouts, 1);
    if (edit && map_put(&eval->arena, &eval->edits, key, sizeof key, edit)) *edit = eval_whereabouts(eval);
}

void eval_move_to_edit(Evaluation *eval, const Collection *collection, int index) {
    intptr_t key[] = {(intptr_t)collection, index};
    eval_return_to(eval, map_get(&eval->edits, key, sizeof key));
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

Item eval_finish_string(Evaluation *eval, Text *text) {
    bool affordable = eval_spend(eval, (int64_t)text->length);
    Item string = string_item(affordable ? arena_string(&eval->arena, text_string(text)) : NULL);
    text_free(text);
    return string;
}
