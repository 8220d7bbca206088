"""Calls of the command, which TRACEJIT may name, and the comparison that the scripts here share."""

import os
import subprocess
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[2]
COMMAND = os.environ.get("TRACEJIT", str(ROOT / "build/tracejit"))
TOLERANCE = 1e-4


def tracejit(*arguments: object) -> str:
    return subprocess.check_output([COMMAND, *map(str, arguments)], text=True)


def load(folder: Path, stem: str) -> list[torch.Tensor]:
    """STEM_0.npy, STEM_1.npy, ..., with floats as float64."""
    count = len(list(folder.glob(f"{stem}_*.npy")))
    tensors = [torch.from_numpy(np.load(folder / f"{stem}_{index}.npy")) for index in range(count)]
    return [x.double() if x.is_floating_point() else x for x in tensors]


def agrees(title: str, got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Prints the relative error, in the Euclidean norm."""
    same_shape = got.shape == expected.shape
    error = float((got - expected).norm() / expected.norm()) if same_shape else float("inf")
    print(f"{title:48} {error:.1e}  {'ok' if error <= TOLERANCE else 'WRONG'}", flush=True)
    return error <= TOLERANCE
