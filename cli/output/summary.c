/* Summaries of tensors, and the likeliest classes of a classifier's output. */
#include "cli/output/summary.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum { ELEMENTS_SHOWN = 8, ROWS_SHOWN = 8 };

typedef struct Statistics {
    double least, most, mean; /* of the elements that are not NaN */
    int64_t nan_count;
} Statistics;

static Statistics measure(const double *values, int64_t count) {
    Statistics statistics = {NAN, NAN};
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        statistics.least = fmin(statistics.least, values[i]);
        statistics.most = fmax(statistics.most, values[i]);
        if (isnan(values[i]))
            statistics.nan_count++;
        else
            sum += values[i];
    }
    statistics.mean = sum / (double)(count - statistics.nan_count);
    return statistics;
}

/* A 64-bit integer is shown from its own bits, since a double would round it. */
static const char *element_text(tj_tensor *x, const double *values, int64_t index) {
    tj_dtype dtype = tj_dtype_of(x);
    if (dtype == TJ_INT64) return formatted("%" PRId64, ((const int64_t *)tj_data(x))[index]);
    if (dtype == TJ_UINT64) return formatted("%" PRIu64, ((const uint64_t *)tj_data(x))[index]);
    if (is_complex(dtype)) return formatted("%.6g%+.6gj", values[2 * index], values[2 * index + 1]);
    return formatted(is_integer(dtype) ? "%.0f" : "%.6g", values[index]);
}

/* The statistics of a complex tensor are of all its parts, which JSON lists in turn. */
bool summarize(tj_tensor *x, JsonValue *json) {
    int64_t count = tj_element_count(x);
    int parts = is_complex(tj_dtype_of(x)) ? 2 : 1;
    const double *values = tj_data(tj_cast(parts == 2 ? tj_view_as_real(x) : x, TJ_FLOAT64));
    if (tj_context_error(tj_context_of(x))) return false;
    Statistics statistics = measure(values, parts * count);
    int shown = count < ELEMENTS_SHOWN ? (int)count : ELEMENTS_SHOWN;
    if (json) {
        JsonValue *object = json_append_tensor(json, x);
        json_add_number(object, "min", statistics.least);
        json_add_number(object, "mean", statistics.mean);
        json_add_number(object, "max", statistics.most);
        json_add_number(object, "nan_count", (double)statistics.nan_count);
        JsonValue *first = json_add_array(object, "first");
        for (int i = 0; i < parts * shown; i++)
            json_add_number(first, NULL, values[i]);
        return true;
    }
    printf("%s: %s", printable(tj_name(x) ? tj_name(x) : "output"), type_text(x));
    if (parts * count - statistics.nan_count > 1)
        printf(", min %.6g, mean %.6g, max %.6g", statistics.least, statistics.mean, statistics.most);
    if (statistics.nan_count) printf(", %" PRId64 " NaN", statistics.nan_count);
    for (int i = 0; i < shown; i++)
        printf("%s%s", i ? " " : "\n  ", element_text(x, values, i));
    puts(count > shown ? " ..." : "");
    return true;
}

/* As [rows, classes]. Scores that are not probabilities already go through a softmax. */
static tj_tensor *probabilities(tj_tensor *scores) {
    int rank = tj_rank(scores);
    while (rank > 2 && tj_size(scores, rank - 1) == 1)
        rank--;
    if (rank == 0 || tj_element_count(scores) == 0 || is_integer(tj_dtype_of(scores)))
        return tj_fail_at(NULL, tj_context_of(scores), TJ_ERROR_ARGUMENT,
                          "the first output is %s, not scores of classes", type_text(scores));
    tj_tensor *x = tj_reshape(tj_cast(scores, TJ_FLOAT64), TJ_LIST(-1, tj_size(scores, rank - 1)));
    double off_one = tj_number(tj_amax(tj_abs(tj_sub(tj_sum(x, .axes = TJ_LIST(1)), 1))));
    return tj_number(tj_amin(x)) >= 0 && off_one < 0.01 ? x : tj_softmax(x, 1);
}

static void report_class(int64_t index, double probability, const char *label, JsonValue *json) {
    if (!json) {
        printf("  %6.2f%%  %5" PRId64 "%s%s\n", 100 * probability, index, label ? "  " : "",
               label ? printable(label) : "");
        return;
    }
    JsonValue *object = json_add_object(json, NULL);
    json_add_number(object, "class", (double)index);
    json_add_number(object, "probability", probability);
    if (label) json_add_text(object, "label", label);
}

bool rank_classes(tj_tensor *scores, int64_t top, Words labels, const char *labels_path, JsonValue *json) {
    tj_tensor *x = probabilities(scores);
    if (!x) return false;
    int64_t rows = tj_size(x, 0), classes = tj_size(x, 1);
    if (labels_path && labels.count != classes)
        return fail("%s: names %d classes, but the model has %" PRId64, labels_path, labels.count, classes);
    if (top > classes) top = classes;
    tj_tensor *best = tj_topk(x, top, 1);
    const double *chances = tj_data(tj_item(best, 0));
    const int64_t *indices = tj_data(tj_item(best, 1));
    if (!chances || !indices) return false;

    for (int64_t row = 0; row < rows && (json || row < ROWS_SHOWN); row++) {
        JsonValue *list = json_add_array(json, NULL);
        if (!json)
            puts(rows > 1 ? formatted("likeliest classes of row %" PRId64 ":", row) : "likeliest classes:");
        for (int64_t i = row * top; i < (row + 1) * top; i++)
            report_class(indices[i], chances[i], labels_path ? labels.items[indices[i]] : NULL, list);
    }
    if (!json && rows > ROWS_SHOWN)
        printf("and %" PRId64 " more rows, which --json gives\n", rows - ROWS_SHOWN);
    return true;
}
