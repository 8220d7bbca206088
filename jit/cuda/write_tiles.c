/* Tiled kernels as calls of tiles.cuh and attention.cuh: a lambda that aims at each factor, and one that
 * takes the sums through the rest of the kernel. A side, such as "row", names a factor's aim, its slice's
 * type and its first line. */
#include "jit/cuda/writer.h"

enum { LEAST_COPY_BYTES = 4 };

static const char *volume_phrase(Writer *w, const Nest *nest) {
    return index_phrase(w, nest_volume(w->k, nest));
}

static const char *volume_type(Writer *w, const Nest *nest) {
    return counter_type(nest_volume(w->k, nest));
}

static const char *truth(bool holds) {
    return holds ? "true" : "false";
}

/* The test that a counter is short of the nest's end, which whole tiles need not make. */
static const char *inside(Writer *w, const char *counter, const Nest *nest, int tile) {
    bool whole = dim_is(dim_mod(w->k->arena, nest_volume(w->k, nest), dim_const(tile)), 0);
    return whole ? "true" : phrase(w, "%s < %s", counter, volume_phrase(w, nest));
}

/* Declares NAME_exists, and the nest's counters. They stay in range, which 32-bit arithmetic relies on. */
static void write_clamped_counters(Writer *w, const Nest *nest, const char *name, const char *exists) {
    write_line(w, "const bool %s_exists = %s;", name, exists);
    write_counters(w, nest, phrase(w, "%s_exists ? %s : 0", name, name));
}

/* ---- Factors */

/* The terms of an index that depend on none of the axes. */
static Dim terms_apart_from(Kernel *k, Dim index, AxisSet axes) {
    Dim apart = dim_const(index.constant);
    for (int i = 0; index.sum && i < index.sum->term_count; i++) {
        Dim term = dim_of_term(k->arena, &index.sum->terms[i]);
        if (!(index_depends(k, term) & axes)) apart = dim_add(k->arena, apart, term);
    }
    return apart;
}

/* `k_exists` tests the lambda's `k` against the depth. */
static void write_aim(Writer *w, const Factor *factor, const char *side, const Nest *depth,
                      const char *k_exists) {
    const Expr *element = factor->element;
    const char *type = value_type_name(element->dtype);
    int bytes = factor->run * (int)tj_dtype_size(element->dtype);
    bool is_copied = element->kind == EXPR_LOAD && bytes >= LEAST_COPY_BYTES;
    Dim start = terms_apart_from(w->k, element->index, nest_set(depth));
    write_line(w, "typedef Slice<%s, %d, %d, %s, %d, %s> %s_slice;", type, factor->tile_lines,
               factor->tile_depth, truth(factor->along_depth), factor->run, truth(factor->is_rounded), side);
    Scope aim = write_open(w, "auto aim_%s = [=](%s line)", side, volume_type(w, &factor->lines));
    write_clamped_counters(w, &factor->lines, "line", inside(w, "line", &factor->lines, factor->tile_lines));
    const char *pointer =
        is_copied ? phrase(w, "%s + (%s)", buffer_name(w, element->buffer), index_phrase(w, start)) : "";
    if (is_copied) write_line(w, "const %s *start = pinned(%s);", type, pointer);
    Scope fetch = write_open(w, "return [=](%s *to, %s k)", type, volume_type(w, depth));
    if (is_copied) {
        /* An absent copy reads nothing, so its address may be anywhere. */
        write_line(w, "const bool k_exists = %s;", k_exists);
        write_counters(w, depth, "k");
        const char *present = element->operand_count ? write_value(w, element->operands[0]) : "true";
        write_line(w, "copy_soon<%d>(to, start + (%s), line_exists & k_exists & %s);", bytes,
                   index_phrase(w, dim_sub(w->k->arena, element->index, start)), present);
    } else {
        write_clamped_counters(w, depth, "k", k_exists);
        begin_vector(w, factor->along_depth ? depth : &factor->lines, factor->run);
        write_line(w, "Vector<%s, %d> run;", type, factor->run);
        write_line(w, "EACH(%d) run.at[e] = line_exists && k_exists ? %s : %s();", factor->run,
                   write_value(w, element), type);
        write_line(w, "store_vector(to, run);");
    }
    write_close(w, fetch, ";");
    write_close(w, aim, ";");
}

/* Takes the side's tile out of `number`, and gives what is left of that. */
static const char *write_first_line(Writer *w, const Factor *factor, const char *side, const char *number) {
    Dim tiles = dim_ceil_div(w->k->arena, nest_volume(w->k, &factor->lines), dim_const(factor->tile_lines));
    const char *count = index_phrase(w, tiles), *type = volume_type(w, &factor->lines);
    write_line(w, "const %s first_%s = %s(%s %% (%s)) * %d;", type, side, type, number, count,
               factor->tile_lines);
    return phrase(w, "%s / (%s)", number, count);
}

