/* .tjir: graphs and models as text. Printing and then parsing gives the same graph. docs/formats.md has the
 * grammar; line breaks matter only to comments, and result types may be left out.
 *
 *     graph forward(%x: f32[batch, 4], parameter %fc.weight: f32[2, 4], %flag: bool[]) {
 *       %0: f32[batch, 2] = linear(%x, %fc.weight) at "policy.c:14" in "fc"  # a comment
 *       %half = constant() {data = f32[] 0.5}
 *       %pair = constant() {data = f32[2] [1, -inf]}
 *       %y = if(%flag) then {
 *         %1 = mul(%0, %half)
 *         yield %1
 *       } else {
 *         yield %0
 *       }
 *       %iterations = sizes() {values = [batch / 2 + 1]}
 *       %z = loop(%iterations, %flag, %y) do (%iteration: i64[], %carried: f32[batch, 2]) {
 *         %2 = add(%carried, %pair)
 *         yield %flag, %2
 *       }
 *       guard_size() {values = [batch, 64], mode = "<=", message = "too large"}
 *       %sum = reduce_sum(%z) {axes = [1], keep_dims = true}
 *       return %sum, %y as scores
 *     }
 */
#pragma once

#include "ir/model.h"
#include "support/file.h"

enum { TJIR_VERSION = 1 };

/* What to leave out, for people. All zeros leaves out nothing. */
typedef struct TjirStyle {
    bool elide_data; /* arrays that are too large to print as numbers become `...`, which does not parse */
    bool omit_origins;
} TjirStyle;

void graph_print(Text *text, const Graph *graph);
void graph_print_styled(Text *text, const Graph *graph, TjirStyle style);
/* `axis = 1, mode = "sum"` */
void attrs_print(Text *text, const Attrs *attrs, TjirStyle style);
/* By value id, what follows the `%` when a valid graph is printed, without quotes. */
const char **graph_value_labels(Arena *arena, const Graph *graph);
bool tjir_write(Env *env, const Model *model, const char *path);

/* Both verify what they read. An error starts with "line 3, column 14". */
Graph *graph_parse(Env *env, const char *text);
/* `custom_ops` may be NULL. */
Model *tjir_read(Env *env, Blob *blob, const struct CustomOps *custom_ops);
