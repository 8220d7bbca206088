"""A program compiled with some of its arguments as weights, which are packed only when they change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from tracejit import _native
from tracejit.errors import Error
from tracejit.pytorch.guards import refuse_second_derivative
from tracejit.pytorch.program import Program, inverse, locate
from tracejit.pytorch.watch import Watch

if TYPE_CHECKING:
    from tracejit._native import _Tensor

Picker = Callable[[Sequence[Any]], Sequence[Any]]

# The extension makes tensors itself through DLPack's table of C functions, where PyTorch has one.
_AS_TENSOR: Any = Tensor if hasattr(Tensor, "__dlpack_c_exchange_api__") else torch.from_dlpack


def picker(indices: Sequence[int]) -> Picker:
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


def port_names(function: _native.Function, outputs: bool = False) -> list[str]:
    return [port[0] for port in function.ports(outputs) or ()]


def _draw_seed() -> int:
    """From PyTorch's generator, so that torch.manual_seed and a checkpoint's second forward pass work."""
    return int(torch.empty((), dtype=torch.int64, device="cpu").random_())


class Plan:
    def __init__(self, program: Program, bound: Sequence[int], arguments: Sequence[Any]) -> None:
        self.program = program
        self.bound = bound
        self.pick_weights = picker(bound)
        self._watch = Watch()
        self._watch.renew(self.pick_weights(arguments), lambda: self._bind(self.pick_weights(arguments)))
        taken = [int(name[1:]) for name in port_names(self.forward)]
        self._pick_inputs = picker(taken)
        self._adapted = [
            (place, index)
            for place, index in enumerate(taken)
            if index in program.orders
            or index in program.copied_back
            or not torch.is_tensor(arguments[index])
        ]

    def _named(self, weights: Sequence[Tensor]) -> list[_Tensor]:
        return [(f"a{index}", self._adapt(index, x)) for index, x in zip(self.bound, weights, strict=True)]

    def _bind(self, weights: Sequence[Tensor]) -> None:
        self.forward = self.program.function.bind(self._named(weights))

    def _adapt(self, index: int, argument: Any) -> Any:
        if not isinstance(argument, Tensor):
            return np.asarray(argument)
        if index in self.program.copied_back and self.program.wanted:
            argument = argument.clone()  # the backward pass needs it as it was
        order = self.program.orders.get(index)
        return argument.permute(order) if order else argument

    def refresh(self, weights: Sequence[Tensor]) -> list[int]:
        """Takes the weights again if any may have changed, and gives those arguments."""
        changed = self._watch.changed(weights)
        if changed:
            self._watch.renew(weights, lambda: self.forward.set_weights(self._named(weights), True, False))
        return [self.bound[place] for place in changed]

    def inputs(self, arguments: Sequence[Any]) -> Sequence[Any]:
        inputs = self._pick_inputs(arguments)
        if self._adapted:
            inputs = list(inputs)
            for place, index in self._adapted:
                inputs[place] = self._adapt(index, inputs[place])
        return inputs

    def run(self, inputs: Sequence[Any]) -> list[Tensor]:
        try:
            return self.forward.run(inputs, _AS_TENSOR, _draw_seed() if self.program.draws_numbers else None)
        except Error as error:
            raise locate(error, self.program.lines)[0] from None

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Tensor]:
        return self.run(self.inputs(arguments))


class TrainingPlan(Plan):
    def __init__(
        self, program: Program, bound: Sequence[int], arguments: Sequence[Any], read_later: set[str]
    ) -> None:
        """`read_later` names the inputs that the backward pass reads, whether or not they are weights."""
        super().__init__(program, bound, arguments)
        self.pick_wanted = picker(program.wanted)
        self.pick_constant = picker([n for n in range(program.output_count) if n not in program.reaches])
        self.pick_checked = picker([index for index in bound if f"a{index}" in read_later])

        names = port_names(self._backwards[()])
        seeds = [name for name in names if name.endswith(".seed")]
        kept = [name for name in names if name not in seeds]
        places = {name: n for n, name in enumerate(port_names(self.forward) + port_names(self.forward, True))}
        self.pick_kept = picker([places[name] for name in kept])
        self.kept_count = len(kept)
        places = {name: n for n, name in enumerate(kept)}
        places |= {f"y{n}.seed": len(kept) + n for n in range(program.output_count)}
        self.pick_backward_inputs = picker([places[name] for name in names])
        self.takes_numbers = not all(torch.is_tensor(arguments[index]) for _, index in self._adapted)
        self.permuted_gradients = [
            (place, inverse(program.orders[index]))
            for place, index in enumerate(program.wanted)
            if index in program.orders
        ]

    def _bind(self, weights: Sequence[Tensor]) -> None:
        super()._bind(weights)
        self._whole = self.forward
        self.forward, backward = self._split(())
        self._backwards: dict[tuple[int, ...], _native.Function] = {(): backward}

    def _split(self, unused: tuple[int, ...]) -> tuple[_native.Function, _native.Function]:
        return self._whole.split_gradient([f"a{n}" for n in self.program.wanted], [f"y{n}" for n in unused])

    def backward(self, unused: tuple[int, ...]) -> _native.Function:
        """Without the outputs that have no seed, since zeros would give NaN behind an infinite slope."""
        if unused not in self._backwards:
            self._backwards[unused] = self._split(unused)[1]
        return self._backwards[unused]

    def __call__(self, arguments: Sequence[Any]) -> Sequence[Tensor]:
        return CompiledByTracejit.apply((self, arguments), *self.pick_wanted(arguments))


class CompiledByTracejit(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[TrainingPlan, Sequence[Any]], *wanted: Tensor) -> tuple[Tensor, ...]:
        plan, arguments = call
        inputs = plan.inputs(arguments)
        outputs = plan.run(inputs)
        kept = plan.pick_kept([*inputs, *outputs])
        if plan.takes_numbers:
            kept = [torch.as_tensor(value) for value in kept]
        # With the weights among them, autograd refuses a backward pass after a write to one.
        ctx.save_for_backward(*kept, *plan.pick_checked(arguments))
        ctx.mark_non_differentiable(*plan.pick_constant(outputs))
        ctx.plan, ctx.weights = plan, plan.pick_weights(arguments)
        outputs = outputs[: plan.program.output_count]
        ctx.set_materialize_grads(False)
        ctx.types = [(output.shape, output.dtype) for output in outputs]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> tuple[Tensor | None, ...]:
        plan: TrainingPlan = ctx.plan
        refuse_second_derivative()
        inputs: list[Tensor | None] = list(ctx.saved_tensors[: plan.kept_count])
        reach, unused = 0, []
        for number, seed in enumerate(seeds):
            if seed is not None:
                reach |= plan.program.reaches.get(number, 0)
                # DLPack carries neither these flags nor the zeros without memory that `sgn` gives.
                seed = seed.clone() if seed._is_zerotensor() else seed.resolve_conj().resolve_neg()
            elif number in plan.program.reaches:
                unused.append(number)
                shape, dtype = ctx.types[number]
                seed = torch.zeros(shape, dtype=dtype, device="cpu")
            inputs.append(seed)
        plan.refresh(ctx.weights)
        gradients = plan.backward(tuple(unused)).run(plan.pick_backward_inputs(inputs), _AS_TENSOR)
        for place, order in plan.permuted_gradients:
            gradients[place] = gradients[place].permute(order)
        # An optimizer leaves a parameter alone that has no gradient, but decays one whose gradient is zero.
        pairs = zip(plan.program.wanted, gradients, strict=True)
        return (None, *[gradient if reach >> index & 1 else None for index, gradient in pairs])
