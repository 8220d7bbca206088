"""Races the zoo's `llama` against llama.cpp on the same published weights, and prints a Markdown table.

The engines take turns, each time in a new process, and each keeps its best round. An error is the distance of
the probabilities at all places of the prompt from those that transformers gives in float32.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from arrays import distance
from cases import TOLERANCE, bench, tracejit
from decoder_files import decoder_folder, gguf_file

TOKENS = 64
# llama.cpp's name for each, and the error past which its file is taken to be wrong. Its cache is float16.
FORMATS = {
    "float32": ("F32", 0.01),
    "fp16": ("F16", 0.01),
    "int8": ("Q8_0", 0.1),
    "int4": ("Q4_0", 0.5),
    "int4-int8": ("Q4_0", 0.5),
}
SLACK = 1.25  # on llama.cpp's error


def llama_cpp(*arguments: object) -> str:
    script = Path(__file__).with_name("llama_peer.py")
    return subprocess.check_output([sys.executable, script, *map(str, arguments)], text=True)


def error_of(logits: Path, folder: Path) -> float:
    got, right = (torch.from_numpy(np.load(path)).softmax(-1) for path in (logits, folder / "logits.npy"))
    return distance(got.numpy(), right.numpy())


def race(weights: str, folder: Path, options: argparse.Namespace) -> None:
    kind, their_tolerance = FORMATS[weights]
    theirs = [gguf_file(folder, kind), folder / "ids.npy", options.threads]
    ours = ["llama", "--config", folder / "config.json", "--weights", folder / "model.safetensors"]
    ours += ["-i", folder / "ids.npy", "--threads", options.threads]
    stored, _, activations = weights.partition("-")
    ours += [] if stored == "float32" else ["--quantize", stored]
    ours += ["--quantize-activations"] if activations else []

    with tempfile.TemporaryDirectory() as out:
        llama_cpp(*theirs, "logits", Path(out, "theirs.npy"))
        tracejit("run", *ours, "-o", out)
        their_error, error = (error_of(Path(out, name), folder) for name in ("theirs.npy", "output_0.npy"))
    tolerance = TOLERANCE if weights == "float32" else SLACK * their_error
    if not (their_error <= their_tolerance and error <= tolerance):
        raise SystemExit(f"{weights}: llama.cpp is off by {their_error:.1e}, and tracejit by {error:.1e}")

    our_rounds, their_rounds = [], []
    for _ in range(options.rounds):
        their_rounds.append(json.loads(llama_cpp(*theirs, "time", TOKENS, options.seconds)))
        our_rounds.append(bench(*ours, "--generate", TOKENS, "--seconds", options.seconds))
    cells = [
        f"{min(figures[key] for figures in rounds):.{decimals}f}"
        for key, decimals in (("prompt_ms", 0), ("token_ms", 1))
        for rounds in (our_rounds, their_rounds)
    ]
    megabytes = max(figures["peak_rss_mb"] for figures in our_rounds)
    print(
        f"| {weights} | {' | '.join(cells)} | {error:.2g} | {their_error:.2g} | {megabytes:.0f} MB |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", nargs="*", help=f"some of {', '.join(FORMATS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    if unknown := [name for name in options.weights if name not in FORMATS]:
        parser.error(f"{unknown[0]} is none of {', '.join(FORMATS)}")
    folder = decoder_folder()
    pairs = "".join(f" {figure} | in llama.cpp |" for figure in ("the prompt", "a token", "error"))
    print(f"| weights |{pairs} peak memory |\n|---{'|--:' * 7}|")
    for weights in options.weights or FORMATS:
        race(weights, folder, options)


if __name__ == "__main__":
    main()
