/* Tiled kernels as calls of tiles.cuh: a lambda that fetches each factor, and one that takes each sum through
 * the rest of the kernel. A side, such as "row", names a factor's lambda, its slice's type and its first
 * line. */
#include "jit/cuda/writer.h"

static const char *volume_phrase(Writer *w, const Nest *nest) {
    return index_phrase(w, nest_volume(w->k, nest));
}

static const char *volume_type(Writer *w, const Nest *nest) {
    return counter_type(nest_volume(w->k, nest));
}

/* The test that a counter is short of the nest's end, which whole tiles need not make. */
static const char *inside(Writer *w, const char *counter, const Nest *nest, int tile) {
    bool whole = dim_is(dim_mod(w->k->arena, nest_volume(w->k, nest), dim_const(tile)), 0);
    return whole ? "true" : phrase(w, "%s < %s", counter, volume_phrase(w, nest));
}

static const char *line_inside(Writer *w, const Factor *factor, const char *counter) {
    return inside(w, counter, &factor->lines, factor->tile_lines);
}

static int slice_depth(const Factor *factor) {
    return SLICE_BYTES / (int)tj_dtype_size(factor->element->dtype);
}

static void write_slice_type(Writer *w, const Factor *factor, const char *side) {
    write_line(w, "typedef Slice<%s, %d, %d, %s, %d> %s_slice;", value_type_name(factor->element->dtype),
               factor->tile_lines, slice_depth(factor), factor->along_depth ? "true" : "false", factor->run,
               side);
}

/* `step`, in terms of the lambda's `k`, counts through `depth`, which it covers in tiles of `depth_tile`. */
static void write_fetch(Writer *w, const Factor *factor, const char *side, const Nest *depth,
                        const char *step, int depth_tile) {
    const Expr *element = factor->element;
    const char *type = value_type_name(element->dtype), *line = phrase(w, "first_%s + line", side);
    write_slice_type(w, factor, side);
    Scope lambda =
        write_open(w, "auto fetch_%s = [&](%s *to, int line, %s k)", side, type, volume_type(w, depth));
    write_line(w, "const bool line_exists = %s, k_exists = %s;", line_inside(w, factor, line),
               inside(w, step, depth, depth_tile));
    /* Counters stay in range, which the choice of 32-bit arithmetic relies on. */
    write_counters(w, &factor->lines, phrase(w, "line_exists ? %s : 0", line));
    write_counters(w, depth, phrase(w, "k_exists ? %s : 0", step));
    if (factor->run == 1) {
        write_line(w, "*to = line_exists && k_exists ? %s : %s();", write_value(w, element), type);
    } else {
        write_line(w, "const bool present = line_exists && k_exists && %s;",
                   element->operand_count ? write_value(w, element->operands[0]) : "true");
        write_line(w, "copy_soon(to, present ? &%s : %s, present);", write_address(w, element),
                   buffer_name(w, element->buffer));
    }
    write_close(w, lambda, ";");
}

/* Takes the side's tile out of `number`, and gives what is left of that. */
static const char *write_first_line(Writer *w, const Factor *factor, const char *side, const char *number) {
    Dim tiles = dim_ceil_div(w->k->arena, nest_volume(w->k, &factor->lines), dim_const(factor->tile_lines));
    const char *count = index_phrase(w, tiles), *type = volume_type(w, &factor->lines);
    write_line(w, "const %s first_%s = %s(%s %% (%s)) * %d;", type, side, type, number, count,
               factor->tile_lines);
    return phrase(w, "%s / (%s)", number, count);
}

static void write_sums(Writer *w, const char *left, const char *right, const char *depth) {
    const Schedule *schedule = w->schedule;
    write_line(w, "auto by_%s = sum_tile<%s, %s_slice, %s_slice, %d, %d>(%s, fetch_%s, fetch_%s);", right,
               schedule->tensor_cores ? "TensorSums" : "PlainSums", left, right, schedule->threads,
               schedule->stages, depth, left, right);
}

