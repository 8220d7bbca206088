"""Races tracejit against its peers on the same files, threads and cores, and prints a Markdown table.

The engines take turns, while the others' processes are stopped, and each keeps its best round. A peer's
cost of a call from Python, measured on a model that does nothing, is subtracted.
"""

import argparse
import json
import math
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from cases import TOLERANCE, bench, case_folder, check_answer, input_flags
from chart import draw_chart
from engines import FOR_INFERENCE, FOR_TRAINING
from quantized import QUANTIZED, quantized_case

from models import MODELS

Figures = dict[str, float]


class Peer:
    def __init__(self, engine: str, options: argparse.Namespace) -> None:
        script = Path(__file__).with_name("peer.py")
        command = [
            sys.executable,
            "-W",
            "ignore",
            str(script),
            engine,
            str(options.threads),
            str(options.seconds),
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.overhead_ms = 0.0
        overhead_ms = self.measure(case_folder("empty"))["median_ms"]
        self.overhead_ms = overhead_ms if math.isfinite(overhead_ms) else 0.0

    def measure(self, folder: Path) -> Figures:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        print(folder, file=self.process.stdin, flush=True)
        figures = json.loads(self.process.stdout.readline())
        self.process.send_signal(signal.SIGSTOP)  # or its idle threads would spin through the next turn
        return figures | {
            "median_ms": max(figures["median_ms"] - self.overhead_ms, figures["median_ms"] / 10)
        }


def race(name: str, peers: dict[str, Peer], options: argparse.Namespace) -> tuple[float, float]:
    """Prints the model's row. Returns the speed-ups of a call and of the first result."""
    folder, tolerance = quantized_case(name) if options.quantized else (case_folder(name), TOLERANCE)
    check_answer(folder, tolerance)
    model = [folder / "traced.pt", "--grad"] if options.grad else [folder / "model.onnx"]
    rounds: list[list[Figures]] = []
    for _ in range(options.rounds):
        ours = bench(*model, *input_flags(folder), "--threads", options.threads, "--seconds", options.seconds)
        rounds.append([*(peer.measure(folder) for peer in peers.values()), ours])
    calls, firsts = (
        [min(figures[key] for figures in engine) for engine in zip(*rounds, strict=True)]
        for key in ("median_ms", "first_result_ms")
    )
    speedups = min(calls[:-1]) / calls[-1], min(firsts[:-1]) / firsts[-1]
    cells = [
        name,
        *(f"{ms:.3g}" if math.isfinite(ms) else "–" for ms in calls),
        f"{speedups[0]:.2f}",
        f"{firsts[-1]:.1f}",
        f"{speedups[1]:.2f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return speedups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--grad", action="store_true", help="forward and backward, against PyTorch's autograd"
    )
    parser.add_argument(
        "--quantized",
        action="store_true",
        help="files from ONNX Runtime's quantizers, against it and OpenVINO",
    )
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.3)
    parser.add_argument("--chart", type=Path, help="draw the speed-ups into this SVG file")
    options = parser.parse_args()
    names = options.names or (
        QUANTIZED if options.quantized else [name for name in MODELS if name != "empty"]
    )
    known = QUANTIZED if options.quantized else list(MODELS)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"{unknown[0]} is none of {', '.join(known)}")
    if options.quantized and options.grad:
        parser.error("--quantized and --grad exclude each other")
    engines = (
        ["onnxruntime", "openvino"] if options.quantized else FOR_TRAINING if options.grad else FOR_INFERENCE
    )
    peers: dict[str, Peer] = {}
    try:
        for engine in engines:
            peers[engine] = Peer(engine, options)
        columns = ["model", *peers, "tracejit", "speed-up", "first result", "its speed-up"]
        print(f"| {' | '.join(columns)} |\n|---{'|--:' * (len(columns) - 1)}|")
        results = {name: race(name, peers, options) for name in names}
    finally:
        for peer in peers.values():
            peer.process.kill()
    call, first = (statistics.geometric_mean(column) for column in zip(*results.values(), strict=True))
    print(f"| geometric mean |{' |' * (len(peers) + 1)} {call:.2f} | | {first:.2f} |")
    if options.chart:
        rivals = (
            "PyTorch's autograd"
            if options.grad
            else "the fastest of ONNX Runtime, OpenVINO, TorchScript, ncnn and MNN"
        )
        title = f"Speed over {rivals} ({options.threads} threads)"
        options.chart.write_text(draw_chart(title, {name: pair[0] for name, pair in results.items()}))


if __name__ == "__main__":
    main()
