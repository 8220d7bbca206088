"""Reading and comparing arrays. It imports no PyTorch, so a peer's process can use it."""

from pathlib import Path

import numpy as np


def load_inputs(folder: Path) -> list[np.ndarray]:
    return [np.load(path) for path in sorted(folder.glob("input_*.npy"))]


def distance(got: np.ndarray, right: np.ndarray) -> float:
    return float(np.linalg.norm(got - right) / np.linalg.norm(right))
