"""Linear algebra. Where the signs of vectors are free, an entry gives what does not depend on them."""

import math
from typing import Any

import torch
from entries import SINGLE, op
from inputs import Given, Input, T, W

REALS = (torch.float32, torch.float64)


def matrices(python: str, scenes: str = "plain wide", **named: Any) -> None:
    """Whether a matrix of ties, or of one constant, is singular is a matter of rounding. Singular matrices
    and those that are not finite have entries of their own."""
    op(python, scenes=scenes, **({"dtypes": SINGLE} | named))


def Definite(*shape: int) -> Input:
    def draw(*_: object) -> torch.Tensor:
        x = torch.randn(shape, dtype=torch.float64)
        return x @ x.mT + torch.eye(shape[-1])

    return Input(draw)


def Factor(*shape: int) -> Input:
    return Input(lambda *_: torch.randn(shape).tril() + 4 * torch.eye(shape[-1]))


SCALES = "plain wide huge tiny"
SHAPES = ((2, 4, 4), (5, 3), (3, 5))
SINGULAR = Given([[[1, 2, 4], [2, 4, 8], [1, 0, 1]], [[2, 0, 0], [0, 1, 1], [0, 0, 4]], [[0, 0, 0]] * 3])
SWAPS = Given([[3, 3, 3], [2, 3, 3]], torch.int32)

# ---- Systems
matrices("torch.linalg_solve(x, y, left=$left)", left=(True, False), x=T(2, 1, 4, 4), y=W(3, 4, 4), scenes=SCALES)
matrices("torch.linalg_solve(x, y), torch.linalg.solve_ex(x, y[0]).result", x=T(2, 3, 3), y=W(2, 3), dtypes=REALS)
matrices("torch.linalg_inv(x), x.inverse()", x=T(2, 5, 5), scenes=SCALES + " zeros nan")
matrices("torch.linalg_inv(x)", x=T(70, 70), scenes="plain")
matrices("torch.linalg_inv(x)", x=T(2, 3), scenes="plain")
matrices("torch.linalg_inv(x), torch.linalg_det(x), torch.linalg_svdvals(x)", x=T(2, 0, 0), scenes="plain")
matrices("torch.linalg_inv(x)", x=T(2, 2), scenes="plain", dtypes=(torch.float16, torch.int64))
for failing in ("linalg_inv(x)", "linalg_solve(x, x)", "linalg_lu_factor(x)", "linalg_cholesky(x)"):
    matrices(f"torch.{failing}", x=SINGULAR, scenes="plain")
matrices(
    "torch.linalg_inv_ex(x)[1], torch.linalg_solve_ex(x, x)[1], torch.linalg_cholesky_ex(x)[1], "
    "torch.linalg_lu_factor_ex(x)[2], torch.linalg_matrix_rank(x), torch.linalg_cond(x.detach(), 1)",
    x=SINGULAR,
    scenes="plain",
    gradients=False,
)
matrices(
    "torch.linalg_solve_triangular(x, y, upper=$upper, left=$left, unitriangular=$upper == $left)",
    upper=(False, True),
    left=(False, True),
    x=T(2, 4, 4),
    y=W(4, 4),
)
matrices("a, b = torch.triangular_solve(y, x, False, True); return a, b", x=T(4, 4), y=W(2, 4, 3))
matrices("torch.linalg_tensorinv(x, 1), torch.linalg_tensorsolve(x, y, [0])", x=T(6, 2, 3), y=W(2, 3))

# ---- LU and determinants
for shape in SHAPES:
    matrices("p, l, u = torch.linalg_lu(x); return p, l, u", x=T(*shape), scenes=SCALES)
matrices("a, b = torch.linalg_lu_factor(x); return a, b", x=T(3, 4, 4), dtypes=REALS)
matrices("p, l, u = torch.lu_unpack(x, pivots); return p, l, u", x=T(2, 3, 4), pivots=SWAPS)
matrices("p, l, u = torch.lu_unpack(x, pivots + 1); return p", x=T(2, 3, 4), pivots=SWAPS, scenes="plain")
matrices(
    "torch.linalg_lu_solve(x, pivots, y, left=$left, adjoint=$adjoint), torch.lu_solve(y, x, pivots)",
    left=(False, True),
    adjoint=(False, True),
    x=T(2, 3, 3),
    pivots=SWAPS,
    y=W(3, 3),
)
matrices("torch.linalg_det(x)", onnx="Det(x)", x=T(2, 4, 4), scenes="plain wide zeros nan")
# PyTorch's det has a gradient of zero at a singular matrix, so the triple product is the judge of ONNX's.
# With several pivots of zero, a cofactor of zero is found only to float64's rounding.
TRIPLE = "(x[:, 0] * torch.linalg.cross(x[:, 1], x[:, 2])).sum(-1)"
DEFICIENT = Given([[[1, 2, 4], [2, 4, 8], [1, 3, 1]], [[0, 1, 2], [0, 3, 1], [0, 5, 7]]])
NILPOTENT = Given([[[0, 1, 0], [0, 0, 1], [0, 0, 0]]])
for x in (SINGULAR, DEFICIENT, NILPOTENT):
    matrices(TRIPLE, onnx="Det(x)", x=x, scenes="plain", cancels=x is NILPOTENT, script=False, traced=False)
