/* The losses. Each takes PyTorch's number for the reduction, then the input and the target. */
#include "ir/library/checks.h"
#include "ir/library/losses.h"
#include "script/aten/formulas.h"
#include "tracer/ops/table.h"

static LossReduction as_reduction(Evaluation *eval, Builder *b, Item item) {
    static const LossReduction reductions[] = {LOSS_NONE, LOSS_MEAN, LOSS_SUM};
    int64_t code = as_int(eval, item);
    bool known = code >= 0 && code < COUNT_OF(reductions);
    require(b, known, "%lld is not a reduction", (long long)code);
    return known ? reductions[code] : LOSS_NONE;
}

/* The input, the target, and the `extras` tensors or numbers that follow them. */
static WideValues read_loss(Evaluation *eval, const Item *at, int extras, Domain domain) {
    tj_dtype dtype = domain_dtype(domain, promoted_dtype(ITEMS(at[1], at[2])));
    return as_wide_values(eval, OP_BINARY_CROSS_ENTROPY, at + 1, 2 + extras, dtype);
}

static Value *reduced(Evaluation *eval, Builder *b, const Item *at, Value *losses, tj_dtype dtype) {
    return build_reduced_loss(b, losses, NULL, as_reduction(eval, b, at[0]), dtype);
}

FORMULA(mse_loss) {
    WideValues x = read_loss(eval, at, 0, DOMAIN_WIDE);
    return reduced(eval, b, at, build_squared_error(b, x.at[0], x.at[1]), x.dtype);
}

FORMULA(l1_loss) {
    WideValues x = read_loss(eval, at, 0, as_int(eval, at[0]) ? DOMAIN_WIDE : DOMAIN_SAME);
    return reduced(eval, b, at, build_absolute_error(b, x.at[0], x.at[1]), x.dtype);
}

/* (..., delta) */
FORMULA(huber_loss) {
    WideValues x = read_loss(eval, at, 1, DOMAIN_FLOAT);
    return reduced(eval, b, at, build_huber_error(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

/* (..., beta) */
FORMULA(smooth_l1_loss) {
    WideValues x = read_loss(eval, at, 1, DOMAIN_FLOAT);
    return reduced(eval, b, at, build_smooth_l1_error(b, x.at[0], x.at[1], x.at[2]), x.dtype);
}

FORMULA(soft_margin_loss) {
    WideValues x = read_loss(eval, at, 0, DOMAIN_FLOAT);
    return reduced(eval, b, at, build_soft_margin_loss(b, x.at[0], x.at[1]), x.dtype);
}

/* (..., log_target) */
FORMULA(kl_div) {
    WideValues x = read_loss(eval, at, 0, DOMAIN_FLOAT);
    return reduced(eval, b, at, build_kl_divergence(b, x.at[0], x.at[1], as_bool(eval, at[3])), x.dtype);
}

/* (..., eps or None, full) */
FORMULA(poisson_nll_loss) {
    WideValues x = read_loss(eval, at, 1, DOMAIN_FLOAT);
    return reduced(eval, b, at, build_poisson_loss(b, x.at[0], x.at[1], x.at[2], as_bool(eval, at[4])),
                   x.dtype);
}

/* (..., weight) */
FORMULA(binary_cross_entropy) {
    WideValues x = read_loss(eval, at, 1, DOMAIN_FLOAT);
    Value *losses = build_binary_cross_entropy(b, x.at[0], build_matching_target(b, x.at[1], x.at[0]));
    return build_reduced_loss(b, losses, x.at[2], as_reduction(eval, b, at[0]), x.dtype);
}

/* (..., weight, pos_weight) */
FORMULA(binary_cross_entropy_with_logits) {
    WideValues x = read_loss(eval, at, 2, DOMAIN_FLOAT);
    Value *losses = build_logistic_loss(b, x.at[0], build_matching_target(b, x.at[1], x.at[0]), x.at[3]);
    return build_reduced_loss(b, losses, x.at[2], as_reduction(eval, b, at[0]), x.dtype);
}

/* (..., weight, ignore_index) */
static Value *class_loss(Evaluation *eval, Builder *b, Op op, const Item *at, Item smoothing) {
    Value *scores = as_value(eval, at[1]), *target = as_value(eval, at[2]);
    Values all = VALUES(scores, target, as_value(eval, at[3]));
    all = tracer_operands(eval->context, op, NULL, all);
    ClassLoss loss = {all.at[2], as_reduction(eval, b, at[0]), as_int(eval, at[4])};
    loss.smoothing = as_value_of(eval, smoothing, dtype_widened(dtype_of(scores)));
    if (op == OP_CROSS_ENTROPY && holds_floats(target))
        return build_soft_cross_entropy(b, all.at[0], all.at[1], &loss);
    return build_class_loss(b, op, all.at[0], target, &loss);
}

FORMULA(nll_loss) {
    return class_loss(eval, b, OP_NLL_LOSS, at, NONE_ITEM);
}

/* (..., weight, ignore_index, label_smoothing or None) */
FORMULA(cross_entropy) {
    return class_loss(eval, b, OP_CROSS_ENTROPY, at, at[5]);
}

const Formula loss_formulas[] = {
    {"_mse_loss", mse_loss, 3},
    {"_l1_loss", l1_loss, 3},
    {"_huber_loss", huber_loss, 4},
    {"_smooth_l1_loss", smooth_l1_loss, 4},
    {"_soft_margin_loss", soft_margin_loss, 3},
    {"_kl_div", kl_div, 4},
    {"_poisson_nll_loss", poisson_nll_loss, 5},
    {"_binary_cross_entropy", binary_cross_entropy, 4},
    {"_binary_cross_entropy_with_logits", binary_cross_entropy_with_logits, 5},
    {"_nll_loss", nll_loss, 5},
    {"_cross_entropy", cross_entropy, 6},
    {0},
};
