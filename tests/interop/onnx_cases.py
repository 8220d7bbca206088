"""Writes folders in the layout of ONNX's backend cases, with ONNX Runtime's answers, and tests them."""

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

Feed = Mapping[str, np.ndarray[Any, Any]]

ROOT = Path(__file__).resolve().parents[2]


def record_answers(case: Path, feeds: Iterable[Feed]) -> None:
    """Add a data set to the folder of `case`/model.onnx for each feed."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.intra_op_num_threads = 1  # each thread of a quantized LSTM has a scale of its own
    session = onnxruntime.InferenceSession(case / "model.onnx", options)
    for number, feed in enumerate(feeds):
        folder = case / f"test_data_set_{number}"
        folder.mkdir(exist_ok=True)
        inputs = [feed[port.name] for port in session.get_inputs()]
        for kind, arrays in (("input", inputs), ("output", session.run(None, dict(feed)))):
            for index, array in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{kind}_{index}.pb")


def run_cases(folder: Path, options: list[str]) -> int:
    """Give the exit status of `tracejit test` on the folder."""
    return subprocess.run([ROOT / "build/tracejit", "test", folder, *options], check=False).returncode
