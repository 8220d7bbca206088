"""Losses, in each reduction."""

from entries import SINGLE, op
from inputs import Among, Given, Index, Positive, T, Unit, W

CLASSES, LABELS = Index(5, 7), Positive(5, grad=False)

for reduction in ("none", "mean", "sum"):
    how, c = f"reduction='{reduction}'", f".reduction = TJ_REDUCE_{reduction.upper()}"
    for name in ("mse_loss", "l1_loss"):
        op(f"F.{name}(x, t, {how})", f"tj_{name}(x, t, {c})", x=T(5, 7), t=T(5, 7))
    op(f"F.smooth_l1_loss(x, t, {how}, beta=$beta)", beta=(0.0, 2.0), x=T(5, 7), t=W(5, 7))
    op(f"F.huber_loss(x, t, {how}, delta=2.0)", x=T(5, 7), t=W(5, 7))
    op(f"F.kl_div(x, t, {how})", x=T(5, 7), t=Unit(5, 7))
    for name, x in dict(binary_cross_entropy=Unit(5, 7), binary_cross_entropy_with_logits=T(5, 7)).items():
        op(f"F.{name}(x, t, {how})", f"tj_{name}(x, t, {c})", x=x, t=Unit(5, 7))
    for name, onnx in dict(nll_loss="NegativeLogLikelihoodLoss", cross_entropy="SoftmaxCrossEntropyLoss").items():
        op(f"F.{name}(x, t, {how})", f"tj_{name}(x, t, {c})", f"{onnx}(x, t, {how})", x=T(7, 5), t=CLASSES)
        op(
            f"F.{name}(x, t, w, ignore_index=2, {how})",
            f"tj_{name}(x, t, .weight = w, .ignore_index = TJ_OPERAND(2), {c})",
            f"{onnx}(x, t, w, ignore_index=2, {how})",
            x=T(3, 5, 4),
            t=Index(5, 3, 4),
            w=LABELS,
        )
    op(f"F.cross_entropy(x, t, w, ignore_index=2, label_smoothing=0.25, {how})", x=T(7, 5), t=CLASSES, w=LABELS)
    op(f"F.cross_entropy(x, t, w, label_smoothing=0.25, {how})", x=T(7, 5), t=Unit(7, 5), w=LABELS)

for name in ("nll_loss", "cross_entropy"):
    for classes in ([-100, -100], [-100, 1], [-1, 0], [5, 0]):
        t = Given(classes, Index(1).dtype)
        op(f"F.{name}(x, t)", f"tj_{name}(x, t)", x=W(2, 5), t=t, dtypes=SINGLE, scenes="plain")
    op(f"F.{name}(x, t)", x=T(5), t=Index(5))
op("F.cross_entropy(x, t)", "tj_cross_entropy(x, t)", x=T(3, 3001), t=Index(3001, 3))
op("F.mse_loss(x, t)", "tj_mse_loss(x, t)", x=T(70001), t=W(70001), scenes="plain constant")
op("F.binary_cross_entropy(x, t, w)", "tj_binary_cross_entropy(x, t, .weight = w)", x=Unit(3, 5), t=Unit(3, 5), w=LABELS)
op("F.binary_cross_entropy(x, t)", "tj_binary_cross_entropy(x, t)", x=Given([1.5]), t=Unit(1), dtypes=SINGLE)
op("F.binary_cross_entropy_with_logits(x, t, w, reduction='none', pos_weight=p)", x=T(3, 5), t=Unit(3, 5), w=LABELS, p=LABELS)
# PyTorch's exponential overflows on large margins, even in float64.
op("torch.soft_margin_loss(x, t, $how)", how=(0, 1, 2), x=T(35), t=Among([-1, 1], 35), scenes="- constant offset huge")
op("F.kl_div(x, t, reduction='batchmean', log_target=True)", x=T(5, 7), t=W(5, 7))
op("torch.poisson_nll_loss(x, t, True, $full, 1e-8, 0)", full=(False, True), x=T(35), t=Among([0, 0.5, 1, 2, 30], 35))
op("torch.poisson_nll_loss(x, t, False, False, 1e-3, 1)", x=Unit(35), t=Among([0, 1, 2, 30], 35))
op(
    "torch.cross_entropy_loss(x, t), torch.nll_loss_nd(x, t), torch.nll_loss2d(x[..., None, None], t[:, None, None])",
    x=W(7, 5),
    t=CLASSES,
    dtypes=SINGLE,
)
