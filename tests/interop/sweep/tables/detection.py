"""ONNX's operators for detectors, against torchvision's."""

from functools import partial

import entries
import torch
from inputs import Distinct, Given, Index, Input, Positive, T, W

op = partial(entries.op, script=False, traced=False, dtypes=entries.SINGLE)

X = T(2, 2, 7, 9)
FINITE = "- masked blind inf nan"  # a tap of weight zero may or may not be read
# Inside, over the edge, smaller than a pixel, and without area.
BOXES = Given([[1, 2, 12.5, 9.25], [-5, -3, 25, 8], [3.25, 3.25, 3.75, 4], [4, 4, 4, 4]], grad=False)

for aligned, mode in {True: "half_pixel", False: "output_half_pixel"}.items():
    op(
        f"torchvision.ops.roi_align(x, torch.cat([i[:, None], boxes], 1), [2, 3], 0.5, $ratio, {aligned})",
        onnx="RoiAlign(x, boxes, i, output_height=2, output_width=3, spatial_scale=0.5, sampling_ratio=$ratio, "
        f"coordinate_transformation_mode='{mode}')",
        ratio=(0, 2),
        x=X,
        boxes=BOXES,
        i=Index(2, 4),
        scenes=FINITE,
    )
op(
    "torchvision.ops.roi_pool(x, boxes, [2, 3], 0.5)",
    onnx="MaxRoiPool(x, boxes, pooled_shape=[2, 3], spatial_scale=0.5)",
    x=X,
    boxes=Given([[0, 1, 2, 12, 9], [1, -6, -4, 25, 8], [1, 4, 4, 4, 4]], grad=False),
)
op(
    "torchvision.ops.deform_conv2d(x, offsets, w, b, padding=(1, 0), mask=k)",
    onnx="DeformConv(x, w, offsets, b, k, pads=[1, 0, 1, 0])",
    x=T(1, 2, 4, 5),
    w=W(3, 2, 2, 2),
    offsets=W(1, 8, 5, 4),
    b=W(3),
    k=W(1, 4, 5, 4),
    scenes="plain zeros constant huge tiny",
)
op(
    "torchvision.ops.nms(torch.cat([a, a + 4], 1).float(), s, $overlap)",
    onnx="Gather(NonMaxSuppression(Unsqueeze(Cast(Concat(a, Add(a, 4), axis=1), to=1), [0]), Unsqueeze(s, [0, 1]), [99], "
    "[$overlap]), 2, axis=1)",
    overlap=(0.0, 0.25, 0.5),
    a=Index(8, 30, 2, dtype=torch.int64),
    s=Distinct(30),
)
entries.op(
    "torch.ops.torchvision.nms(torch.cat([a, a + 4], 1).float(), s, $overlap)",
    "tj_nms(tj_cast(tj_cat(tj_tuple(a, tj_add(a, 4)), 1), TJ_FLOAT32), s, $overlap)",
    overlap=(0.0, 1 / 3, 0.6),
    a=Index(8, 30, 2, dtype=torch.int64),
    s=T(30),
    dtypes=entries.SINGLE,
)
entries.op(
    "torch.ops.torchvision.roi_align(x, torch.cat([i[:, None].to(x.dtype), boxes], 1), 0.5, 2, 3, $ratio, $aligned)",
    ratio=(-1, 2),
    aligned=(True, False),
    x=X,
    boxes=BOXES,
    i=Index(2, 4),
    scenes=FINITE,
    dtypes=entries.SINGLE,
)
# Whole boxes put samples exactly one pixel outside the image, where they still count.
entries.op(
    "torch.ops.torchvision.roi_align(x, torch.tensor([[0, -k, -k, k, k] for k in range(7, 60)]).to(x.dtype), 1.0, 2, 2, -1, True)",
    x=X,
    scenes="plain",
    dtypes=entries.SINGLE,
)
# Scaled by a third, whole boxes put samples within a rounding of that line, and bins within one of a whole size.
OVERHANGING = Input(
    lambda *_: torch.cat([corners := torch.randint(-12, 14, (999, 2)), corners + torch.randint(30, (999, 2))], 1), None, False
)
for ratio in (0, 2):
    boxes = "torch.cat([i[:, None].to(x.dtype), boxes], 1)"
    entries.op(
        f"torch.ops.torchvision.roi_align(x, {boxes}, 1 / 3, 7, 3, {ratio}, True)",
        onnx=f"RoiAlign(x, boxes, i, output_height=7, output_width=3, spatial_scale={1 / 3}, sampling_ratio={ratio})",
        x=Positive(1, 1, 9, 11, grad=False),
        boxes=OVERHANGING,
        i=Index(1, 999),
        scenes="plain",
        dtypes=entries.SINGLE,
    )
# The number just below a half rounds down.
entries.op(
    "torch.ops.torchvision.roi_pool(x, boxes, 1.0, 2, 2)",
    x=X,
    boxes=Given([[0, 0.5 - 2**-25, 2**-25 - 0.5, 5, 5], [1, 0.5, -0.5, 2.5, 3.5]], grad=False),
    scenes="plain",
    dtypes=entries.SINGLE,
)
entries.op(
    "torch.ops.torchvision.deform_conv2d(x, w, offsets, k, b, 2, 1, 1, 0, 1, 2, 2, 2, $masked)",
    masked=(True, False),
    x=T(2, 4, 4, 5),
    w=W(6, 2, 2, 2),
    offsets=W(2, 16, 3, 3),
    k=W(2, 8, 3, 3),
    b=W(6),
    scenes="plain zeros constant huge tiny",
    dtypes=entries.SINGLE,
)
entries.op(
    "torch.ops.torchvision.roi_pool(x, boxes, 0.5, 2, 3)",
    x=X,
    boxes=Given([[0, 1, 2, 12, 9], [1, -6, -4, 25, 8], [1, 4, 4, 4, 4], [0, 40, 2, 50, 9]], grad=False),
    dtypes=entries.SINGLE,
)