matrices("x.det(), x[:, :1, :1].det()", x=SINGULAR, scenes="plain")
matrices("a, b = torch.linalg_slogdet(x); return a, b, x.slogdet()[1], x.logdet()", x=T(5, 4, 4), scenes=SCALES)

# ---- Symmetric systems
matrices("torch.linalg_cholesky(x, upper=$upper), x.cholesky($upper)", upper=(False, True), x=Definite(2, 5, 5))
matrices("torch.linalg_cholesky(x + x.triu(1))", x=Definite(4, 4), dtypes=REALS)
matrices("torch.cholesky_solve(y, x), torch.cholesky_solve(y, x.mT, True)", x=Factor(2, 4, 4), y=W(4, 3))
matrices("x.cholesky_inverse(), x.mT.cholesky_inverse(True)", x=Factor(2, 4, 4))
matrices(
    "a, b = torch.linalg_ldl_factor(x); return a, b, torch.linalg_ldl_factor_ex(x)[2], torch.linalg_ldl_solve(a, b, y)",
    x=T(3, 5, 5),
    y=W(3, 5, 2),
    gradients=False,
)

# ---- QR
for shape in SHAPES:
    matrices("q, r = torch.linalg_qr(x); return q, r", x=T(*shape), scenes=SCALES)
    matrices("a, b = x.geqrf(); return a, b", x=T(*shape), scenes=SCALES + " zeros", gradients=False)
matrices("q, r = x.qr(False); return q, r, torch.linalg_qr(x, 'r')[1]", x=T(5, 3), gradients=False)
matrices("torch.linalg_householder_product(x, tau), x.orgqr(tau[:, :1])", x=W(2, 5, 3), tau=W(2, 3), scenes="plain")
matrices("x.ormqr(tau, y, $left, $transpose)", left=(False, True), transpose=(False, True), x=W(2, 4, 3), tau=W(2, 3), y=T(2, 4, 4))

# ---- Spectra
matrices("torch.linalg_eigvalsh(x, $part)", part=("L", "U"), x=T(2, 5, 5), scenes=SCALES)
matrices("w, v = torch.linalg_eigh(x); return w, v * v", x=T(2, 4, 4), dtypes=REALS)
for shape in SHAPES:
    matrices("torch.linalg_svdvals(x)", x=T(*shape), scenes=SCALES + " nan")
    matrices("u, s, v = torch.linalg_svd(x, False); return u * u, s, v * v, u @ v", x=T(*shape))
    matrices("torch.linalg_pinv(x), x.pinverse(), torch.linalg_matrix_rank(x)", x=T(*shape), scenes=SCALES + " zeros")
    for driver in ("gels", "gelsy", "gelsd"):
        matrices(
            f"a, b, c, d = torch.linalg_lstsq(x, y, driver='{driver}'); return a, b, c, d",
            x=T(*shape),
            y=W(*shape[:-1], 2),
            scenes="plain",
        )
ENDS = Given([[[4 * unit, unit, 0], [unit, 3 * unit, unit], [0, unit, 2 * unit]] for unit in (4e307, 1e-310, 1)])
matrices("torch.linalg_lstsq(x, (x / 2).sum(-1, True))[0]", x=ENDS, dtypes=(torch.float64,), scenes="plain", gradients=False)
matrices("u, s, v = x.svd(False); return u[:, :3].abs(), s, v.abs(), (u.mT @ u).diagonal()", x=T(5, 3), gradients=False)
matrices("torch.linalg_pinv(x @ y), torch.linalg_matrix_rank(x @ y)", x=T(5, 2), y=W(2, 4))
matrices("torch.linalg_pinv(x, rtol=0.4), torch.linalg_matrix_rank(x, atol=1.0)", x=T(3, 4, 4))
matrices("torch.linalg_pinv(x, hermitian=True), torch.linalg_matrix_rank(x, 0.5, True)", x=T(3, 4, 4))
for order in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf):
    matrices("torch.linalg_matrix_norm(x, $p, [2, 0], True), torch.linalg_norm(x[0], $p)", p=(order,), x=T(3, 2, 4))
    matrices("torch.linalg_cond(x, $p)", p=(order,), x=T(2, 3, 3))
matrices("torch.nuclear_norm(x), torch.nuclear_norm(x, [1, 0], True)", x=T(3, 4))

# ---- Functions of a matrix
matrices("torch.linalg_matrix_power(x, $n)", n=(-3, 0, 1, 6), x=T(2, 3, 3))
matrices("x.matrix_power(5)", x=T(3, 3), dtypes=(torch.int64,), scenes="plain")
matrices("torch.linalg_matrix_exp(x), (x * 0.01).matrix_exp(), (x * 5).matrix_exp()", x=T(3, 4, 4), scenes="plain zeros tiny")
matrices("x.matrix_exp()", x=T(3, 4, 4), scenes="inf nan", nan_gradients=True)
