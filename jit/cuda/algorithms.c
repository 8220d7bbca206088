/* The launches of the GPU's routines, which are templates in device/routines/. Each algorithm takes a number
 * of launches that its sizes settle, so the host never waits within one. A routine works out its blocks of
 * work for itself, so the numbers of blocks here need only be near. */
#include "jit/lower/algorithms.h"

#include "jit/cuda/source.h"
#include "jit/cuda/writer.h"
#include "support/hash.h"

#include <inttypes.h>

/* As in device/routines/. */
enum {
    THREADS = 256,
    SORT_TILE = 1024,
    MERGED_A_THREAD = 8,
    SCANNED_A_THREAD = 8,
    CARRY_WORDS = 4,
    KEPT_TILE_BYTES = THREADS * (THREADS / 8 + 8) + 8,
};

enum {
    BLOCKS_PER_PROCESSOR = 8,
    COLUMN_SLICES = 32, /* leaves 8 neighbouring columns to a block, which make a read worth its sector */
    MOST_STAGES = 16,
    LEAST_STAGE = 1024,
};

/* The kernel only passes its arguments to the template, whose types they settle. */
static void write_call(Text *text, const RoutineLaunch *launch) {
    int buffers = launch->reads.count + launch->writes.count;
    for (int i = 0; i < buffers; i++) {
        bool is_read = i < launch->reads.count;
        const Buffer *buffer = is_read ? launch->reads.at[i] : launch->writes.at[i - launch->reads.count];
        text_format(text, "%s%s%s *b%d", i ? ", " : "", is_read ? "const " : "",
                    element_type_name(buffer->dtype), i);
    }
    for (int i = 0; i < launch->parameters.count; i++)
        text_format(text, ", i64 s%d", i);
    text_format(text, ") {\n    %s(b0", launch->routine);
    for (int i = 1; i < buffers; i++)
        text_format(text, ", b%d", i);
    for (int i = 0; i < launch->parameters.count; i++)
        text_format(text, ", s%d", i);
    text_put(text, ");\n}\n");
}

static void launch_template(const Algorithm *a, int shared_bytes, RoutineLaunch launch) {
    Arena *arena = a->l->arena;
    if (env_failed(a->l->env) || launch_is_idle(&launch)) return;
    Text call = {.env = a->l->env};
    write_call(&call, &launch);
    Digest digest = digest_bytes(text_string(&call), call.length);
    KernelSource source = {.preludes = PRELUDE_ROUTINES, .signature = {THREADS, shared_bytes}};
    source.name =
        arena_format(arena, "%s_%016" PRIx64 "%016" PRIx64, op_name(a->node->op), digest.high, digest.low);
    if (source.name)
        source.definition =
            arena_format(arena, "\nextern \"C\" __global__ void __launch_bounds__(%d) %s(\n    %s", THREADS,
                         source.name, text_string(&call));
    text_free(&call);
    launch.plan = arena_copy(arena, &source, 1, sizeof source);
    algorithm_launch(a, &launch);
}

static void launch_sort(const Algorithm *a) {
    Arena *arena = a->l->arena;
    SortedRows rows = sorted_rows(a);
    Lines x = rows.x, order = rows.order;
    Dim tiles = pieces_of(arena, x.length, SORT_TILE),
        slot = dim_min(arena, order.length, dim_const(SORT_TILE));
    /* Rows of one tile need no runs. */
    Dim merged_tiles = dim_min(
        arena, tiles, dim_scale(arena, dim_max(arena, dim_offset(arena, tiles, -1), dim_const(0)), 2));
    Dim numbers = dim_scale(arena, dim_product(arena, DIMS(x.outer, merged_tiles, slot)), 2);
    Buffer *runs[] = {lower_new_buffer(a->l, rows.dtype, numbers),
                      lower_new_buffer(a->l, rows.dtype, numbers)};
    launch_template(a, SORT_TILE * 2 * (int)tj_dtype_size(rows.dtype),
                    (RoutineLaunch){"sort_tiles", BUFFERS(a->inputs[0]), BUFFERS(a->results[0], runs[0]),
                                    DIMS(x.outer, x.length, order.length, dim_const(a->node->attrs->reverse)),
                                    order.elements, pieces_of(arena, x.elements, SORT_TILE)});
    for (int64_t span = SORT_TILE, from = 0; span < UINT32_MAX; span *= 2, from = 1 - from) {
        Dim pairs = dim_mul(arena, x.outer, pieces_of(arena, x.length, 2 * span));
        Dim threads = pieces_of(arena, dim_min(arena, order.length, dim_const(2 * span)), MERGED_A_THREAD);
        launch_template(a, 0,
                        (RoutineLaunch){"merge_runs", BUFFERS(runs[from]),
                                        BUFFERS(a->results[0], runs[1 - from]),
                                        DIMS(x.outer, x.length, order.length, dim_const(span)),
                                        dim_offset(arena, x.length, -span),
                                        pieces_of(arena, dim_mul(arena, pairs, threads), THREADS)});
    }
}

