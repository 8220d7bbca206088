"""Losses, in each reduction."""

from functools import partial
from math import nan

import entries
import torch
from entries import FLOATS, SINGLE
from inputs import Among, Given, Index, Mask, Positive, T, Unit, W

op = partial(entries.op, nan_gradients=True)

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
COUNTS = dict(x=T(35), t=Among([0, 0.5, 1, 2, 30], 35))
op("torch.poisson_nll_loss(x, t, True, False, 1e-8, 0)", **COUNTS)
# Up to a target of one the slope is -x. At zero, PyTorch's is NaN from the term that it leaves out there.
op("torch.poisson_nll_loss(x, t, True, True, 1e-8, 0)", **COUNTS, nan_gradients=False)
op("torch.poisson_nll_loss(x, t, False, False, 1e-3, 1)", x=Unit(35), t=Among([0, 1, 2, 30], 35))
op(
    "torch.cross_entropy_loss(x, t), torch.nll_loss_nd(x, t), torch.nll_loss2d(x[..., None, None], t[:, None, None])",
    x=W(7, 5),
    t=CLASSES,
    dtypes=SINGLE,
)

# ---- With a margin

SIGNS = Among([-1, 1], 5, grad=False)
LISTED = Given([[3, 0, -1, 1], [-1, 2, 2, 2], [0, 1, 2, 3], [2, 2, -1, 0]], torch.int64)
for reduction, dtypes in dict(none=FLOATS[:2], mean=SINGLE).items():
    how = f"reduction='{reduction}'"
    op(f"F.margin_ranking_loss(x, y, t, 0.5, {how})", x=T(5), y=W(5), t=SIGNS, dtypes=dtypes)
    op(f"F.hinge_embedding_loss(x, t, 2.0, {how})", x=T(3, 5), t=Among([-1, 0, 1], 5, grad=False), dtypes=dtypes)
    op(f"F.cosine_embedding_loss(x, y, t, 0.1, {how})", x=T(5, 7), y=W(5, 7), t=SIGNS, dtypes=dtypes)
    op(f"F.triplet_margin_loss(x, y, z, 2.0, swap=True, {how})", x=T(5, 7), y=W(5, 7), z=W(5, 7), dtypes=dtypes)
    op(f"F.multi_margin_loss(x, t, $p, 0.5, w, {how})", p=(1, 2), x=T(7, 5), t=CLASSES, w=LABELS, dtypes=SINGLE)
    op(f"F.multilabel_margin_loss(x, t, {how})", x=T(4, 4), t=LISTED, dtypes=SINGLE)
PLAIN = dict(dtypes=SINGLE, scenes="plain")
op("F.multi_margin_loss(x, t, reduction='none'), F.soft_margin_loss(x, x.sign(), reduction='sum')", x=T(5), t=Index(5), **PLAIN)
op("F.multilabel_soft_margin_loss(x, t, w), F.poisson_nll_loss(x, t), F.softmin(x, 1)", x=T(3, 5), t=Unit(3, 5), w=LABELS, **PLAIN)
op("F.multi_margin_loss(x, t)", x=T(1, 5), t=Given([5], torch.int64), **PLAIN)
op("torch.multilabel_margin_loss_forward(x, t, 0)", x=T(3), t=Given([2, -1, 0], torch.int64), **PLAIN)
op("F.multilabel_margin_loss(x, t)", x=T(3), t=Given([3, -1, 0], torch.int64), **PLAIN)

# ---- CTC. The second target is empty, and the third too long for its frames.

LENGTHS = dict(frames=Given([9, 5, 3, 8], torch.int64), labels=Given([3, 0, 3, 2], torch.int64), dtypes=SINGLE)
ROWS = Given([[1, 1, 2], [-1, -1, -1], [3, 3, 1], [2, 3, 99]], torch.int64)
JOINED = Given([1, 1, 2, 0, 0, 1, 2, 0], torch.int64)
SPELLED = "F.ctc_loss(x.log_softmax(2), t, frames, labels, reduction='none')"
op(SPELLED, x=T(9, 4, 4), t=ROWS, scenes="plain ties nan", **LENGTHS)
# The slope of a class that is all but certain is a difference of ones, which is noise.
op(SPELLED, x=T(9, 4, 4), t=ROWS, scenes="wide", nan_gradients=False, **LENGTHS)
# A class of probability zero has a slope of zero, where PyTorch's formula divides zero by zero.
for scenes in ("plain zeros", "masked"):
    op(
        "F.ctc_loss(x, t, frames, labels, 3, zero_infinity=True)",
        x=T(9, 4, 4),
        t=JOINED,
        scenes=scenes,
        nan_gradients=scenes != "masked",
        **LENGTHS,
    )
# No path starts with the second label.
UNREAD = Given([[-1, nan, -2], [-1, -2, -0.5], [-3, -1, -1]])
op("F.ctc_loss(x, t, [3], [2])", x=UNREAD, t=Given([2, 1], torch.int64), **PLAIN)
op(
    "F.ctc_loss(x, t, [$frames], [$labels], reduction='sum')",
    frames=(6, 7),
    labels=(2, 3),
    x=T(6, 3),
    t=Given([2, 1], torch.int64),
    **PLAIN,
)

# ---- The ops of backward passes

op(
    "torch._softmax_backward_data(g, x, 1, x.dtype), torch._log_softmax_backward_data(g, x, 0, x.dtype)",
    g=T(3, 5),
    x=W(3, 5),
    dtypes=SINGLE,
)
op("torch.native_dropout_backward(x, m, 1.25)", x=T(9), m=Mask(9), dtypes=SINGLE)
op(
    "i = torch.max_pool2d_with_indices(x, [2, 2], [1, 1])[1]; "
    "return torch.max_pool2d_with_indices_backward(g, x, [2, 2], [1, 1], [0, 0], [1, 1], False, i)",
    x=W(2, 3, 4),
    g=T(2, 2, 3),
    dtypes=SINGLE,
)
