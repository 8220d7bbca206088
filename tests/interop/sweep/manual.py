"""The part of the manual that says which of PyTorch's ops run. databases.py writes and checks it."""

import textwrap
from collections import Counter
from collections.abc import Iterable

from binding import ROOT

PAGE = ROOT / "docs/from-pytorch.md"
START, END = "<!-- databases.py --record writes what follows. -->\n", "<!-- It ends here. -->\n"
SUITES = {
    "float32": "ops on float32, traced",
    "float32-gradient": "their gradients",
    "int64": "ops on int64, traced",
    "exported": "ops on float32, exported",
    "module": "modules of `torch.nn`, traced",
    "module-gradient": "their gradients",
    "module-exported": "modules of `torch.nn`, exported",
}

Verdicts = dict[str, Counter[str]]  # for each "NAME SUITE", how many samples had each verdict


def of_suite(verdicts: Verdicts, suite: str) -> Verdicts:
    return {key.split()[0]: counts for key, counts in verdicts.items() if key.split()[1] == suite}


def is_whole(counts: Counter[str]) -> bool:
    return set(counts) == {"right"}


def paragraph(title: str, names: Iterable[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names)) or "none"
    return (
        textwrap.fill(f"**{title}:** {listed}.", 120, break_long_words=False, break_on_hyphens=False) + "\n"
    )


def section(verdicts: Verdicts) -> str:
    table = "| | right in every sample | of | share |\n|---|---|---|---|\n"
    for suite, title in SUITES.items():
        tried = of_suite(verdicts, suite)
        right = sum(map(is_whole, tried.values()))
        table += f"| {title} | {right} | {len(tried)} | {100 * right // max(len(tried), 1)}% |\n"

    def lacking(*suites: str) -> Verdicts:
        return {
            name: counts
            for suite in suites
            for name, counts in of_suite(verdicts, suite).items()
            if not is_whole(counts)
        }

    traced = lacking("float32", "module")
    parts = [
        table,
        paragraph("Refused", (name for name, counts in traced.items() if not counts["right"])),
        paragraph("Refused in some forms", (name for name, counts in traced.items() if counts["right"])),
        paragraph("Refused only on int64", lacking("int64").keys() - traced.keys()),
        paragraph(
            "Refused only when exported", lacking("exported", "module-exported").keys() - traced.keys()
        ),
        paragraph("Without a gradient in some forms", lacking("float32-gradient", "module-gradient")),
    ]
    return "\n" + "\n".join(parts) + "\n"


def updated_page(verdicts: Verdicts) -> str:
    before, rest = PAGE.read_text().split(START)
    return before + START + section(verdicts) + END + rest.split(END)[1]
