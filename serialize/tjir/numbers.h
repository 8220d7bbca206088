/* Single elements as text, exactly and in any locale. A float is the shortest decimal that reads back to its
 * bits, or `inf`, `-inf`, `nan`, or `nan(0xffc00001)` with all the bits of any other NaN. An element of a
 * storage dtype is its code. */
#pragma once

#include "ir/dtype.h"
#include "serialize/reading/scanner.h"

/* `element` need not be aligned. */
void element_print(Text *text, tj_dtype dtype, const void *element);
/* `[1, 2]` */
void elements_print(Text *text, tj_dtype dtype, const void *elements, int64_t count);
bool element_parse(Scanner *scanner, tj_dtype dtype, void *element);
