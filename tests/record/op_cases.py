"""The results and gradients of each case of tests/ops/cases.txt, in float64 and int64.

A case is stored under its own text. One with an input that is not finite has no gradients.
"""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import torch
from onnx import TensorProto
from onnx.helper import np_dtype_to_tensor_dtype
from onnx.reference.ops.op_cast import cast_to
from op_references import REFERENCES, Attrs, philox
from stored import Record, tensor_line

Array = Any
CASES = Path(__file__).parents[1] / "ops/cases.txt"
WORD = 2**64
GRID = 64
FIRST_SEED_STREAM = 100

FLOATS = {"f64": np.float64, "f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
INTEGERS = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)}
STORAGE = {
    "f8e4m3fn": ml_dtypes.float8_e4m3fn,
    "f8e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "f8e5m2": ml_dtypes.float8_e5m2,
    "f8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "f8e8m0": ml_dtypes.float8_e8m0fnu,
    "f4e2m1": ml_dtypes.float4_e2m1fn,
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
    "i2": ml_dtypes.int2,
    "u2": ml_dtypes.uint2,
}
DTYPES: dict[str, Any] = FLOATS | INTEGERS | STORAGE | {"bool": np.bool_}

# PyTorch does no arithmetic on uint64.
UINT64_OPS = {
    "div": np.floor_divide,
    "rem": np.fmod,
    "less": np.less,
    "max": np.maximum,
    "shift_right": np.right_shift,
}


def seeded(stream: int, shape: list[int], low: float, high: float, grid: int) -> Array:
    """The numbers that cases.c draws too, by SplitMix64."""
    numbers, state = [], stream * 1000 + math.prod(shape)
    for _ in range(math.prod(shape)):
        state = (state + 0x9E3779B97F4A7C15) % WORD
        word = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % WORD
        word = (word ^ word >> 27) * 0x94D049BB133111EB % WORD
        numbers.append(low + (word ^ word >> 31) % (int((high - low) * grid) + 1) / grid)
    return np.array(numbers, np.float64).reshape(shape)


def parse_input(text: str, stream: int, generic: str) -> Array:
    match = re.fullmatch(r"!?(\w+)\[(.*)\](?:\((.*),(.*)\)|=(.*))?", text)
    if not match:
        raise ValueError(f"cannot read the input {text}")
    name, shape = generic if match[1] == "T" else match[1], [int(n) for n in match[2].split(",") if n]
    dtype = np.uint8 if name in STORAGE else DTYPES[name]
    if match[5]:
        numbers = [float(n) if name in FLOATS else int(n) for n in match[5].split(",")]
        return np.array(numbers, dtype).reshape(shape)
    low, high = (
        (-2, 2) if name in FLOATS else (0, 1) if name == "bool" else (-9, 9) if name[0] == "i" else (0, 9)
    )
    least, most = (float(match[3]), float(match[4])) if match[3] else (low, high)
    return seeded(stream, shape, least, most, GRID if name in FLOATS else 1).astype(dtype)


def parse_attrs(text: str, generic: str) -> Attrs:
    text = re.sub(r"\bn(\d+)\b", r"\1", re.sub(r"T\[\d+\] ", "", text)).replace("/", "//")
    names = {name: name for name in DTYPES} | {"T": generic, "true": True, "dict": dict}
    return eval(f"dict(T=T, {text})", {"__builtins__": {}}, names)


def is_float(array: Array) -> bool:
    return any(array.dtype == dtype for dtype in FLOATS.values())


def cast(x: Array, name: str) -> Array:
    """NumPy's conversion, except from floats to integers, where ops.def defines what C leaves open."""
    if not is_float(x) or name not in INTEGERS:
        return x.astype(DTYPES[name])
    wide = np.iinfo(np.uint64 if name == "u64" else np.int64)
    whole = [0 if math.isnan(n) else int(max(wide.min, min(n, wide.max))) for n in x.tolist()]
    return np.array(whole, wide.dtype).astype(DTYPES[name])


def recode(a: Attrs, x: Array) -> Array:
    if a["dtype"] == "f32":
        return x.view(STORAGE[a["T"]]).astype(np.float32)
    to: TensorProto.DataType = np_dtype_to_tensor_dtype(np.dtype(STORAGE[a["dtype"]]))
    return cast_to(x, to, saturate="mode" in a).view(np.uint8)


def exact_result(op: str, a: Attrs, inputs: list[Array]) -> Array | None:
    """The result of an op that depends on its dtypes in ways that float64 and int64 tensors cannot show."""
    if op == "cast":
        return cast(inputs[0], a["dtype"])
    if op == "bitcast":
        return inputs[0].view(DTYPES[a["dtype"]])
    if op == "recode":
        return recode(a, inputs[0])
    if op == "philox":
        return np.array(
            [philox(*words) for words in zip(*(x.tolist() for x in inputs), strict=True)], np.uint64
        )
    return UINT64_OPS[op](*inputs) if a["T"] == "u64" else None


def to_tensor(x: Array) -> torch.Tensor:
    if is_float(x):
        return torch.tensor(x.astype(np.float64), requires_grad=True)
    return torch.tensor(x.astype(np.int64) if x.dtype.kind == "u" and x.dtype.itemsize > 1 else x)


def gradients(results: list[torch.Tensor], inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    floats = [y for y in results if y.is_floating_point()]
    seeds = [seeded(FIRST_SEED_STREAM + i, list(y.shape), -2, 2, GRID) for i, y in enumerate(floats)]
    for y, seed in zip(floats, seeds, strict=True):
        if y.requires_grad:
            y.backward(torch.tensor(seed), retain_graph=True)
    return [torch.zeros_like(x) if x.grad is None else x.grad for x in inputs if x.requires_grad]


def compute(op: str, a: Attrs, arrays: list[Array]) -> list[str]:
    inputs = [to_tensor(x) for x in arrays]
    exact = exact_result(op, a, arrays)
    if exact is not None:
        found = [exact]
        results = [inputs[0]] if op == "cast" and is_float(exact) else []
    else:
        result = REFERENCES[op](a, *inputs)
        results = list(result) if isinstance(result, tuple) else [result]
        found = [y.detach().numpy() for y in results]
    finite = all(x.isfinite().all() for x in inputs)
    slopes = [gradient.numpy() for gradient in gradients(results, inputs)] if finite else []
    return [tensor_line(widest(y)) for y in found] + [tensor_line(widest(y), "gradient") for y in slopes]


def widest(array: Array) -> torch.Tensor:
    return torch.from_numpy(np.array(array.astype(np.float64 if is_float(array) else np.int64)))


def cases() -> Iterator[tuple[str, str, str, str]]:
    for line in CASES.read_text().splitlines():
        if line and not line.startswith("#"):
            ops, dtypes, inputs, attrs = (field.strip() for field in line.split(";"))
            yield from ((op, dtype, inputs, attrs) for op in ops.split() for dtype in dtypes.split())


def records() -> Iterator[Record]:
    # The first two words of Random123's known answer for a zero key and counter.
    assert philox(0, 0, 0) == 0xE169C58D_6627E8D5
    for op, dtype, inputs, attrs in cases():
        name = f"{op};{dtype};{inputs};{attrs}"
        generic = "f64" if dtype == "float" else dtype
        arrays = [parse_input(text, stream, generic) for stream, text in enumerate(inputs.split())]
        try:
            lines = compute(op, parse_attrs(attrs, generic), arrays)
        except Exception as error:
            error.add_note(name)
            raise
        yield name, lines
