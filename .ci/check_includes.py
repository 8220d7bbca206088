"""Holds the direction of includes between the project's folders.

usage: check_includes.py FILE...     paths from the project's root
"""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each folder may include, besides itself and the public headers in include/.
MAY_INCLUDE = {
    "include": "",
    "support": "",
    "ir": "support",
    "runtime": "support ir",
    "serialize": "support ir",
    "jit": "support ir runtime",
    "tracer": "support ir runtime serialize jit",
    "script": "support ir runtime serialize jit tracer",
    "api": "support ir runtime serialize jit tracer script",
    "check": "support ir runtime serialize jit tracer script api",
    "models": "",
    "examples": "",
    "cli": "models",
    "bench": "models",
    "tests": "support ir runtime serialize jit tracer script api check models cli",
}
# Reading JSON and replacing a file do not belong in the public API, and should not be written twice, so one
# file of the command wraps each.
EXCEPTIONS = {("cli/json.c", "support/json.h"), ("cli/files.c", "support/file.h")}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(name: str, includer: Path) -> str:
    """The top-level folder that an included name leads to."""
    beside = includer.parent / name
    return Path(os.path.normpath(beside if beside.exists() else name)).parts[0]


def faults(path: Path) -> Iterator[str]:
    home = path.parts[0]
    if home not in MAY_INCLUDE:
        yield f"{path}: {home}/ has no row in {Path(__file__).name}"
        return
    allowed = {home, "include", *MAY_INCLUDE[home].split()}
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            target = folder_of(match[1], path)
            if (
                target in MAY_INCLUDE
                and target not in allowed
                and (path.as_posix(), match[1]) not in EXCEPTIONS
            ):
                yield f"{path}:{number}: {home}/ may not include {match[1]}"


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
