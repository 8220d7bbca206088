"""Holds a zoo model's gradients in mixed precision against PyTorch's autocast, both against float64.

usage: amp_gradients.py [NAME [fp16|bf16]]      by default style_transfer and fp16

Errors are in the Euclidean norm, over all parameters. Those whose true gradient is zero are measured apart,
against the size of the others. It fails if either error is more than twice PyTorch's.

Needs: pip install torch torchvision transformers safetensors numpy
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from command import load, tracejit
from safetensors.torch import load_file
from torch import Tensor
from zoo import NETWORKS, Weights

PRECISIONS = {"fp16": torch.float16, "bf16": torch.bfloat16}


def torch_gradients(
    name: str, weights: Weights, inputs: list[Tensor], seeds: list[Tensor], precision: torch.dtype | None
) -> Weights:
    """In float64 without a precision."""
    dtype = torch.float32 if precision else torch.float64
    leaves = {key: w.to(dtype).clone().requires_grad_() for key, w in weights.items()}
    with torch.autocast("cpu", precision, enabled=precision is not None):
        outputs = NETWORKS[name](leaves, [x.to(dtype) if x.is_floating_point() else x for x in inputs])
    torch.autograd.backward([y.to(dtype) for y in outputs], [seed.to(dtype) for seed in seeds])
    return {key: leaf.grad for key, leaf in leaves.items() if leaf.grad is not None}


def joined(gradients: Weights, keys: list[str]) -> Tensor:
    return torch.cat([gradients[key].double().flatten() for key in keys])


def main(name: str = "style_transfer", precision: str = "fp16") -> int:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tracejit("export", name, "-o", folder / "weights.safetensors")
        tracejit("run", name, "-o", folder, "--save-inputs")
        weights, inputs = load_file(folder / "weights.safetensors"), load(folder, "input")
        seeds = [torch.randn(y.shape) for y in load(folder, "output")]
        files: list[object] = []
        for index, seed in enumerate(seeds):
            np.save(folder / f"seed_{index}.npy", seed.numpy())
            files += ["-g", folder / f"seed_{index}.npy"]
        tracejit("grad", name, "--amp", precision, *files, "-o", folder / "grad")
        ours = load_file(folder / "grad/parameters.safetensors")
        exact = torch_gradients(name, weights, inputs, seeds, None)
        theirs = torch_gradients(name, weights, inputs, seeds, PRECISIONS[precision])

    size = float(joined(exact, list(exact)).norm())
    zero = [key for key, gradient in exact.items() if gradient.norm() < 1e-12 * size]
    fine = True
    for title, keys in (("not zero", [key for key in exact if key not in zero]), ("zero", zero)):
        if keys:
            own, peer = (float((joined(g, keys) - joined(exact, keys)).norm()) / size for g in (ours, theirs))
            print(f"{len(keys):3} gradients that are {title:8}  tracejit {own:.1e}  PyTorch {peer:.1e}")
            fine &= own <= 2 * peer
    return 0 if fine else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
