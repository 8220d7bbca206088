"""Holds a traced module against PyTorch, and finds the layer at which the two part.

A result may differ by the tolerance, and by what PyTorch's own moves when its inputs and parameters are
nudged. That excuses a gradient that is only noise, and a ReLU that falls the other way.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from tracejit.errors import ArgumentError
from tracejit.pytorch.modules import as_arguments, trace
from tracejit.report import Report

_TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_NUDGED_RUNS = 2
_NOISE_MARGIN = 4


@dataclass(frozen=True)
class _Tap:
    layer: str
    enclosing: str
    is_input: bool


class _Flat(nn.Module):
    """The module with tensors alone as inputs and outputs.

    With `taps`, it also gives what enters and leaves each layer. Its further inputs are then zeros that are
    added to those of the tapped values that are floats, so that their gradients can be asked for.
    """

    def __init__(self, module: nn.Module, example: Any, taps: bool) -> None:
        super().__init__()
        self.model = module
        leaves, structure = tree_flatten(as_arguments(example))
        fixed = [None if isinstance(leaf, Tensor) else [leaf] for leaf in leaves]
        self.input_count = fixed.count(None)
        self.fixed, self.structure = fixed, structure
        self.has_taps = taps

    def copy(self) -> _Flat:
        """PyTorch refuses to copy an attribute that was computed from parameters, as a weight norm's is."""
        attributes = (x for layer in self.modules() for x in vars(layer).values() if isinstance(x, Tensor))
        return copy.deepcopy(self, {id(x): x.detach().clone() for x in attributes if not x.is_leaf})

    @contextmanager
    def _tapping(self, note: Callable[[_Tap, Tensor], Tensor]) -> Iterator[None]:
        running = [""]

        def enter(name: str, _: nn.Module, args: Any, kwargs: Any) -> Any:
            tap = _Tap(name, running[-1], True)
            running.append(name)
            return tree_map_only(Tensor, partial(note, tap), (args, kwargs))

        def leave(name: str, _: nn.Module, args: Any, result: Any) -> Any:
            running.pop()
            return tree_map_only(Tensor, partial(note, _Tap(name, running[-1], False)), result)

        with ExitStack() as hooks:
            for name, layer in self.model.named_modules() if self.has_taps else ():
                hooks.enter_context(layer.register_forward_pre_hook(partial(enter, name), with_kwargs=True))
                hooks.enter_context(layer.register_forward_hook(partial(leave, name)))
            yield

    def run(self, inputs: Sequence[Tensor]) -> tuple[list[Tensor], list[tuple[_Tap, Tensor]]]:
        probes, tapped = iter(inputs[self.input_count :]), []

        def note(tap: _Tap, value: Tensor) -> Tensor:
            tapped.append((tap, value.detach().clone()))
            probe = next(probes, None) if value.is_floating_point() else None
            return value if probe is None else value + probe

        # The module may write to its inputs.
        given = (x.clone() for x in inputs)
        args, kwargs = tree_unflatten([x[0] if x else next(given) for x in self.fixed], self.structure)
        with self._tapping(note):
            outputs = list(filter(torch.is_tensor, tree_leaves(self.model(*args, **kwargs))))
        return outputs, tapped

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, tapped = self.run(inputs)
        return (*outputs, *(value for _, value in tapped))


@dataclass
class _Run:
    values: list[Tensor]  # the outputs, and then the taps
    input_gradients: dict[int, Tensor]
    parameter_gradients: dict[str, Tensor]


def _nudge(tensor: Tensor, generator: torch.Generator) -> None:
    if tensor.is_floating_point():
        size = max(_TOLERANCES.get(tensor.dtype, 0) / 10, torch.finfo(tensor.dtype).eps)
        tensor.mul_(1 + size * torch.randn(tensor.shape, generator=generator, dtype=torch.float64))


