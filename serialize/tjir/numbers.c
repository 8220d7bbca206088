/* Printing and parsing elements. They travel as bits, since a conversion would quieten a signalling NaN. */
#include "serialize/tjir/numbers.h"

#include "serialize/reading/reading.h"

#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_DECIMAL = 400 /* characters; enough for the largest float64 written out */ };

/* The bit patterns of a float dtype. */
typedef struct FloatLayout {
    uint64_t sign, infinity, plain_nan;
} FloatLayout;

static FloatLayout float_layout(tj_dtype dtype) {
    int fraction_bits = dtype == TJ_FLOAT64 ? 52 : dtype == TJ_FLOAT32 ? 23 : dtype == TJ_FLOAT16 ? 10 : 7;
    uint64_t sign = (uint64_t)1 << (8 * tj_dtype_size(dtype) - 1);
    uint64_t infinity = sign - ((uint64_t)1 << fraction_bits);
    return (FloatLayout){sign, infinity, infinity | (uint64_t)1 << (fraction_bits - 1)};
}

static bool is_nan(FloatLayout layout, uint64_t bits) {
    return (bits & ~layout.sign) > layout.infinity;
}

typedef union Element {
    uint64_t bits;
    double f64;
    float f32;
    uint16_t half;
} Element;

/* The host program may have set a locale with a decimal comma. This changes the calling thread's alone. */
static locale_t enter_c_locale(Env *env) {
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", (locale_t)0);
    if (plain) return uselocale(plain);
    env_fail(env, TJ_ERROR_MEMORY, "out of memory for the C locale");
    return (locale_t)0;
}

static void leave_c_locale(locale_t previous) {
    if (previous) freelocale(uselocale(previous));
}

static uint64_t bits_of_decimal(tj_dtype dtype, const char *decimal, char **end) {
    Element element = {0};
    if (dtype == TJ_FLOAT32)
        element.f32 = strtof(decimal, end);
    else
        element_from_double(dtype, &element, 0, strtod(decimal, end));
    return element.bits;
}

static void print_finite(Text *text, tj_dtype dtype, uint64_t bits) {
    double number = element_to_double(dtype, &(Element){bits}, 0);
    char decimal[40];
    locale_t previous = enter_c_locale(text->env);
    for (int digits = 1; digits <= DBL_DECIMAL_DIG; digits++) {
        (void)snprintf(decimal, sizeof decimal, "%.*g", digits, number);
        if (bits_of_decimal(dtype, decimal, NULL) == bits) break;
    }
    /* 100.0 reads better than 1e+02. */
    if (fabs(number) < 1e7 && number == trunc(number))
        (void)snprintf(decimal, sizeof decimal, "%.1f", number);
    leave_c_locale(previous);
    text_put(text, decimal);
}

static void print_float(Text *text, tj_dtype dtype, uint64_t bits) {
    FloatLayout layout = float_layout(dtype);
    if (bits == layout.plain_nan)
        text_put(text, "nan");
    else if (is_nan(layout, bits))
        text_format(text, "nan(0x%" PRIx64 ")", bits);
    else if ((bits & ~layout.sign) == layout.infinity)
        text_put(text, bits & layout.sign ? "-inf" : "inf");
    else
        print_finite(text, dtype, bits);
}

/* As (real, imaginary). */
static void print_complex(Text *text, tj_dtype part, const char *element) {
    for (int i = 0; i < 2; i++) {
        text_put(text, i ? ", " : "(");
        element_print(text, part, element + i * tj_dtype_size(part));
    }
    text_put(text, ")");
}

void element_print(Text *text, tj_dtype dtype, const void *element) {
    if (dtype_is(dtype, DTYPE_COMPLEX)) {
        print_complex(text, dtype_of_parts(dtype), element);
        return;
    }
    int size = (int)tj_dtype_size(dtype), unused_bits = 64 - 8 * size;
    uint64_t bits = read_little_endian(element, size);
    if (dtype_is(dtype, DTYPE_FLOAT))
        print_float(text, dtype, bits);
    else if (dtype == TJ_BOOL)
        text_put(text, bits ? "true" : "false");
    else if (dtype_is(dtype, DTYPE_SIGNED))
        text_format(text, "%" PRId64, (int64_t)(bits << unused_bits) >> unused_bits);
    else
        text_format(text, "%" PRIu64, bits);
}

