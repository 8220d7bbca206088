/* The callee of a `custom` node as text: `"my.shrink" {lambda = 0.5, axes = [1]}`. A .tjm holds the same. */
#pragma once

#include "ir/custom.h"
#include "serialize/reading/scanner.h"

/* Every attribute is printed, so that a file keeps its meaning if a default changes. */
void callee_print(Text *text, const CustomCallee *callee);
/* The result lives in the scanner's arena. Fails if `ops`, which may be NULL, lacks the op. */
const CustomCallee *callee_parse(Scanner *scanner, const CustomOps *ops);
