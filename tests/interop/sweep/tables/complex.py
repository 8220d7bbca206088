"""Complex tensors. Each entry makes them of pairs of reals and gives pairs back, so gradients reach both parts."""

import re
from collections.abc import Callable
from itertools import product
from math import inf, isinf, nan
from typing import Any

import entries
import torch
from inputs import Given, Index, Input, T

DTYPES = (torch.float32, torch.float64)
FINITE = "- masked blind inf nan"  # the special values have entries of their own
TAME = "plain ties zeros tiny"  # for functions that turn once for each few units of a part


def op(python: str, c: str | None = None, scenes: str = FINITE, **named: Any) -> None:
    """z and w are complex, with the shapes that their inputs have less the last axis."""
    named.setdefault("dtypes", DTYPES)
    lines = []
    for name, pairs in {"z": "p", "w": "q"}.items():
        if re.search(rf"\b{name}\b", python):
            named[pairs] = named.pop(name, T(3, 5, 2))
            lines.append(f"{name} = torch.view_as_complex({pairs})")
            c = c and re.sub(rf"\b{name}\b", f"tj_view_as_complex({pairs})", c)
    *statements, last = python.split("; ")
    result = "return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y"
    entries.op("; ".join([*lines, *statements, f"y = {last}", result]), c, scenes=scenes, **named)


def pairs(c: str) -> str:
    return f"tj_view_as_real({c})"


# ---- Making, and taking apart

op("torch.complex(a, b)", a=T(3, 1), b=T(4), scenes="- nan", exact=True)
op("torch.polar(a, b)", a=T(3, 4), b=T(4), scenes=TAME)
op("torch.stack([z.real, z.imag, torch.real(z), torch.imag(z.conj())])", exact=True)
op("z.conj()", pairs("tj_conj(z)"), exact=True)
op("torch.cat([z.conj_physical(), z.H.T, z.mH.mT, z.adjoint().t()])", exact=True)
op("torch.matrix_H(z)", exact=True)
op("z.isreal() & (z.conj().is_conj() != z.is_conj())", scenes="ties", traced=False)
op("torch.stack([a.real, a.conj(), a.angle(), a.sgn(), a.isreal().to(a.dtype)])", a=T(9), scenes="ties plain")
op("torch.stack([a.cfloat(), a.cdouble().cfloat()])", a=T(4), exact=True, dtypes=entries.SINGLE, script=False)
op("z.cdouble().cfloat()", traced=False, exact=True, dtypes=entries.SINGLE)
op("z.to($dtype)", dtype=(torch.complex128, torch.float64, torch.bool), exact=True)
op("z.abs()", "tj_abs(z)")
op("z.angle()", "tj_angle(z)", scenes="plain ties zeros offset")  # PyTorch squares the parts for the gradient
op("z.sgn()")
op("torch.stack([z.isnan(), z.isinf(), z.isfinite()])", scenes="plain huge inf nan")
op("torch.stack([z == w, z != w, z == 1, z != 1 + 1j])", scenes="ties zeros nan")
op(
    "torch.stack([z.isclose(w, 0.3, 0.5), z.isclose(z + 2j), z.isclose(z) & z.allclose(z)])",
    scenes="plain ties inf nan",
    traced=False,
)

# ---- Arithmetic

for operator, name in {"+": "add", "-": "sub", "*": "mul"}.items():
    op(f"z {operator} w", pairs(f"tj_{name}(z, w)"), w=T(5, 2), scenes="- masked blind inf nan huge")
op("z / w", pairs("tj_div(z, w)"), w=T(5, 2), scenes="plain offset wide huge tiny")
op("z * a - a / z + 2 * z / 3", a=T(5), scenes="plain offset")
op("-z + torch.add(z, w, alpha=0.5) + torch.addcmul(z, z, w) + torch.rsub(z, w)", scenes="plain ties")
op("a * 1j + (2 - 3j) * (0.5j * math.pi) / 4 - -1j", a=T(5), scenes="plain")
op("a * complex(len(a), 2).imag + abs(3 + 4j) * z.sum().item()", a=T(5), scenes="plain", traced=False, gradients=False)
op("a.long() * 2j + torch.tensor([1j, 2, 0.5 - 1j]) + torch.full([3], 1 + 2j)", a=T(3), scenes="wide", dtypes=entries.SINGLE)
for name in ("exp", "expm1", "exp2", "sin", "cos", "sinh", "cosh", "tan", "tanh", "sigmoid", "square"):
    op(f"z.{name}()", pairs(f"tj_{name}(z)"), scenes=TAME)
