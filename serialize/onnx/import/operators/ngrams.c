/* TfIdfVectorizer on integer tokens. */
#include "serialize/onnx/import/site.h"

#include "ir/library/indexing.h"
#include "ir/library/selection.h"

/* [rows, n-grams of this length]. Zeros for a length that is not asked for. */
static Value *count_grams(Site *s, Value *rows, Value *grams) {
    int64_t length = dim_of(grams, 1).constant;
    if (length < attribute_count(s, "min_gram_length") || length > attribute_count(s, "max_gram_length"))
        return build_full(s->b, TJ_FLOAT32, DIMS(dim_of(rows, 0), dim_of(grams, 0)), 0);
    return build_ngram_counts(s->b, rows, grams, attribute_int(s, "max_skip_count", 0));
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