/* ---- Epilogues */

/* The start of a lambda of `row` and `column`, which gives `otherwise` for a place outside the result. */
static void write_place(Writer *w, const Factor *rows, const Factor *columns, const char *otherwise) {
    write_line(w, "if (!(%s && %s)) return%s;", inside(w, "first_row + row", &rows->lines, rows->tile_lines),
               inside(w, "first_column + column", &columns->lines, columns->tile_lines), otherwise);
    write_counters(w, &rows->lines, "first_row + row");
    write_counters(w, &columns->lines, "first_column + column");
}

/* Ends `call` with the lambda that takes `width` neighbouring values of `sum` through the kernel's stores. */
static void write_epilogue(Writer *w, const char *call, const Factor *rows, const Factor *columns,
                           const Expr *sum, int width) {
    Scope lambda = write_open(w, "%s[&](int row, int column, Vector<%s, %d> sums)", call,
                              value_type_name(sum->dtype), width);
    write_place(w, rows, columns, "");
    begin_vector(w, &columns->lines, width);
    write_definition(w, sum, width > 1 ? "sums.at[e]" : "sums.at[0]");
    write_stores(w);
    write_close(w, lambda, ");");
}

static void write_finish(Writer *w, const Factor *rows, const Factor *columns, const Expr *sum,
                         const char *mend) {
    int width = vector_width(w->k, w->live, &columns->lines);
    write_epilogue(w,
                   phrase(w, "finish_tile<%d, %d, %d, %d>(tile, %s, ", rows->tile_lines, columns->tile_lines,
                          width, w->schedule->threads, mend),
                   rows, columns, sum, width);
}

/* A lambda that sums an element again, term by term, until it turns out to be NaN. It is for sums that the
 * tiles may have made infinite or NaN where the terms would not. */
static const char *write_mend(Writer *w, const Expr *sum, const Factor *rows, const Factor *columns) {
    const char *type = value_type_name(sum->dtype);
    const Nest *depth = sum->nest;
    Scope lambda = write_open(w, "auto mend = [&](int row, int column) -> %s", type);
    write_place(w, rows, columns, " 0");
    write_line(w, "%s total = 0;", type);
    Scope loop = write_open(w, "for (%s k = 0; k < %s && total == total; k++)", volume_type(w, depth),
                            volume_phrase(w, depth));
    write_counters(w, depth, "k");
    write_line(w, "total += %s;", write_value(w, sum->operands[0]));
    write_close(w, loop, "");
    write_line(w, "return total;");
    write_close(w, lambda, ";");
    return "mend";
}

/* ---- Products */

/* Neighbouring blocks take the tiles of one row, and so find its panel in the cache. */
static void write_tiling(Writer *w, const Product *p, const Tiling *tiling) {
    const Nest *depth = p->sum->nest;
    Factor rows = p->rows, columns = p->columns;
    rows.tile_lines = tiling->rows;
    columns.tile_lines = tiling->columns;
    Scope blocks = open_blocks(w, tiling->blocks);
    write_counters(w, &p->batch,
                   write_first_line(w, &rows, "row", write_first_line(w, &columns, "column", "block")));
    write_line(w, "const %s depth = %s;", volume_type(w, depth), volume_phrase(w, depth));
    write_aim(w, &rows, "row", depth, "k < depth");
    write_aim(w, &columns, "column", depth, "k < depth");
    write_line(w,
               "auto tile = sum_tile<%s, row_slice, column_slice, %d, %d>(depth, first_row, aim_row, "
               "first_column, aim_column);",
               w->schedule->tensor_cores ? "TensorSums" : "PlainSums", w->schedule->threads, tiling->stages);
    /* Where the sum has no term a tile multiplies by zero, which makes NaN of an infinite weight. */
    write_finish(w, &rows, &columns, p->sum,
                 p->has_term ? write_mend(w, p->sum, &rows, &columns) : "AsSummed()");
    write_close(w, blocks, "");
}

void write_product(Writer *w) {
    const Product *p = &w->schedule->product;
    for (int i = 0; i < p->tiling_count - 1; i++) {
        Scope choice =
            write_open(w, "if (%s >= %d)", index_phrase(w, p->tilings[i].blocks), p->enough_blocks);
        write_tiling(w, p, &p->tilings[i]);
        write_line(w, "return;");
        write_close(w, choice, "");
    }
    write_tiling(w, p, &p->tilings[p->tiling_count - 1]);
}

/* ---- Attention */

/* `start` is where the next panel lies in shared memory. */
static void write_panel(Writer *w, const Factor *factor, const char *side, const Nest *depth, int *start) {
    write_aim(w, factor, side, depth, inside(w, "k", depth, factor->tile_depth));
    write_line(w, "auto %s = panel_of<%s_slice, %d, %d>(aim_%s);", side, side, *start, w->schedule->threads,
               side);
    *start += slice_bytes(factor);
}

