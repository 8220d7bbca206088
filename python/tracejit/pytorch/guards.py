"""Refusing derivatives that would differ from eager PyTorch's."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tracejit.errors import UnsupportedError

Gradients = Sequence[Tensor | None]


def refuse_tangents(arguments: Sequence[Any]) -> None:
    """On each call, since Dynamo has no guard on them."""
    if forward_ad._current_level >= 0 and any(
        forward_ad.unpack_dual(x).tangent is not None for x in filter(torch.is_tensor, arguments)
    ):
        raise UnsupportedError("an input has a tangent, and a compiled graph has no forward-mode derivative")


def refuse_second_derivative(*_: object) -> None:
    """`once_differentiable` would not do: if no seed needs a gradient, it gives constants in silence."""
    if torch.is_grad_enabled():
        raise UnsupportedError("a compiled graph has no second derivative, so create_graph=True is refused")


def _refuse_nan_behind_zeros(differentiable: list[int], gradients: Gradients, seeds: Gradients) -> None:
    if all(seeds[number] is not None for number in differentiable):
        return
    if any(gradient is not None and gradient.isnan().any() for gradient in gradients):
        raise UnsupportedError(
            "a gradient is NaN, perhaps from a result of the compiled graph that the loss does not use:"
            " detach that result inside the compiled function"
        )


def guard_backward(results: Sequence[Any], arguments: Sequence[Any]) -> None:
    """For a graph that AOTAutograd differentiates, which gives an unused result a seed of zeros."""
    earlier = [x.grad_fn for x in arguments if isinstance(x, Tensor)]
    numbers = defaultdict(list)
    for result in filter(torch.is_tensor, results):
        for tensor in (result, result._base):
            node = None if tensor is None else tensor.grad_fn
            if node and node.name() == "CompiledFunctionBackward" and node not in earlier:
                numbers[node].append(tensor.output_nr)
    for node, differentiable in numbers.items():
        node.register_prehook(refuse_second_derivative)
        node.register_hook(partial(_refuse_nan_behind_zeros, differentiable))
