"""ONNX's quantized operators, against their definitions spelled out in PyTorch."""

from functools import partial

import entries
import torch
from inputs import Among, Given, Index, T

op = partial(entries.op, script=False, traced=False, gradients=False, exact=True, dtypes=entries.SINGLE)


def codes(dtype, *shape):
    return Index(torch.iinfo(dtype).max + 1, *shape, low=torch.iinfo(dtype).min, dtype=dtype)


# Scales are powers of two, so that a tie is a tie in any order of evaluation.
HALVES = Among([n / 8 for n in range(-600, 600)] + [1e30, -1e30, float("inf")], 3, 200)

for dtype in (torch.uint8, torch.int8):
    fit = f".clamp({torch.iinfo(dtype).min}, {torch.iinfo(dtype).max}).to({dtype})"
    per_row = dict(s=Given([0.25, 0.5, 2]), z=codes(dtype, 3))
    op(f"((x / s[:, None]).round() + z[:, None]){fit}", onnx="QuantizeLinear(x, s, z, axis=0)", x=HALVES, **per_row)
    op("(x.int() - z[:, None]) * s[:, None]", onnx="DequantizeLinear(x, s, z, axis=0)", x=codes(dtype, 3, 50), **per_row)

    zeros = dict(xz=codes(dtype), wz=codes(dtype))
    matrices, images = (
        dict(x=codes(dtype, 5, 70), w=codes(dtype, 70, 9)),
        dict(x=codes(dtype, 1, 3, 6, 7), w=codes(dtype, 4, 3, 3, 3)),
    )
    product = "((x.double() - xz) @ (w.double() - wz))"
    convolved = "F.conv2d(x.double() - xz, w.double() - wz, padding=1)"
    op(f"{product}.int()", onnx="MatMulInteger(x, w, xz, wz)", **matrices, **zeros)
    op(f"{convolved}.int()", onnx="ConvInteger(x, w, xz, wz, pads=[1] * 4)", **images, **zeros)
    scaled = "x, 0.125, xz, w, 0.25, wz, 64.0, wz"
    op(f"(({product} / 2048).round() + wz){fit}", onnx=f"QLinearMatMul({scaled})", **matrices, **zeros)
    op(f"(({convolved} / 2048).round() + wz){fit}", onnx=f"QLinearConv({scaled}, pads=[1] * 4)", **images, **zeros)

op(
    "low = x.min().clamp(max=0); s = (x.max().clamp(min=0) - low) / 255; z = (-low / s).round(); "
    "return ((x / s).round() + z).clamp(0, 255).byte(), s, z.byte()",
    onnx="DynamicQuantizeLinear(x, outputs=3)",
    x=T(4, 19),
    scenes="plain offset wide huge tiny",
)
