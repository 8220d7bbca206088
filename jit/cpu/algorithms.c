/* The launches of the CPU's routines. Their numbers of tasks are sizes of the call, chosen so that a task is
 * worth a thread whenever there are several. They never depend on the number of threads. */
#include "jit/lower/algorithms.h"
#include "jit/cpu/linalg.h"
#include "jit/cpu/target.h"
#include "runtime/kernels/routines.h"

enum {
    MOST_TASKS = 64,
    TASK_CYCLES = 20000,
    /* The elements that make a task. */
    SORTED_A_TASK = 4096,
    SCANNED_A_TASK = 16384,
    MASKED_A_TASK = 32768,
    SEARCHED_A_TASK = 1024,
    SORTED_PART = 32768, /* its two buffers of items stay in the second cache */
    MOST_SCANNED_PARTS = 32,
    LEAST_SCANNED_PART = 256,
    MOST_STAGES = 16, /* one thread does this share of a set's comparisons */
    LEAST_STAGE = 256,
    CYCLES_A_BOX = 100,
};

/* The parameters of a routine are an array of Dims in the order of its struct's members. */
#define PARAMETERS(Struct, name) Dim name[sizeof(Struct) / sizeof(int64_t)]
#define AT(Struct, member) (offsetof(Struct, member) / sizeof(int64_t))

static Dim tasks_for(Arena *arena, Dim units, Dim elements, int64_t a_task) {
    return count_up_to(arena, dim_min(arena, units, pieces_of(arena, elements, a_task)),
                       dim_const(MOST_TASKS));
}

static void launch_sort(const Algorithm *a) {
    Arena *arena = a->l->arena;
    SortedRows rows = sorted_rows(a);
    Lines x = rows.x, order = rows.order;
    Dim parts =
        count_up_to(arena, pieces_of(arena, x.length, SORTED_PART), even_share(arena, MOST_TASKS, x.outer));
    Dim part_length = dim_ceil_div(arena, x.length, parts);
    Dim capacity =
        dim_min(arena, part_length, dim_offset(arena, dim_scale(arena, order.length, SORT_ROOM), SORT_SLACK));
    Dim tasks = tasks_for(arena, dim_mul(arena, x.outer, parts), x.elements, SORTED_A_TASK);
    Dim numbers = dim_scale(arena, dim_mul(arena, tasks, capacity), 2);
    Buffer *items[] = {lower_new_buffer(a->l, rows.dtype, numbers),
                       lower_new_buffer(a->l, rows.dtype, numbers)};
    PARAMETERS(Sorting, p) = {[AT(Sorting, dtype)] = dim_const(rows.dtype),
                              [AT(Sorting, falling)] = dim_const(a->node->attrs->reverse),
                              [AT(Sorting, rows)] = x.outer,
                              [AT(Sorting, length)] = x.length,
                              [AT(Sorting, kept)] = order.length,
                              [AT(Sorting, parts)] = parts,
                              [AT(Sorting, part_length)] = part_length,
                              [AT(Sorting, capacity)] = capacity,
                              [AT(Sorting, tasks)] = tasks};
    algorithm_launch(a, &(RoutineLaunch){"sort_parts", BUFFERS(a->inputs[0]),
                                         BUFFERS(a->results[0], items[0], items[1]), (Dims){p, COUNT_OF(p)},
                                         order.elements, tasks, TASK_CYCLES});
    for (int pass = 0; 1 << pass < MOST_TASKS; pass++) {
        p[AT(Sorting, span)] = dim_const(1 << pass);
        Dim work = dim_min(arena, dim_offset(arena, parts, -(1 << pass)), order.elements);
        /* The runs of a small top k are merged sooner than another thread could be told. */
        double cycles =
            dim_is_const(capacity) ? (double)min_int(4 * capacity.constant, TASK_CYCLES) : TASK_CYCLES;
        algorithm_launch(a, &(RoutineLaunch){"merge_parts", BUFFERS(items[pass % 2]),
                                             BUFFERS(a->results[0], items[1 - pass % 2]),
                                             (Dims){p, COUNT_OF(p)}, work, tasks, cycles});
    }
}

/* A part's product can leave the range of float64 where the running product does not. */
static bool may_scan_in_parts(const Algorithm *a) {
    Op op = a->node->op;
    bool rounds = dtype_is(dtype_of(a->node->results[0]), DTYPE_FLOAT);
    return op != OP_CUMPROD && op != OP_LINEAR_SCAN && !(rounds && a->l->target->exact);
}

