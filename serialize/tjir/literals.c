/* Recursive descent over dimensions, types, arrays and attributes. */
#include "serialize/tjir/literals.h"

#include "serialize/reading/reading.h"
#include "serialize/tjir/base64.h"
#include "serialize/tjir/callee.h"
#include "serialize/tjir/numbers.h"
#include "support/vec.h"

#include <inttypes.h>
#include <string.h>

static Env *env_of(const LiteralParser *parser) {
    return parser->scanner.arena->env;
}

bool budget_spend(LiteralParser *parser, uint64_t bytes) {
    if (parser->scanner.arena->total + bytes > parser->budget)
        return refuse_expansion(env_of(parser), "this");
    parser->budget -= bytes;
    return true;
}

/* ---- Dimensions */

static bool parse_sum(LiteralParser *parser, int depth, Dim *dim);

static bool combine(LiteralParser *parser, const char *position, Dim (*operation)(Arena *, Dim, Dim),
                    Dim *left, Dim right) {
    *left = operation(parser->scanner.arena, *left, right);
    return (budget_spend(parser, 0) && scanner_ok(&parser->scanner)) ||
           scan_locate(&parser->scanner, position);
}

static bool parse_extreme(LiteralParser *parser, int depth, Span name, Dim *dim) {
    Dim right;
    return parse_sum(parser, depth, dim) && scan_mark(&parser->scanner, ',') &&
           parse_sum(parser, depth, &right) && scan_mark(&parser->scanner, ')') &&
           combine(parser, name.at, span_is(name, "min") ? dim_min : dim_max, dim, right);
}

static bool parse_factor(LiteralParser *parser, int depth, Dim *dim) {
    Scanner *scanner = &parser->scanner;
    if (scan_if(scanner, '(')) return parse_sum(parser, depth + 1, dim) && scan_mark(scanner, ')');

    const char *name;
    if (scan_peek(scanner) == '"') {
        name = scan_string(scanner);
    } else {
        Span word = scan_word(scanner, "");
        if (word.length == 0) return scan_expected(scanner, "a dimension");
        if (is_digit(word.at[0])) {
            *dim = dim_const(0);
            return span_to_int(word, &dim->constant) ||
                   scan_fail(scanner, word.at, "`%s` is not a 64-bit integer", span_label(word).text);
        }
        if ((span_is(word, "min") || span_is(word, "max")) && scan_if(scanner, '('))
            return parse_extreme(parser, depth + 1, word, dim);
        name = arena_substring(scanner->arena, word.at, word.length);
    }
    if (name) *dim = dim_symbol(scanner->arena, name);
    return scanner_ok(scanner);
}

/* With `negated`, the product's negative. The lowest integer has no positive, so it is a case of its own. */
static bool parse_product(LiteralParser *parser, int depth, bool negated, Dim *dim) {
    Scanner *scanner = &parser->scanner;
    const char *start = scan_here(scanner);
    if (negated && scan_if_word(scanner, "9223372036854775808")) {
        *dim = dim_const(INT64_MIN);
        negated = false;
    } else if (!parse_factor(parser, depth, dim)) {
        return false;
    }
    for (char mark; (mark = scan_peek(scanner)) == '*' || mark == '/' || mark == '%';) {
        const char *position = scanner->at++;
        Dim right;
        if (!parse_factor(parser, depth, &right)) return false;
        if (mark != '*' && dim_is_const(right) && right.constant < 0)
            return scan_fail(scanner, position, "a divisor must not be negative");
        if (!combine(parser, position, mark == '*' ? dim_mul : mark == '/' ? dim_div : dim_mod, dim, right))
            return false;
    }
    return !negated || combine(parser, start, dim_mul, dim, dim_const(-1));
}

static bool parse_sum(LiteralParser *parser, int depth, Dim *dim) {
    Scanner *scanner = &parser->scanner;
    if (depth > MAX_DIM_NESTING) {
        env_fail(env_of(parser), TJ_ERROR_LIMIT, "a dimension nests more than %d brackets", MAX_DIM_NESTING);
        return scan_locate(scanner, scanner->at);
    }
    if (!parse_product(parser, depth, scan_if(scanner, '-'), dim)) return false;
    for (char mark; (mark = scan_peek(scanner)) == '+' || mark == '-';) {
        const char *position = scanner->at++;
        Dim term;
        if (!parse_product(parser, depth, mark == '-', &term) ||
            !combine(parser, position, dim_add, dim, term))
            return false;
    }
    return true;
}

bool dim_parse(LiteralParser *parser, Dim *dim) {
    return parse_sum(parser, 0, dim);
}

/* ---- Types */

static bool parse_mode(Scanner *scanner, Mode *mode) {
    const char *start = scanner->at, *spelling = scan_string(scanner);
    if (!spelling) return false;
    *mode = mode_named(spelling);
    return *mode != MODE_NONE || scan_fail(scanner, start, "there is no mode \"%s\"", spelling);
}

static bool parse_dtype(Scanner *scanner, tj_dtype *dtype) {
    Span word = scan_word(scanner, "");
    *dtype = tj_dtype_named(span_label(word).text);
    if (*dtype != TJ_DTYPE_DEFAULT) return true;
    scanner->at = word.at;
    return scan_expected(scanner, "a dtype such as f32");
}

bool type_parse(LiteralParser *parser, Type *type) {
    Scanner *scanner = &parser->scanner;
    const char *start = scan_here(scanner);
    *type = (Type){0};
    if (!parse_dtype(scanner, &type->dtype) || !scan_mark(scanner, '[')) return false;
    while (scan_item(scanner, type->rank, ']')) {
        if (type->rank == TJ_MAX_RANK) {
            env_fail(env_of(parser), TJ_ERROR_LIMIT, "a tensor has at most %d axes", TJ_MAX_RANK);
            return scan_locate(scanner, start);
        }
        dim_parse(parser, &type->dims[type->rank++]);
    }
    return scanner_ok(scanner) && (check_type_extents(env_of(parser), type) || scan_locate(scanner, start));
}

