"""Holds that the public headers document every function.

usage: check_comments.py HEADER...

A header is paragraphs between blank lines. A function needs a /** comment before it in its paragraph. What
its header's opening comment says of ownership and of threads holds for it unless its own says otherwise,
so that comment must speak of both.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FUNCTION = re.compile(r"^(?!typedef|#)\w[\w *]*?\b(tj_\w+)\(")
TOPICS = {"ownership": r"\bown(s|ed|ership)\b|\bborrow|\bbelongs?\b", "threads": r"\bthreads?\b"}


def faults(path: Path) -> Iterator[str]:
    text = path.read_text()
    documented, functions = False, 0
    for number, line in enumerate(text.splitlines(), 1):
        documented = bool(line) and (documented or line.startswith("/** "))
        if found := FUNCTION.match(line):
            functions += 1
            if not documented:
                yield f"{path}:{number}: {found[1]} has no comment"
    opening = text.partition("*/")[0]
    for topic, words in TOPICS.items():
        if functions and not re.search(words, opening, re.IGNORECASE):
            yield f"{path}:1: the opening comment says nothing of {topic}"


def main() -> int:
    found = [fault for name in sys.argv[1:] for fault in faults(Path(name))]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
