/* Parsing what stands in .tjir without naming a value: dimensions, types, arrays and attributes. */
#pragma once

#include "ir/attrs.h"
#include "ir/type.h"
#include "serialize/reading/scanner.h"

enum { MAX_DIM_NESTING = 256 /* brackets in one dimension */ };

typedef struct LiteralParser {
    Scanner scanner;
    /* A few characters can stand for a huge product or a filled array. Past this many bytes in the scanner's
     * arena and in such arrays, parsing fails. */
    uint64_t budget;
    const struct CustomOps *custom_ops; /* may be NULL */
} LiteralParser;

/* Takes memory that lies outside the scanner's arena off the budget. */
bool budget_spend(LiteralParser *parser, uint64_t bytes);

/* What dim_print prints. */
bool dim_parse(LiteralParser *parser, Dim *dim);
/* `f32[batch, 3]` */
bool type_parse(LiteralParser *parser, Type *type);
/* The elements of an array of that type: `[1, 2]`, one number for all, or `base64"..."`. */
Array *array_parse(LiteralParser *parser, const Type *type);
/* `{axis = 1, mode = "sum"}`, if a brace comes next. The caller releases attrs->data, also on failure. */
bool attrs_parse(LiteralParser *parser, Attrs *attrs);
