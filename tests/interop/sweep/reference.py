"""What PyTorch gives for some inputs, and whether another result is as accurate, element by element.

An element passes if it is within a few units in the last place of PyTorch's result, or of PyTorch's result in
float64. Failing that, it may be off by what rounding explains at that very element:
- a few times the error that PyTorch's own kernel makes there, on these inputs and on their near neighbours;
- unless the op is pointwise, the effect of rounding each input in float32, twice for each level of a
  tree over it, which is what a reordered sum may cost.
No allowance comes from another element, so neither a huge value nor smallness hides an error. The exception
is a Fourier transform, whose terms cancel exactly only if their rounded factors happen to. Its error is
relative to the norm of its line: one rounding of that for each level of butterflies.
"""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

Compute = Callable[[Sequence[Tensor]], list[Tensor]]
Array = Any

FLOAT32 = torch.finfo(torch.float32)
HALVES = (torch.float16, torch.bfloat16)
# Units in the last place, for results and for gradients. The inline float32 functions promise 7.
UNITS = {torch.float64: (64, 64), torch.float32: (8, 16), torch.float16: (1, 2), torch.bfloat16: (1, 2)}
NEAR = 3
REACHES = (0, *[NEAR] * 10, 2**6, 2**9, 2**12, 2**15, 2**18, 2**18)  # of the neighbours, in the same units
KERNEL_ERRORS = 4
CANCELLED_KERNEL_ERRORS = 32  # PyTorch's functions are good to a unit, ours to 7, and a cancellation shows it
FLOAT64_CANCELLATION = 2.0**-44


class Rigor(enum.Enum):
    EXACT = enum.auto()  # the op only moves or chooses values, so its results are PyTorch's own
    POINTWISE = enum.auto()
    SUMMED = enum.auto()


def as_array(x: Tensor) -> Array:
    return x.detach().double().numpy().reshape(-1)


def finite(x: Array) -> Array:
    return np.where(np.isfinite(x), x, 0)


def last_place(x: Array, dtype: torch.dtype) -> Array:
    limits = torch.finfo(dtype)
    exponent = np.frexp(np.clip(np.abs(finite(x)), limits.tiny, limits.max))[1]
    return np.ldexp(limits.eps, exponent - 1)


def nudge(dtype: torch.dtype, units: int) -> float:
    return min(units * torch.finfo(dtype).eps, 2**-5) if dtype.is_floating_point else 0


