/* Scans. A step waits for the one before it, so several lines advance together. Floats are carried in
 * float64. Where lines are few, each is cut into parts: one pass finds the totals of the parts, and the next
 * starts each part from the totals before it. */
#include "runtime/kernels/routines.h"

/* Fewer lines side by side than the first make no strip, and keep their carries in registers. Sums, whose
 * steps are the shortest, then go several at a time. */
enum { LEAST_STRIP = 8, FEW_LINES = 3 };

typedef enum ScanKind {
    SCAN_SUM,
    SCAN_PRODUCT,
    SCAN_LOG_SUM,
    SCAN_MAXIMUM,
    SCAN_MINIMUM,
    SCAN_RECURRENCE
} ScanKind;

/* The constants of one copy of the loops. */
typedef struct ScanForm {
    ScanKind kind;
    tj_dtype dtype;
    bool totals_only;
} ScanForm;

typedef struct ScanArrays {
    const void *x, *addends; /* a recurrence has its factors in `x` */
    void *result;
    int64_t *totals;
} ScanArrays;

/* An element, or what several come to. A form uses one of the first two members, and extremes also the third.
 */
typedef struct Carry {
    double real;
    int64_t integer, index;
} Carry;

SPECIALIZED bool scan_finds_indices(ScanForm form) {
    return form.kind == SCAN_MAXIMUM || form.kind == SCAN_MINIMUM;
}

SPECIALIZED Carry scan_start(ScanForm form) {
    switch (form.kind) {
    case SCAN_PRODUCT: return (Carry){1, 1};
    case SCAN_LOG_SUM:
    case SCAN_MAXIMUM: return (Carry){-__builtin_inf(), INT64_MIN};
    case SCAN_MINIMUM: return (Carry){__builtin_inf(), INT64_MAX};
    default: return (Carry){0};
    }
}

static double log_of_sum(double a, double b) {
    if (a == b && __builtin_isinf(a)) return a;
    return (a > b ? a : b) + __builtin_log1p(__builtin_exp(-__builtin_fabs(a - b)));
}

SPECIALIZED Carry scan_join(ScanForm form, Carry a, Carry b) {
    bool is_real = form.dtype != TJ_INT64, is_nan = is_real && b.real != b.real;
    switch (form.kind) {
    case SCAN_SUM: return (Carry){a.real + b.real, (int64_t)((uint64_t)a.integer + (uint64_t)b.integer)};
    case SCAN_PRODUCT: return (Carry){a.real * b.real, (int64_t)((uint64_t)a.integer * (uint64_t)b.integer)};
    case SCAN_LOG_SUM: return (Carry){log_of_sum(a.real, b.real)};
    case SCAN_MAXIMUM: return is_nan || (is_real ? b.real >= a.real : b.integer >= a.integer) ? b : a;
    default: return is_nan || (is_real ? b.real <= a.real : b.integer <= a.integer) ? b : a;
    }
}

SPECIALIZED Carry scan_element(ScanForm form, const void *array, int64_t at, int64_t index) {
    if (form.dtype == TJ_INT64) return (Carry){0, ((const int64_t *)array)[at], index};
    return (Carry){form.dtype == TJ_FLOAT32 ? ((const float *)array)[at] : ((const double *)array)[at], 0,
                   index};
}

/* Takes in the element at `at` in memory, which is number `index` of its line. */
SPECIALIZED Carry scan_step(ScanForm form, ScanArrays arrays, Carry carry, int64_t at, int64_t index) {
    Carry element = scan_element(form, arrays.x, at, index);
    if (form.kind == SCAN_RECURRENCE) {
        double addend = scan_element(form, arrays.addends, at, index).real;
        carry.real = index ? element.real * carry.real + addend : addend;
    } else {
        carry = scan_join(form, carry, element);
    }
    if (form.totals_only) return carry;
    if (scan_finds_indices(form))
        ((int64_t *)arrays.result)[at] = carry.index;
    else if (form.dtype == TJ_INT64)
        ((int64_t *)arrays.result)[at] = carry.integer;
    else if (form.dtype == TJ_FLOAT32)
        ((float *)arrays.result)[at] = (float)carry.real;
    else
        ((double *)arrays.result)[at] = carry.real;
    return carry;
}

/* ---- Parts. A line is numbered among the outer * inner. */

SPECIALIZED Carry scan_begin_part(ScanForm form, const Scanning *s, ScanArrays arrays, int64_t line,
                                  int64_t part) {
    Carry carry = scan_start(form);
    for (int64_t i = 0; !form.totals_only && i < part; i++) {
        const int64_t *words = arrays.totals + 2 * (line * s->parts + i);
        Carry total = {0, words[0], words[1]};
        __builtin_memcpy(&total.real, words, sizeof total.real);
        carry = scan_join(form, carry, total);
    }
    return carry;
}

