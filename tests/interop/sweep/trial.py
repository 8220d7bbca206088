"""Holds one entry, in one dtype, against PyTorch: every front end, every scene, results and gradients."""

import ctypes
import io
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import torch
from binding import Context, InternalError, Refusal
from entries import Entry
from front_ends import Forward, c_name, onnx_model, python_function, traced_archive
from inputs import FLOAT_SCENES, INTEGER_SCENES, Input
from reference import HALVES, Compute, Reference, Rigor, as_array
from torch import Tensor

FRONT_ENDS = ("c", "script", "traced", "onnx")
TORCH_ERRORS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ArithmeticError)
Function = Callable[..., list[Tensor]]


@dataclass(frozen=True)
class Fault:
    kind: str  # wrong, gradient, refused, accepted, crashed; or table, for a mistake in the entry
    detail: str


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:140]


def lacks_kernel(error: Exception) -> bool:
    return "not implemented for" in str(error)


def results_of(function: Function) -> Compute:
    return lambda inputs: function(*(x.clone() for x in inputs))


def gradients_of(function: Function, varied: Sequence[bool]) -> Compute:
    """Its inputs are the function's, and then a seed for each float output."""

    def compute(tensors: Sequence[Tensor]) -> list[Tensor]:
        inputs = [x.detach().requires_grad_(wanted) for x, wanted in zip(tensors, varied, strict=False)]
        leaves = [x for x in inputs if x.requires_grad]
        outputs = [y for y in function(*(x.clone() for x in inputs)) if y.is_floating_point()]
        pairs = [
            (y, seed) for y, seed in zip(outputs, tensors[len(varied) :], strict=True) if y.requires_grad
        ]
        if not pairs:
            return [torch.zeros_like(x) for x in leaves]
        ys, seeds = [y for y, _ in pairs], [seed.to(y.dtype) for y, seed in pairs]
        return list(torch.autograd.grad(ys, leaves, seeds, materialize_grads=True))

    return compute


