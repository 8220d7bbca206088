"""The tables' vocabulary. A file of tables/ is a family, and each of its calls of `op` adds entries."""

import itertools
import math
import re
import runpy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from inputs import Each, Input
from reference import Rigor

TABLES = Path(__file__).parent / "tables"

SINGLE = (torch.float32,)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.uint8)
BITS = (*INTEGERS, torch.bool)
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, torch.bool)
SOME = (torch.float32, torch.float16, torch.int64, torch.bool)  # enough for ops that only move elements


@dataclass(frozen=True)
class Entry:
    family: str
    python: str
    c: str | None
    onnx: str | None
    opset: int
    inputs: dict[str, Input]
    dtypes: tuple[torch.dtype, ...]
    rigor: Rigor
    scenes: tuple[str, ...] | None
    gradients: bool
    nan_gradients: bool
    positive_seeds: bool
    zero_signs: bool
    cancels: bool
    overflows: bool
    line: tuple[int, ...]
    training: bool
    script: bool
    traced: bool

    @property
    def source(self) -> str:
        """A function that is both Python and script."""
        body = self.python if re.search(r"\breturn\b", self.python) else f"return {self.python}"
        lines = re.split(r"\n|; ", body)
        return f"def model({', '.join(self.inputs)}):\n" + "".join(f"    {line}\n" for line in lines)

    @property
    def title(self) -> str:
        return self.python.replace("\n", "; ")


_loading: list[Entry] = []
_family = [""]


def _spelled(value: Any, language: str) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        names = ("NAN", "INFINITY") if language == "c" else ("math.nan", "math.inf")
        return "-" * (value < 0) + names[math.isinf(value)]
    if language != "c":
        return repr(value)
    if isinstance(value, list):
        return f"TJ_LIST({', '.join(map(str, value))})" if value else "TJ_SCALAR"
    if isinstance(value, torch.dtype):
        return "TJ_" + str(value).removeprefix("torch.").upper()
    if isinstance(value, str):
        return f'"{value}"'
    return "TJ_NONE" if value is None else repr(value).lower()


def _filled(text: str | None, language: str, choice: dict[str, Any]) -> str | None:
    return text and re.sub(r"\$(\w+)", lambda match: _spelled(choice[match[1]], language), text)


def op(
    python: str,
    c: str | None = None,
    onnx: str | None = None,
    *,
    dtypes: tuple[torch.dtype, ...] = FLOATS,
    exact: bool = False,
    pointwise: bool = False,
    scenes: str | None = None,
    gradients: bool = True,
    nan_gradients: bool = False,
    positive_seeds: bool = False,
    zero_signs: bool = True,
    cancels: bool = False,
    overflows: bool = False,
    line: tuple[int, ...] = (),
    training: bool = False,
    script: bool = True,
    traced: bool = True,
    opset: int = 23,
    **named: Any,
) -> None:
    """Adds an entry for each combination of the choices.

    python      An expression, or statements that end in `return`. PyTorch runs it for the reference, and it
                is the text of the script and of the traced archive. `torch.NAME` also finds `aten::NAME`.
    c           The same as an expression of the C API. `m` is a module and `context` the context.
    onnx        The same as nested calls, such as `Pad(x, [1, 2], mode='edge')`. A list or a number is a
                constant of int64 or float32, `like(v)` one of the swept dtype, and `outputs=2` asks for two
                results. Dtypes that the operators do not take are left out.
    named       An Input for each tensor, and a tuple of choices for each `$name`. The names x, y and z need
                no Input if the op is pointwise.
    exact       The op only moves or chooses values, so nothing is allowed for rounding.
    pointwise   The op is pointwise, though its Inputs are given.
    scenes      The only scenes to run, or after a "-" those to leave out. Say why in a comment.
    nan_gradients  Compares gradients also beside NaN and infinity. None may be finite where PyTorch's is NaN.
    positive_seeds  For an op whose gradient PyTorch gets wrong for others. Say how in a comment.
    zero_signs  False where PyTorch's own kernels disagree on the sign of a pointwise op's zero.
    cancels     PyTorch's own formula cancels, as in 1 - tanh(x), so its tail is noise even in float64.
    overflows   Leaves out the elements where PyTorch's kernel overflows on the way. Say why in a comment.
    line        For a Fourier transform: its axis, and that of the parts where a result or gradient has one.
    training    The mode of `m`.
    script, traced  False where that front end cannot say it.
    """
    inputs = {name: value for name, value in named.items() if isinstance(value, Input)}
    choices = {name: value for name, value in named.items() if name not in inputs}
    implied = [name for name in "xyz" if re.search(rf"(?<![\w$.]){name}\b", python)] if not inputs else []
    inputs |= {name: Each(position, len(implied)) for position, name in enumerate(implied)}
    rigor = Rigor.POINTWISE if implied or pointwise else Rigor.EXACT if exact else Rigor.SUMMED
    for values in itertools.product(*choices.values()):
        choice = dict(zip(choices, values, strict=True))
        _loading.append(
            Entry(
                _family[0],
                _filled(python, "python", choice) or "",
                _filled(c, "c", choice),
                _filled(onnx, "onnx", choice),
                opset,
                inputs,
                dtypes,
                rigor,
                tuple(scenes.split()) if scenes else None,
                gradients,
                nan_gradients,
                positive_seeds,
                zero_signs and bool(implied),
                cancels,
                overflows,
                line,
                training,
                script,
                traced,
            )
        )


def load_entries() -> list[Entry]:
    _loading.clear()
    for path in sorted(TABLES.glob("*.py")):
        _family[0] = path.stem
        runpy.run_path(str(path))
    return list(_loading)
