/* A tiled product as a call of tiles.cuh: a lambda that fetches each factor, and one that takes each sum
 * through the rest of the kernel. */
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

static void write_fetch(Writer *w, const Factor *factor, const char *side) {
    const Product *product = &w->schedule->product;
    const Nest *depth = product->sum->nest;
    const Expr *element = factor->element;
    const char *type = value_type_name(element->dtype), *line = phrase(w, "first_%s + line", side);
    write_line(w, "typedef Slice<%s, %d, %d, %s, %d> %s_slice;", type, factor->tile_lines,
               product->slice_depth, factor->along_depth ? "true" : "false", factor->run, side);
    Scope lambda =
        write_open(w, "auto fetch_%s = [&](%s *to, int line, %s k)", side, type, volume_type(w, depth));
    write_line(w, "const bool line_exists = %s, k_exists = %s;", line_inside(w, factor, line),
               inside(w, "k", depth, product->slice_depth));
    /* Counters stay in range, which the choice of 32-bit arithmetic relies on. */
    write_counters(w, &factor->lines, phrase(w, "line_exists ? %s : 0", line));
    write_counters(w, depth, "k_exists ? k : 0");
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

/* Neighbouring blocks take the tiles of one row, and so find its panel in the cache. */
static void write_corner(Writer *w) {
    const Product *product = &w->schedule->product;
    const Factor *factors[] = {&product->columns, &product->rows};
    const char *sides[] = {"column", "row"}, *rest = "block";
    for (int i = 0; i < COUNT_OF(factors); i++) {
        Dim tiles = dim_ceil_div(w->k->arena, nest_volume(w->k, &factors[i]->lines),
                                 dim_const(factors[i]->tile_lines));
        const char *count = index_phrase(w, tiles), *type = volume_type(w, &factors[i]->lines);
        write_line(w, "const %s first_%s = %s(%s %% (%s)) * %d;", type, sides[i], type, rest, count,
                   factors[i]->tile_lines);
        rest = phrase(w, "%s / (%s)", rest, count);
    }
    write_counters(w, &product->batch, rest);
}

void write_product(Writer *w) {
    const Schedule *schedule = w->schedule;
    const Product *product = &schedule->product;
    const Nest *depth = product->sum->nest;
    write_corner(w);
    write_fetch(w, &product->rows, "row");
    write_fetch(w, &product->columns, "column");
    write_line(w,
               "auto sums = sum_tile<%s, row_slice, column_slice, %d, %d>(%s(%s), fetch_row, fetch_column);",
               schedule->tensor_cores ? "TensorSums" : "PlainSums", schedule->threads, product->stages,
               volume_type(w, depth), volume_phrase(w, depth));
    Scope lambda = write_open(w, "finish_tile<%d, %d, %d>(sums, [&](int row, int column, %s g%d)",
                              product->rows.tile_lines, product->columns.tile_lines, schedule->threads,
                              value_type_name(product->sum->dtype), product->sum->id);
    w->written_at[product->sum->id] = w->depth;
    write_line(w, "if (!(%s && %s)) return;", line_inside(w, &product->rows, "first_row + row"),
               line_inside(w, &product->columns, "first_column + column"));
    write_counters(w, &product->rows.lines, "first_row + row");
    write_counters(w, &product->columns.lines, "first_column + column");
    write_stores(w);
    write_close(w, lambda, ");");
}
