"""Races ONNX Runtime on the shapes that come after a model's first, and prints a Markdown table.

Each engine loads the model once, and goes through its shapes in turn. tracejit's cache starts empty.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from cases import ROOT, seeded

from models import MODELS, Case

TOLERANCE = 1e-3
BATCH, PICTURE, TEXT = {0: "n"}, {0: "n", 2: "h", 3: "w"}, {0: "n", 1: "t"}
# The axes that may vary, and the shapes in the order of their calls.
SERVED = {
    "vae": (BATCH, ["128x1x28x28", "1x1x28x28", "20x1x28x28"]),
    "super_resolution": (PICTURE, ["5x1x32x32", "1x1x144x256"]),
    "bert": (TEXT, ["1x128", "1x1", "1x14", "6x45", "1x350"]),
    "resnet18": (PICTURE, ["1x3x224x224", "1x3x270x360", "3x3x160x160"]),
    "resnet50": (BATCH, ["1x3x224x224", "3x3x224x224"]),
    "mobilenet_v2": (PICTURE, ["1x3x224x224", "1x3x300x400"]),
}


@torch.no_grad()
def dynamic_model(name: str, build: Callable[[], Case], axes: dict[int, str]) -> Path:
    """An ONNX file in which these axes of every input are dynamic, written on first use."""
    path = Path(os.environ["BENCH_HOME"], "dynamic", f"{name}.onnx")
    if not path.exists():
        net, inputs = seeded(build)
        path.parent.mkdir(parents=True, exist_ok=True)
        ports = [f"input_{index}" for index in range(len(inputs))]
        partial_file = path.with_suffix(".partial")
        torch.onnx.export(
            net,
            inputs,
            partial_file,
            opset_version=17,
            dynamo=False,
            input_names=ports,
            dynamic_axes={port: axes for port in ports},
        )
        partial_file.rename(path)
    return path


def build_server() -> None:
    subprocess.run(
        ["cmake", "--build", ROOT / "build", "--target", "bench_lengths"], check=True, stdout=sys.stderr
    )


def serve(
    model: Path, shapes: Sequence[str], cache: Path, seconds: float, threads: int = 2
) -> list[dict[str, Any]]:
    """What lengths.c reports for each shape."""
    # The shell's own process is small, and a child starts from its parent's peak memory.
    command = ["sh", "-c", '"$@"; exit', "sh", ROOT / "build/bench_lengths", model, threads, seconds, *shapes]
    lines = subprocess.check_output(
        list(map(str, command)), text=True, env=os.environ | {"TRACEJIT_CACHE_DIR": str(cache)}
    )
    return list(map(json.loads, lines.splitlines()))


def patterned(shape: str, onnx_type: str) -> np.ndarray:
    """The elements that lengths.c gives an input."""
    extents = list(map(int, shape.split("x")))
    places = np.arange(math.prod(extents)).reshape(extents)
    if onnx_type == "tensor(int64)":
        return (places % 3 != 2).astype(np.int64)
    return (places % 251 / 256).astype(np.float32)


def steady_ms(call: Callable[[], object], seconds: float) -> float:
    timer, settled = timeit.Timer(call), time.perf_counter() + seconds
    while time.perf_counter() < settled:
        call()
    times = timer.repeat(3, 1)
    while time.perf_counter() < settled + seconds / 2:
        times.append(timer.timeit(1))
    return 1e3 * statistics.median(times)


def race(name: str, options: argparse.Namespace) -> list[float]:
    """Prints the model's rows, and returns the speed-up on each shape."""
    axes, shapes = SERVED[name]
    model = dynamic_model(name, MODELS[name], axes)
    with tempfile.TemporaryDirectory() as cache:
        reports = serve(model, shapes, Path(cache), options.seconds, options.threads)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(model, settings, ["CPUExecutionProvider"])
    speedups = []
    for shape, ours in zip(shapes, reports, strict=True):
        call = partial(
            session.run, None, {port.name: patterned(shape, port.type) for port in session.get_inputs()}
        )
        answer = call()[0].ravel().astype(np.float64)
        checksum = answer @ (np.arange(answer.size) % 7 - 3)
        if not abs(checksum - ours["checksum"]) <= TOLERANCE * np.linalg.norm(answer):
            raise SystemExit(f"{name} on {shape}: the checksum is {ours['checksum']}, not {checksum}")
        theirs = steady_ms(call, options.seconds)
        speedups.append(theirs / ours["steady_ms"])
        print(
            f"| {name} | {shape} | {theirs:.3g} | {ours['steady_ms']:.3g} | {speedups[-1]:.2f} "
            f"| {ours['first_ms']:.1f} | {ours['slowest_later_ms']:.1f} |",
            flush=True,
        )
    return speedups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SERVED), help=", ".join(SERVED))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=1, help="that a shape has to settle")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SERVED):
        parser.error(f"there are no shapes for {', '.join(sorted(unknown))}")
    build_server()
    print("| model | shape | onnxruntime | tracejit | speed-up | its first call | slowest after |")
    print("|---|---|--:|--:|--:|--:|--:|")
    results = [race(name, options) for name in options.names]
    for label, speedups in (
        ("first shapes", [result[0] for result in results]),
        ("later shapes", [speedup for result in results for speedup in result[1:]]),
    ):
        print(f"| geometric mean | {label} | | | {statistics.geometric_mean(speedups):.2f} | | |")


if __name__ == "__main__":
    main()