static void write_fold(Writer *w, const Attention *a, int pieces, int *start) {
    if (a->fold == FOLD_ROW) {
        write_line(w, "auto join = [](f32 x, f32 y) { return %s; };",
                   op_phrase(w, a->total->op, TJ_FLOAT32, TJ_FLOAT32, (const char *const[]){"x", "y"}));
        write_line(w, "RowFold<%d, decltype(join)> tile(%s, join);", pieces,
                   write_value(w, a->total->operands[1]));
        return;
    }
    write_panel(w, &a->values, "values", &a->columns, start);
    write_line(w, "%s<%s, %d, decltype(values)> tile(values);",
               a->fold == FOLD_PRODUCT ? "ProductFold" : "SoftmaxFold", truth(w->schedule->tensor_cores),
               pieces);
}

static void write_score(Writer *w, const Attention *a) {
    const Factor *rows = &a->pairings[0].rows, *steps = &a->pairings[0].steps;
    const char *dots = "";
    for (int i = 0; i < a->pairing_count; i++)
        dots = phrase(w, "%s, f32 dot%d", dots, i);
    Scope lambda = write_open(w, "auto score = [=](%s row, %s step%s)", volume_type(w, &rows->lines),
                              volume_type(w, &steps->lines), dots);
    write_clamped_counters(w, &rows->lines, "row", inside(w, "row", &rows->lines, rows->tile_lines));
    write_clamped_counters(w, &steps->lines, "step", inside(w, "step", &steps->lines, steps->tile_lines));
    for (int i = 0; i < a->pairing_count; i++)
        write_definition(w, a->pairings[i].dot, phrase(w, "dot%d", i));
    const char *nothing =
        a->fold >= FOLD_SOFTMAX ? "minus_infinity()" : write_value(w, a->total->operands[1]);
    write_line(w, "return step_exists ? %s : %s;", write_value(w, a->score), nothing);
    write_close(w, lambda, ";");
}

/* Where the block's steps end. */
static const char *end_phrase(Writer *w, const Attention *a) {
    const Factor *rows = &a->pairings[0].rows;
    const char *type = volume_type(w, a->total->nest), *steps = volume_phrase(w, a->total->nest);
    if (!a->is_causal) return phrase(w, "%s(%s)", type, steps);
    return phrase(w, "%s(minimum<i64>(%s, first_row %% (%s) + %d))", type, steps,
                  index_phrase(w, rows->lines.at[rows->lines.count - 1]->extent), rows->tile_lines);
}

void write_attention(Writer *w) {
    const Attention *a = &w->schedule->attention;
    const Factor *rows = &a->pairings[0].rows;
    Factor columns = {.lines = a->columns, .tile_lines = a->fold == FOLD_ROW ? 1 : a->values.tile_depth};
    int start = 0, pieces = 2 * rows->tile_lines / w->schedule->threads; /* of 16 rows, in a warp */
    const char *pairings = "";
    Scope blocks = open_blocks(w, w->schedule->blocks);
    write_counters(w, &a->batch, write_first_line(w, rows, "row", "block"));
    write_line(w, "const int first_column = 0;");
    for (int i = 0; i < a->pairing_count; i++) {
        const Pairing *p = &a->pairings[i];
        write_panel(w, &p->rows, phrase(w, "rows%d", i), p->dot->nest, &start);
        write_panel(w, &p->steps, phrase(w, "steps%d", i), p->dot->nest, &start);
        pairings = phrase(w, "%s, %sPairing<%d, decltype(rows%d), decltype(steps%d)>{rows%d, steps%d}",
                          pairings, w->schedule->tensor_cores ? "Tensor" : "Plain", pieces, i, i, i, i);
    }
    write_fold(w, a, pieces, &start);
    write_score(w, a);
    write_line(w, "const auto end = %s;", end_phrase(w, a));
    write_line(w, "fold_scores<%d, %d>(first_row, end, tile, score%s);", pieces, a->values.tile_lines,
               pairings);
    if (a->fold >= FOLD_SOFTMAX)
        write_line(w, "tile.normalize(%s);", a->fold == FOLD_SAFE_SOFTMAX ? "true" : "end == 0");
    /* Scores that are no softmax may overflow float16 on their way to the tensor cores. */
    bool may_overflow = a->fold == FOLD_PRODUCT && a->values.element->dtype == TJ_FLOAT16;
    if (a->fold == FOLD_ROW)
        write_epilogue(w, "tile.finish(", rows, &columns, a->result, 1);
    else
        write_finish(w, rows, &columns, a->result,
                     may_overflow ? write_mend(w, a->total, rows, &columns) : "AsSummed()");
    write_close(w, blocks, "");
}
