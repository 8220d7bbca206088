"""Holds the direction of includes between the project's folders, and between their subfolders.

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
    "python": "",
    "cli": "models",
    "bench": "models",
    "tests": "support ir runtime serialize jit tracer script api check models cli",
}
# A subfolder may include only those before it. The files beside them join them, and are no way around that.
SUBFOLDERS = {
    "ir": "ops library passes",
    "runtime": "lapack interpreter program kernels",
    "serialize": "reading tensors picture tjir tjm onnx torch",
    "serialize/onnx": "import export",
    "jit": "kernel lower cpu cuda aot",
    "tracer": "core module record function ops nn train",
    "script": "syntax eval aten exported",
    "check": "trace inspect view",
    "cli": "inputs output commands",
}
# Reading JSON and replacing a file do not belong in the public API, and should not be written twice, so one
# file of the command wraps each.
EXCEPTIONS = {("cli/json.c", "support/json.h"), ("cli/files.c", "support/file.h")}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def includes(path: Path) -> Iterator[tuple[int, Path]]:
    """The line of each include, and where it leads from the project's root."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            beside = path.parent / match[1]
            yield number, Path(os.path.normpath(beside if beside.exists() else match[1]))


def subfolder(path: Path, parent: Path) -> str | None:
    parts = path.relative_to(parent).parts if path.is_relative_to(parent) else ()
    return parts[0] if len(parts) > 1 else None


def subfolders_reached(header: Path, parent: Path, seen: frozenset[Path] = frozenset()) -> Iterator[str]:
    if name := subfolder(header, parent):
        yield name
    elif header.parent == parent and header.exists() and header not in seen:
        for _, further in includes(header):
            yield from subfolders_reached(further, parent, seen | {header})


def folder_faults(path: Path) -> Iterator[str]:
    home = path.parts[0]
    if home not in MAY_INCLUDE:
        yield f"{path}: {home}/ has no row in {Path(__file__).name}"
        return
    allowed = {home, "include", *MAY_INCLUDE[home].split()}
    for number, header in includes(path):
        is_foreign = header.parts[0] in MAY_INCLUDE and header.parts[0] not in allowed
        if is_foreign and (path.as_posix(), header.as_posix()) not in EXCEPTIONS:
            yield f"{path}:{number}: {home}/ may not include {header}"


def subfolder_faults(path: Path, parent: Path, order: list[str]) -> Iterator[str]:
    home = subfolder(path, parent)
    if home is None:
        return
    if home not in order:
        yield f"{path}: {parent / home}/ is not among the SUBFOLDERS of {Path(__file__).name}"
        return
    allowed = order[: order.index(home) + 1]
    for number, header in includes(path):
        for name in sorted(set(subfolders_reached(header, parent)).difference(allowed)):
            yield f"{path}:{number}: {parent / home}/ may not reach {parent / name}/, as {header} does"


def faults(path: Path) -> Iterator[str]:
    yield from folder_faults(path)
    for parent, order in SUBFOLDERS.items():
        yield from subfolder_faults(path, Path(parent), order.split())


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