static void launch_scan(const Algorithm *a) {
    static const char *const routines[OP_COUNT] = {
        [OP_CUMSUM] = "scan_sums",      [OP_CUMPROD] = "scan_products", [OP_LOGCUMSUMEXP] = "scan_log_sums",
        [OP_CUMARGMAX] = "scan_maxima", [OP_CUMARGMIN] = "scan_minima", [OP_LINEAR_SCAN] = "scan_recurrence"};
    Arena *arena = a->l->arena;
    const Node *node = a->node;
    Lines x = lines_along(a->l, node->inputs[0], node->attrs->axis);
    int64_t a_task = node->op == OP_LOGCUMSUMEXP ? SCANNED_A_TASK / 16 : SCANNED_A_TASK;
    Dim strips = dim_mul(arena, x.outer, pieces_of(arena, x.inner, SCAN_STRIP)), parts = dim_const(1);
    if (may_scan_in_parts(a)) {
        Dim strip = dim_mul(arena, x.length, dim_min(arena, x.inner, dim_const(SCAN_STRIP)));
        Dim wanted = dim_min(arena, dim_div(arena, strip, dim_const(a_task)),
                             dim_div(arena, x.length, dim_const(LEAST_SCANNED_PART)));
        parts = count_up_to(arena, wanted, even_share(arena, MOST_SCANNED_PARTS, strips));
    }
    Dim units = dim_mul(arena, strips, parts),
        is_cut = dim_min(arena, dim_offset(arena, parts, -1), dim_const(1));
    /* Rows go several to a task, unless that would leave too few tasks to share. */
    Dim groups = dim_max(arena, dim_div(arena, units, dim_const(SCAN_ROWS)),
                         dim_min(arena, units, dim_scale(arena, x.inner, 2)));
    Dim tasks = tasks_for(arena, groups, x.elements, a_task);
    Dim cut_lines = dim_mul(arena, is_cut, dim_mul(arena, x.outer, x.inner));
    Buffer *totals = lower_new_buffer(a->l, TJ_INT64, dim_scale(arena, dim_mul(arena, cut_lines, parts), 2));
    PARAMETERS(Scanning, p) = {[AT(Scanning, dtype)] = dim_const(dtype_of(node->inputs[0])),
                               [AT(Scanning, outer)] = x.outer,
                               [AT(Scanning, length)] = x.length,
                               [AT(Scanning, inner)] = x.inner,
                               [AT(Scanning, parts)] = parts,
                               [AT(Scanning, part_length)] = dim_ceil_div(arena, x.length, parts),
                               [AT(Scanning, tasks)] = tasks,
                               [AT(Scanning, totals_only)] = dim_const(true)};
    RoutineLaunch launch = {routines[node->op],
                            {a->inputs, node->input_count},
                            BUFFERS(a->results[0], totals),
                            {p, COUNT_OF(p)},
                            cut_lines,
                            tasks,
                            TASK_CYCLES};
    algorithm_launch(a, &launch);
    p[AT(Scanning, totals_only)] = dim_const(false);
    launch.work = x.elements;
    algorithm_launch(a, &launch);
}

static void launch_compaction(const Algorithm *a) {
    Arena *arena = a->l->arena;
    Dim length = lowered(a->l, a->node->inputs[0])->shape[0],
        room = lowered(a->l, a->node->results[0])->shape[0];
    Dim parts = tasks_for(arena, length, length, MASKED_A_TASK);
    Buffer *counts = lower_new_buffer(a->l, TJ_INT64, dim_const(MOST_TASKS));
    PARAMETERS(Compaction, p) = {[AT(Compaction, length)] = length,
                                 [AT(Compaction, room)] = room,
                                 [AT(Compaction, part_length)] = dim_ceil_div(arena, length, parts)};
    algorithm_launch(a, &(RoutineLaunch){"count_true", BUFFERS(a->inputs[0]), BUFFERS(counts),
                                         (Dims){p, COUNT_OF(p)}, room, dim_offset(arena, parts, -1),
                                         TASK_CYCLES / 4.0});
    algorithm_launch(a, &(RoutineLaunch){"list_true", BUFFERS(a->inputs[0], counts), BUFFERS(a->results[0]),
                                         (Dims){p, COUNT_OF(p)}, room, parts, TASK_CYCLES});
}

