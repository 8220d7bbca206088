/* Comparing, naming and printing items. */
#include "script/eval/item.h"

#include "serialize/tjir/numbers.h"

#include <string.h>

enum { MOST_PRINTED_DEPTH = 8, MOST_PRINTED_BYTES = 1 << 16 };

bool is_constant(Item item) {
    if (!is_number(item) || item.tensor) return false;
    return item.kind == ITEM_FLOAT || (item.kind == ITEM_BOOL ? !item.comparison : dim_is_const(item.dim));
}

bool is_known(Item item, bool truth) {
    return item.kind == ITEM_BOOL && is_constant(item) && item.truth == truth;
}

bool is_complex_number(Item item) {
    const ClassDef *class_def = item.kind == ITEM_TUPLE ? item.collection->class_def : NULL;
    return class_def && class_def->unit->source->built_in && !strcmp(class_def->name, "ComplexNumber");
}

double real_of(Item item) {
    return item.kind == ITEM_FLOAT ? item.real : (double)int_of(item);
}

int64_t int_of(Item item) {
    return item.kind == ITEM_FLOAT  ? element_to_int(TJ_FLOAT64, &item.real, 0)
           : item.kind == ITEM_BOOL ? item.truth
                                    : item.dim.constant;
}

bool items_identical(Item a, Item b) {
    if (a.kind != b.kind || a.tensor != b.tensor) return false;
    if (a.tensor) return true;
    switch (a.kind) {
    case ITEM_BOOL: return a.truth == b.truth && a.comparison == b.comparison;
    case ITEM_INT: return dim_equal(a.dim, b.dim);
    case ITEM_FLOAT: return a.dim.constant == b.dim.constant; /* the bits, so that NaN is itself */
    case ITEM_STRING:
    case ITEM_PATH: return !strcmp(a.text, b.text);
    case ITEM_FUNCTION: return a.function == b.function;
    case ITEM_CLASS: return a.class_def == b.class_def;
    case ITEM_EXTERNAL: return a.external == b.external;
    case ITEM_ENUM:
        return a.collection->class_def == b.collection->class_def &&
               items_identical(items_of(a).at[0], items_of(b).at[0]);
    case ITEM_ROWS: return a.rows == b.rows;
    default: return !has_collection(a) || a.collection == b.collection;
    }
}

const char *item_type_name(Item item) {
    static const char *const names[ITEM_CARRIED + 1] = {
        [ITEM_NONE] = "None",         [ITEM_BOOL] = "bool",         [ITEM_INT] = "int",
        [ITEM_FLOAT] = "float",       [ITEM_STRING] = "str",        [ITEM_TENSOR] = "Tensor",
        [ITEM_ELLIPSIS] = "ellipsis", [ITEM_FUNCTION] = "function", [ITEM_CLASS] = "class",
        [ITEM_PATH] = "package",      [ITEM_EXTERNAL] = "function", [ITEM_LIST] = "List",
        [ITEM_DICT] = "Dict",         [ITEM_TUPLE] = "Tuple",       [ITEM_RANGE] = "range",
        [ITEM_SLICE] = "slice",       [ITEM_ZIP] = "zip",           [ITEM_METHOD] = "method",
        [ITEM_SUPER] = "super",       [ITEM_MAYBE] = "Optional"};
    if (has_collection(item) && item.collection->class_def) return item.collection->class_def->name;
    return names[item.kind] ? names[item.kind] : "an undefined value";
}

static void print_nested(Text *text, Item item, bool quoted, int depth);

static void print_collection(Text *text, Item item, int depth) {
    const char *brackets = item.kind == ITEM_LIST ? "[]" : item.kind == ITEM_DICT ? "{}" : "()";
    const Contents *contents = &item.collection->contents;
    text_append(text, brackets, 1);
    for (int i = 0;
         i < contents->items.count && depth < MOST_PRINTED_DEPTH && text->length < MOST_PRINTED_BYTES; i++) {
        if (i) text_put(text, ", ");
        if (item.kind == ITEM_DICT) {
            print_nested(text, contents->keys.at[i], true, depth + 1);
            text_put(text, ": ");
        }
        print_nested(text, contents->items.at[i], true, depth + 1);
    }
    if (item.kind == ITEM_TUPLE && contents->items.count == 1) text_put(text, ",");
    text_append(text, brackets + 1, 1);
}

static void print_nested(Text *text, Item item, bool quoted, int depth) {
    if (item.kind == ITEM_INT && !item.tensor)
        dim_print(text, item.dim);
    else if (item.kind == ITEM_ROWS || (is_number(item) && !is_constant(item)))
        text_put(text, "?");
    else if (item.kind == ITEM_BOOL)
        text_put(text, item.truth ? "True" : "False");
    else if (item.kind == ITEM_FLOAT)
        element_print(text, TJ_FLOAT64, &item.real);
    else if (item.kind == ITEM_STRING)
        text_format(text, quoted ? "'%s'" : "%s", item.text);
    else if (item.kind == ITEM_TENSOR)
        text_put(text, type_label(tensor_type(item.tensor)).text);
    else if (item.kind == ITEM_ENUM && is_constant(items_of(item).at[0]))
        text_format(text, "%s.%s", item_type_name(item),
                    item.collection->class_def->fields.at[int_of(items_of(item).at[0])].name);
    else if (is_sequence(item) || item.kind == ITEM_DICT)
        print_collection(text, item, depth);
    else
        text_put(text, item_type_name(item));
}

void item_print(Text *text, Item item, bool quoted) {
    print_nested(text, item, quoted, 0);
}
