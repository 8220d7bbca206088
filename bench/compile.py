"""Races tracejit as a back end of torch.compile against eager PyTorch and Inductor, and prints a table.

Each engine has a new process and an empty cache for each model. Its outputs, or its gradients, are held
against eager PyTorch's in float64 before it is timed.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import torch
from arrays import distance
from cases import TOLERANCE, seeded
from torch import Tensor
from torch.utils._pytree import tree_leaves

from models import MODELS

USUAL = ["mnist", "vae", "bert", "resnet18", "mobilenet_v2", "style_transfer"]
ENGINES = ["eager", "inductor", "tracejit"]
GRADIENT_TOLERANCE = 1e-2  # rounding decides on which side of zero a few of a ReLU's inputs are
WARM_CALLS = 12  # tracejit compiles again after eight calls that leave the parameters as they are
LEAST_CALLS = 5


def make_call(name: str, engine: str, grad: bool, dtype: torch.dtype) -> Callable[[], list[Tensor]]:
    """The call gives the outputs, or the parameters' gradients. Layers act as in inference for both, since no
    two engines draw the same dropout."""
    net, inputs = seeded(MODELS[name])
    net.to(dtype)
    arguments = [x.to(dtype) if x.is_floating_point() else x for x in inputs]
    run = net if engine == "eager" else torch.compile(net, backend=engine)
    if not grad:
        return torch.no_grad()(lambda: tree_leaves(run(*arguments)))
    # Seeds of one would make next to nothing of the gradient through a last norm or softmax.
    torch.manual_seed(0)
    seeds = [torch.randn(y.shape).to(dtype) for y in tree_leaves(net(*arguments))]
    weights = [weight for weight in net.parameters() if weight.requires_grad]
    return lambda: list(torch.autograd.grad(tree_leaves(run(*arguments)), weights, seeds))


def joined(tensors: list[Tensor]) -> np.ndarray:
    return np.concatenate([x.numpy().ravel() for x in tensors])


def measure(name: str, engine: str, right: np.ndarray, options: argparse.Namespace) -> tuple[float, float]:
    """The milliseconds of a steady call, and the seconds of the first."""
    torch.set_num_threads(options.threads)
    call = make_call(name, engine, options.grad, torch.float32)
    first = timeit.timeit(call, number=1)
    timeit.timeit(call, number=WARM_CALLS)
    error = distance(joined(call()), right)
    if not error <= (GRADIENT_TOLERANCE if options.grad else TOLERANCE):
        raise SystemExit(f"{name}: {engine} is off by {error:.1e}")
    times, end = timeit.repeat(call, number=1, repeat=LEAST_CALLS), time.perf_counter() + options.seconds
    while time.perf_counter() < end:
        times.append(timeit.timeit(call, number=1))
    return 1e3 * statistics.median(times), first


def race(name: str, options: argparse.Namespace) -> float:
    """Prints the model's row, and returns the speed-up."""
    right = joined(make_call(name, "eager", options.grad, torch.float64)())
    figures = []
    for engine in ENGINES:
        # As an option of torch.compile it comes too late: Dynamo has made inputs of the parameters by then.
        os.environ["TORCHINDUCTOR_FREEZING"] = str(int(engine == "inductor" and not options.grad))
        with tempfile.TemporaryDirectory() as cache:
            os.environ.update(
                TORCHINDUCTOR_CACHE_DIR=f"{cache}/inductor", TRACEJIT_CACHE_DIR=f"{cache}/tracejit"
            )
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures.append(process.submit(measure, name, engine, right, options).result())
    calls, firsts = zip(*figures, strict=True)
    speedup = min(calls[:-1]) / calls[-1]
    cells = [name, *(f"{ms:.3g}" for ms in calls), f"{speedup:.2f}", *(f"{s:.1f} s" for s in firsts[1:])]
    print(f"| {' | '.join(cells)} |", flush=True)
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--grad", action="store_true", help="forward and backward")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"{unknown[0]} is none of {', '.join(MODELS)}")
    print("| model | eager | Inductor | tracejit | speed-up | first call: Inductor | tracejit |")
    print(f"|---{'|--:' * 6}|")
    speedups = [race(name, options) for name in options.names]
    print(f"| geometric mean | | | | {statistics.geometric_mean(speedups):.2f} | | |")


if __name__ == "__main__":
    main()
