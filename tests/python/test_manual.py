"""Runs the blocks of Python in docs/python.md and in the README."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import tracejit


@pytest.mark.parametrize("page", ["docs/python.md", "README.md"])
def test_the_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, example = torch.nn.Linear(4, 2), torch.ones(3, 4)
    tracejit.trace(module, example).save("model.onnx")
    names = {"onnx": onnx, "torch": torch, "module": module, "example": example, "x": example.numpy()}
    text = (Path(__file__).parents[2] / page).read_text(encoding="utf-8")
    for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(block, names)
    np.testing.assert_allclose(names["y"], module(example).detach(), atol=1e-6)
    torch.testing.assert_close(names["fast"](example), module(example))
