/* The operations on lists, dicts and strings that the library builds the rest from. */
#include "script/aten/natives.h"
#include "script/eval/control.h"
#include "support/integers.h"

#include <string.h>

#define LIST (1U << ITEM_LIST)
#define DICT (1U << ITEM_DICT)
#define ENUM (1U << ITEM_ENUM)
#define STRING (1U << ITEM_STRING)

/* ---- Any value */

static Item is_none(Evaluation *eval, Item item) {
    if (item.kind == ITEM_LOST) return as_present(eval, item);
    return item.kind == ITEM_MAYBE ? bool_negate(eval, items_of(item).at[0])
                                   : bool_item(item.kind == ITEM_NONE);
}

NATIVE(is_same) {
    if (at[0].kind == ITEM_NONE || at[1].kind == ITEM_NONE) return is_none(eval, at[at[0].kind == ITEM_NONE]);
    Item a = as_present(eval, at[0]), b = as_present(eval, at[1]);
    if (a.kind == ITEM_ENUM) return enums_equal(eval, a, b);
    return is_number(a) && a.kind == b.kind ? number_op(eval, "eq", a, b) : bool_item(items_identical(a, b));
}

NATIVE(is_other) {
    return bool_negate(eval, is_same(eval, at, all));
}

NATIVE(negate) {
    return bool_negate(eval, item_truth(eval, at[0]));
}

NATIVE(raise_exception) {
    const char *type = at[1].kind == ITEM_STRING ? at[1].text : "Exception";
    return eval_raise(eval, "%s: %s", strrchr(type, '.') ? strrchr(type, '.') + 1 : type,
                      as_string(eval, at[0]));
}

/* ---- Lists */

NATIVE(append) {
    Contents *contents = collection_edit(eval, at[0].collection);
    return contents && items_add(eval, &contents->items, at[1]) ? at[0] : NO_ITEM;
}

NATIVE(extend) {
    Items more = at[1].kind == ITEM_LIST ? items_of(at[1]) : sequence_elements(eval, at[1]);
    Contents *contents = collection_edit(eval, at[0].collection);
    for (int i = 0; contents && i < more.count; i++)
        items_add(eval, &contents->items, more.at[i]);
    return NONE_ITEM;
}

/* None unless the count is known. The library then has a loop for it. */
NATIVE(repeat) {
    if (!is_constant(at[1])) return NONE_ITEM;
    Items items = items_of(at[0]), repeated = {0};
    int64_t count;
    if (__builtin_mul_overflow(max_int(int_of(at[1]), 0), items.count, &count)) count = INT64_MAX;
    eval_expect_steps(eval, count);
    Item list = collection_item(eval, ITEM_LIST, (Items){0});
    if (!eval_spend(eval, count / 8) || !VEC_RESERVE(&eval->arena, &repeated, count)) return NO_ITEM;
    for (; repeated.count < count; repeated.count += items.count)
        memcpy(repeated.at + repeated.count, items.at, items.count * sizeof(Item));
    list.collection->contents.items = repeated;
    return list;
}

NATIVE(clear) {
    Contents *contents = collection_edit(eval, at[0].collection);
    if (contents) *contents = (Contents){0};
    return NONE_ITEM;
}

NATIVE(copy) {
    return collection_copy(eval, at[0]);
}

/* Takes an element off the end. The library does it for any other place, and for rows. */
NATIVE(pop_last) {
    Items items = items_of(at[0]);
    if (!items.count || items.at[items.count - 1].kind == ITEM_ROWS) return bool_item(false);
    return bool_item(collection_remove(eval, at[0].collection, items.count - 1));
}

/* ---- Dicts */

NATIVE(has_key) {
    return bool_item(collection_find(eval, at[0].collection, at[1]) >= 0);
}

NATIVE(remove_key) {
    int index = collection_find(eval, at[0].collection, at[1]);
    return bool_item(index >= 0 && collection_remove(eval, at[0].collection, index));
}

/* ---- Strings. They count and compare as bytes. */

NATIVE(format) {
    Text text = {.env = eval_env(eval)};
    const char *rest = at[0].text;
    for (int i = 1; strstr(rest, "{}") && eval_ok(eval); i++) {
        const char *field = strstr(rest, "{}");
        text_append(&text, rest, field - rest);
        if (i < all.positional.count)
            item_print(&text, all.positional.at[i], false);
        else
            eval_raise(eval, "IndexError: the format has more fields than arguments");
        eval_spend(eval, (int64_t)text.length / 64);
        rest = field + 2;
    }
    text_put(&text, rest);
    return eval_finish_string(eval, &text);
}

NATIVE(join) {
    Items parts = sequence_elements(eval, at[1]);
    Text text = {.env = eval_env(eval)};
    for (int i = 0; i < parts.count; i++) {
        const char *separator = i ? at[0].text : "", *part = as_string(eval, parts.at[i]);
        if (eval_spend(eval, (int64_t)(strlen(separator) + strlen(part))))
            text_format(&text, "%s%s", separator, part);
    }
    return eval_finish_string(eval, &text);
}

NATIVE(find) {
    const char *found = strstr(at[0].text, as_string(eval, at[1]));
    return int_item(found ? found - at[0].text : -1);
}

NATIVE(compare_strings) {
    return int_item(strcmp(at[0].text, as_string(eval, at[1])));
}

static Item shift_case(Evaluation *eval, const char *string, char from, char to) {
    char *shifted = arena_string(&eval->arena, string);
    for (char *c = shifted; c && *c; c++)
        if (*c >= from && *c <= from + ('z' - 'a')) *c = (char)(*c - from + to);
    return string_item(shifted);
}

NATIVE(lower) {
    return shift_case(eval, at[0].text, 'A', 'a');
}

NATIVE(upper) {
    return shift_case(eval, at[0].text, 'a', 'A');
}

const Native container_ops[] = {
    {"__is__", is_same, 2, 2},
    {"__isnot__", is_other, 2, 2},
    {"eq", is_same, 2, 2, ENUM},
    {"ne", is_other, 2, 2, ENUM},
    {"__not__", negate, 1, 1},
    {"RaiseException", raise_exception, 1, 2},
    {"append", append, 2, 2, LIST},
    {"extend", extend, 2, 2, LIST},
    {"_repeat_list", repeat, 2, 2, LIST},
    {"clear", clear, 1, 1, LIST | DICT},
    {"copy", copy, 1, 1, LIST | DICT},
    {"_pop_last", pop_last, 1, 1, LIST},
    {"__contains__", has_key, 2, 2, DICT},
    {"_remove_key", remove_key, 2, 2, DICT},
    {"format", format, 1, ANY_NUMBER, STRING},
    {"join", join, 2, 2, STRING},
    {"find", find, 2, 2, STRING},
    {"_compare", compare_strings, 2, 2, STRING},
    {"lower", lower, 1, 1, STRING},
    {"upper", upper, 1, 1, STRING},
    {0},
};