/* The sums of two factors over all of `depth`. */
static void write_multiplication(Writer *w, const Factor *rows, const Factor *others, const char *side,
                                 const Nest *depth) {
    write_fetch(w, rows, "row", depth, "k", slice_depth(rows));
    write_fetch(w, others, side, depth, "k", slice_depth(others));
    write_sums(w, "row", side, phrase(w, "%s(%s)", volume_type(w, depth), volume_phrase(w, depth)));
}

static const char *finish_call(Writer *w, const Factor *rows, const Factor *others, const char *side) {
    return phrase(w, "finish_tile<%d, %d, %d>(by_%s", rows->tile_lines, others->tile_lines,
                  w->schedule->threads, side);
}

/* Opens the lambda that is the last argument of `call`. It is given `sum`, and goes on only where that
 * exists. */
static Scope open_finish(Writer *w, const char *call, const Factor *rows, const Factor *others,
                         const char *side, const Expr *sum, const char *otherwise) {
    const char *other = phrase(w, "first_%s + %s", side, side);
    Scope lambda =
        write_open(w, "%s, [&](int row, int %s, %s g%d)", call, side, value_type_name(sum->dtype), sum->id);
    w->written_at[sum->id] = w->depth;
    write_line(w, "if (!(%s && %s)) return%s;", line_inside(w, rows, "first_row + row"),
               line_inside(w, others, other), otherwise);
    write_counters(w, &rows->lines, "first_row + row");
    write_counters(w, &others->lines, other);
    return lambda;
}

/* Neighbouring blocks take the tiles of one row, and so find its panel in the cache. */
void write_product(Writer *w) {
    const Product *p = &w->schedule->product;
    write_counters(w, &p->batch,
                   write_first_line(w, &p->rows, "row", write_first_line(w, &p->columns, "column", "block")));
    write_multiplication(w, &p->rows, &p->columns, "column", p->sum->nest);
    Scope lambda = open_finish(w, finish_call(w, &p->rows, &p->columns, "column"), &p->rows, &p->columns,
                               "column", p->sum, "");
    write_stores(w);
    write_close(w, lambda, ");");
}

static void write_key_tile(Writer *w, const Attention *a) {
    write_multiplication(w, &a->query, &a->key, "key", a->dot->nest);
    Scope lambda = open_finish(w, finish_call(w, &a->query, &a->key, "key"), &a->query, &a->key, "key",
                               a->dot, " void(softmax.score(row, key) = softmax.lowest())");
    write_line(w, "softmax.score(row, key) = %s;", write_value(w, a->score));
    write_close(w, lambda, ");");
    write_line(w, "softmax.weigh();");
    write_slice_type(w, &a->weights, "weight");
    write_line(
        w, "auto fetch_weight = [&](%s *to, int row, int key) { narrow_to(to, softmax.score(row, key)); };",
        value_type_name(a->weights.element->dtype));
    write_fetch(w, &a->value, "column", &a->key.lines, "first_key + k", KEY_TILE);
    write_sums(w, "weight", "column", phrase(w, "%d", KEY_TILE));
    write_line(w, "%s, [&](int row, int column, f32 sum) { softmax.add(row, column, sum); });",
               finish_call(w, &a->weights, &a->value, "column"));
}

void write_attention(Writer *w) {
    const Attention *a = &w->schedule->attention;
    const char *keys = volume_phrase(w, &a->key.lines);
    write_counters(w, &a->batch, write_first_line(w, &a->query, "row", "block"));
    write_line(w, "const int first_column = 0;");
    write_line(w, "RunningSoftmax<%d, %d, %d, %d, %d> softmax;", a->query.tile_lines, KEY_TILE,
               a->value.tile_lines, w->schedule->threads, a->start);
    Scope loop = write_open(w, "for (%s first_key = 0; first_key < %s; first_key += %d)",
                            volume_type(w, &a->key.lines), keys, KEY_TILE);
    write_key_tile(w, a);
    write_close(w, loop, "");
    Scope lambda = open_finish(w, phrase(w, "softmax.finish(%s > 0, %s", keys, a->safe ? "true" : "false"),
                               &a->query, &a->value, "column", a->result, "");
    write_stores(w);
    write_close(w, lambda, ");");
}