/* Lines are cut into parts until there are blocks enough. `in_order` leaves each line to one thread. */
static void launch_in_parts(const Algorithm *a, const char *routine, Lines x, Dim room, bool in_order) {
    Arena *arena = a->l->arena;
    const CudaTarget *cuda = (const CudaTarget *)a->l->target;
    Dim lines = dim_mul(arena, x.outer, x.inner), most_slices = dim_const(1), parts = dim_const(1);
    if (!in_order)
        most_slices = dim_max(arena, even_share(arena, THREADS, x.inner), dim_const(COLUMN_SLICES));
    Dim slices = dim_min(arena, most_slices, pieces_of(arena, x.length, SCANNED_A_THREAD));
    Dim blocks = pieces_of(arena, dim_mul(arena, lines, slices), THREADS);
    if (!in_order)
        parts = count_up_to(arena, dim_div(arena, x.length, dim_scale(arena, most_slices, SCANNED_A_THREAD)),
                            even_share(arena, (int64_t)BLOCKS_PER_PROCESSOR * cuda->processors, blocks));
    Dim totalled = dim_mul(arena, lines, dim_offset(arena, parts, -1));
    Buffer *totals = lower_new_buffer(a->l, TJ_UINT64, dim_scale(arena, totalled, CARRY_WORDS));
    for (int totals_only = 1; totals_only >= 0; totals_only--)
        launch_template(
            a, THREADS * CARRY_WORDS * (int)sizeof(uint64_t),
            (RoutineLaunch){routine, (Buffers){a->inputs, a->node->input_count},
                            BUFFERS(a->results[0], totals),
                            DIMS(lines, x.length, x.inner, parts, most_slices, room, dim_const(totals_only)),
                            room, dim_mul(arena, blocks, dim_offset(arena, parts, -totals_only))});
}

static void launch_scan(const Algorithm *a) {
    static const char *const routines[OP_COUNT] = {
        [OP_CUMSUM] = "scan<Sums>",          [OP_CUMPROD] = "scan<Products>",
        [OP_LOGCUMSUMEXP] = "scan<LogSums>", [OP_CUMARGMAX] = "scan<Maxima>",
        [OP_CUMARGMIN] = "scan<Minima>",     [OP_LINEAR_SCAN] = "scan_recurrence"};
    Lines x = lines_along(a->l, a->node->inputs[0], a->node->attrs->axis);
    bool rounds = dtype_is(dtype_of(a->node->results[0]), DTYPE_FLOAT);
    launch_in_parts(a, routines[a->node->op], x, x.elements, rounds && a->l->target->exact);
}

static void launch_compaction(const Algorithm *a) {
    launch_in_parts(a, "list_true", lines_along(a->l, a->node->inputs[0], 0),
                    lowered(a->l, a->node->results[0])->shape[0], false);
}

static void launch_search(const Algorithm *a) {
    const Node *node = a->node;
    int axis = rank_of(node->inputs[0]) - 1;
    Dims shape = lowered_shape(a->l, node->inputs[1]);
    Dim elements = dim_product(a->l->arena, shape);
    launch_template(
        a, 0,
        (RoutineLaunch){"search_rows", (Buffers){a->inputs, 2}, BUFFERS(a->results[0]),
                        DIMS(lowered(a->l, node->inputs[0])->shape[axis], axis ? shape.at[axis] : elements,
                             elements, dim_const(node->attrs->mode == MODE_AT_MOST)),
                        elements, pieces_of(a->l->arena, elements, THREADS)});
}

static void launch_suppression(const Algorithm *a) {
    Arena *arena = a->l->arena;
    Lines sets = lines_along(a->l, a->node->results[0], 1);
    Buffers writes = BUFFERS(a->results[0], lower_new_buffer(a->l, TJ_INT64, sets.elements),
                             lower_new_buffer(a->l, TJ_INT64, sets.outer));
    Dim stage = dim_max(arena, pieces_of(arena, sets.length, MOST_STAGES), dim_const(LEAST_STAGE));
    for (int i = 0; i < MOST_STAGES; i++) {
        Dim first = dim_scale(arena, stage, i),
            end = dim_min(arena, dim_add(arena, first, stage), sets.length);
        Dim boxes = dim_sub(arena, end, first);
        Dims parameters = DIMS(sets.outer, sets.length, first, end);
        if (i > 0)
            launch_template(
                a, 0,
                (RoutineLaunch){"strike_boxes", (Buffers){a->inputs, 4}, writes, parameters, boxes,
                                pieces_of(arena, dim_mul(arena, sets.outer, boxes), THREADS / WARP)});
        launch_template(
            a, KEPT_TILE_BYTES,
            (RoutineLaunch){"keep_boxes", (Buffers){a->inputs, 4}, writes, parameters, boxes, sets.outer});
    }
}

const AlgorithmLauncher cuda_algorithms[OP_COUNT] = {
    [OP_ARGSORT] = launch_sort,         [OP_CUMSUM] = launch_scan,
    [OP_CUMPROD] = launch_scan,         [OP_LOGCUMSUMEXP] = launch_scan,
    [OP_CUMARGMAX] = launch_scan,       [OP_CUMARGMIN] = launch_scan,
    [OP_LINEAR_SCAN] = launch_scan,     [OP_TRUE_INDICES] = launch_compaction,
    [OP_SEARCH_SORTED] = launch_search, [OP_SUPPRESS] = launch_suppression,
};
