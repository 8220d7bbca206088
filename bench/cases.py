"""The files of each raced model, written on first use, and the command's results on them."""

import copy
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from models import MODELS

ROOT = Path(__file__).resolve().parents[1]
TOLERANCE = 1e-4


def make_generic(net: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    """Fresh biases are zero and fresh norms do nothing, which would flatter an engine that skips them."""
    for parameter in net.parameters():
        if parameter.min() == parameter.max():
            parameter += torch.empty_like(parameter).uniform_(-0.1, 0.1)
    norms = [module for module in net.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
        norm.weight.uniform_(0.5, 1.0)
        norm.bias.uniform_(0.4, 1.2)
    if norms:
        net.train()(*inputs)
    net.eval()


@torch.no_grad()
def case_folder(name: str) -> Path:
    """Holds model.onnx, traced.pt, input_N.npy, and output_N.npy as PyTorch computes it in float64."""
    folder = Path(os.environ["BENCH_HOME"], "cases", name)
    if (folder / "model.onnx").exists():
        return folder
    torch.manual_seed(0)
    net, inputs = MODELS[name]()
    make_generic(net, inputs)
    folder.mkdir(parents=True, exist_ok=True)
    exact = copy.deepcopy(net).double()(*(x.double() if x.is_floating_point() else x for x in inputs))
    for stem, tensors in (("input", inputs), ("output", exact if isinstance(exact, tuple) else (exact,))):
        for index, tensor in enumerate(tensors):
            np.save(folder / f"{stem}_{index}.npy", tensor.numpy())
    torch.jit.trace(net, inputs, check_trace=False).save(folder / "traced.pt")
    torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no spelling for PyTorch's fused attention
    torch.onnx.export(net, inputs, folder / "model.onnx", opset_version=17, dynamo=False)
    torch.backends.mha.set_fastpath_enabled(True)
    return folder


def tracejit(*arguments: object, cache: str | None = None) -> str:
    environment = os.environ | ({"TRACEJIT_CACHE_DIR": cache} if cache else {})
    return subprocess.check_output(
        [ROOT / "build/tracejit", *map(str, arguments)], text=True, env=environment
    )


def input_flags(folder: Path) -> list[object]:
    return [word for path in sorted(folder.glob("input_*.npy")) for word in ("-i", path)]


def bench(*arguments: object, cache: str | None = None) -> dict[str, Any]:
    return json.loads(tracejit("bench", *arguments, "--json", cache=cache))


def check_answer(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as out:
        tracejit("run", folder / "model.onnx", *input_flags(folder), "-o", out)
        for path in folder.glob("output_*.npy"):
            expected = np.load(path)
            error = np.linalg.norm(np.load(Path(out, path.name)) - expected) / np.linalg.norm(expected)
            if not error <= TOLERANCE:
                raise SystemExit(f"{path} is off by {error:.1e}")
