"""Turns an entry into what each front end reads: a C function, a traced archive, an ONNX model."""

import builtins
import ctypes
import hashlib
import importlib
import io
import math
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from binding import ROOT
from entries import Entry
from onnx import helper
from torch import Tensor

ONNX_TYPES = {
    torch.float32: onnx.TensorProto.FLOAT,
    torch.float64: onnx.TensorProto.DOUBLE,
    torch.float16: onnx.TensorProto.FLOAT16,
    torch.bfloat16: onnx.TensorProto.BFLOAT16,
    torch.int8: onnx.TensorProto.INT8,
    torch.int16: onnx.TensorProto.INT16,
    torch.int32: onnx.TensorProto.INT32,
    torch.int64: onnx.TensorProto.INT64,
    torch.uint8: onnx.TensorProto.UINT8,
    torch.bool: onnx.TensorProto.BOOL,
}

# ---- PyTorch


class TorchWithAten:
    """In archives, and so in script, every ATen op is `torch.NAME`."""

    def __getattr__(self, name: str) -> Any:
        if name == "float32":  # so that the run in float64 has no narrow step
            return torch.get_default_dtype()
        return getattr(torch if hasattr(torch, name) else torch.ops.aten, name)


def flattened(value: Any) -> list[Tensor]:
    """The outputs as script gives them."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, bool | int | float):
        return [torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)]
    items = [] if value is None else value.values() if isinstance(value, dict) else value
    return [tensor for item in items for tensor in flattened(item)]


def python_function(entry: Entry) -> Callable[..., list[Tensor]]:
    names: dict[str, Any] = {
        "torch": TorchWithAten(),
        "F": torch.nn.functional,
        "math": math,
        "Tensor": Tensor,
    }
    if "torchvision" in entry.python:  # it takes seconds to import
        names["torchvision"] = importlib.import_module("torchvision")
    exec(entry.source, names)
    return lambda *inputs: flattened(names["model"](*inputs))


class Forward(torch.nn.Module):
    def __init__(self, function: Callable[..., list[Tensor]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.function(*inputs))


def traced_archive(module: torch.nn.Module, examples: Sequence[Tensor]) -> bytes:
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(module, tuple(x.clone() for x in examples), check_trace=False), file)
    return file.getvalue()


def exported_archive(program: torch.export.ExportedProgram) -> bytes:
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


# ---- C

C_PRELUDE = "#include <math.h>\n#include <tracejit.h>\n"


def c_name(entry: Entry) -> str:
    return "entry_" + hashlib.sha256(f"{list(entry.inputs)} {entry.c}".encode()).hexdigest()[:16]


def c_function(entry: Entry) -> str:
    inputs = "".join(f"tj_tensor *{name} = tj_item(inputs, {i}); " for i, name in enumerate(entry.inputs))
    body = entry.c if "return " in (entry.c or "") else f"return {entry.c};"
    return (
        f"tj_tensor *{c_name(entry)}(tj_module *m, tj_tensor *inputs) {{\n"
        f"    tj_context *context = tj_module_context(m); {inputs}\n    {body}\n}}\n"
    )


def compile_c(entries: Sequence[Entry]) -> ctypes.CDLL:
    """One library with the C of all entries, so that the headers' macros are what is tested."""
    text = C_PRELUDE + "".join(dict.fromkeys(c_function(entry) for entry in entries if entry.c))
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "entries.so")
        flags = [
            "-std=c11",
            "-shared",
            "-fPIC",
            "-Werror",
            "-ftrack-macro-expansion=0",
            f"-I{ROOT / 'include'}",
        ]
        subprocess.run(["gcc", *flags, "-x", "c", "-", "-o", library], input=text.encode(), check=True)
        return ctypes.CDLL(str(library), os.RTLD_LAZY)


# ---- ONNX


class OnnxNames(dict[str, Any]):
    """The names that an entry's ONNX text sees. Any capitalised one is an operator, which adds a node."""

    def __init__(self, inputs: Sequence[str], dtype: torch.dtype) -> None:
        super().__init__({name: name for name in inputs}, math=math, torch=torch, own=ONNX_TYPES[dtype])
        self["like"] = lambda values: self.constant(torch.tensor(values, dtype=torch.float64).to(dtype))
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __missing__(self, name: str) -> Any:
        if not name[0].isupper():
            return getattr(builtins, name)
        return lambda *operands, **attributes: self.node(name, operands, attributes)

    def constant(self, x: Tensor) -> str:
        name = f"constant_{len(self.constants)}"
        data = np.asarray(x.reshape(-1).view(torch.uint8)).tobytes() if x.numel() else b""
        self.constants.append(helper.make_tensor(name, ONNX_TYPES[x.dtype], list(x.shape), data, raw=True))
        return name

    def operand(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return self.constant(value if isinstance(value, Tensor) else torch.tensor(value))

    def node(self, operator: str, operands: Sequence[Any], attributes: dict[str, Any]) -> str | list[str]:
        results = [f"node_{len(self.nodes)}_{i}" for i in range(attributes.pop("outputs", 1))]
        attributes = {k: ONNX_TYPES[v] if isinstance(v, torch.dtype) else v for k, v in attributes.items()}
        self.nodes.append(
            helper.make_node(operator, list(map(self.operand, operands)), results, **attributes)
        )
        return results[0] if len(results) == 1 else results


def onnx_model(
    entry: Entry, dtype: torch.dtype, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> bytes:
    """Raises InferenceError if the operators do not take these dtypes, or give others than PyTorch's."""
    names = OnnxNames(list(entry.inputs), dtype)
    results = eval(entry.onnx or "", names)

    def ports(labels: Any, tensors: Sequence[Tensor], shaped: bool) -> list[Any]:
        return [
            helper.make_tensor_value_info(label, ONNX_TYPES[x.dtype], list(x.shape) if shaped else None)
            for label, x in zip(labels, tensors, strict=True)
        ]

    results = [results] if isinstance(results, str) else results
    graph = helper.make_graph(
        names.nodes,
        "entry",
        ports(entry.inputs, inputs, True),
        ports(results, outputs, False),
        names.constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", entry.opset)])
    onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    return model.SerializeToString()