for name in ("log", "log2", "log10", "sqrt", "rsqrt", "reciprocal"):
    op(f"z.{name}()", pairs(f"tj_{name}(z)"), scenes="plain offset wide")
op("z.log1p()", scenes="plain tiny huge")
op("z.tanh()", scenes="wide", gradients=False)  # PyTorch's is 1 - tanh^2, which is noise there
# Both sides of the cut, zero, and the ends of the range.
EDGES = Given([[-4, 0.0], [-4, -0.0], [0, 0], [0, 2], [0, -2], [1, 1e-20], [3e38, 3e38], [1e-30, -1e-30]], grad=False)
op("z.sqrt()", z=EDGES, scenes="plain")
op("z[:6].log()", z=EDGES, scenes="plain")
op("z ** $exponent", exponent=(0, 1, 2, 3, -1, -2, 0.5, -0.5, 1.7, 1 + 2j), scenes="plain")
op("z ** w + 2 ** z", scenes="plain")
op("z ** $exponent", exponent=(0, 2, 1.5), scenes="zeros", gradients=False)

# ---- Zeros, infinities and NaN. tests/tracer/test_complex.c has the values at which PyTorch gives NaN for a limit.

SPECIAL = list(product([0.0, -0.0, 0.5, -2.0, inf, -inf, nan], repeat=2))
ONCE: dict[str, Any] = dict(scenes="plain", gradients=False, traced=False, dtypes=entries.SINGLE)


def special(wanted: Callable[[float, float], bool] = lambda *_: True) -> Input:
    return Given([z for z in SPECIAL if wanted(*z)])


for name in ("exp", "exp2", "log", "log2", "log10", "sqrt", "sin", "cos", "sinh", "cosh", "tan", "tanh"):
    op(f"z.{name}()", z=special(), **ONCE)
op("z.reciprocal()", z=special(lambda x, y: not (isinf(x) and isinf(y))), **ONCE)
op("z.rsqrt()", z=special(lambda _, y: not isinf(y)), **ONCE)
op("z[:, None] / w", z=special(), w=special(lambda x, y: not (isinf(x) and isinf(y))), **ONCE)
op("z[:, None] ** w", z=special(), w=special(lambda x, y: x != 0 or y != 0), **ONCE)
op("z ** $exponent", exponent=(0, 4, -3, 1.5, -1.5, 1j, -1 + 1j), z=special(), **ONCE)
op("$base ** z", base=(1, 2, 1j), z=special(), **ONCE)
# The exponential overflows, but not its product with the cosine or the sine.
for name in ("exp", "sinh", "cosh"):
    op(f"z.{name}()", z=Given([[89, 1.5], [-89.5, 1.6], [100, 1e-9], [81, 1]]), **ONCE)

op("torch.add(z, w, alpha=2j) + torch.sub(z, a, alpha=1 - 1j) + torch.addcmul(z, z, w, value=3j)", a=T(5), scenes="plain")
op("a * (1 if 0j else 2) * (3 if 1j else 4) * (5 if complex(len(a), 0) else 6)", a=T(5), scenes="plain")
# A table that several rows share, as in a rotary embedding. One row's NaN or infinity stays in its own pair.
for text in ("z * w", "w * z", "z * w.conj()", "z.flip(0) * torch.polar(w.real, w.imag)"):
    op(text, z=T(3, 2, 9, 2), w=T(2, 9, 2), scenes="plain ties")
op("(z * w).isfinite()", z=T(3, 9, 2), w=T(9, 2), scenes="inf nan")

