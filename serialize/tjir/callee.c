/* Printing and parsing a custom op's name and attributes. */
#include "serialize/tjir/callee.h"

#include "serialize/tjir/numbers.h"
#include "support/vec.h"

static void print_value(Text *text, const tj_attribute *attribute) {
    switch (attribute->kind) {
    case TJ_ATTRIBUTE_INTEGER: element_print(text, TJ_INT64, &attribute->integer); break;
    case TJ_ATTRIBUTE_REAL: element_print(text, TJ_FLOAT64, &attribute->real); break;
    case TJ_ATTRIBUTE_TEXT: print_quoted(text, attribute->text); break;
    case TJ_ATTRIBUTE_INTEGERS: elements_print(text, TJ_INT64, attribute->integers, attribute->count); break;
    case TJ_ATTRIBUTE_REALS: elements_print(text, TJ_FLOAT64, attribute->reals, attribute->count); break;
    }
}

void callee_print(Text *text, const CustomCallee *callee) {
    int count = callee->op->options.attribute_count;
    print_quoted(text, callee->op->name);
    for (int i = 0; i < count; i++) {
        text_format(text, "%s%s = ", i ? ", " : " {", callee->attributes[i].name);
        print_value(text, &callee->attributes[i]);
    }
    if (count) text_put(text, "}");
}

/* For the two dtypes of eight bytes. */
static const void *parse_items(Scanner *scanner, tj_dtype dtype, int *count) {
    typedef union Item {
        int64_t integer;
        double real;
    } Item;
    VEC(Item) items = {0};
    scan_mark(scanner, '[');
    for (Item item; scan_item(scanner, items.count, ']') && element_parse(scanner, dtype, &item);)
        VEC_PUSH(scanner->arena, &items, item);
    *count = items.count;
    return items.at;
}

static void parse_value(Scanner *scanner, tj_attribute *attribute) {
    switch (attribute->kind) {
    case TJ_ATTRIBUTE_INTEGER: scan_int(scanner, &attribute->integer); break;
    case TJ_ATTRIBUTE_REAL: element_parse(scanner, TJ_FLOAT64, &attribute->real); break;
    case TJ_ATTRIBUTE_TEXT: attribute->text = scan_string(scanner); break;
    case TJ_ATTRIBUTE_INTEGERS:
        attribute->integers = parse_items(scanner, TJ_INT64, &attribute->count);
        break;
    case TJ_ATTRIBUTE_REALS: attribute->reals = parse_items(scanner, TJ_FLOAT64, &attribute->count); break;
    }
}

static bool parse_attributes(Scanner *scanner, CustomCallee *callee) {
    bool seen[TJ_MAX_OP_ATTRIBUTES] = {false};
    for (int i = 0; scan_item(scanner, i, '}'); i++) {
        Span word = scan_word(scanner, "");
        if (word.length == 0) return scan_expected(scanner, "the name of an attribute");
        const char *name = arena_substring(scanner->arena, word.at, word.length);
        tj_attribute *attribute = callee_attribute(scanner->arena->env, callee, name);
        if (!attribute) return scan_locate(scanner, word.at);
        if (seen[attribute - callee->attributes])
            return scan_fail(scanner, word.at, "`%s` is given twice", attribute->name);
        seen[attribute - callee->attributes] = true;
        if (scan_mark(scanner, '=')) parse_value(scanner, attribute);
    }
    return scanner_ok(scanner);
}

const CustomCallee *callee_parse(Scanner *scanner, const CustomOps *ops) {
    const char *position = scan_here(scanner), *name = scan_string(scanner);
    if (!name) return NULL;
    CustomCallee *callee = callee_new(scanner->arena, custom_ops_require(scanner->arena->env, ops, name));
    if (!callee) scan_locate(scanner, position);
    return callee && (!scan_if(scanner, '{') || parse_attributes(scanner, callee)) ? callee : NULL;
}
