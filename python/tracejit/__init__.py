"""Load, compile, run and differentiate tensor programs.

model = tracejit.load("model.onnx", threads=2)
y = model(x)
"""

from typing import TYPE_CHECKING, Any

from tracejit._native import Array
from tracejit._native import version as __version__
from tracejit.errors import (
    ArgumentError,
    BackendError,
    Error,
    FileError,
    FormatError,
    GuardError,
    InternalError,
    LimitError,
    OutOfMemoryError,
    UnsupportedError,
)
from tracejit.function import Device, Function, Port, State, load
from tracejit.report import Report

if TYPE_CHECKING:
    import torch

__all__ = [
    "ArgumentError",
    "Array",
    "BackendError",
    "Error",
    "FileError",
    "FormatError",
    "Function",
    "GuardError",
    "InternalError",
    "LimitError",
    "OutOfMemoryError",
    "Port",
    "Report",
    "State",
    "UnsupportedError",
    "__version__",
    "check",
    "load",
    "trace",
]


def trace(
    module: "torch.nn.Module",
    example: Any,
    *,
    dynamic_shapes: Any = None,
    threads: int | None = None,
    device: Device = "cpu",
) -> Function:
    """A function with a copy of the module's weights, in the module's present mode.

    The example is a tensor, a tuple of arguments, or a dict of them by name.
    `dynamic_shapes` is torch.export's.
    """
    from tracejit.pytorch import modules

    return modules.trace(module, example, dynamic_shapes, threads=threads, device=device)


def check(
    module: "torch.nn.Module",
    example: Any,
    *,
    gradients: bool = True,
    tolerance: float | None = None,
    threads: int | None = None,
    device: Device = "cpu",
) -> Report:
    """Traces and compiles a copy of the module, and holds its outputs and gradients against PyTorch's."""
    from tracejit.pytorch import checks

    return checks.check(module, example, gradients, tolerance, threads=threads, device=device)
