/* TfIdfVectorizer on integer tokens. */
#include "serialize/onnx/import/site.h"

#include "ir/library/indexing.h"
#include "ir/library/ngrams.h"

/* [rows, n-grams of this length]. Zeros for a length that is not asked for. */
static Value *count_grams(Site *s, Value *rows, Ints grams, int length) {
    if (!site_require(s, grams.count % length == 0,
                      "the pool's %d tokens for n-grams of %d make no whole number of them", grams.count,
                      length))
        return NULL;
    if (length < attribute_count(s, "min_gram_length") || length > attribute_count(s, "max_gram_length"))
        return build_full(s->b, TJ_FLOAT32, DIMS(dim_of(rows, 0), dim_const(grams.count / length)), 0);
    return build_ngram_counts(s->b, rows, grams, length, attribute_int(s, "max_skip_count", 0));
}

static Value *list_attribute(Site *s, const char *name) {
    return require_attribute(s, name) ? build_flatten(s->b, build_constant(s->b, attribute_array(s, name)))
                                      : NULL;
}

/* [rows, n-grams], in the order of the pool. */
static Value *count_pool(Site *s, Value *rows) {
    if (!require_attribute(s, "pool_int64s")) return NULL;
    Ints starts = attribute_ints(s, "ngram_counts"), pool = attribute_ints(s, "pool_int64s");
    Value **parts = ARENA_NEW(s->arena, Value *, starts.count);
    for (int i = 0; i < starts.count && site_ok(s); i++) {
        int64_t start = starts.at[i], end = i + 1 < starts.count ? starts.at[i + 1] : pool.count;
        if (!site_require(s, start >= 0 && start <= end && end <= pool.count,
                          "ngram_counts must rise within the pool"))
            break;
        parts[i] =
            count_grams(s, rows, (Ints){start < end ? pool.at + start : NULL, (int)(end - start)}, i + 1);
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
    require_length(b, "ngram_indexes", columns.count, (int)dim_of(counts, 1).constant);
    Scatter sums = {list_attribute(s, "ngram_indexes"), counts, 1, COMBINE_ADD, .no_wrap = true};
    Value *y = build_scatter_slices(b, zeros, sums);
    if (mode == IDF) y = build_with(b, OP_MIN, y, 1);
    if (mode != TF && find_attribute(s, "weights")) {
        Value *weights = list_attribute(s, "weights");
        require_shape(b, "the list of weights", weights, DIMS(dim_of(y, 1)));
        y = build_mul(b, y, weights);
    }
    return rank_of(x) == 1 ? build_squeeze(b, y, 0) : y;
}