static void launch_search(const Algorithm *a) {
    Arena *arena = a->l->arena;
    const Node *node = a->node;
    int axis = rank_of(node->inputs[0]) - 1;
    Lines bounds = lines_along(a->l, node->inputs[0], axis);
    Dims shape = lowered_shape(a->l, node->inputs[1]);
    Dim elements = dim_product(arena, shape), tasks = tasks_for(arena, elements, elements, SEARCHED_A_TASK);
    PARAMETERS(Searching, p) = {[AT(Searching, dtype)] = dim_const(dtype_of(node->inputs[0])),
                                [AT(Searching, passes_equal)] = dim_const(node->attrs->mode == MODE_AT_MOST),
                                [AT(Searching, rows)] = bounds.outer,
                                [AT(Searching, length)] = bounds.length,
                                [AT(Searching, count)] = axis ? shape.at[axis] : elements,
                                [AT(Searching, tasks)] = tasks};
    algorithm_launch(a, &(RoutineLaunch){"search_rows", (Buffers){a->inputs, 2}, BUFFERS(a->results[0]),
                                         (Dims){p, COUNT_OF(p)}, elements, tasks, TASK_CYCLES});
}

static void launch_suppression(const Algorithm *a) {
    Arena *arena = a->l->arena;
    Lines sets = lines_along(a->l, a->node->results[0], 1);
    tj_dtype dtype = dtype_of(a->node->inputs[0]);
    Dim groups = dim_mul(arena, sets.outer, pieces_of(arena, sets.length, GROUP_BOXES));
    Buffers writes =
        BUFFERS(a->results[0], lower_new_buffer(a->l, dtype, dim_scale(arena, groups, GROUP_NUMBERS)),
                lower_new_buffer(a->l, TJ_INT64, sets.outer));
    Dim stage = dim_max(arena, pieces_of(arena, sets.length, MOST_STAGES), dim_const(LEAST_STAGE));
    for (int i = 0; i < MOST_STAGES; i++) {
        Dim first = dim_scale(arena, stage, i),
            end = dim_min(arena, dim_add(arena, first, stage), sets.length);
        Dim boxes = dim_sub(arena, end, first);
        PARAMETERS(Suppressing, p) = {[AT(Suppressing, dtype)] = dim_const(dtype),
                                      [AT(Suppressing, length)] = sets.length,
                                      [AT(Suppressing, first)] = first,
                                      [AT(Suppressing, end)] = end};
        Dim struck = dim_mul(arena, sets.outer, pieces_of(arena, boxes, STRUCK_BOXES));
        if (i > 0)
            algorithm_launch(a, &(RoutineLaunch){"strike_boxes", (Buffers){a->inputs, 4}, writes,
                                                 (Dims){p, COUNT_OF(p)}, boxes, struck,
                                                 CYCLES_A_BOX * STRUCK_BOXES});
        algorithm_launch(a, &(RoutineLaunch){"keep_boxes", (Buffers){a->inputs, 4}, writes,
                                             (Dims){p, COUNT_OF(p)}, boxes, sets.outer,
                                             CYCLES_A_BOX * STRUCK_BOXES});
    }
}

const AlgorithmLauncher cpu_algorithms[OP_COUNT] = {
    [OP_ARGSORT] = launch_sort,
    [OP_CUMSUM] = launch_scan,
    [OP_CUMPROD] = launch_scan,
    [OP_LOGCUMSUMEXP] = launch_scan,
    [OP_CUMARGMAX] = launch_scan,
    [OP_CUMARGMIN] = launch_scan,
    [OP_LINEAR_SCAN] = launch_scan,
    [OP_TRUE_INDICES] = launch_compaction,
    [OP_SEARCH_SORTED] = launch_search,
    [OP_SUPPRESS] = launch_suppression,
    [OP_EIGH] = launch_lapack,
    [OP_SVD] = launch_lapack,
    [OP_LDL] = launch_lapack,
    [OP_LDL_SOLVE] = launch_lapack,
    [OP_TRIANGULAR_SOLVE] = launch_lapack,
    [OP_LU] = launch_lapack,
    [OP_CHOLESKY] = launch_lapack,
    [OP_QR] = launch_lapack,
};