def _run_pytorch(flat: _Flat, inputs: Sequence[Tensor], seeds: Sequence[Tensor | None], nudge: int) -> _Run:
    flat, inputs = flat.copy(), [x.detach().clone() for x in inputs]
    with torch.no_grad():
        generator = torch.Generator().manual_seed(nudge)
        for tensor in (*inputs, *flat.parameters()) if nudge else ():
            _nudge(tensor, generator)
    floats = {n: x.requires_grad_() for n, x in enumerate(inputs) if x.is_floating_point() and seeds}
    parameters = {name: p for name, p in flat.named_parameters() if p.requires_grad and seeds}
    with torch.set_grad_enabled(bool(seeds)):
        values = flat(*inputs)
        terms = [(y * seed).sum() for y, seed in zip(values, seeds, strict=False) if seed is not None]
        terms = [term for term in terms if term.requires_grad]
    sources = [*floats.values(), *parameters.values()]
    gradients = iter(
        torch.autograd.grad(terms, sources, materialize_grads=True)
        if terms
        else map(torch.zeros_like, sources)
    )
    return _Run(
        [y.detach() for y in values],
        {n: next(gradients) for n in floats},
        {name: next(gradients) for name in parameters},
    )


def _as_tensor(array: Any) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _run_tracejit(
    flat: _Flat, inputs: Sequence[Tensor], seeds: Sequence[Tensor | None], **options: Any
) -> _Run:
    function = trace(flat.copy(), tuple(x.detach().clone() for x in inputs), None, **options)

    def results(outputs: Any) -> list[Tensor]:
        return [_as_tensor(y) for y in (outputs if isinstance(outputs, tuple) else [outputs])]

    # A state object leaves the running statistics as they were, for the second call.
    run = _Run(results(function.state()(*inputs)), {}, {})
    if not seeds:
        return run
    every_seed = [
        seeds[n] if n < len(seeds) else torch.zeros_like(y)
        for n, y in enumerate(run.values)
        if y.is_floating_point()
    ]
    gradient = function.gradient(seeds=True)
    ports = [port.name.removesuffix(".grad") for port in gradient.outputs or ()]
    named = dict(list(zip(ports, results(gradient(*inputs, *every_seed)), strict=True))[len(run.values) :])
    run.input_gradients = {n: named[p.name] for n, p in enumerate(function.inputs or ()) if p.name in named}
    # A tied parameter has its gradient under any one of its names.
    first_names = {id(parameter): name for name, parameter in flat.named_parameters()}
    for name, parameter in flat.named_parameters(remove_duplicate=False):
        if name in named:
            run.parameter_gradients[first_names[id(parameter)]] = named[name]
    return run


def _distance(first: Tensor, second: Tensor) -> Tensor:
    """Zero where both have the same infinity or NaN, and infinite where only one has."""
    wide = torch.complex128 if first.is_complex() else torch.float64
    is_same = (first == second) | (first.isnan() & second.isnan())
    distance = (first.to(wide) - second.to(wide)).abs().nan_to_num(torch.inf, torch.inf)
    return distance.masked_fill(is_same, 0)


def _typical(sizes: Tensor) -> float:
    """A median, so that a mask of -1e9 hides nothing."""
    sizes = sizes[sizes > 0]
    return float(sizes.median()) if sizes.numel() else 0.0


class _Comparison:
    """Each method gives what is wrong, or None."""

    def __init__(
        self,
        flat: _Flat,
        inputs: Sequence[Tensor],
        seeds: Sequence[Tensor | None],
        tolerance: float | None,
        options: dict[str, Any],
    ) -> None:
        self.expected, *self.nudged = (_run_pytorch(flat, inputs, seeds, n) for n in range(1 + _NUDGED_RUNS))
        self.ours = _run_tracejit(flat, inputs, seeds, **options)
        self.tolerance = tolerance

    def _compare(self, pick: Callable[[_Run], Tensor | None], is_gradient: bool) -> str | None:
        expected, ours = pick(self.expected), pick(self.ours)
        if expected is None:
            return None
        ours = torch.zeros_like(expected) if ours is None else ours
        if (ours.dtype, ours.shape) != (expected.dtype, expected.shape):
            return f"is {ours.dtype}{list(ours.shape)}, but {expected.dtype}{list(expected.shape)} in PyTorch"
        error = _distance(ours, expected)
        if not expected.is_floating_point() and not expected.is_complex():
            excess = (ours != expected).double()
        else:
            tolerance = _TOLERANCES.get(expected.real.dtype, 0) if self.tolerance is None else self.tolerance
            size = expected.abs().double().nan_to_num(0, 0)
            noise = torch.zeros_like(size)
            for other in map(pick, self.nudged):
                if other is not None and other.shape == expected.shape:
                    noise = noise.maximum(_distance(other, expected).nan_to_num(0, 0))
            # A kink moves a few elements of a gradient far, so those are judged together.
            if is_gradient:
                excess = error * (error.norm() > tolerance * size.norm() + _NOISE_MARGIN * noise.norm())
            else:
                excess = (
                    error - tolerance * (size + _typical(size)) - _NOISE_MARGIN * (noise + _typical(noise))
                )
        if not (excess > 0).any():
            return None
        worst = tuple(map(int, torch.unravel_index(excess.nan_to_num(0).argmax(), excess.shape)))
        return f"is {ours[worst].item():.6g} at {list(worst)}, but {expected[worst].item():.6g} in PyTorch"

    def value(self, index: int) -> str | None:
        if index >= len(self.ours.values):
            return "is missing"
        return self._compare(lambda run: run.values[index], False)

    def input_gradient(self, index: int) -> str | None:
        return self._compare(lambda run: run.input_gradients.get(index), True)

    def parameter_gradient(self, name: str) -> str | None:
        return self._compare(lambda run: run.parameter_gradients.get(name), True)

    def first_fault(self) -> tuple[str, str] | None:
        for index in range(len(self.expected.values)):
            if fault := self.value(index):
                return "output", f"output {index} {fault}"
        for name in reversed(self.expected.parameter_gradients):
            if fault := self.parameter_gradient(name):
                return "gradient", f"the gradient of {name.removeprefix('model.')} {fault}"
        for index in self.expected.input_gradients:
            if fault := self.input_gradient(index):
                return "gradient", f"the gradient of input {index} {fault}"
        return None


