"""Holds the rules of script/aten/results.def against PyTorch, for every entry of the sweep's tables.

    python tests/interop/sweep/layouts.py [WORD...] [--unknown]

The operands are laid out in several orders. Each result must then have PyTorch's strides, unless they are
refused as not known, and a write to it must reach the same operands.
"""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from binding import Context, Refusal
from entries import Entry, load_entries
from front_ends import python_function
from reference import Rigor
from torch import Tensor

ARRANGEMENTS = {
    "row-major": "{x}.clone()",
    "reversed": "{x}.permute({reverse}).clone(memory_format=torch.contiguous_format).permute({reverse})",
    "channels last": "{x}.movedim({channels}, -1).clone(memory_format=torch.contiguous_format)"
    ".movedim(-1, {channels})",
    "with gaps": "torch.stack([{x}, {x}], -1)[..., 0]",
}
STRIDES = "[torch.tensor(list(y.stride()) + [0]) for y in results]"
OPERANDS = "[y.fill_(1).numel() for y in results][:0] + [{operands}]"
EXCUSES = ("not known", "share memory")


def probe(entry: Entry, inputs: Sequence[Tensor], arrangements: Sequence[str], answer: str) -> Entry:
    """The entry on rearranged operands, giving `answer` in the place of its results."""
    lines = [
        f"{name} = "
        + ARRANGEMENTS[how if x.dim() > 1 else "row-major"].format(
            x=name, reverse=list(range(x.dim()))[::-1], channels=min(x.dim() - 1, 1)
        )
        for name, x, how in zip(entry.inputs, inputs, arrangements, strict=True)
    ]
    lines += [
        f"given = ({entry.python})",
        "items = given if isinstance(given, (tuple, list)) else [given]",
        "results = [y for y in items if isinstance(y, torch.Tensor)]",
        "return " + answer.format(operands=", ".join(entry.inputs)),
    ]
    return replace(entry, python="\n".join(lines))


def wide_strides_differ(ours: Sequence[Tensor], theirs: Sequence[Tensor], results: Sequence[Tensor]) -> bool:
    """Those of axes of extent 1 are left to chains.py, which shows what they lead to."""
    return any(
        a[axis] != b[axis]
        for a, b, y in zip(ours, theirs, results, strict=True)
        for axis in range(y.dim())
        if y.numel() and y.size(axis) > 1
    )


def faults_of(context: Context, entry: Entry, inputs: Sequence[Tensor], how: Sequence[str]) -> Iterator[str]:
    for answer in (STRIDES, OPERANDS):
        probed = probe(entry, inputs, how, answer)
        try:
            theirs = python_function(probed)(*inputs)
            results = python_function(probe(entry, inputs, how, "results"))(*inputs)
        except Exception:
            continue
        try:
            with context.scope():
                function = context.load(probed.source.encode(), inputs)
                ours = [y for _, y in context.call(function, inputs)]
        except Refusal as refusal:
            excused = any(excuse in str(refusal) for excuse in EXCUSES)
            yield "unknown" if excused else f"refused: {refusal}"
            continue
        if answer is STRIDES and wide_strides_differ(ours, theirs, results):
            yield f"strides {[y.tolist()[:-1] for y in ours]}, not {[y.tolist()[:-1] for y in theirs]}"
        if answer is OPERANDS and not all(map(is_same, ours, theirs)):
            yield "a write to the result reaches other elements of the operands"


def is_same(a: Tensor, b: Tensor) -> bool:
    return bool(torch.allclose(a.double(), b.double(), 1e-4, 1e-4, equal_nan=True))


def arrangements_for(inputs: Sequence[Tensor]) -> Iterator[list[str]]:
    count = len(inputs)
    yield ["row-major"] * count
    if any(x.dim() > 1 for x in inputs):
        for how in list(ARRANGEMENTS)[1:]:
            yield [how] * count
    if sum(x.dim() > 1 for x in inputs) > 1:
        yield ["channels last"] + ["row-major"] * (count - 1)
        yield ["row-major"] + ["channels last"] * (count - 1)


def draw_inputs(entry: Entry) -> list[Tensor]:
    dtype = entry.dtypes[0]
    inputs = [
        spec.draw("plain", spec.dtype or dtype).to(spec.dtype or dtype) for spec in entry.inputs.values()
    ]
    # A pointwise op has long vectors, which have no order to keep.
    if entry.rigor is Rigor.POINTWISE:
        return [x.flatten().repeat(24)[:24].reshape(2, 3, 2, 2) for x in inputs]
    return inputs


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*", help="only the entries whose text has one of these")
    parser.add_argument(
        "--unknown", action="store_true", help="also list the results whose strides are not known"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    entries = {
        (entry.python, str(entry.inputs)): entry
        for entry in load_entries()
        if entry.script and entry.inputs and "return" not in entry.python
        if not arguments.words or any(word in entry.python for word in arguments.words)
    }
    context, faults = Context("reference"), 0
    for entry in entries.values():
        inputs = draw_inputs(entry)
        found: dict[bool, str] = {}
        for how in arrangements_for(inputs):
            for fault in faults_of(context, entry, inputs, how):
                found.setdefault(fault != "unknown", f"{list(inputs[0].shape)} {', '.join(how)}: {fault}")
        faults += True in found
        if line := found.get(True, found.get(False) if arguments.unknown else None):
            print(f"`{entry.title}` {line}", flush=True)
    print(f"layouts: {len(entries)} entries, {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
