"""Records PyTorch's results for the tests that run without it.

    python tests/record [ops | api | script | TABLE...] [--check] [--archives FOLDER]

    cases                       results
    tests/ops/cases.txt         tests/ops/results.txt
    tests/tracer/cases.def      tests/tracer/results.txt, with those of the optimizers
    tests/script/cases/TABLE    in the table itself

scripts/python is a Python with the packages that it needs.
"""

import argparse
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import api_cases
import numpy as np
import op_cases
import script_cases
import torch
from stored import results_text

TESTS = Path(__file__).resolve().parents[1]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--check", action="store_true", help="change nothing, and fail if a file is out of date"
    )
    parser.add_argument(
        "--archives", type=Path, help="also save each script there, for `script_cases FOLDER`"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    torch.set_num_threads(1)

    # The names that choose a file, the file, and what makes its new text from the old.
    files: list[tuple[set[str], Path, Callable[[str], str]]] = [
        ({"ops"}, TESTS / "ops/results.txt", partial(results_text, records=op_cases.records())),
        ({"api"}, TESTS / "tracer/results.txt", partial(results_text, records=api_cases.records())),
    ]
    for table in sorted(TESTS.glob("script/cases/*.cases")):
        refresh = partial(script_cases.refreshed_table, name=table.stem, archives=arguments.archives)
        files.append(({"script", table.name}, table, refresh))
    if unknown := set(arguments.names).difference(*(names for names, _, _ in files)):
        parser.error(f"there is no {', '.join(unknown)}")

    stale = False
    for names, path, refreshed in files:
        if arguments.names and names.isdisjoint(arguments.names):
            continue
        old = path.read_text() if path.exists() else ""
        new = refreshed(old)
        if new != old and arguments.check:
            stale = True
            changed = next((a for a, b in zip(new.split("\n"), old.split("\n"), strict=False) if a != b), "")
            print(f"{path} is out of date, first at: {changed[:100]}")
        elif new != old:
            path.write_text(new)
    return int(stale)


if __name__ == "__main__":
    sys.exit(main())