def _first_wrong_value(comparison: _Comparison, taps: Sequence[_Tap]) -> str | None:
    for index, tap in enumerate(taps, len(comparison.expected.values) - len(taps)):
        if comparison.value(index):
            return tap.enclosing if tap.is_input else tap.layer
    return None


def _first_wrong_gradient(
    comparison: _Comparison, taps: Sequence[_Tap], probes: dict[int, int]
) -> str | None:
    """In the order of the backward pass. `probes` gives the input that is added to each float tap."""
    names = comparison.expected.parameter_gradients
    wrong = {
        name.rpartition(".")[0].removeprefix("model").removeprefix(".")
        for name in names
        if comparison.parameter_gradient(name)
    }
    for index, tap in reversed(list(enumerate(taps))):
        is_wrong = index in probes and comparison.input_gradient(probes[index])
        if tap.is_input and (is_wrong or tap.layer in wrong):
            return tap.layer
        if is_wrong:
            return tap.enclosing
    return min(wrong, default=None)


def check(
    module: nn.Module, example: Any, gradients: bool, tolerance: float | None, **options: Any
) -> Report:
    inputs = list(filter(torch.is_tensor, tree_leaves(as_arguments(example))))
    tapped = _Flat(module, example, taps=True)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        before = torch.get_rng_state()
        outputs, values = tapped.copy().run(inputs)
        if not torch.equal(before, torch.get_rng_state()):
            raise ArgumentError("the module draws random numbers, and tracejit's are others: call its eval()")
        seeds = [torch.randn_like(y) if y.is_floating_point() else None for y in outputs]
    if not any(y.numel() for y in outputs):
        raise ArgumentError("the module gives no tensor with elements, so there is nothing to compare")
    if not gradients or all(seed is None for seed in seeds):
        seeds = []

    fault = _Comparison(_Flat(module, example, taps=False), inputs, seeds, tolerance, options).first_fault()
    if not fault:
        return Report(True, f"the outputs{' and the gradients' if seeds else ''} are PyTorch's")
    stage, message = fault
    taps = [tap for tap, _ in values]
    if stage == "output":
        layer = _first_wrong_value(_Comparison(tapped, inputs, [], tolerance, options), taps)
    else:
        floats = [index for index, (_, value) in enumerate(values) if value.is_floating_point()]
        zeros = [torch.zeros_like(values[index][1]) for index in floats]
        probes = {index: len(inputs) + n for n, index in enumerate(floats)}
        layer = _first_wrong_gradient(
            _Comparison(tapped, inputs + zeros, seeds, tolerance, options), taps, probes
        )
    if layer is not None:
        kind = type(module.get_submodule(layer)).__name__
        place = f'layer "{layer}" ({kind})' if layer else f"the code of {kind} itself"
        message = (
            f"the first {'value' if stage == 'output' else stage} that differs comes from {place}; {message}"
        )
    return Report(False, message, stage, layer)