# ---- Sums and products

op("z.sum(0) + z.mean() + z.mean(0, True) + z.trace()")
op("z.cumsum(1).diff()", scenes="plain ties")
op("torch.stack([z.var(1), z.std(1), z.norm(2, 1), torch.linalg.vector_norm(z, 1, 1)])", scenes="plain zeros")
op("torch.linalg.norm(z, $order)", order=(None, "fro", 1, -float("inf")), scenes="plain")
op("z @ w", pairs("tj_matmul(z, w)"), z=T(2, 3, 5, 2), w=T(5, 4, 2), scenes="plain ties offset")
op("z.mv(w[2]) + torch.vdot(z[0], w[0]) + z[1].dot(w[1])", scenes="plain")
op("torch.outer(z[0], w[0]) + z.t().mm(w) + torch.bmm(z.mT[None], w[None])", scenes="plain")
op("F.linear(z, w, w[:, 0]) + torch.addmm(z[:, :3], z, w.t(), beta=2, alpha=3)", scenes="plain")
op("torch.baddbmm(z[0, :3], z[None], w.t()[None])", scenes="plain")
op("torch.einsum('bix,iox->box', z, w)", z=T(2, 3, 4, 2), w=T(3, 5, 4, 2), scenes="plain ties")
op("torch.linalg.vecdot(z, w) + torch.inner(z, w[0]) + torch.tensordot(z, w[1], 1)", scenes="plain")
op("torch.kron(z[:2, :2], w)", scenes="plain")
op("torch.cross(z, w, 0) + torch.linalg.cross(w, z * w, dim=0) + torch.ger(z[:, 0], w[0])", scenes="plain")
op("torch.linalg.multi_dot([z, w.t(), z]) + torch.chain_matmul(w, z.t(), w)", scenes="plain")
op("torch.addbmm(z[:, :3], z[None], w.t()[None]) + torch.addmv(z[:, 0], w, z[0])", scenes="plain")
op("F.conv3d(z, w)", z=T(1, 1, 3, 3, 3, 2), w=T(2, 1, 2, 2, 2, 2), scenes="plain")
op("F.conv1d(z, w, w[:, 0, 0], 2, 1)", z=T(2, 3, 9, 2), w=T(4, 3, 3, 2), scenes="plain")
op("F.conv2d(z, w)", z=T(1, 2, 4, 4, 2), w=T(3, 2, 2, 2, 2), scenes="plain")

# ---- Linear algebra. The diagonal keeps each matrix far from singular, and far from repeating a value.

SQUARES: dict[str, Any] = {"z": T(2, 3, 3, 2), "scenes": "plain"}
DOMINANT = "a = z + torch.diag(torch.arange(2, 5) * 9.0).to(z.dtype); "

op(DOMINANT + "torch.linalg.solve(a, w, left=$left)", left=(True, False), w=T(1, 3, 3, 2), **SQUARES)
op(DOMINANT + "torch.linalg.solve(a.mH, w)", w=T(2, 3, 2), **SQUARES)
op(DOMINANT + "torch.linalg.inv(a) + torch.linalg.matrix_power(a, -2) + z.matrix_power(3)", **SQUARES)
op(
    DOMINANT + "torch.linalg.solve_triangular(a, w, upper=$upper, left=$left, unitriangular=not $left)",
    upper=(True, False),
    left=(True, False),
    w=T(3, 3, 2),
    **SQUARES,
)
op(DOMINANT + "torch.linalg.cholesky(a, upper=$upper)", upper=(True, False), **SQUARES)
op(DOMINANT + "torch.linalg.eigvalsh(a, $triangle)", triangle=("L", "U"), dtypes=DTYPES[:1], **SQUARES)
# In float64, PyTorch's gradient for the imaginary parts of the diagonal is rounding noise around zero.
op(DOMINANT + "torch.linalg.eigvalsh(a + a.mH)", **SQUARES)
op(DOMINANT + "torch.linalg.svdvals(a[:, :2]) + torch.linalg.matrix_norm(a, $order)", order=(2, "nuc"), **SQUARES)
op("torch.linalg.matrix_exp(z)", **SQUARES)