/* ---- Arrays */

static void parse_listed(Scanner *scanner, Array *array) {
    const char *start = scanner->at++;
    size_t size = tj_dtype_size(array->dtype);
    int64_t count = 0;
    for (; scan_item(scanner, count, ']') && count <= array->count; count++) {
        uint64_t surplus[2];
        if (scan_peek(scanner) == '[')
            scan_fail(scanner, scanner->at, "elements are listed flat, row by row");
        element_parse(scanner, array->dtype,
                      count < array->count ? (char *)array->data + count * size : (char *)surplus);
    }
    if (count != array->count)
        scan_fail(scanner, start, "%s has %" PRId64 " elements, but the list has %s", array_label(array).text,
                  array->count, count < array->count ? "fewer" : "more");
}

static void parse_encoded(Scanner *scanner, Array *array) {
    const char *start = scanner->at;
    if (!scan_mark(scanner, '"') || !base64_scan(scanner, array->data, array_bytes(array))) return;
    if (!scan_if(scanner, '"'))
        scan_fail(scanner, scanner->at, "the data should end here, after the %zu bytes of %s",
                  array_bytes(array), array_label(array).text);
    else if (!check_element_codes(scanner->arena->env, array))
        scan_locate(scanner, start);
}

static void parse_repeated(Scanner *scanner, Array *array) {
    size_t size = tj_dtype_size(array->dtype);
    uint64_t element[2];
    if (!element_parse(scanner, array->dtype, element)) return;
    for (int64_t i = 0; i < array->count; i++)
        memcpy((char *)array->data + i * size, element, size);
}

Array *array_parse(LiteralParser *parser, const Type *type) {
    Scanner *scanner = &parser->scanner;
    const char *start = scan_here(scanner);
    Scanner ahead = *scanner;
    if (span_is(scan_word(&ahead, "."), "..."))
        scan_fail(scanner, start,
                  "the data was left out when this was printed; save a .tjir file to keep it");
    if (!type_is_static(type))
        scan_fail(scanner, start, "data needs constant extents, not %s", type_label(type).text);
    if (!scanner_ok(scanner)) return NULL;

    bool affordable = budget_spend(parser, (uint64_t)type_static_count(type) * tj_dtype_size(type->dtype));
    Array *array = affordable ? array_of_type(env_of(parser), type) : NULL;
    if (!array)
        scan_locate(scanner, start);
    else if (scan_peek(scanner) == '[')
        parse_listed(scanner, array);
    else if (scan_if_word(scanner, "base64"))
        parse_encoded(scanner, array);
    else
        parse_repeated(scanner, array);
    return shared_keep_if(scanner_ok(scanner), array);
}

/* ---- Attributes */

static bool parse_ints(Scanner *scanner, Ints *ints) {
    VEC(int64_t) items = {0};
    scan_mark(scanner, '[');
    for (int64_t item; scan_item(scanner, items.count, ']') && scan_int(scanner, &item);)
        VEC_PUSH(scanner->arena, &items, item);
    *ints = (Ints){items.at, items.count};
    return scanner_ok(scanner);
}

static bool parse_dims(LiteralParser *parser, Dims *dims) {
    Scanner *scanner = &parser->scanner;
    VEC(Dim) items = {0};
    scan_mark(scanner, '[');
    for (Dim item; scan_item(scanner, items.count, ']') && dim_parse(parser, &item);)
        VEC_PUSH(scanner->arena, &items, item);
    *dims = (Dims){items.at, items.count};
    return scanner_ok(scanner);
}

static bool parse_attr_value(LiteralParser *parser, AttrKind kind, void *field) {
    Scanner *scanner = &parser->scanner;
    Type type;
    switch (kind) {
    case ATTR_INT: return scan_int(scanner, field);
    case ATTR_BOOL: return element_parse(scanner, TJ_BOOL, field);
    case ATTR_REAL: return element_parse(scanner, TJ_FLOAT64, field);
    case ATTR_DTYPE: return parse_dtype(scanner, field);
    case ATTR_MODE: return parse_mode(scanner, field);
    case ATTR_STRING: return (*(const char **)field = scan_string(scanner)) != NULL;
    case ATTR_INTS: return parse_ints(scanner, field);
    case ATTR_DIMS: return parse_dims(parser, field);
    case ATTR_CALLEE: return (*(const CustomCallee **)field = callee_parse(scanner, parser->custom_ops));
    case ATTR_ARRAY: return type_parse(parser, &type) && (*(Array **)field = array_parse(parser, &type));
    }
    return false;
}

bool attrs_parse(LiteralParser *parser, Attrs *attrs) {
    Scanner *scanner = &parser->scanner;
    bool seen[ATTR_KEY_COUNT] = {false};
    *attrs = no_attrs;
    if (!scan_if(scanner, '{')) return true;
    for (int i = 0; scan_item(scanner, i, '}'); i++) {
        Span name = scan_word(scanner, "");
        if (name.length == 0) return scan_expected(scanner, "the name of an attribute");
        AttrKey key = attr_named(span_label(name).text);
        if (key == ATTR_KEY_COUNT)
            return scan_fail(scanner, name.at, "there is no attribute `%s`", span_label(name).text);
        if (seen[key]) return scan_fail(scanner, name.at, "`%s` is given twice", attr_table[key].name);
        seen[key] = true;
        if (scan_mark(scanner, '=')) parse_attr_value(parser, attr_table[key].kind, attr_field(attrs, key));
    }
    return scanner_ok(scanner);
}
