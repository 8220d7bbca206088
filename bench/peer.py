"""One peer, in a process of its own. For each folder named on standard input, prints one line of JSON.

usage: peer.py ENGINE THREADS SECONDS
"""

import json
import math
import os
import statistics
import sys
import time
import timeit
from pathlib import Path

import numpy as np
from arrays import distance, load_inputs
from engines import FOR_INFERENCE, FOR_TRAINING, Engine

WARM_CALLS = 3  # TorchScript profiles its first calls, and then optimises
LEAST_CALLS = 5
CONVERTED_TOLERANCE = 1e-3


def check_converted(output: np.ndarray, folder: Path) -> None:
    right = np.load(folder / "output_0.npy")
    if output.size != right.size or not distance(output.reshape(right.shape), right) <= CONVERTED_TOLERANCE:
        raise RuntimeError("the converted model gives another answer")


def measure(engine: Engine, folder: Path, seconds: float) -> dict[str, float]:
    inputs = load_inputs(folder)
    opened = time.perf_counter()
    call = engine.open(folder, inputs)
    output = call()
    first_result = math.inf if engine.converts else time.perf_counter() - opened
    if engine.converts:
        check_converted(engine.to_numpy(output), folder)
    timer = timeit.Timer(call)
    timer.timeit(WARM_CALLS)
    times, end = timer.repeat(LEAST_CALLS, 1), time.perf_counter() + seconds
    while time.perf_counter() < end:
        times.append(timer.timeit(1))
    return {"median_ms": 1e3 * statistics.median(times), "first_result_ms": 1e3 * first_result}


def main() -> None:
    name, threads, seconds = sys.argv[1:]
    # Some engines print as they work, so the answers get standard output to themselves.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    engine = (FOR_INFERENCE | FOR_TRAINING)[name](int(threads))
    for line in sys.stdin:
        folder = Path(line.strip())
        try:
            figures = measure(engine, folder, float(seconds))
        except (RuntimeError, IndexError) as error:
            print(f"{name} cannot run {folder.name}: {str(error)[-200:]}", file=sys.stderr)
            figures = {"median_ms": math.inf, "first_result_ms": math.inf}
        print(json.dumps(figures), file=answers, flush=True)


if __name__ == "__main__":
    main()