SPECIALIZED void scan_end_part(ScanForm form, const Scanning *s, ScanArrays arrays, int64_t line,
                               int64_t part, Carry total) {
    if (!form.totals_only) return;
    int64_t *words = arrays.totals + 2 * (line * s->parts + part);
    words[0] = total.integer;
    words[1] = scan_finds_indices(form) ? total.index : 0;
    if (form.dtype != TJ_INT64) __builtin_memcpy(words, &total.real, sizeof total.real);
}

/* ---- The loops */

/* Rows that lie along memory, from `row` on. */
SPECIALIZED void scan_whole_rows(ScanForm form, ScanArrays arrays, int64_t length, int64_t row) {
    Carry carries[SCAN_ROWS];
    for (int lane = 0; lane < SCAN_ROWS; lane++)
        carries[lane] = scan_start(form);
    for (int64_t i = 0; i < length; i++)
        for (int lane = 0; lane < SCAN_ROWS; lane++)
            carries[lane] = scan_step(form, arrays, carries[lane], (row + lane) * length + i, i);
}

/* One part of `count` lines that lie side by side, from `column` on. */
SPECIALIZED void scan_few(ScanForm form, const Scanning *s, ScanArrays arrays, int64_t unit, int64_t column,
                          int count) {
    int64_t inner = s->inner, outer = unit / s->parts, part = unit % s->parts, line = outer * inner + column;
    int64_t first = part * s->part_length, end = min_int(first + s->part_length, s->length);
    Carry carries[FEW_LINES];
    for (int lane = 0; lane < count; lane++)
        carries[lane] = scan_begin_part(form, s, arrays, line + lane, part);
    for (int64_t i = first, at = (outer * s->length + first) * inner + column; i < end; i++, at += inner)
        for (int lane = 0; lane < count; lane++)
            carries[lane] = scan_step(form, arrays, carries[lane], at + lane, i);
    for (int lane = 0; lane < count; lane++)
        scan_end_part(form, s, arrays, line + lane, part, carries[lane]);
}

/* Parts of rows that lie along memory, from number `unit` on. */
SPECIALIZED void scan_parts_of_rows(ScanForm form, const Scanning *s, ScanArrays arrays, int64_t unit) {
    Carry carries[SCAN_ROWS];
    int64_t firsts[SCAN_ROWS], starts[SCAN_ROWS], lengths[SCAN_ROWS], common = s->part_length;
    for (int lane = 0; lane < SCAN_ROWS; lane++) {
        int64_t row = (unit + lane) / s->parts, part = (unit + lane) % s->parts;
        carries[lane] = scan_begin_part(form, s, arrays, row, part);
        firsts[lane] = part * s->part_length;
        starts[lane] = row * s->length + firsts[lane];
        lengths[lane] = min_int(s->part_length, s->length - firsts[lane]);
        common = min_int(common, lengths[lane]);
    }
    for (int64_t i = 0; i < common; i++)
        for (int lane = 0; lane < SCAN_ROWS; lane++)
            carries[lane] = scan_step(form, arrays, carries[lane], starts[lane] + i, firsts[lane] + i);
    for (int lane = 0; lane < SCAN_ROWS; lane++) {
        for (int64_t i = common; i < lengths[lane]; i++)
            carries[lane] = scan_step(form, arrays, carries[lane], starts[lane] + i, firsts[lane] + i);
        scan_end_part(form, s, arrays, (unit + lane) / s->parts, (unit + lane) % s->parts, carries[lane]);
    }
}

/* The carries of a strip, with each member in an array of its own so that the loop over them is vectorised.
 */
typedef struct Strip {
    double reals[SCAN_STRIP];
    int64_t integers[SCAN_STRIP], indices[SCAN_STRIP];
} Strip;

SPECIALIZED Carry strip_carry(ScanForm form, const Strip *strip, int64_t column) {
    bool is_real = form.dtype != TJ_INT64;
    return (Carry){is_real ? strip->reals[column] : 0, is_real ? 0 : strip->integers[column],
                   scan_finds_indices(form) ? strip->indices[column] : 0};
}

SPECIALIZED void strip_set_carry(ScanForm form, Strip *strip, int64_t column, Carry carry) {
    if (form.dtype == TJ_INT64) strip->integers[column] = carry.integer;
    if (form.dtype != TJ_INT64) strip->reals[column] = carry.real;
    if (scan_finds_indices(form)) strip->indices[column] = carry.index;
}

