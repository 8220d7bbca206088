"""A function from a PyTorch module, through torch.export."""

import io
from collections.abc import Mapping
from typing import Any

import torch

from tracejit.function import Function, load


def as_arguments(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), dict(example)
    return example if isinstance(example, tuple) else (example,), {}


def trace(module: torch.nn.Module, example: Any, dynamic_shapes: Any, **options: Any) -> Function:
    program = torch.export.export(module, *as_arguments(example), dynamic_shapes=dynamic_shapes)
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return load(archive.getbuffer(), **options)
