"""The references of op_references.py for linear algebra and the special functions."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Attrs = dict[str, Any]


def symmetric(x: Tensor) -> Tensor:
    return (x + x.mT) / 2


def qr(_: Attrs, x: Tensor) -> tuple[Tensor, Tensor]:
    """PyTorch's geqrf has no gradient, so this takes its steps in ops that have."""
    rest, columns, scales = x, [], []
    for k in range(x.size(-1)):
        column, is_last = rest[..., k : k + 1], k >= x.size(-2) - 1
        if k < x.size(-2):
            scales.append(x.new_zeros(x.shape[:-2]))
        if not is_last:
            above, head, tail = column[..., :k, :], column[..., k : k + 1, :], column[..., k + 1 :, :]
            image = -head.sign() * column[..., k:, :].norm(dim=-2, keepdim=True)
            vector = torch.cat([above * 0, torch.ones_like(head), tail / (head - image)], -2)
            scales[k] = (1 - head / image)[..., 0, 0]
            rest = rest - (1 - head / image) * vector * (vector.mT @ rest)
            column = torch.cat([above, image, vector[..., k + 1 :, :]], -2)
        columns.append(column)
    results = torch.cat(columns, -1), torch.stack(scales, -1)
    torch.testing.assert_close(results, tuple(torch.geqrf(x)))
    return results


def eigenvectors(_: Attrs, x: Tensor) -> tuple[Tensor, ...]:
    values, vectors = torch.linalg.eigh(symmetric(x))
    return values, vectors**2


def singular_vectors(_: Attrs, x: Tensor) -> tuple[Tensor, ...]:
    u, values, vt = torch.linalg.svd(x, full_matrices=False)
    return values, u**2, vt**2, u @ vt


def indefinite_system(_: Attrs, x: Tensor, b: Tensor) -> tuple[Tensor, ...]:
    factors, pivots = torch.linalg.ldl_factor(symmetric(x.detach()))
    return factors, pivots, torch.linalg.ldl_solve(factors, pivots, b.detach())


def with_parameter(_: Attrs, whole: Tensor, x: Tensor) -> tuple[Tensor, ...]:
    return (
        torch.special.zeta(whole.double(), x),
        torch.igamma(whole.double(), x),
        torch.igammac(whole.double(), x),
    )


def digamma(x: Tensor) -> Tensor:
    """PyTorch's trigamma has only nine digits, so the slope is from its zeta, which has them all."""
    y = x * torch.special.zeta(2, x.detach())
    y.detach().copy_(x.detach().digamma())
    return y


NUMERICAL_REFERENCES: dict[str, Callable[..., Any]] = {
    "lgamma": lambda _, x: x.lgamma(),
    "polygamma": lambda a, x: x.polygamma(a["count"]) if "count" in a else digamma(x),
    "erfinv": lambda _, x: x.erfinv(),
    "ndtri": lambda _, x: torch.special.ndtri(x),
    "erfcx": lambda _, x: torch.special.erfcx(x),
    "bessel_i": lambda a, x: getattr(torch.special, f"i{a.get('count', 0)}{'e' * ('mode' in a)}")(x),
    "@with_parameter": with_parameter,
    "triangular_solve": lambda a, x, b: torch.linalg.solve_triangular(x, b, upper="reverse" in a),
    "lu": lambda _, x: tuple(torch.linalg.lu_factor(x)),
    "qr": qr,
    "cholesky": lambda _, x: torch.linalg.cholesky(symmetric(x)),
    "eigh": lambda _, x: torch.linalg.eigvalsh(symmetric(x)),
    "svd": lambda _, x: torch.linalg.svdvals(x),
    "@eigenvectors": eigenvectors,
    "@singular_vectors": singular_vectors,
    "@indefinite_system": indefinite_system,
}
