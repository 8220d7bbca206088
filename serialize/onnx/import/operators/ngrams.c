/* TfIdfVectorizer on integer tokens: every window of a row is compared with every n-gram of the pool. */
#include "serialize/onnx/import/site.h"

enum { MOST_SKIPS = 1024 };

/* How often each of `grams` [count, length] stands in each of `rows`, with its tokens `distance` apart. */
static Value *count_matches(Site *s, Value *rows, Value *grams, int64_t distance) {
    Builder *b = s->b;
    int64_t length = dim_of(grams, 1).constant;
    Dim starts =
        dim_max(s->arena, dim_offset(s->arena, dim_of(rows, 1), -(length - 1) * distance), dim_const(0));
    Value *within = build_with(b, OP_MUL, build_iota(b, dim_const(length)), (double)distance);
    Value *windows = build_take(b, rows, build_add(b, build_iota_along(b, starts, 0, 3), within), 1);
    Value *matches =
        build_reduce(b, OP_REDUCE_MIN, build_binary(b, OP_EQUAL, windows, grams), INTS(3), false);
    return build_reduce(b, OP_REDUCE_SUM, build_cast(b, matches, TJ_FLOAT32), INTS(1), false);
}

/* [rows, n-grams of this length]. Zeros for a length that is not asked for. */
static Value *count_grams(Site *s, Value *rows, Value *grams) {
    int64_t length = dim_of(grams, 1).constant, skips = attribute_int(s, "max_skip_count", 0);
    Value *counts = build_full(s->b, TJ_FLOAT32, DIMS(dim_of(rows, 0), dim_of(grams, 0)), 0);
    if (length < attribute_count(s, "min_gram_length") || length > attribute_count(s, "max_gram_length"))
        return counts;
    site_require(s, skips >= 0 && skips <= MOST_SKIPS, "max_skip_count must lie between 0 and %d",
                 MOST_SKIPS);
    for (int64_t skip = 0; skip <= (length > 1 ? skips : 0) && site_ok(s); skip++)
        counts = build_add(s->b, counts, count_matches(s, rows, grams, skip + 1));
    return counts;
}

static Value *list_attribute(Site *s, const char *name) {
    return require_attribute(s, name) ? build_flatten(s->b, build_constant(s->b, attribute_array(s, name)))
                                      : NULL;
}

/* [rows, n-grams], in the order of the pool. */
static Value *count_pool(Site *s, Value *rows) {
    Ints starts = attribute_ints(s, "ngram_counts");
    Value *pool = list_attribute(s, "pool_int64s"), **parts = ARENA_NEW(s->arena, Value *, starts.count);
    for (int i = 0; i < starts.count && site_ok(s); i++) {
        int64_t end = i + 1 < starts.count ? starts.at[i + 1] : dim_of(pool, 0).constant;
        if (!site_require(s, starts.at[i] >= 0 && starts.at[i] <= end, "ngram_counts must rise")) break;
        Value *tokens = build_narrow(s->b, pool, 0, dim_const(starts.at[i]), dim_const(end - starts.at[i]));
        Value *grams =
            build_reshape(s->b, tokens, DIMS(dim_const((end - starts.at[i]) / (i + 1)), dim_const(i + 1)));
        parts[i] = count_grams(s, rows, grams);
    }
    return site_ok(s) ? build_concat(s->b, (Values){parts, starts.count}, 1) : NULL;
}

Value *translate_tf_idf(Site *s) {
    enum { TF, IDF };
    Builder *b = s->b;
    Value *x = operand(s, 0);
    int mode = attribute_choice(s, "mode", CHOICES("TF", "IDF", "TFIDF"));
    if (!require_rank(b, "the input", x, 1, 2)) return NULL;
    Value *counts = count_pool(s, build_leading_axes(b, build_cast(b, x, TJ_INT64), 2));

    Ints columns = attribute_ints(s, "ngram_indexes");
    int64_t last = 0;
    for (int i = 0; i < columns.count; i++)
        last = max_int(last, columns.at[i]);
    Value *zeros =
        build_full(b, TJ_FLOAT32, DIMS(dim_of(counts, 0), dim_offset(s->arena, dim_const(last), 1)), 0);
    Value *places = build_broadcast(b, list_attribute(s, "ngram_indexes"), dims_of(counts));
    Value *y = build(b, OP_SCATTER, VALUES(zeros, places, counts), &(Attrs){.axis = 1, .mode = "add"});
    if (mode == IDF) y = build_with(b, OP_MIN, y, 1);
    if (mode != TF && find_attribute(s, "weights")) y = build_mul(b, y, list_attribute(s, "weights"));
    return rank_of(x) == 1 ? build_squeeze(b, y, 0) : y;
}
