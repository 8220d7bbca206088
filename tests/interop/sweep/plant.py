"""Tests the sweep: plants the faults of planted_faults.txt one at a time, and counts those that it finds.

    scripts/python tests/interop/sweep/plant.py [TEXT...] [--jobs N]

It works on a copy of the tree. A fault is found if the sweep prints a line that it did not print without it.
Only the entries that the fault names are run; the whole sweep gives them the same inputs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


@dataclass
class Fault:
    title: str
    words: list[str]
    file: str
    right: str
    wrong: str


def read_faults() -> Iterator[Fault]:
    lines = [
        line for line in (HERE / "planted_faults.txt").read_text().splitlines() if line and line[0] != "#"
    ]
    for head, right, wrong in zip(lines[::3], lines[1::3], lines[2::3], strict=True):
        title, words, file = (field.strip() for field in head.split("|"))
        yield Fault(title, words.split(), file, right.removeprefix("- "), wrong.removeprefix("+ "))


class Copy:
    """The tree in a scratch folder, built without optimisation, since it is built many times."""

    def __init__(self, folder: Path, jobs: int) -> None:
        self.folder, self.jobs = folder, jobs
        listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
        for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / name).is_file():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, folder / name)
        options = ["-DCMAKE_C_FLAGS_RELEASE=-O0", "-DTRACEJIT_TESTS=OFF", "-DTRACEJIT_COMMAND=OFF"]
        subprocess.run(
            ["cmake", "--preset", "release", *options], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )

    def sweep(self, words: Sequence[str]) -> set[str]:
        """Builds, and gives the lines that report faults."""
        build = ["ninja", "-C", "build", f"-j{self.jobs}", "tracejit_shared"]
        built = subprocess.run(build, cwd=self.folder, capture_output=True, text=True)
        if built.returncode:
            raise SystemExit(built.stdout)
        environment = {"TRACEJIT_CACHE_DIR": str(self.folder / "kernels"), **os.environ}
        environment.pop("TRACEJIT_LIBRARY", None)
        command = [sys.executable, "tests/interop/sweep", *words, f"--jobs={self.jobs}"]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        *lines, summary = done.stdout.splitlines() or [""]
        if not summary.startswith("sweep: "):
            raise SystemExit(f"The sweep did not finish on {' '.join(words)}:\n{done.stderr}")
        return set(lines)

    @contextmanager
    def planted(self, fault: Fault) -> Iterator[None]:
        path = self.folder / fault.file
        text = path.read_text()
        path.write_text(text.replace(fault.right, fault.wrong))
        yield
        path.write_text(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("texts", nargs="*", help="only the faults with one of these in their title")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    faults = [
        f for f in read_faults() if not arguments.texts or any(text in f.title for text in arguments.texts)
    ]
    if not faults:
        parser.error("no fault has such a title")
    if outdated := [f.title for f in faults if (ROOT / f.file).read_text().count(f.right) != 1]:
        raise SystemExit(f"These do not match exactly one place any more: {'; '.join(outdated)}")

    found = 0
    with tempfile.TemporaryDirectory() as folder:
        copy = Copy(Path(folder), arguments.jobs)
        before = copy.sweep(sorted({word for fault in faults for word in fault.words}))
        for fault in faults:
            with copy.planted(fault):
                lines = sorted(copy.sweep(fault.words) - before)
            found += bool(lines)
            print(
                f"found   {fault.title}: {lines[0][:160]}" if lines else f"MISSED  {fault.title}", flush=True
            )
    print(f"The sweep found {found} of {len(faults)} planted faults.")
    return int(found < len(faults))


if __name__ == "__main__":
    sys.exit(main())
