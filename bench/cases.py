"""The files of each raced model, written on first use, and the command's results on them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from arrays import distance
from torch.utils._pytree import tree_leaves

from models import MODELS, Case

ROOT = Path(__file__).resolve().parents[1]
TOLERANCE = 1e-4


@torch.no_grad()
def seeded(build: Callable[[], Case]) -> Case:
    """The network as training might leave it. Fresh from its constructor, its biases are zeros and its norms
    do nothing, so an engine could drop them and be right."""
    torch.manual_seed(0)
    net, inputs = build()
    for weight in net.parameters():
        if weight.unique().numel() == 1:
            weight.add_(torch.randn_like(weight), alpha=0.05)
    for norm in (layer for layer in net.modules() if isinstance(layer, torch.nn.BatchNorm2d)):
        # Where half of each ReLU's inputs are negative, fifty random layers make noise of a rounding error.
        norm.bias.add_(0.8)
        norm.weight.mul_(0.75)
    torch.optim.swa_utils.update_bn([inputs], net)
    return net.eval(), inputs


def save_all(folder: Path, stem: str, tensors: torch.Tensor | tuple[torch.Tensor, ...]) -> None:
    for place, tensor in enumerate(tree_leaves(tensors)):
        np.save(folder / f"{stem}_{place}.npy", tensor.numpy())


@torch.no_grad()
def case_folder(name: str) -> Path:
    """Holds model.onnx, traced.pt, input_N.npy, and output_N.npy as PyTorch computes it in float64."""
    folder = Path(os.environ["BENCH_HOME"], "cases", name)
    if not (folder / "output_0.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        net, inputs = seeded(MODELS[name])
        save_all(folder, "input", inputs)
        torch.jit.save(torch.jit.trace(net, inputs, check_trace=False), folder / "traced.pt")
        torch.backends.mha.set_fastpath_enabled(False)  # ONNX has no spelling for PyTorch's fused attention
        torch.onnx.export(net, inputs, folder / "model.onnx", dynamo=False, opset_version=17)
        torch.backends.mha.set_fastpath_enabled(True)
        wide = [x.to(torch.float64 if x.dtype == torch.float32 else x.dtype) for x in inputs]
        save_all(folder, "output", net.double()(*wide))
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


def check_answer(folder: Path, tolerance: float) -> None:
    with tempfile.TemporaryDirectory() as out:
        tracejit("run", folder / "model.onnx", *input_flags(folder), "-o", out)
        for path in folder.glob("output_*.npy"):
            error = distance(np.load(Path(out, path.name)), np.load(path))
            if not error <= tolerance:
                raise SystemExit(f"{path} is off by {error:.1e}")