void elements_print(Text *text, tj_dtype dtype, const void *elements, int64_t count) {
    text_put(text, "[");
    for (int64_t i = 0; i < count; i++) {
        if (i) text_put(text, ", ");
        element_print(text, dtype, (const char *)elements + i * tj_dtype_size(dtype));
    }
    text_put(text, "]");
}

static bool parse_nan_bits(Scanner *scanner, tj_dtype dtype, uint64_t *bits) {
    FloatLayout layout = float_layout(dtype);
    Span word = scan_word(scanner, "");
    bool is_hex = word.length > 2 && memcmp(word.at, "0x", 2) == 0 &&
                  span_to_unsigned((Span){word.at + 2, word.length - 2}, 16, bits);
    if (!is_hex || *bits / 2 >= layout.sign || !is_nan(layout, *bits))
        return scan_fail(scanner, word.at, "`%s` is not the bits of a %s NaN", span_label(word).text,
                         tj_dtype_name(dtype));
    return scan_mark(scanner, ')');
}

static bool decimal_to_bits(Env *env, Span word, tj_dtype dtype, uint64_t *bits) {
    char decimal[LONGEST_DECIMAL + 1], *end;
    if (word.length == 0 || word.length > LONGEST_DECIMAL) return false;
    memcpy(decimal, word.at, word.length);
    decimal[word.length] = '\0';
    if (strspn(decimal, "0123456789+-.eE") != word.length) return false;
    locale_t previous = enter_c_locale(env);
    *bits = bits_of_decimal(dtype, decimal, &end);
    leave_c_locale(previous);
    FloatLayout layout = float_layout(dtype);
    return !env_failed(env) && *end == '\0' && (*bits & ~layout.sign) < layout.infinity;
}

static bool word_to_bits(Env *env, Span word, tj_dtype dtype, uint64_t *bits) {
    if (dtype_is(dtype, DTYPE_FLOAT)) {
        FloatLayout layout = float_layout(dtype);
        *bits = span_is(word, "-inf")  ? layout.sign | layout.infinity
                : span_is(word, "inf") ? layout.infinity
                : span_is(word, "nan") ? layout.plain_nan
                                       : 0;
        return *bits || decimal_to_bits(env, word, dtype, bits);
    }
    if (dtype == TJ_BOOL) {
        *bits = span_is(word, "true") || span_is(word, "1");
        return *bits || span_is(word, "false") || span_is(word, "0");
    }
    int unused_bits = 64 - dtype_bits(dtype);
    if (!dtype_is(dtype, DTYPE_SIGNED))
        return span_to_unsigned(word, 10, bits) && *bits <= UINT64_MAX >> unused_bits;
    int64_t value, highest = INT64_MAX >> unused_bits;
    if (!span_to_int(word, &value)) return false;
    *bits = (uint64_t)value;
    return value >= -highest - 1 && value <= highest;
}

static bool parse_complex(Scanner *scanner, tj_dtype part, char *element) {
    return scan_mark(scanner, '(') && element_parse(scanner, part, element) && scan_mark(scanner, ',') &&
           element_parse(scanner, part, element + tj_dtype_size(part)) && scan_mark(scanner, ')');
}

bool element_parse(Scanner *scanner, tj_dtype dtype, void *element) {
    if (dtype_is(dtype, DTYPE_COMPLEX)) return parse_complex(scanner, dtype_of_parts(dtype), element);
    Span word = scan_word(scanner, "+-.");
    uint64_t bits = 0;
    if (word.length == 0) return scan_expected(scanner, "a number");
    if (!word_to_bits(scanner->arena->env, word, dtype, &bits))
        return scan_fail(scanner, word.at, "`%s` is not a value of %s", span_label(word).text,
                         tj_dtype_name(dtype));
    if (span_is(word, "nan") && scan_if(scanner, '(') && !parse_nan_bits(scanner, dtype, &bits)) return false;
    memcpy(element, &bits, tj_dtype_size(dtype));
    return true;
}