def nudged(x: Tensor, amount: float, trial: int) -> Tensor:
    """Each element moves by up to `amount` of itself. Equal ones move alike, so that ties stay ties."""
    if not x.is_floating_point():
        return x
    wide = as_array(x)
    state = wide.view(np.uint64) + np.uint64(trial + 1)
    for _ in range(3):
        state = (state ^ (state >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    moved = wide * (1 + amount * (state / 2.0**63 - 1))
    return torch.from_numpy(moved).reshape(x.shape).to(x.dtype)


def describe(x: Tensor) -> str:
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}"


class Reference:
    """`compute` on `inputs`. Making one raises what PyTorch raises."""

    def __init__(
        self,
        compute: Compute,
        inputs: Sequence[Tensor],
        rigor: Rigor,
        cancels: bool = False,
        gradients: bool = False,
        overflows: bool = False,
        line: tuple[int, ...] = (),
        nan_gradients: bool = False,
    ) -> None:
        self.compute, self.inputs, self.rigor, self.gradients = compute, inputs, rigor, gradients
        self.cancels, self.overflows, self.line = cancels, overflows, line
        self.nan_gradients = nan_gradients
        self.results = compute(inputs)

    def _in_float64(self, inputs: Sequence[Tensor]) -> list[Array]:
        torch.set_default_dtype(torch.float64)
        try:
            results = self.compute([x.double() if x.is_floating_point() else x for x in inputs])
        finally:
            torch.set_default_dtype(torch.float32)
        return self._arrays(results)

    def _arrays(self, results: list[Tensor]) -> list[Array]:
        if [y.shape for y in results] != [y.shape for y in self.results]:
            raise RuntimeError("the shapes depend on the precision")
        return [as_array(y) for y in results]

    @cached_property
    def exact(self) -> list[Array]:
        try:
            return self._in_float64(self.inputs)
        except RuntimeError:
            return self._arrays(self.results)

    @cached_property
    def kernel_errors(self) -> list[Array]:
        """The greatest error of PyTorch's kernel around the inputs, beyond its last rounding."""
        errors = [np.zeros(y.numel()) for y in self.results]
        for trial, reach in enumerate(REACHES):
            inputs = [nudged(x, nudge(x.dtype, reach), trial) for x in self.inputs]
            try:
                pairs = zip(
                    self._arrays(self.compute(inputs)), self._in_float64(inputs), self.exact, strict=True
                )
            except RuntimeError:  # the neighbour lies outside the op's domain
                continue
            for worst, y, (rounded, exact, here) in zip(errors, self.results, pairs, strict=True):
                if not y.is_floating_point():
                    continue
                error = finite(np.abs(rounded - exact)) - last_place(exact, y.dtype) / 2
                if reach > NEAR:  # there the result may be far greater, and its error with it
                    error *= np.minimum(1, finite(np.abs(here / exact)))
                np.maximum(worst, error, out=worst)
        return errors

    @cached_property
    def sensitivities(self) -> list[Array]:
        """How far the exact result moves for each unit of relative change in the inputs."""
        step, ratio = 2.0**-40, 256
        moves = [np.zeros(y.numel()) for y in self.results]
        wide = [x.double() if x.is_floating_point() else x for x in self.inputs]
        for trial in range(8):
            try:
                near, far = (
                    self._in_float64([nudged(x, s, trial) for x in wide]) for s in (step, step * ratio)
                )
            except RuntimeError:
                continue
            for move, exact, a, b in zip(moves, self.exact, near, far, strict=True):
                small, large = finite(np.abs(a - exact)), finite(np.abs(b - exact))
                # A move that does not grow with the step is a jump, as at a bound, and excuses nothing.
                smooth = large > small * ratio / 4
                np.maximum(move, smooth * large / (step * ratio), out=move)
        return moves

    def _wrong_floats(self, index: int, result: Tensor, ignored: Array) -> Array:
        got, expected = as_array(result), as_array(self.results[index])
        wrong = ~((got == expected) | (np.isnan(got) & np.isnan(expected)) | ignored)
        if self.gradients:
            # Where PyTorch has no derivative to offer.
            wrong &= ~np.isnan(expected) | (self.nan_gradients & np.isfinite(got))
        elif self.rigor is Rigor.EXACT:
            return wrong
        if not wrong.any():
            return wrong
        units = UNITS[result.dtype][self.gradients]
        wrong &= ~(np.abs(got - expected) <= units * last_place(expected, result.dtype))
        if not wrong.any():
            return wrong
        exact = self.exact[index]
        rounded = as_array(torch.from_numpy(exact).to(result.dtype))
        wrong &= got != rounded
        # Where PyTorch's kernel overflows on the way, so may ours. A finite result must be the right one.
        overflowed = ~np.isfinite(expected) & np.isfinite(rounded)
        wrong &= ~(overflowed & (self.overflows | ~np.isfinite(got)))
        if self.rigor is not Rigor.POINTWISE and any(x.isinf().any() for x in self.inputs):
            wrong &= ~(np.isnan(expected) & np.isinf(got))  # it met 0 * inf or inf - inf, and we did not
        error, allowed = np.abs(got - exact), 0
        for allowance in self._allowances(index, units):
            allowed = allowed + allowance
            wrong &= ~(error <= allowed)
            if not (wrong & np.isfinite(error)).any():
                break
        return wrong

    def _allowances(self, index: int, units: int) -> Iterator[Array]:
        """What may separate a result from the exact one, cheapest first."""
        exact, dtype = self.exact[index], self.results[index].dtype
        yield units * last_place(exact, dtype)
        if self.gradients:  # a factor may underflow before it meets the seed
            yield FLOAT32.tiny * (np.abs(exact) < FLOAT32.tiny)
        if self.line:
            yield self._transform_error(index)
        if self.cancels:
            lost = np.abs(as_array(self.results[index]) - exact) >= np.abs(exact) / 2
            # A result in float64 has nothing wider to show where it has cancelled.
            yield FLOAT64_CANCELLATION * (lost | (dtype == torch.float64))
        yield (CANCELLED_KERNEL_ERRORS if self.cancels else KERNEL_ERRORS) * self.kernel_errors[index]
        if self.rigor is not Rigor.POINTWISE:
            levels = math.log2(max([4, *(x.numel() for x in self.inputs)]))
            yield 2 * levels * FLOAT32.eps * self.sensitivities[index]
            if (
                self.gradients and dtype in HALVES
            ):  # the shares of a gradient are rounded before they are added
                yield 2 * torch.finfo(dtype).eps * self.sensitivities[index]
        elif dtype in HALVES:
            yield UNITS[torch.float32][self.gradients] * FLOAT32.eps * self.sensitivities[index]

    def _transform_error(self, index: int) -> Array:
        result = self.results[index]
        exact = self.exact[index].reshape(result.shape)
        norms = np.sqrt((exact**2).sum(tuple(a for a in self.line if a < exact.ndim), keepdims=True))
        rounding = torch.finfo(result.dtype).eps / 2 * math.log2(max(2, result.shape[self.line[0]]))
        return np.broadcast_to(rounding * norms, exact.shape).reshape(-1)

    def _report(self, index: int, result: Tensor, wrong: Array) -> str:
        expected = self.results[index].reshape(-1)
        with_error = np.nan_to_num(
            np.abs(as_array(result) / as_array(expected) - 1), nan=np.inf, posinf=np.inf
        )
        at = int(np.argmax(np.where(wrong, np.minimum(with_error, 1), -1)))

        def shown(x: Tensor) -> str:
            value = x.reshape(-1)[at].item()
            return f"{value:.8g}" if isinstance(value, float) else str(value)

        place = f"[{at}]"
        if self.rigor is Rigor.POINTWISE and all(x.shape == result.shape for x in self.inputs):
            operands = self.inputs[: -1 if self.gradients and len(self.inputs) > 1 else None]
            place = f" at ({', '.join(map(shown, operands))})"
        return f"#{index}{place} is {shown(result)}, not {shown(expected)} ({wrong.sum()} of {wrong.size})"

    def difference(
        self, results: Sequence[Tensor], ignored: Array = False, zero_signs: bool = False
    ) -> str | None:
        """None if `results` pass, and otherwise the worst element that does not."""
        if len(results) != len(self.results):
            return f"{len(results)} results, not {len(self.results)}"
        for index, (got, expected) in enumerate(zip(results, self.results, strict=True)):
            if (got.dtype, got.shape) != (expected.dtype, expected.shape):
                return f"#{index} is {describe(got)}, not {describe(expected)}"
            if not got.is_floating_point():
                wrong = (got != expected).numpy().reshape(-1)
            else:
                wrong = self._wrong_floats(index, got, ignored)
                if zero_signs and not wrong.any():
                    wrong = self._wrong_zeros(index, got)
            if wrong.any():
                return self._report(index, got, wrong)
        return None

    def _wrong_zeros(self, index: int, result: Tensor) -> Array:
        got, expected = as_array(result), as_array(self.results[index])
        wrong = (got == 0) & (expected == 0) & (np.signbit(got) != np.signbit(expected))
        if wrong.any():
            wrong &= (self.exact[index] == 0) & (np.signbit(got) != np.signbit(self.exact[index]))
        return wrong
