"""Finds the ops that no entry of the sweep names: those of script, of the public headers and of ONNX."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from binding import ROOT
from entries import Entry

EXEMPT = Path(__file__).with_name("exempt.txt")


def script_ops() -> Iterator[str]:
    library = ROOT / "script/library"
    for path in [library / "functional.script", *(library / "ops").glob("*.script")]:
        yield from re.findall(r"^(?:def )?([A-Za-z]\w*)(?:\(| = [a-z_]\w*$)", path.read_text(), re.MULTILINE)


def c_ops() -> Iterator[str]:
    for header in ("ops.h", "nn.h"):
        text = (ROOT / "include/tracejit" / header).read_text()
        yield from re.findall(r"^#define (tj_\w+)\(", text, re.MULTILINE)


def onnx_ops() -> Iterator[str]:
    return iter(
        re.findall(r'^OPERATOR\("([^"]+)"', (ROOT / "serialize/onnx/import/operators.def").read_text(), re.M)
    )


def missing_entries(entries: Sequence[Entry]) -> list[str]:
    """A line for each front end that has such ops, and one for exemptions that are no longer needed."""
    exempt = set(re.sub(r"#.*", "", EXEMPT.read_text()).split())
    texts = {
        "script": (script_ops(), [entry.python for entry in entries if entry.script]),
        "c": (c_ops(), [entry.c for entry in entries if entry.c]),
        "onnx": (onnx_ops(), [entry.onnx for entry in entries if entry.onnx]),
    }
    lines, needed = [], set()
    for front_end, (ops, calls) in texts.items():
        pattern = r"\.(\w+)|(\w+)\("
        spelled = [call.replace(".fft.", ".fft_") for call in calls]
        called = {name for call in spelled for names in re.findall(pattern, call) for name in names}
        absent = {name for name in ops if name not in called and f"{name}_" not in called}
        needed |= absent
        if absent - exempt:
            lines.append(f"no entry for {front_end}: {' '.join(sorted(absent - exempt))}")
    if exempt - needed:
        lines.append(f"needless in {EXEMPT.name}: {' '.join(sorted(exempt - needed))}")
    return lines
