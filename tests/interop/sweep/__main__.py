"""Holds every op against PyTorch on hostile values, compiled, through every front end and with gradients.

    python tests/interop/sweep [FAMILY | WORD...] [--dtypes f32 ...] [--front-ends script ...]

A family is a file of tables/, and any other word picks the entries that have it in their text. Each fault
is one line; entries.py says how to add an op, and reference.py what counts as right.

Needs gcc and build/libtracejit.so. scripts/python is a Python with the packages that it needs.
"""

import argparse
import re
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from binding import Context
from completeness import missing_entries
from entries import Entry, load_entries
from front_ends import compile_c
from reference import describe
from trial import FRONT_ENDS, Fault, Trial, first_line
from workers import Steps, run_tasks

SHORT_NAMES = {"float": "f", "int": "i", "uint": "u", "bfloat": "bf"}


def short_name(dtype: torch.dtype) -> str:
    return re.sub(
        r"[a-z]+", lambda word: SHORT_NAMES.get(word[0], word[0]), str(dtype).removeprefix("torch.")
    )


def selected(entries: list[Entry], words: Sequence[str]) -> list[Entry]:
    families = {entry.family for entry in entries}

    def has(entry: Entry, word: str) -> bool:
        if word in families:
            return entry.family == word
        return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", f"{entry.python} {entry.c} {entry.onnx}"))

    return [entry for entry in entries if not words or any(has(entry, word) for word in words)]


class Sweep:
    def __init__(self, entries: list[Entry], arguments: argparse.Namespace) -> None:
        self.entries, self.arguments = entries, arguments
        self.c_library = compile_c(entries if "c" in arguments.front_ends else [])
        self.context = cache(Context)  # each worker makes its own

    def _faults(self, trial: Trial, front_end: str, steps: Steps) -> list[Fault] | None:
        if death := steps.begin(f"{trial.dtype} {front_end}"):
            return [Fault("crashed", death)]
        try:
            return trial.faults(front_end, self.context(), self.c_library)
        except Exception as error:
            return [Fault("table", f"{type(error).__name__}: {first_line(error)}")]

    def run(self, index: int, steps: Steps) -> tuple[int, list[str]]:
        """How many functions were tried, and a line for each kind of fault."""
        entry, tried = self.entries[index], 0
        found: dict[str, list[tuple[str, str, str]]] = {}
        shapes = ""
        for dtype in entry.dtypes:
            if self.arguments.dtypes and short_name(dtype) not in self.arguments.dtypes:
                continue
            try:
                trial = Trial(entry, dtype, self.arguments.seed)
            except Exception as error:
                return 0, [
                    f"{entry.family} table `{entry.title}`: {type(error).__name__}: {first_line(error)}"
                ]
            shapes = " ".join(re.sub(r"^\w+| ", "", describe(x)) for x in trial.example.inputs[:3])
            for front_end in self.arguments.front_ends:
                faults = self._faults(trial, front_end, steps)
                tried += faults is not None
                for fault in faults or []:
                    found.setdefault(fault.kind, []).append((short_name(dtype), front_end, fault.detail))
        lines = []
        for kind, places in found.items():
            for group in [[place] for place in places] if self.arguments.verbose else [places]:
                dtypes, front_ends = (",".join(dict.fromkeys(place[i] for place in group)) for i in (0, 1))
                lines.append(
                    f"{entry.family} {kind} `{entry.title}` {shapes} {dtypes} {front_ends}: {group[0][2]}"
                )
        return tried, lines


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("words", nargs="*")
    parser.add_argument("--dtypes", nargs="+", help="f32, f16, bf16, i64 and so on")
    parser.add_argument("--front-ends", nargs="+", choices=FRONT_ENDS, default=FRONT_ENDS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="a line for each dtype, front end and scene"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    torch.set_num_threads(1)

    everything = load_entries()
    entries = selected(everything, arguments.words)
    if not entries:
        parser.error("no entry has these words")
    tally: Counter[str] = Counter()
    for line in missing_entries(everything):
        tally.update(faults=int(not arguments.words))
        print(line)
    for tried, lines in run_tasks(Sweep(entries, arguments).run, len(entries), arguments.jobs):
        tally.update(functions=tried, faults=len(lines))
        for line in lines:
            print(line, flush=True)
    print(f"sweep: {len(entries)} entries, {tally['functions']} functions, {tally['faults']} faults")
    return int(tally["faults"] > 0)


if __name__ == "__main__":
    sys.exit(main())