def seeds_for(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Away from zero, so that every element of a gradient shows."""
    draws = [(torch.randn(y.shape), y.dtype) for y in outputs if y.is_floating_point()]
    return [(x + x.sign() / 2).to(dtype) for x, dtype in draws]


def through_float32(function: Function, dtype: torch.dtype) -> Function:
    """What a half-precision kernel would give, where PyTorch has none."""

    def widened(*inputs: Tensor) -> list[Tensor]:
        outputs = function(*(x.float() if x.dtype == dtype else x for x in inputs))
        return [y.to(dtype) if y.dtype == torch.float32 else y for y in outputs]

    return widened


@dataclass
class Scene:
    name: str
    inputs: list[Tensor]
    refusal: Exception | None = None
    results: Reference | None = None
    gradients: Reference | None = None


class Trial:
    def __init__(self, entry: Entry, dtype: torch.dtype, seed: int) -> None:
        self.entry, self.dtype = entry, dtype
        self.function = python_function(entry)
        self.has_kernel = True
        torch.manual_seed(zlib.crc32(f"{seed} {entry.python} {dtype}".encode()))
        self.weights = {
            spec.weight_name: spec.draw("plain", dtype).to(dtype)
            for spec in entry.inputs.values()
            if spec.weight_name
        }
        self.varied = [
            s.differentiable and (s.dtype or dtype).is_floating_point for s in entry.inputs.values()
        ]
        self.scenes = [self._scene(name) for name in self._scene_names()]

    def _scene_names(self) -> Sequence[str]:
        names: Sequence[str] = FLOAT_SCENES if self.dtype.is_floating_point else INTEGER_SCENES
        chosen = self.entry.scenes
        if self.entry.rigor is Rigor.POINTWISE or not self.entry.inputs:
            return names[:1]
        return [name for name in names if not chosen or (name in chosen) != (chosen[0] == "-")]

    def _draw(self, spec: Input, scene: str) -> Tensor:
        dtype = spec.dtype or self.dtype
        return self.weights[spec.weight_name] if spec.weight_name else spec.draw(scene, dtype).to(dtype)

    def _scene(self, name: str) -> Scene:
        scene = Scene(name, [self._draw(spec, name) for spec in self.entry.inputs.values()])
        try:
            scene.results = Reference(
                results_of(self.function),
                scene.inputs,
                self.entry.rigor,
                self.entry.cancels,
                overflows=self.entry.overflows,
                line=self.entry.line,
            )
        except TORCH_ERRORS as error:
            if lacks_kernel(error) and self.dtype in HALVES and self.has_kernel:
                self.function, self.has_kernel = through_float32(self.function, self.dtype), False
                return self._scene(name)
            scene.refusal = error
            return scene
        outputs = scene.results.results
        seeds = [x.abs() if self.entry.positive_seeds else x for x in seeds_for(outputs)]
        # NaN and +inf have no derivative, and in an op that mixes elements they spoil all the others.
        spoiled = self.entry.rigor is not Rigor.POINTWISE and any(
            (x.isnan() | x.isposinf()).any() for x in [*outputs, *scene.inputs] if x.is_floating_point()
        )
        if self.entry.gradients and seeds and any(self.varied) and (self.entry.nan_gradients or not spoiled):
            compute = gradients_of(self.function, self.varied)
            try:
                scene.gradients = Reference(
                    compute,
                    scene.inputs + seeds,
                    self.entry.rigor,
                    self.entry.cancels,
                    True,
                    self.entry.overflows,
                    self.entry.line,
                    self.entry.nan_gradients,
                )
            except RuntimeError:  # PyTorch does not differentiate this
                pass
        return scene

    @cached_property
    def example(self) -> Scene:
        return next((scene for scene in self.scenes if scene.results), self.scenes[0])

    @cached_property
    def archive(self) -> bytes:
        return traced_archive(Forward(self.function), self.example.inputs)

    def _load(self, front_end: str, context: Context, c_library: ctypes.CDLL) -> int | None:
        """None if the front end cannot say this entry in this dtype."""
        entry, examples, reference = self.entry, self.example.inputs, self.example.results
        if front_end == "c" and entry.c:
            dtype = self.dtype if self.dtype.is_floating_point else torch.float32
            return context.trace(
                getattr(c_library, c_name(entry)), examples, dtype, self.weights, entry.training
            )
        if front_end == "script" and entry.script:
            return context.load(entry.source.encode(), examples)
        if front_end == "traced" and entry.traced and examples and reference and self.has_kernel:
            return context.load(self.archive, examples)
        if front_end == "onnx" and entry.onnx and reference:
            try:
                return context.load(onnx_model(entry, self.dtype, examples, reference.results), examples)
            except onnx.shape_inference.InferenceError:
                if self.dtype == entry.dtypes[0]:
                    raise
        return None

    def _trace_is_faithful(self, reference: Reference) -> bool:
        """A trace keeps what Python read from the example, and loses some of what autograd knew."""
        module = torch.jit.load(io.BytesIO(self.archive))

        def function(*inputs: Tensor) -> list[Tensor]:
            return list(module(*inputs))

        compute = gradients_of(function, self.varied) if reference.gradients else results_of(function)
        try:
            with torch.jit.optimized_execution(False):
                return reference.difference(compute(reference.inputs)) is None
        except TORCH_ERRORS:
            return False

    def _without_derivative(self, scene: Scene) -> Any:
        """The elements of a pointwise op with an operand or a result that is not finite."""
        if self.entry.rigor is not Rigor.POINTWISE or not scene.results:
            return False
        tensors = [x for x in scene.results.results if x.shape == scene.inputs[0].shape]
        undefined = [np.isnan(as_array(x)) for x in tensors] + [
            ~np.isfinite(as_array(x)) for x in scene.inputs
        ]
        return np.any(undefined, axis=0)

    def _judge_results(self, front_end: str, context: Context, function: int, scene: Scene) -> Fault | None:
        try:
            results = [y for _, y in context.call(function, scene.inputs)]
        except Refusal as refusal:
            return Fault("refused", first_line(refusal)) if scene.results else None
        if scene.results:
            difference = scene.results.difference(results, zero_signs=self.entry.zero_signs)
            return Fault("wrong", difference) if difference else None
        if scene.refusal and not lacks_kernel(scene.refusal) and front_end in ("c", "script"):
            return Fault("accepted", f"PyTorch says: {first_line(scene.refusal)}")
        return None

    def _judge_gradients(self, context: Context, function: int, scene: Scene) -> Fault | None:
        assert scene.results and scene.gradients
        try:
            named = context.call(function, scene.gradients.inputs)
        except Refusal as refusal:
            return Fault("refused", f"gradient: {first_line(refusal)}")
        count = len(scene.results.results)
        results, by_name = [y for _, y in named], dict(named)
        floats = [s for s in self.entry.inputs.values() if (s.dtype or self.dtype).is_floating_point]
        gradients = [
            by_name.get(f"{spec.weight_name}.grad", y)
            for spec, y in zip(floats, results[count:], strict=False)
            if spec.differentiable
        ]
        if difference := scene.results.difference(results[:count]):
            return Fault("wrong", f"beside its gradient, {difference}")
        difference = scene.gradients.difference(gradients, self._without_derivative(scene))
        return Fault("gradient", difference) if difference else None

    def _judge(self, front_end: str, context: Context, function: int) -> Iterator[Fault]:
        gradient = None
        for scene in self.scenes:
            fault, reference = self._judge_results(front_end, context, function, scene), scene.results
            if not fault and scene.gradients:
                gradient = gradient or context.gradient(function)
                fault, reference = self._judge_gradients(context, gradient, scene), scene.gradients
            if fault and (front_end != "traced" or not reference or self._trace_is_faithful(reference)):
                yield Fault(
                    fault.kind, f"{scene.name}: {fault.detail}" if len(self.scenes) > 1 else fault.detail
                )

    def faults(self, front_end: str, context: Context, c_library: ctypes.CDLL) -> list[Fault] | None:
        """None if there was nothing to try."""
        with context.scope():
            try:
                function = self._load(front_end, context, c_library)
                return None if function is None else list(self._judge(front_end, context, function))
            except Refusal as refusal:
                return [Fault("refused", first_line(refusal))] if self.example.results else []
            except InternalError as error:
                return [Fault("crashed", first_line(error))]
