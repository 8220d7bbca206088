"""Times each algorithm at a usual size and at ten times it, and holds the growth against its textbook's.

Memory is the peak of the process, less that of a model that does nothing.
"""

import argparse
import math
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision
from cases import bench, input_flags
from torch import Tensor, rand, randn
from torch.nn import functional

FACTOR = 10


def linear(n: int) -> float:
    return n


def n_log_n(n: int) -> float:
    return n * math.log(n)


def quadratic(n: int) -> float:
    return n * n


def constant(n: int) -> float:
    return 1


@dataclass
class Algorithm:
    size: int
    textbook: Callable[[int], float]
    formula: Callable[..., Tensor]
    inputs: Callable[[int], tuple[Tensor, ...]]
    form: str = "trace"  # or "script", or "onnx"
    flags: tuple[str, ...] = ()


class Model(torch.nn.Module):
    def __init__(self, formula: Callable[..., Tensor]) -> None:
        super().__init__()
        self.forward = formula


def vector(n: int) -> tuple[Tensor]:
    return (randn(n),)


def rectangles(n: int) -> Tensor:
    return torch.cat([corners := 700 * rand(n, 2), corners + 20 + 100 * rand(n, 2)], 1)


def heads(n: int) -> tuple[Tensor, ...]:
    return tuple(randn(3, 1, 2, n, 64))


def one_frame(x: Tensor) -> Tensor:
    n = int(x.shape[0])
    return torch.stft(x[None], n, n, window=torch.ones(n), center=False, return_complex=False)


def written_rows(x: Tensor) -> Tensor:
    out, h = torch.zeros_like(x), x[0]
    for t in range(x.size(0)):
        h = torch.tanh(h + x[t])
        out[t] = h
    return out


def masked_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    places = torch.arange(q.shape[2])
    scores = (q @ k.transpose(-1, -2) / 8).masked_fill(places[:, None] < places, -math.inf)
    return scores.softmax(-1) @ v


ALGORITHMS = {
    "sort": Algorithm(100_000, n_log_n, lambda x: x.sort()[0], vector),
    "top 50": Algorithm(50_000, linear, lambda x: x.topk(50)[0], vector),
    "median": Algorithm(100_000, linear, lambda x: x.median(), vector),
    "cumsum": Algorithm(300_000, linear, lambda x: x.cumsum(0), vector),
    "nonzero": Algorithm(300_000, linear, lambda x: (x > 1).nonzero(), vector),
    "unique": Algorithm(100_000, n_log_n, lambda x: (1000 * x).long().unique(), vector, "onnx"),
    "searchsorted": Algorithm(100_000, n_log_n, torch.searchsorted, lambda n: (randn(n).sort()[0], randn(n))),
    # 10,007 is a prime.
    "FFT": Algorithm(10_007, n_log_n, one_frame, vector, "onnx"),
    "suppression, by boxes": Algorithm(
        1000,
        quadratic,
        lambda b, s: torchvision.ops.nms(b, s, 0.5),
        lambda n: (rectangles(n), rand(n)),
        "onnx",
    ),
    "RoI align, by regions": Algorithm(
        100,
        linear,
        lambda x, regions: torchvision.ops.roi_align(x, regions, 7, 1 / 16, 2),
        lambda n: (randn(1, 128, 52, 52), functional.pad(rectangles(n), (1, 0))),
        "onnx",
    ),
    "grid sampling, by points": Algorithm(
        10_000,
        linear,
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
        lambda n: (randn(1, 16, 100, 100), 2 * rand(1, n // 100, 100, 2) - 1),
    ),
    "max pool, by its window's side": Algorithm(
        9,
        linear,
        lambda x, window: functional.max_pool2d(x, len(window), 1, len(window) // 2),
        lambda n: (randn(1, 32, 160, 160), randn(n)),
    ),
    "`out[t] = h`, by steps": Algorithm(2000, linear, written_rows, lambda n: (randn(n, 256),), "script"),
    "attention": Algorithm(800, quadratic, functional.scaled_dot_product_attention, heads),
    "attention by `masked_fill`": Algorithm(800, quadratic, masked_attention, heads),
    "its gradient": Algorithm(800, quadratic, masked_attention, heads, flags=("--grad",)),
}
NOTHING = Algorithm(1, constant, torch.relu, vector)


def measure(algorithm: Algorithm, size: int) -> tuple[float, float]:
    """Milliseconds for a call, and megabytes."""
    torch.manual_seed(0)
    inputs = algorithm.inputs(size)
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx" if algorithm.form == "onnx" else "model.pt")
        if algorithm.form == "onnx":
            torch.onnx.export(Model(algorithm.formula), inputs, path, opset_version=17, dynamo=False)
        elif algorithm.form == "script":
            torch.jit.script(algorithm.formula).save(str(path))
        else:
            torch.jit.trace(Model(algorithm.formula), inputs, check_trace=False).save(path)
        for index, x in enumerate(inputs):
            np.save(Path(scratch, f"input_{index}.npy"), x.numpy())
        arguments = [path, *input_flags(Path(scratch)), *algorithm.flags]
        bench(*arguments, "--seconds", 0.001)  # so that LLVM is no part of the memory
        figures = bench(*arguments, "--seconds", 0.2)
    return figures["median_ms"], figures["peak_rss_mb"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ALGORITHMS))
    _, floor = measure(NOTHING, 1)
    print("| algorithm | usual size | ms | at ten times | growth | textbook's | MB | at ten times |")
    print("|---" + "|--:" * 7 + "|")
    for name in parser.parse_args().names:
        algorithm = ALGORITHMS[name]
        n = algorithm.size
        (time, memory), (large_time, large_memory) = measure(algorithm, n), measure(algorithm, FACTOR * n)
        expected = algorithm.textbook(FACTOR * n) / algorithm.textbook(n)
        print(
            f"| {name} | {n:,} | {time:.3g} | {large_time:.3g} | {large_time / time:.1f} | {expected:.0f} "
            f"| {max(memory - floor, 0):.0f} | {max(large_memory - floor, 0):.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
