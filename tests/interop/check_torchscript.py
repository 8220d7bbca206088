"""Checks that TorchScript's and torch.export's archives of real models give PyTorch's outputs in tracejit.

    python tests/interop/check_torchscript.py FOLDER [NAME...] [--device DEVICE]

Each model of torchscript_models.py is saved into FOLDER, traced, scripted (some also frozen) and
exported, as it is and in core ATen, with its inputs and its outputs in float64.
 Files that are already there are reused. Saving needs the pip
packages torch, torchvision and transformers; checking needs only numpy.
"""

import argparse
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, nn

TOLERANCE = 1e-4
INPUT_SETS = ("first", "second")
FROZEN = ("resnet18", "encoder", "gru")


def flattened(value: object) -> Iterator[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, tuple | list):
        for item in value:
            yield from flattened(item)
    elif value is not None:
        yield value


def save_exported(case: Path, model: "nn.Module", inputs: tuple["Tensor", ...]) -> None:
    """Every axis is dynamic that can be."""
    import torch

    axes = torch.export.ShapesCollection()
    for x in inputs:
        axes[x] = dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO)
    program = torch.export.export(model, inputs, dynamic_shapes=axes)
    torch.export.save(program, case / "exported.pt2")
    try:
        torch.export.save(program.run_decompositions(), case / "core.pt2")
    except ValueError as error:  # its attention, once decomposed, has strides that a later view does not take
        print(f"{case.name}: PyTorch cannot lower it to core ATen: {str(error).splitlines()[0]}")


def save_cases(folder: Path, names: list[str]) -> None:
    import torch
    from torchscript_models import LANGUAGE, MODELS

    warnings.simplefilter("ignore")
    for name in names or MODELS:
        case = folder / name
        if (case / "complete").exists():
            continue
        case.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        model, *input_sets = MODELS[name]()
        model.eval()
        with torch.no_grad():
            torch.jit.trace(model, input_sets[0], strict=False, check_trace=False).save(case / "traced.pt")
            if name not in LANGUAGE:
                scripted = torch.jit.script(model)
                scripted.save(case / "scripted.pt")
                if name in FROZEN:
                    torch.jit.freeze(scripted).save(case / "frozen.pt")
            # An extent of 1, as in the first set of pictures, would be built in.
            save_exported(case, model, input_sets[1])
            model.double()
            for label, inputs in zip(INPUT_SETS, input_sets, strict=True):
                outputs = model(*(x.double() if x.is_floating_point() else x for x in inputs))
                for kind, tensors in (("input", inputs), ("output", flattened(outputs))):
                    for index, tensor in enumerate(tensors):
                        np.save(case / f"{label}_{kind}_{index}.npy", tensor.numpy())
        (case / "complete").touch()


def is_telling(case: Path) -> bool:
    """Whether the expected output depends on the input by far more than the tolerance."""
    output = np.load(case / "second_output_0.npy")
    return bool(np.abs(output[0] - output[1]).max() > 30 * TOLERANCE * np.abs(output).max())


def fault_of(command: list[str], archive: Path, label: str) -> str | None:
    """What is wrong with the archive's outputs for one set of inputs, if anything."""
    inputs = [f"-i{path}" for path in sorted(archive.parent.glob(f"{label}_input_*.npy"))]
    expected = [np.load(path) for path in sorted(archive.parent.glob(f"{label}_output_*.npy"))]
    with tempfile.TemporaryDirectory() as out:
        run = subprocess.run([*command, str(archive), *inputs, "-o", out], capture_output=True, text=True)
        if run.returncode:
            return run.stderr.strip() or f"exit status {run.returncode}"
        actual = [np.load(path) for path in sorted(Path(out).glob("output_*.npy"))]
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return f"shapes {[x.shape for x in actual]}, not {[x.shape for x in expected]}"
    for index, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        error = np.abs(ours - theirs).max() / np.abs(theirs).max()
        if not error <= TOLERANCE:
            return f"output {index} is off by {error:.1e} of its largest value"
    return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--tracejit", default="build/tracejit")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--only", choices=("save", "check"))
    arguments = parser.parse_args()
    if arguments.only != "check":
        save_cases(arguments.folder, arguments.names)
    if arguments.only == "save":
        return 0

    command = [arguments.tracejit, "run", "--device", arguments.device]
    archives = [
        path for name in arguments.names or ["*"] for path in sorted(arguments.folder.glob(f"{name}/*.pt*"))
    ]
    failed = 0
    for archive in archives:
        fault = next(filter(None, (fault_of(command, archive, label) for label in INPUT_SETS)), None)
        if not is_telling(archive.parent):
            fault = "PyTorch's output hardly depends on the input, so the case shows nothing"
        failed += fault is not None
        print(f"{archive.parent.name:30} {archive.stem:9} {fault or 'agrees'}", flush=True)
    print(f"{len(archives) - failed} of {len(archives)} archives agree with PyTorch")
    return 1 if failed or not archives else 0


if __name__ == "__main__":
    sys.exit(main())
