/* Maps, reductions and scatters: which point a thread has, and the loops that it runs there. */
#include "jit/cuda/writer.h"

/* Threads past the last point go through the motions on that point, since shuffles and barriers need them. */
static void write_point(Writer *w) {
    const Spread *spread = &w->schedule->spread;
    Dim volume = nest_volume(w->k, &spread->points);
    const char *type = counter_type(volume), *points = index_phrase(w, volume);
    int each = w->schedule->threads / spread->lanes;
    bool ragged = !dim_is(dim_mod(w->k->arena, volume, dim_const((int64_t)each * spread->width)), 0);
    const char *within = spread->lanes_adjacent ? phrase(w, "threadIdx.x / %d", spread->lanes)
                                                : phrase(w, "threadIdx.x %% %d", each);
    write_line(w, "%s point = (%s(block) * %d + %s) * %d;", type, type, each,
               spread->lanes == 1 ? "threadIdx.x" : within, spread->width);
    if (spread->lanes == 1 && ragged) write_line(w, "if (point >= %s) return;", points);
    if (spread->lanes > 1) {
        write_line(w, "const int lane = threadIdx.x %c %d;", spread->lanes_adjacent ? '%' : '/',
                   spread->lanes_adjacent ? spread->lanes : each);
        w->together = true;
        w->real = ragged ? "real" : NULL;
    }
    if (w->real) write_line(w, "const bool real = point < %s;", points);
    if (w->real) write_line(w, "if (!real) point = %s - %d;", points, spread->width);
    write_counters(w, &spread->points, "point");
    begin_vector(w, &spread->points, spread->width);
}

/* The address that the update at a place along the axis goes to, or -1 if it writes nothing. */
static void write_target(Writer *w, const Axis *axis, const Expr *store) {
    Scope lambda = write_open(w, "auto target = [&](%s i%d) -> i64", counter_type(axis->extent), axis->id);
    const char *writes = store->operand_count > 1 ? write_value(w, store->operands[1]) : "true";
    write_line(w, "return %s ? %s : -1;", writes, index_phrase(w, store->index));
    write_close(w, lambda, ";");
}

static const Expr *load_of_updated(const Writer *w) {
    for (int i = 0; i < w->live.count; i++)
        if (w->live.at[i]->kind == EXPR_LOAD && w->live.at[i]->buffer == w->k->updated) return w->live.at[i];
    return NULL;
}

/* The updates of one element are neighbours. Its value stays in a register from one to the next. */
static void write_sorted_updates(Writer *w, const Axis *axis) {
    const Expr *store = w->k->stores.at[0], *old = load_of_updated(w);
    const char *type = counter_type(axis->extent);
    write_target(w, axis, store);
    write_line(w, "const i64 own = target(i%d);", axis->id);
    write_line(w, "if (own >= 0 && i%d > 0 && target(i%d - 1) == own) continue;", axis->id, axis->id);
    if (old)
        write_definition(w, old,
                         phrase(w, "own < 0 ? %s() : %s[own]", element_type_name(old->dtype),
                                buffer_name(w, old->buffer)));
    write_line(w, "%s next = i%d;", type, axis->id);
    Scope loop = write_open(w, "do");
    write_line(w, "const %s i%d = next++;", type, axis->id);
    write_stores(w);
    if (old) write_line(w, "%s = %s;", write_value(w, old), write_value(w, store->operands[0]));
    write_close(
        w, loop,
        phrase(w, " while (own >= 0 && next < %s && target(next) == own);", index_phrase(w, axis->extent)));
}

void write_spread(Writer *w) {
    const Spread *spread = &w->schedule->spread;
    Scope blocks = open_blocks(w, w->schedule->blocks);
    write_point(w);
    if (spread->sorted) {
        write_sorted_updates(w, spread->sorted);
    } else {
        Loops ordered = open_loops(w, &spread->ordered, w->k->stores);
        Loops row = open_loops(w, &spread->row, w->k->stores);
        write_stores(w);
        close_loops(w, &row);
        close_loops(w, &ordered);
    }
    write_close(w, blocks, "");
}
