/* Reading from the newest version of a tensor. The simplifier moves a slice back past the updates that miss
 * it, in the hope that they all die. Where they live, that keeps an old version alive, which then cannot be
 * updated in place. So where it stands and at each use, such a slice is taken again from the version that is
 * then the newest. */
#include "jit/lower/newest.h"

#include "ir/compose.h"
#include "ir/rewrite.h"
#include "jit/lower/lowering.h"

enum {
    MOST_VIEWS = 8,    /* between a use and its slice */
    MOST_UPDATES = 64, /* that a slice moves past: more than the simplifier moves it back */
};

typedef struct Versions {
    Arena arena;
    Map updates;      /* by value: the slice update of it */
    Map written_back; /* by an updated slice: the update that has put it back */
} Versions;

static const Node *find_in_scope(const Map *map, const Value *value, const Builder *b) {
    const Node *node = map_get_pointer(map, value);
    for (const Block *block = b->block; node && block; block = block->outer)
        if (block == node->parent) return node;
    return NULL;
}

static bool ends_before(Arena *arena, const Attrs *part, Dims shape, int axis, Dim start) {
    Dim span = dim_scale(arena, dim_offset(arena, shape.at[axis], -1), ints_or(part->strides, axis, 1));
    Dim end = dim_offset(arena, dim_add(arena, part->starts.at[axis], span), 1);
    return dim_decide(arena, end, RELATION_AT_MOST, start) == TRUTH_ALWAYS;
}

static bool misses(Arena *arena, const Attrs *slice, const Node *update) {
    for (int axis = 0; axis < slice->shape.count; axis++)
        if (ints_or(slice->strides, axis, 1) > 0 &&
            (ends_before(arena, slice, slice->shape, axis, update->attrs->starts.at[axis]) ||
             ends_before(arena, update->attrs, dims_of(update->inputs[1]), axis, slice->starts.at[axis])))
            return true;
    return false;
}

/* NULL if the slice of that version may hold something else. */
static Value *newest_version(Versions *versions, const Builder *b, Value *x, const Attrs *slice) {
    for (int i = 0; i < MOST_UPDATES; i++) {
        const Node *update = find_in_scope(&versions->updates, x, b);
        if (!update) return x;
        if (!misses(&versions->arena, slice, update)) break;
        x = update->results[0];
    }
    return NULL;
}

/* The same elements, through the newest versions of all that they are a view of. */
static Value *renew(Versions *versions, Builder *b, Value *value, int depth) {
    if (depth == MOST_VIEWS) return value;
    const Node *writer = find_in_scope(&versions->written_back, value, b), *view = value->node;
    if (writer) {
        Attrs slice = *writer->attrs;
        slice.shape = dims_of(writer->inputs[1]);
        Value *whole = newest_version(versions, b, writer->results[0], &slice);
        if (!whole) return value;
        return build_reshape(b, build(b, OP_SLICE, VALUES(renew(versions, b, whole, depth + 1)), &slice),
                             dims_of(value));
    }
    if (!view || !is_view(view)) return value;
    Value *source = view->op == OP_SLICE ? newest_version(versions, b, view->inputs[0], view->attrs) : NULL;
    source = renew(versions, b, source ? source : view->inputs[0], depth + 1);
    return source == view->inputs[0] ? value : build(b, view->op, VALUES(source), view->attrs);
}

static void note_update(Versions *versions, Node *node) {
    map_put_pointer(&versions->arena, &versions->updates, node->inputs[0], node);
    const Value *inner = node->inputs[1];
    while (made_by(inner, OP_RESHAPE))
        inner = inner->node->inputs[0];
    if (find_first_inner_update(node) && !is_view(inner->node))
        map_put_pointer(&versions->arena, &versions->written_back, inner, node);
}

static void renew_operands(void *user, Builder *b, Node *node) {
    Versions *versions = user;
    for (int i = 0; versions->updates.count && !is_view(node) && i < node->input_count; i++) {
        Value *renewed = renew(versions, b, node->inputs[i], 0);
        if (renewed && type_equal(type_of(renewed), type_of(node->inputs[i]))) node->inputs[i] = renewed;
    }
    /* By the time of its use, what the slice shows may have been overwritten. */
    if (node->op == OP_SLICE && versions->updates.count)
        value_replace(node->results[0], renew(versions, b, node->results[0], 0));
    if (node->op == OP_SLICE_UPDATE) note_update(versions, node);
}

bool read_newest_versions(Graph *graph, const PassOptions *options) {
    Versions versions = {{.env = graph_env(graph)}};
    bool done = graph_rewrite(graph, renew_operands, &versions);
    bool has_updates = versions.updates.count > 0;
    arena_free(&versions.arena);
    return done && (!has_updates ||
                    (eliminate_common_subexpressions(graph, options) && eliminate_dead_code(graph, options)));
}
