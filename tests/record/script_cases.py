"""PyTorch's results for the tables of scripts in tests/script/cases, which hold them inline.

A case is a title, a script, and calls:

    === title [marks]
    def f(x, n: int): ...
    >>> f32[2,3]; i64[] = 4     the inputs; without values they follow `pattern`
    f32[2,3] = 0.5 ...          an output, written here; with the mark `grad`, the inputs' gradients follow,
                                which are those of the first output alone
    !!! words                   instead: the call fails with a message that has these words

The calls of a case go to one module, so they see its state. Marks: `if` and `loop` say that the graph has
such a node, `flat` that it has neither, and any of the three that one graph serves every call. `python` says
that TorchScript lacks something in it or departs from Python there, so the results are plain
PyTorch's. `wrong` scripts are not run here; nor are those marked `by hand`, which use an op that PyTorch
lacks, or values on which it overflows. One marked `recorded` is not run eagerly.
"""

import importlib.util
import inspect
import re
import sys
import tempfile
import typing
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from stored import DTYPES, parse_tensor, settled, tensor_line
from torch import Tensor, nn

Entry = Callable[..., object]

PRELUDE = """\
import math, torch, torch.nn as nn, torch.nn.functional as F
from enum import Enum
from typing import Any, Dict, Final, List, NamedTuple, Optional, Tuple, Union
from torch import Tensor
"""


def pattern(shape: list[int], dtype: torch.dtype, salt: int) -> Tensor:
    """As `pattern` in test_cases.c."""
    steps = (torch.arange(torch.Size(shape).numel()) * 37 + salt * 11 + 5) % 53
    values = (steps - 26.5) / 16 if dtype.is_floating_point else steps % 3
    return values.to(dtype).reshape(shape)


def read_input(text: str, place: int) -> Tensor:
    dtype, extents, values = re.split(r"[][]", text.strip())
    shape = [int(extent) for extent in extents.split(",") if extent]
    return parse_tensor(text) if values else pattern(shape, DTYPES[dtype], place)


def flattened(value: object) -> Iterator[Tensor]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from flattened(item)
    elif value is not None:
        yield torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def shaped(annotation: type, inputs: list[Tensor], source: str) -> object:
    """Takes what one parameter needs from the front of `inputs`."""
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is tuple:
        return tuple(shaped(part, inputs, source) for part in parts)
    if origin is list:
        return [shaped(parts[0], inputs, source) for _ in list(inputs)]
    if origin is dict:
        return {key: inputs.pop(0) for key in dict.fromkeys(re.findall(r'\["(\w+)"\]', source))}
    if origin is typing.Union:
        return shaped(parts[0], inputs, source) if inputs else None
    return annotation(inputs.pop(0).item()) if annotation in (int, float, bool) else inputs.pop(0)


def load_entry(source: str, path: Path) -> Entry:
    path.write_text(PRELUDE + source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    entry = getattr(module, "model", None) or getattr(
        module, re.findall(r"^(?:def|class) (\w+)", source, re.M)[-1]
    )
    entry = entry() if inspect.isclass(entry) else entry
    if isinstance(entry, nn.Module):
        for name, weight in entry.eval().named_parameters():
            weight.data.copy_(pattern(list(weight.shape), weight.dtype, sum(name.encode())) / 2)
    assert callable(entry)
    return entry


def results(entry: Entry, plain: Entry, line: str, source: str, wants_gradients: bool) -> list[str]:
    inputs = [read_input(text, place) for place, text in enumerate(line[3:].split(";")) if text.strip()]
    leaves = [x.requires_grad_() for x in inputs if wants_gradients and x.is_floating_point()]
    parameters = inspect.signature(getattr(plain, "forward", plain)).parameters.values()
    arguments = [shaped(p.annotation, inputs, source) for p in parameters if inputs or p.default is p.empty]
    outputs = list(flattened(entry(*arguments)))
    if leaves:
        seed = pattern(list(outputs[0].shape), outputs[0].dtype, 7)
        outputs += torch.autograd.grad(outputs[0], leaves, seed, materialize_grads=True)
    return [tensor_line(output) for output in outputs]


def refreshed(case: str, scratch: Path, archive: Path | None) -> str:
    title, _, rest = case.partition("\n")
    source, *calls = re.split(r"^(?=>>>)", rest, flags=re.M)
    marks = title.partition("[")[2]
    if "wrong" in marks or "by hand" in marks:
        return case
    plain = load_entry(source, scratch)
    entry = plain if "python" in marks else torch.jit.script(plain)
    if archive and entry is not plain:
        torch.jit.save(entry, str(archive))
    lines = []
    for call in calls:
        line, *old = call.strip().split("\n")
        failure = old[0] if old and old[0].startswith("!!!") else None
        try:
            lines += [line, *settled(old, results(entry, plain, line, source, "grad" in marks))]
        except (RuntimeError, IndexError, ValueError, torch.jit.Error):
            if not failure:
                raise
            lines += [line, failure]
        else:
            assert not failure, "PyTorch does not fail"
    return "\n".join([title, source + "\n".join(lines), "", ""])


def refreshed_table(text: str, name: str, archives: Path | None) -> str:
    cases = re.split(r"^(?====)", text, flags=re.M)[1:]
    with tempfile.TemporaryDirectory() as scratch:
        for number, case in enumerate(cases):
            stem = f"{name}_{number}"
            try:
                cases[number] = refreshed(
                    case, Path(scratch, f"{stem}.py"), archives and archives / f"{stem}.pt"
                )
            except Exception as error:
                error.add_note(f"{name}.cases: {case.splitlines()[0]}")
                raise
    return "".join(cases).rstrip() + "\n"
