"""Runs the samples of PyTorch's own op_db and module_db as traced archives, with their gradients, and a
few of them as exported ones.

    python tests/interop/sweep/databases.py [TEXT...] [--jobs N] [--record] [--verbose] [--exports N] [--core]

It fails on a wrong answer or a crash. An op may be refused, but no op may have fewer right samples than
databases.txt has for it, and a run of all ops must find what docs/from-pytorch.md says. --record writes both.

Needs build/libtracejit.so. scripts/python is a Python with the packages that it needs.
"""

import argparse
import io
import logging
import os
import random
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import manual
import numpy as np
import torch
from binding import DTYPES, Context, InternalError, Refusal
from front_ends import exported_archive, traced_archive
from reference import Reference, Rigor
from torch import Tensor, nn
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_leaves, tree_map
from trial import first_line, gradients_of, results_of, seeds_for
from workers import Steps, run_tasks

RECORD = Path(__file__).with_name("databases.txt")
SAMPLES = 8
EXPORTS = 2  # of those, since exporting one takes longer than all else
UNINITIALISED = ("empty", "new_empty", "resize_")
# They may point at any of several equal elements.
FREE_AT_TIES = {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode"}


class Call(nn.Module):
    """One sample. Its tensors are the module's inputs, and its other arguments are built in."""

    def __init__(self, target: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.target, self.arguments = target, (args, kwargs)
        self.kept_outputs: int | None = None
        self.line: tuple[int, ...] = ()

    def given(self) -> list[Tensor]:
        return [leaf for leaf in tree_leaves(self.arguments) if isinstance(leaf, Tensor)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        rest = iter(inputs)

        def filled(leaf: object) -> object:
            if leaf is torch.float32:  # so that the run in float64 has no narrow step
                return torch.get_default_dtype()
            return next(rest) if isinstance(leaf, Tensor) else leaf

        args, kwargs = tree_map(filled, self.arguments, is_leaf=lambda value: isinstance(value, torch.Size))
        outputs = [y for y in tree_leaves(self.target(*args, **kwargs)) if y is not None]
        return tuple(outputs[: self.kept_outputs])


def some(samples: Sequence[Any]) -> Sequence[Any]:
    return samples if len(samples) <= SAMPLES else random.Random(0).sample(samples, SAMPLES)


def transformed_axes(name: str, dtype: torch.dtype, kwargs: dict[str, Any]) -> tuple[int, ...]:
    """Those of a result that hold one Fourier transform, whose error is a share of its norm. Elsewhere,
    nudging the inputs shows that; but integers cannot be nudged, and a mirrored frame stays symmetric."""
    if name == "stft":
        return -3, -1
    if name.endswith("fft2") and not dtype.is_floating_point:
        return tuple(np.atleast_1d(kwargs.get("dim", (-2, -1))).tolist())
    return ()


def without_signs(eigh: Callable[..., Any], *args: object, **kwargs: object) -> tuple[Tensor, Tensor]:
    """An eigenvector may point either way."""
    values, vectors = eigh(*args, **kwargs)
    return values, vectors * vectors[..., :1, :].sign()


def op_calls(op: Any, dtype: torch.dtype) -> Iterator[Call]:
    differentiable = dtype.is_floating_point and op.supports_autograd
    target = partial(without_signs, op.op) if op.name == "linalg.eigh" else op.op
    for sample in some(list(op.sample_inputs("cpu", dtype, requires_grad=differentiable))):
        call, x = Call(target, (sample.input, *sample.args), sample.kwargs), sample.input
        call.line = transformed_axes(op.name, dtype, sample.kwargs)
        if (
            op.name in FREE_AT_TIES
            and not sample.kwargs.get("stable")
            and len(x.detach().unique()) < x.numel()
        ):
            call.kept_outputs = int(op.name != "argsort")
            x.requires_grad_(False)
        yield call


def module_calls(info: Any) -> Iterator[Call]:
    for sample in some(
        info.module_inputs_func(info, "cpu", torch.float32, requires_grad=True, training=False)
    ):
        made, called = sample.constructor_input, sample.forward_input
        yield Call(info.module_cls(*made.args, **made.kwargs), called.args, called.kwargs).eval()


def is_plain(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout == torch.strided and x.dtype in DTYPES and not x.is_nested


class IncomparableError(Exception):
    """Its results are random, complex or sparse. What is left to ask is whether its archive loads."""

    def __init__(self, archive: bytes, inputs: list[Tensor]) -> None:
        self.archive, self.inputs = archive, inputs

    def load(self, context: Context) -> None:
        context.load(self.archive, self.inputs)


class Sample:
    """Making one raises if PyTorch cannot run or trace the call, or if its results cannot be compared."""

    def __init__(self, call: Call) -> None:
        self.inputs = [x.detach().clone(memory_format=torch.contiguous_format) for x in call.given()]
        call(*(x.clone() for x in self.inputs))  # a lazy module makes its weights
        state = torch.get_rng_state()
        self.archive = traced_archive(call, self.inputs)
        outputs = torch.jit.load(io.BytesIO(self.archive))(*(x.clone() for x in self.inputs))
        if not outputs or not all(map(is_plain, self.inputs)):
            raise ValueError("no plain tensors")
        if not all(map(is_plain, outputs)) or not torch.equal(state, torch.get_rng_state()):
            raise IncomparableError(self.archive, self.inputs)
        self.call, self.weights = call, dict(call.named_parameters()) | dict(call.named_buffers())
        self.varied = [x.requires_grad for x in [*call.given(), *self.weights.values()]]
        self.tensors = self.inputs + [x.detach() for x in self.weights.values()]
        self.results = Reference(
            results_of(self._function), self.tensors, Rigor.SUMMED, cancels=True, line=call.line
        )
        if self.results.difference([y.detach() for y in outputs]):
            raise ValueError("PyTorch's archive does not give PyTorch's results")

    def _function(self, *tensors: Tensor) -> list[Tensor]:
        count = len(self.inputs)
        weights = dict(zip(self.weights, tensors[count:], strict=True))
        return list(torch.func.functional_call(self.call, weights, tensors[:count]))

    def gradients(self) -> Reference | None:
        seeds = seeds_for(self.results.results)
        if not seeds or not any(self.varied):
            return None
        try:
            compute = gradients_of(self._function, self.varied)
            return Reference(compute, self.tensors + seeds, Rigor.SUMMED, cancels=True, gradients=True)
        except RuntimeError:  # PyTorch does not differentiate this
            return None

    def exported(self, core: bool) -> bytes:
        program = torch.export.export(self.call, tuple(x.clone() for x in self.inputs))
        return exported_archive(program.run_decompositions() if core else program)

    def is_faithful(self, exported: bytes) -> bool:
        """Whether PyTorch itself gets its results from the archive."""
        try:
            outputs = torch.export.load(io.BytesIO(exported)).module()(*(x.clone() for x in self.inputs))
        except Exception:
            return False
        return not self.results.difference([y.detach() for y in outputs])

    def result_difference(self, context: Context, archive: bytes) -> str | None:
        function = context.load(archive, self.inputs)
        return self.results.difference([y for _, y in context.call(function, self.inputs)])

    def gradient_difference(self, context: Context, reference: Reference) -> str | None:
        function = context.gradient(context.load(self.archive, self.inputs))
        named = context.call(function, [*self.inputs, *reference.inputs[len(self.tensors) :]])
        floats = [
            wanted for x, wanted in zip(self.inputs, self.varied, strict=False) if x.is_floating_point()
        ]
        after_outputs = named[len(self.results.results) :]
        found = [y for (_, y), wanted in zip(after_outputs, floats, strict=False) if wanted]
        found += [
            dict(named).get(f"{name}.grad", torch.zeros_like(weight))
            for name, weight in self.weights.items()
            if weight.requires_grad
        ]
        return reference.difference(found)


def outcome(step: str, steps: Steps, context: Context, judge: Callable[[], str | None]) -> tuple[str, str]:
    if death := steps.begin(step):
        return "crashed", death
    with context.scope():
        try:
            difference = judge()
        except Refusal as refusal:
            return "refused", first_line(refusal)
        except InternalError as error:
            return "crashed", first_line(error)
    return ("wrong", difference) if difference else ("right", "")


Suite = tuple[str, str, Callable[[], Iterator[Call]]]
Outcome = tuple[str, str, str]  # "NAME SUITE", the verdict, and why


def suites() -> Iterator[Suite]:
    for op in op_db:
        for dtype in (torch.float32, torch.int64):
            if op.supports_dtype(dtype, "cpu") and not op.name.startswith(UNINITIALISED):
                yield op.full_name, str(dtype).removeprefix("torch."), partial(op_calls, op, dtype)
    for info in module_db:
        yield info.name, "module", partial(module_calls, info)


def exported_outcome(
    sample: Sample, step: str, steps: Steps, context: Context, core: bool
) -> tuple[str, str] | None:
    """None if PyTorch cannot export the sample, or gets other results from its own archive."""
    if steps.begin(f"{step} in PyTorch"):
        return None
    try:
        archive = sample.exported(core)
    except Exception:
        return None
    verdict, why = outcome(step, steps, context, partial(sample.result_difference, context, archive))
    return (verdict, why) if verdict in ("right", "crashed") or sample.is_faithful(archive) else None


def run_suite(suite: Suite, steps: Steps, context: Context, exports: int, core: bool) -> Iterator[Outcome]:
    name, kind, calls = suite
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    exportable = []
    for number, call in enumerate(list(calls())):
        if steps.begin(f"{number} in PyTorch"):
            continue
        try:
            sample = Sample(call)
        except IncomparableError as incomparable:
            verdict, why = outcome(f"{number}", steps, context, partial(incomparable.load, context))
            if verdict != "right":
                yield f"{name} {kind}", verdict, f"sample {number}: {why}"
            continue
        except Exception:  # PyTorch's errors have many classes
            continue
        exportable.append((number, sample))
        judge = partial(sample.result_difference, context, sample.archive)
        verdict, why = outcome(f"{number}", steps, context, judge)
        yield f"{name} {kind}", verdict, f"sample {number}: {why}"
        if verdict == "right" and (reference := sample.gradients()):
            judge = partial(sample.gradient_difference, context, reference)
            verdict, why = outcome(f"{number} gradient", steps, context, judge)
            yield f"{name} {kind}-gradient", verdict, f"sample {number}: {why}"
    # The later samples of an op tend to have more arguments.
    for number, sample in exportable[::-1][: 0 if kind == "int64" else exports]:
        for form in ("exported", "core")[: 1 + core]:
            if found := exported_outcome(sample, f"{number} {form}", steps, context, form == "core"):
                key = f"{name} {'module-' if kind == 'module' else ''}{form}"
                yield key, found[0], f"sample {number}: {found[1]}"


def summary(verdicts: dict[str, Counter[str]]) -> str:
    tried = Counter(key.split()[1] for key in verdicts)
    right = Counter(key.split()[1] for key, counts in verdicts.items() if set(counts) == {"right"})
    return "; ".join(f"{kind} {right[kind]} of {count}" for kind, count in sorted(tried.items()))


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", help="only the ops with one of these in their name")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("-v", "--verbose", action="store_true", help="also show what is refused")
    parser.add_argument("--exports", type=int, default=EXPORTS, help="how many samples of an op to export")
    parser.add_argument("--core", action="store_true", help="also lower those to core ATen")
    arguments = parser.parse_args()
    is_usual = arguments.exports == EXPORTS and not arguments.core
    if arguments.record and not is_usual:
        parser.error("--record goes with neither --exports nor --core")
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    torch.set_num_threads(1)

    def is_chosen(name: str) -> bool:
        return not arguments.texts or any(text in name for text in arguments.texts)

    chosen, context = [suite for suite in suites() if is_chosen(suite[0])], cache(Context)
    verdicts: dict[str, Counter[str]] = {}
    faults = 0
    for outcomes in run_tasks(
        lambda i, steps: list(run_suite(chosen[i], steps, context(), arguments.exports, arguments.core)),
        len(chosen),
        arguments.jobs,
    ):
        for key, verdict, why in outcomes:
            verdicts.setdefault(key, Counter())[verdict] += 1
            faults += verdict in ("wrong", "crashed")
            if (
                verdicts[key][verdict] == 1
                and verdict != "right"
                and (arguments.verbose or verdict != "refused")
            ):
                print(f"{key} {verdict}: {why}", flush=True)

    lines = (line.rsplit(" ", 1) for line in RECORD.read_text().splitlines() if not line.startswith("#"))
    recorded = {key: int(count) for key, count in lines}
    right = {key: counts["right"] for key, counts in verdicts.items() if counts["right"]}
    for key, count in recorded.items():
        if is_chosen(key.split()[0]) and right.get(key, 0) < count:
            faults += not arguments.record
            print(f"{key} lost: {right.get(key, 0)} samples are right, not {count}")
    if arguments.record:
        kept = {key: count for key, count in recorded.items() if not is_chosen(key.split()[0])}
        rows = [f"{key} {count}\n" for key, count in sorted((kept | right).items())]
        RECORD.write_text(
            "# The number of samples that are right. `databases.py --record` writes this.\n" + "".join(rows)
        )
    if (
        is_usual
        and not arguments.texts
        and (page := manual.updated_page(verdicts)) != manual.PAGE.read_text()
    ):
        if arguments.record:
            manual.PAGE.write_text(page)
        else:
            faults += 1
            print(
                f"{manual.PAGE.name} is out of date; --record writes this into it:{manual.section(verdicts)}"
            )
    print(f"databases: {faults} faults; ops with every sample right: {summary(verdicts)}")
    return int(faults > 0 or not verdicts)


if __name__ == "__main__":
    if os.environ.get("PYTHONHASHSEED") != "0":  # some samples come from sets of strings
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {"PYTHONHASHSEED": "0"})
    sys.exit(main())
