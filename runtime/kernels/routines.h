/* Routines: the CPU's kernels for algorithms that are no loop nests, written in C. A program launches one as
 * it does a generated kernel, and the sizes that it is given are its parameters. They are freestanding and
 * allocate nothing, so an ahead-of-time object can carry them. No result depends on which thread does a task.
 */
#pragma once

#include "runtime/program/tasks.h"

#include <tracejit/base.h>

/* A KernelFunction. Its parameters are one of the structs below, whose members are all int64. */
#define DEFINE_ROUTINE(name)                                                                        \
    int routine_##name(void *const *buffers, const int64_t *parameters, int64_t begin, int64_t end, \
                       const LibraryFunction *library __attribute__((unused)))

#define ROUTINE(name) DEFINE_ROUTINE(name);
#include "runtime/kernels/routines.def"
#undef ROUTINE

/* For a function whose callers give it constants, so that each gets a copy without the tests of those. */
#define SPECIALIZED static inline __attribute__((always_inline))

/* The first of `units` that a task does, when `tasks` share them evenly. */
static inline int64_t share_start(int64_t units, int64_t tasks, int64_t task) {
    return task * (units / tasks) + min_int(task, units % tasks);
}

/* ---- sort.c: the first `kept` indices of each row's order. A row is cut into `parts`.
 *
 * sort_parts(x; order, items, spare) sorts each part into a run of at most `kept` items. Each task has
 * `capacity` items of the last two buffers. With several parts, each is a task and its run stays in `items`.
 * merge_parts(items; order, merged) has a task for each part, and joins pairs of runs that each come from
 * `span` parts. Whichever routine is left with one run writes the order. */
typedef struct Sorting {
    int64_t dtype; /* float32, int32, float64 or int64. An item takes twice the bytes of an element. */
    int64_t falling, rows, length, kept;
    int64_t parts, part_length, capacity, tasks, span;
} Sorting;

/* The capacity is the length of a part, or at least `kept` times the first plus the second. */
enum { SORT_ROOM = 4, SORT_SLACK = 64 };

/* ---- scan.c: along the middle axis of [outer, length, inner], which is cut into `parts`.
 *
 * scan_*(x, [second operand]; result, totals). With several parts, it first runs with `totals_only`, which
 * gives two words for each part of each line. Products and recurrences take only one part. */
typedef struct Scanning {
    int64_t dtype; /* float32, float64 or int64 */
    int64_t outer, length, inner;
    int64_t parts, part_length, tasks, totals_only;
} Scanning;

/* The lines that advance together: neighbours in memory, or where `inner` is one, rows or parts of rows. */
enum { SCAN_STRIP = 256, SCAN_ROWS = 4 };

/* ---- search.c
 *
 * count_true(mask; counts) and list_true(mask, counts; indices) have a task for each part. The second needs
 * the counts of all parts but the last. */
typedef struct Compaction {
    int64_t length, room, part_length;
} Compaction;

/* search_rows(bounds [rows, length], x [rows, count]; indices) */
typedef struct Searching {
    int64_t dtype; /* float32, float64 or int64 */
    int64_t passes_equal, rows, length, count, tasks;
} Searching;

/* ---- suppress.c: one stage of suppression, for the boxes from `first` up to `end` of each set.
 *
 * Both take (boxes, candidates, most overlap, most boxes; kept, groups, counts). `groups` holds the boxes
 * that have been kept. strike_boxes drops the stage's boxes that overlap one of those, and has a task for
 * each STRUCK_BOXES. keep_boxes then goes through the rest in order, and has a task for each set. The first
 * stage has nothing to strike. */
typedef struct Suppressing {
    int64_t dtype; /* float32 or float64 */
    int64_t length, first, end;
} Suppressing;

enum { STRUCK_BOXES = 64, GROUP_BOXES = 16, GROUP_NUMBERS = 5 * GROUP_BOXES };