# ---- Shapes and indices

for text in (
    "z.reshape(5, 3).t()[1:, ::2].unsqueeze(0).expand(2, -1, -1).flatten()",
    "torch.cat([z.flip(0), w.roll(1, 1), z.tril(), w.triu(1)]).repeat(1, 2)",
    "torch.stack(z.chunk(5, 1) + w.split(1, 1)).squeeze().permute(1, 0)",
    "F.pad(z, [1, 2]) + F.pad(w[None], [2, 1], 'reflect')[0]",
    "z.unfold(1, 2, 2).diagonal(0, 0, 1)",
    "torch.where(z.real > 0, z, w.imag).masked_fill(w.real > 0, 2j)",
    "z[z.real > 0]",
    "torch.block_diag(z.fliplr(), w.flipud().rot90(), torch.diagflat(z[0]), z[1].diag(), w[0].diag_embed())",
    "torch.dstack([torch.hstack(z.vsplit(3)), torch.vstack(w.hsplit(5)).view(1, 15)]).ravel().tensor_split(2)[1]",
    "z.slice_scatter(w[:1], 0, 2).select_scatter(w[:, 0], 1, 3).diagonal_scatter(w[:, 1]).tile(2)",
    "torch.column_stack([torch.atleast_2d(z[:, 0]).t(), w]).repeat_interleave(2, 0).movedim(0, 1)",
    "torch.cat([z.masked_select(w.real > 0), z.take(torch.tensor([7, 0])), z.new_ones(2), torch.eye(2, dtype=z.dtype)[0]])",
):
    op(text, scenes="plain ties")
op("z[i].index_select(1, i) + z.gather(1, i.expand(3, 3))", i=Index(3, 3), scenes="plain")
op("z.index_add(0, i, w) + z.scatter_add(0, i[:, None].expand(3, 5), w)", i=Index(3, 3), scenes="plain")

# ---- Views share memory

for text in (
    "v = z.clone(); v.real.mul_(2); v.imag[0] = 7; v",
    "v = z.clone(); torch.view_as_real(v[1:])[..., 1].add_(w[0].real); v",
    "r = torch.view_as_real(z).clone(); torch.view_as_complex(r)[0].mul_(w[0]); r",
    "v = z.clone(); u = v.conj(); v[:, 1] = 1j; u[2] += w[0]; v + 2 * u",
    "v = z.clone(); u = v.conj().resolve_conj(); v.zero_(); u",
    "v = torch.zeros_like(z); v[1:, :2] = w[:2, 3:] * z[1:, :2]; v",
    "v = z.clone(); v.real.relu_(); v.detach() * v",
    "v = z.clone(); v.conj().imag.resolve_neg().mul_(3); v.conj().real.resolve_neg().mul_(5); v",
):
    op(text, scenes="plain")
for text in (
    "z.view(p.dtype)",
    "p.flatten(1).view(z.dtype)",
    "z.view(torch.int16)",
    "v = z.clone(); v.view(p.dtype)[1:, 1::4] = 7; v",
    "r = p.flatten(1).clone(); r.view(z.dtype)[:, 1:3] = 2 - 1j; r",
    "z.conj().view(p.dtype)",
):
    op(text, scenes="plain", traced=False, gradients=False, exact=True)
op(
    "v = z[0]\nfor k in range(int(n)):\n    v = v * w[0] if v.abs().sum() < 9 else v / 2; v",
    n=Index(5),
    scenes="plain",
    traced=False,
)

# ---- What PyTorch refuses

for text in ("z.relu()", "z.amax()", "z < w", "z.softmax(0)", "F.mse_loss(z, w)", "z.floor()", "z.clamp(0, 1)"):
    op(text, scenes="plain", traced=False)
op("a.clone().add_(z)", a=T(3, 5), scenes="plain", traced=False)
for text in ("torch.add(a, a, alpha=2j)", "torch.addcmul(a, a, a, value=2j)", "a.masked_fill(a > 0, a[0] + 1j)"):
    op(text, a=T(3), scenes="plain", traced=False)

