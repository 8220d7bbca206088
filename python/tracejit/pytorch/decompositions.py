"""Other ways to say an op that the library lacks. They are recorded, so they too run in tracejit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload

aten = torch.ops.aten
_CLAMPS = {"maximum": "clamp_min", "minimum": "clamp_max"}


def _convolution_backward(
    seed: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: object,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
    axes = range(2, x.dim())
    stride, padding, dilation = (list(v) * (len(axes) // len(v)) for v in (stride, padding, dilation))
    # `wide` is on the side of the plain convolution's input, and `narrow` on that of its result.
    wide, narrow = (seed, x) if transposed else (x, seed)
    for_x = for_weight = None
    if wanted[0]:
        unreached = [
            0 if transposed else x.shape[a] + 2 * p - (seed.shape[a] - 1) * s - (weight.shape[a] - 1) * d - 1
            for a, s, p, d in zip(axes, stride, padding, dilation, strict=True)
        ]
        for_x = aten.convolution(
            seed, weight, None, stride, padding, dilation, not transposed, unreached, groups
        )
    if wanted[1]:
        # The batch takes the place of the channels, and the stride that of the dilation.
        pictures = wide.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        for_weight = aten.convolution(
            pictures, narrow.transpose(0, 1), None, dilation, padding, stride, False, [0] * len(axes), groups
        ).transpose(0, 1)
        for axis in axes:
            for_weight = for_weight.narrow(axis, 0, weight.shape[axis])
    return for_x, for_weight, seed.sum([0, *axes]) if wanted[2] else None


def is_over_lists(op: OpOverload) -> bool:
    """Those of optimizers. A graph fuses its ops anyway, so the library has none of them."""
    return op.namespace == "aten" and op.overloadpacket.__name__.startswith("_foreach_")


def _over_lists(op: OpOverload, *args: Any, **kwargs: Any) -> list[Tensor] | None:
    name = op.overloadpacket.__name__.removeprefix("_foreach_")
    plain = name.removesuffix("_")
    in_place = "_" * (name != plain)
    if plain in _CLAMPS and op._overloadname != "List":
        name = _CLAMPS[plain] + in_place
    count = next(len(argument) for argument in args if isinstance(argument, (list, tuple)))
    results = []
    for index in range(count):
        first, *others = (x[index] if isinstance(x, (list, tuple)) else x for x in args)
        if plain in ("addcmul", "addcdiv") and len(others) == 3:
            value = others.pop()
            kwargs = {"value": value[index].item() if isinstance(value, Tensor) else value}
        if plain == "norm":
            results.append(aten.linalg_vector_norm(first, *others, **kwargs))
        elif name in ("maximum_", "minimum_"):
            first.copy_(getattr(aten, plain)(first, *others))
        else:
            results.append(getattr(aten, name)(first, *others, **kwargs))
    return None if in_place else results


def has_decomposition(op: OpOverload) -> bool:
    return op is aten.convolution_backward.default or op in decomposition_table or op._can_decompose()


def decomposition_of(op: OpOverload) -> Callable[..., Any]:
    if op is aten.convolution_backward.default:
        return _convolution_backward
    if is_over_lists(op):
        return partial(_over_lists, op)
    return op.decompose if op._can_decompose() else decomposition_table[op]