/* One part of a strip of lines that lie side by side. */
SPECIALIZED void scan_strip(ScanForm form, const Scanning *s, ScanArrays arrays, int64_t unit, Strip *strip) {
    int64_t inner = s->inner, strips = ceil_div(inner, SCAN_STRIP), part = unit / strips % s->parts;
    int64_t outer = unit / strips / s->parts, left = unit % strips * SCAN_STRIP;
    int64_t width = min_int(SCAN_STRIP, inner - left), line = outer * inner + left;
    int64_t first = part * s->part_length, end = min_int(first + s->part_length, s->length);
    for (int64_t column = 0; column < width; column++)
        strip_set_carry(form, strip, column, scan_begin_part(form, s, arrays, line + column, part));
    for (int64_t i = first, at = (outer * s->length + first) * inner + left; i < end; i++, at += inner)
        for (int64_t column = 0; column < width; column++)
            strip_set_carry(form, strip, column,
                            scan_step(form, arrays, strip_carry(form, strip, column), at + column, i));
    for (int64_t column = 0; column < width; column++)
        scan_end_part(form, s, arrays, line + column, part, strip_carry(form, strip, column));
}

/* A job is a range of tasks, with room for a strip. */
typedef struct ScanJob {
    const Scanning *s;
    ScanArrays arrays;
    int64_t begin, end;
    Strip *strip;
} ScanJob;

SPECIALIZED void scan_in_form(ScanForm form, ScanJob job) {
    const Scanning *s = job.s;
    int64_t units = s->outer * s->parts * ceil_div(s->inner, SCAN_STRIP);
    int64_t unit = share_start(units, s->tasks, job.begin), end = share_start(units, s->tasks, job.end);
    if (s->inner >= LEAST_STRIP) {
        for (; unit < end; unit++)
            scan_strip(form, s, job.arrays, unit, job.strip);
    } else if (s->inner == 1 && s->parts == 1 && !form.totals_only) {
        for (; unit + SCAN_ROWS <= end; unit += SCAN_ROWS)
            scan_whole_rows(form, job.arrays, s->length, unit);
    } else if (s->inner == 1 && form.kind == SCAN_SUM) {
        for (; unit + SCAN_ROWS <= end; unit += SCAN_ROWS)
            scan_parts_of_rows(form, s, job.arrays, unit);
    }
    for (; unit < end; unit++) {
        int64_t column = 0;
        for (; form.kind == SCAN_SUM && column + FEW_LINES <= s->inner; column += FEW_LINES)
            scan_few(form, s, job.arrays, unit, column, FEW_LINES);
        for (; column < s->inner; column++)
            scan_few(form, s, job.arrays, unit, column, 1);
    }
}

SPECIALIZED void scan_in_dtype(ScanKind kind, tj_dtype dtype, ScanJob job) {
    if (kind != SCAN_PRODUCT && kind != SCAN_RECURRENCE && job.s->totals_only)
        scan_in_form((ScanForm){kind, dtype, true}, job);
    else
        scan_in_form((ScanForm){kind, dtype, false}, job);
}

SPECIALIZED int scan_tasks(ScanKind kind, void *const *buffers, const int64_t *parameters, int64_t begin,
                           int64_t end) {
    Strip strip;
    int last_operand = kind == SCAN_RECURRENCE;
    ScanArrays arrays = {buffers[0], buffers[last_operand], buffers[last_operand + 1],
                         buffers[last_operand + 2]};
    ScanJob job = {(const Scanning *)parameters, arrays, begin, end, &strip};
    if (job.s->dtype == TJ_FLOAT32)
        scan_in_dtype(kind, TJ_FLOAT32, job);
    else if (job.s->dtype == TJ_FLOAT64)
        scan_in_dtype(kind, TJ_FLOAT64, job);
    else if (kind != SCAN_LOG_SUM && kind != SCAN_RECURRENCE)
        scan_in_dtype(kind, TJ_INT64, job);
    return 0;
}

DEFINE_ROUTINE(scan_sums) {
    return scan_tasks(SCAN_SUM, buffers, parameters, begin, end);
}

DEFINE_ROUTINE(scan_products) {
    return scan_tasks(SCAN_PRODUCT, buffers, parameters, begin, end);
}

DEFINE_ROUTINE(scan_log_sums) {
    return scan_tasks(SCAN_LOG_SUM, buffers, parameters, begin, end);
}

DEFINE_ROUTINE(scan_maxima) {
    return scan_tasks(SCAN_MAXIMUM, buffers, parameters, begin, end);
}

DEFINE_ROUTINE(scan_minima) {
    return scan_tasks(SCAN_MINIMUM, buffers, parameters, begin, end);
}

DEFINE_ROUTINE(scan_recurrence) {
    return scan_tasks(SCAN_RECURRENCE, buffers, parameters, begin, end);
}
