"""The one form in which PyTorch's results are stored. tests/results.h reads it.

=== title
f32[2,3] = 0.5 -1 nan ...       a tensor, on one line
weight: f32[2] = 1 2            a tensor with a name
"""

import re
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "bool": torch.bool,
}
# PyTorch's last digits depend on the processor. Both are well inside what the tests allow.
NOISE = {torch.float32: 1e-6, torch.float64: 2e-14}

Record = tuple[str, list[str]]


def tensor_line(tensor: Tensor, name: str = "") -> str:
    dtype = next(short for short, known in DTYPES.items() if known == tensor.dtype)
    elements = tensor.detach().flatten()
    if not tensor.is_floating_point():
        words = [str(int(n)) for n in elements.tolist()]
    else:  # NumPy writes the fewest digits that give the same bits back
        words = [
            str(x).removesuffix(".0") for x in (elements if dtype == "f64" else elements.float()).numpy()
        ]
    return " ".join([f"{name}:"] * bool(name) + [f"{dtype}[{','.join(map(str, tensor.shape))}] =", *words])


def parse_tensor(text: str) -> Tensor:
    name, extents, values = re.split(r"[][]", text.strip())
    dtype, words = DTYPES[name.split()[-1]], values.split()[1:]
    whole = not dtype.is_floating_point and all(re.fullmatch(r"-?\d+", word) for word in words)
    wide = torch.tensor([*map(int if whole else float, words)], dtype=torch.int64 if whole else torch.float64)
    return wide.to(dtype).reshape([int(extent) for extent in extents.split(",") if extent])


def is_current(old: str, new: str) -> bool:
    if old == new or old.partition("=")[0] != new.partition("=")[0]:
        return old == new
    was, now = parse_tensor(old), parse_tensor(new)
    if now.dtype not in NOISE or not now.numel():
        return bool(((was == now) | (was.isnan() & now.isnan())).all())
    noise, scale = NOISE[now.dtype], min(float(now.nan_to_num(0, 0, 0).abs().max()), 1)
    return bool(torch.allclose(was, now, noise, noise * scale, equal_nan=True))


def settled(old: Sequence[str], new: Sequence[str]) -> list[str]:
    """The new lines, but the old ones where they differ only by noise, so that no file churns."""
    return [old[i] if i < len(old) and is_current(old[i], line) else line for i, line in enumerate(new)]


def results_text(old_text: str, records: Iterable[Record]) -> str:
    pieces = (piece.splitlines() for piece in re.split(r"^=== ", old_text, flags=re.MULTILINE)[1:])
    old = {lines[0]: lines[1:] for lines in pieces}
    lines = ["# PyTorch's results, written by `python tests/record`."]
    for title, tensors in dict(records).items():
        lines += [f"=== {title}", *settled(old.get(title, []), tensors)]
    return "\n".join(lines) + "\n"
