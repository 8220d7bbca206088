/* Python's built-in functions, apart from those that are ops, such as `max` and `abs`. */
#include "script/aten/natives.h"
#include "script/eval/control.h"

#include <math.h>
#include <string.h>

NATIVE(to_int) {
    return number_convert(eval, at[0], ITEM_INT);
}

NATIVE(to_float) {
    if (at[0].kind != ITEM_STRING) return number_convert(eval, at[0], ITEM_FLOAT);
    const char *word = at[0].text + (*at[0].text == '-' || *at[0].text == '+');
    if (!strcasecmp(word, "nan")) return float_item(NAN);
    if (!strcasecmp(word, "inf") || !strcasecmp(word, "infinity"))
        return float_item(*at[0].text == '-' ? -INFINITY : INFINITY);
    return eval_refuse(eval, "float() takes no strings but \"inf\", \"-inf\" and \"nan\"");
}

NATIVE(to_bool) {
    return item_truth(eval, at[0]);
}

NATIVE(to_string) {
    /* The string may become a key or a name, so it must be the real one. */
    Item value = at[0].kind == ITEM_INT ? int_item(as_int(eval, at[0])) : at[0];
    if (value.kind == ITEM_BOOL || value.kind == ITEM_FLOAT) as_real(eval, value);
    Text text = {.env = eval_env(eval)};
    item_print(&text, value, false);
    return eval_finish_string(eval, &text);
}

NATIVE(to_tuple) {
    return collection_item(eval, ITEM_TUPLE, at[0].kind ? sequence_elements(eval, at[0]) : (Items){0});
}

NATIVE(to_dict) {
    Item dict = call_op(eval, "dict", (Arguments){all.positional});
    for (int i = 0; i < all.keywords.count && eval_ok(eval); i++)
        collection_put(eval, dict.collection, all.keywords.at[i], all.values.at[i]);
    return dict;
}

static Item range_bound(Evaluation *eval, Item bound) {
    bound = as_present(eval, bound);
    if (bound.kind == ITEM_TENSOR) return number_convert(eval, bound, ITEM_INT);
    return bound.kind == ITEM_INT ? bound
                                  : eval_fail(eval, "a range takes ints, not %s", item_type_name(bound));
}

NATIVE(make_range) {
    Item bounds[3] = {int_item(0), int_item(0), int_item(1)};
    for (int i = 0; i < all.positional.count; i++)
        bounds[i + (all.positional.count == 1)] = range_bound(eval, at[i]);
    return collection_item(eval, ITEM_RANGE, (Items){bounds, 3});
}

NATIVE(make_slice) {
    Item bounds[3] = {NONE_ITEM, NONE_ITEM, NONE_ITEM};
    for (int i = 0; i < all.positional.count; i++)
        bounds[i + (all.positional.count == 1)] = at[i];
    return collection_item(eval, ITEM_SLICE, (Items){bounds, 3});
}

NATIVE(make_zip) {
    return collection_item(eval, ITEM_ZIP, all.positional);
}

NATIVE(enumerate) {
    Item start = range_bound(eval, at[1].kind ? at[1] : all.values.count ? all.values.at[0] : int_item(0));
    Item stop = number_op(eval, "add", start, sequence_length(eval, at[0]));
    return collection_item(eval, ITEM_ZIP,
                           ITEMS(collection_item(eval, ITEM_RANGE, ITEMS(start, stop, int_item(1))), at[0]));
}

NATIVE(reversed) {
    return call_op(eval, "_reversed", POSITIONAL(at[0]));
}

NATIVE(get_named) {
    const char *name = as_string(eval, at[1]);
    Item found = at[2].kind ? try_attribute(eval, at[0], name) : get_attribute(eval, at[0], name);
    return found.kind ? found : at[2];
}

NATIVE(has_named) {
    return bool_item(try_attribute(eval, at[0], as_string(eval, at[1])).kind);
}

NATIVE(set_named) {
    return set_attribute(eval, at[0], as_string(eval, at[1]), at[2]) ? NONE_ITEM : NO_ITEM;
}

NATIVE(super) {
    const Collection *frame = eval->frame.slots;
    if (!frame || !frame->function->owner || !frame->function->parameters.count)
        return eval_fail(eval, "super() belongs in a method");
    return collection_item(
        eval, ITEM_SUPER,
        ITEMS({ITEM_CLASS, .class_def = frame->function->owner}, frame->contents.items.at[0]));
}

NATIVE(new_object) {
    return at[0].kind == ITEM_CLASS ? object_new(eval, at[0].class_def)
                                    : eval_fail(eval, "__new__ takes a class");
}

/* The library never prints. */
NATIVE(do_nothing) {
    return NONE_ITEM;
}

const Native builtin_functions[] = {
    {"int", to_int, 1, 1},
    {"float", to_float, 1, 1},
    {"bool", to_bool, 1, 1},
    {"str", to_string, 1, 1},
    {"tuple", to_tuple, 0, 1},
    {"dict", to_dict, 0, 1, .takes_keywords = true},
    {"range", make_range, 1, 3},
    {"slice", make_slice, 1, 3},
    {"zip", make_zip, 0, ANY_NUMBER},
    {"enumerate", enumerate, 1, 2, .takes_keywords = true},
    {"reversed", reversed, 1, 1},
    {"getattr", get_named, 2, 3},
    {"hasattr", has_named, 2, 2},
    {"setattr", set_named, 3, 3},
    {"super", super, 0, 2},
    {"__new__", new_object, 1, 1},
    {"print", do_nothing, 0, ANY_NUMBER, .takes_keywords = true},
    {0},
};
