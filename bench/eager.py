"""Races eager ops on a picture against PyTorch's. eager.c has tracejit's side."""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable

import torch
from cases import ROOT
from torch.nn import functional

THREADS = 2


def pytorch_ops() -> dict[str, Callable[[], torch.Tensor]]:
    picture, mean, square = torch.rand(1, 3, 480, 640), torch.rand(3, 1, 1), torch.rand(640, 640)
    deviation, conv = mean + 1, torch.nn.Conv2d(3, 16, 3, padding=1)
    return {
        "resize": lambda: functional.interpolate(picture, (224, 224), mode="bilinear"),
        "normalise": lambda: (picture - mean) / deviation,
        "matmul": lambda: picture @ square,
        "conv": lambda: conv(picture),
    }


def main() -> None:
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    subprocess.run(
        ["cmake", "--build", ROOT / "build", "--target", "bench_eager"], check=True, stdout=sys.stderr
    )
    lines = subprocess.check_output([ROOT / "build/bench_eager", str(THREADS)], text=True).splitlines()
    ours = {name: float(time) for name, time in map(str.split, lines)}
    print("| op | PyTorch | tracejit | speed-up |\n|---|--:|--:|--:|")
    for name, op in pytorch_ops().items():
        theirs = 1e3 * statistics.median(timeit.repeat(op, number=1, repeat=111)[10:])
        print(f"| {name} | {theirs:.3g} | {ours[name]:.3g} | {theirs / ours[name]:.2f} |")


if __name__ == "__main__":
    main()
