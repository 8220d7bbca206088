"""Holds the public headers against abi.txt, the record of what programs already built rely on.

usage: check_abi.py [--record]

The record has a line for each function's type, each type's definition, each struct field's place, each
enumerator's value and each macro's name. A line may never change or go, and new ones must be recorded.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

RECORD = Path(__file__).with_name("abi.txt")
INCLUDE = RECORD.parent.parent / "include"

Node = dict[str, Any]


def children(node: Node, kind: str) -> list[Node]:
    return [child for child in node.get("inner", []) if child.get("kind") == kind]


def written_value(node: Node) -> int | None:
    """The number that an enumerator is set to, wherever Clang has nested it."""
    if "value" in node:
        return int(node["value"])
    values = (written_value(child) for child in node.get("inner", []))
    return next((value for value in values if value is not None), None)


def facts(declaration: Node) -> Iterator[str]:
    name, kind = declaration.get("name", ""), declaration["kind"]
    if kind == "EnumDecl":
        value = -1
        for constant in children(declaration, "EnumConstantDecl"):
            written = written_value(constant)
            value = value + 1 if written is None else written
            if constant["name"].startswith("TJ_"):
                yield f"enumerator {constant['name']} = {value}"
    elif not name.startswith("tj_"):
        return
    elif kind == "FunctionDecl" and declaration.get("storageClass") != "static":
        yield f"function {name}: {declaration['type']['qualType']}"
    elif kind == "TypedefDecl" and not declaration["type"]["qualType"].endswith(f" {name}"):
        yield f"type {name}: {declaration['type']['qualType']}"
    elif kind == "RecordDecl":
        for place, field in enumerate(children(declaration, "FieldDecl")):
            yield f"field {name} {place:02} {field.get('name', '')}: {field['type']['qualType']}"


def clang_output(*flags: str) -> str:
    command = ["clang-19", "-std=c11", *flags, f"-I{INCLUDE}", "-xc", str(INCLUDE / "tracejit.h")]
    return subprocess.check_output(command, text=True)


def macro_facts() -> set[str]:
    """Most calls are macros. Those that end in an underscore, or in one and a number, are their helpers."""
    names = re.findall(r"^#define ((?:tj|TJ)_\w+)", clang_output("-E", "-dM"), re.MULTILINE)
    return {f"macro {name}" for name in names if not re.search(r"_\d*$", name)}


def current_facts() -> set[str]:
    tree = json.loads(clang_output("-fsyntax-only", "-Xclang", "-ast-dump=json"))
    return macro_facts() | {fact for declaration in tree["inner"] for fact in facts(declaration)}


def main() -> int:
    current = current_facts()
    recorded = set(RECORD.read_text().splitlines())
    for fact in sorted(recorded - current):
        print(f"{RECORD.name}: no longer true: {fact}")
    if recorded - current:
        return 1
    if sys.argv[1:] == ["--record"]:
        RECORD.write_text("".join(f"{fact}\n" for fact in sorted(current)))
    elif current - recorded:
        print(f"{len(current - recorded)} additions are not yet held: run {sys.argv[0]} --record")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