# ---- Fourier transforms

REAL = T(3, 6, 5)
for name in ("fft", "ifft", "irfft", "hfft"):
    op(f"torch.fft.{name}(z, $n, 1, $norm)", n=(None, 8), norm=(None, "ortho"), z=T(2, 6, 3, 2), line=(1, 3))
    op(f"torch.fft.{name}2(z, [3, 5], norm='forward')", z=T(2, 4, 4, 2), scenes="plain")
    op(f"torch.fft.{name}n(z, dim=[2, 0])", z=T(3, 2, 4, 2), scenes="plain")
for name in ("fft", "ifft", "rfft", "ihfft"):
    op(f"torch.fft.{name}(a, $n, -2, 'forward')", n=(None, 3), a=REAL, line=(1, 3))
    op(f"torch.fft.{name}2(a, [-1, 8])", a=REAL, scenes="plain")
    op(f"torch.fft.{name}n(a, norm='ortho')", a=REAL, scenes="plain")
op("torch.fft.irfft(torch.fft.rfft(a) * z, $n)", n=(134, 135), a=T(2, 134), z=T(68, 2), scenes="plain")
op("torch.fft.irfft(torch.fft.rfft(a).conj())", a=T(2, 67, 72), scenes="plain")
op("torch.fft.fft(a)", a=T(7), dtypes=(torch.int64,), scenes="plain")
op("torch.fft.rfft(z)", scenes="plain", traced=False)
op("torch.fft.fftshift(z) + 2 * torch.fft.ifftshift(z, 1)", scenes="plain")
op(
    "torch.cat([torch.fft.fftfreq($n, 0.25, dtype=a.dtype), torch.fft.rfftfreq($n, dtype=a.dtype), a])",
    n=(1, 6, 7),
    a=T(1),
    scenes="plain",
)
op("torch._fft_c2c(z, [0, 1], $scaling, $forward)", scaling=(0, 1), forward=(True, False), scenes="plain")
op("torch._fft_r2c(a, [0, 2], 2, $half)", half=(True, False), a=REAL, scenes="plain")
op("torch._fft_c2r(z, [0, 1], 2, $n)", n=(8, 9), scenes="plain")

SOUND = T(2, 41)
op(
    "torch.stft(a, 8, 3, 6, b, $center, 'reflect', $unit, return_complex=True)",
    center=(True, False),
    unit=(True, False),
    a=SOUND,
    b=T(6),
    scenes="plain",
)
op("torch.stft(a[0], 8, pad_mode='constant', onesided=False, return_complex=False)", a=SOUND, scenes="plain")
op("torch.stft(a, 9, 2, 4, center=False, return_complex=True, align_to_window=True)", a=SOUND, scenes="plain")
op("torch.stft(z, 4, 1, normalized=$unit)", unit=(True, False), z=T(11, 2), scenes="plain")
op(
    "torch.istft(z, 8, 3, 7, b.abs() + 1, normalized=$unit, length=$length)",
    unit=(True, False),
    length=(None, 9, 25),
    z=T(2, 5, 6, 2),
    b=T(7),
    scenes="plain",
)
op("torch.istft(z, 6, 2, center=False, return_complex=$both)", both=(True, False), z=T(6, 4, 2), scenes="plain")
op("torch.istft(z, 8, 4, window=torch.hann_window(8, dtype=p.dtype), center=False)", z=T(5, 3, 2), scenes="plain", traced=False)
for name in ("hann", "hamming", "blackman", "bartlett", "kaiser"):
    op(f"a + torch.{name}_window(len(a), $periodic, dtype=a.dtype)", periodic=(True, False), a=T(9), scenes="offset")
    op(f"torch.cat([a + torch.{name}_window(1), torch.{name}_window(0)])", a=T(1), scenes="zeros")
op("a * torch.kaiser_window(len(a), False, $beta, dtype=a.dtype)", beta=(0.0, 5.0, -40.0), a=T(8), scenes="plain")
