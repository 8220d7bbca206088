"""The special functions. In float64 many of PyTorch's lose digits, so tests/interop/special_functions.py holds
those against mpmath instead."""

import math

import torch
from entries import SINGLE, op
from inputs import Among, Given, Input, T, pointwise_values

REALS = (torch.float32, torch.float64)
NARROW = (torch.float32, torch.bfloat16, torch.int64)
SOME = (torch.float32, torch.float64, torch.bfloat16, torch.int64)


def Logarithmic(low: float, high: float, count: int, grad: bool = True) -> Input:
    """Positive numbers whose decimal exponents lie evenly between the bounds."""
    return Input(lambda *_: 10 ** torch.empty(count, dtype=torch.float64).uniform_(low, high), None, grad)


def Within(low: float, high: float, position: int = 0, count: int = 1) -> Input:
    """A pointwise operand, less its values outside the bounds."""

    def draw(_: str, dtype: torch.dtype) -> torch.Tensor:
        x = pointwise_values(dtype, position, count)
        return torch.where((x < low) | (x > high), 1.75, x)

    return Input(draw)


for name in ("erfinv", "i0"):
    op(f"x.{name}()", dtypes=SOME)
op("torch.special.i1(x)", dtypes=SOME)
for name in ("entr", "ndtr", "i0e", "i1e"):
    op(f"torch.special.{name}(x)", dtypes=SOME, cancels=True)
op("x.lgamma(), x.digamma()", dtypes=NARROW)
op("torch.special.ndtri(x)", dtypes=NARROW)

# Far out, or for sinc near zero, PyTorch's gradient of these cancels even in float64.
for name, low, high in [("erfcx", -9, 1000), ("log_ndtr", -1000, 12), ("sinc", 0.001, 1000)]:
    op(f"torch.special.{name}(x)", dtypes=SOME, gradients=False)
    op(f"torch.special.{name}(x)", x=Within(low, high), pointwise=True, dtypes=SINGLE)

# PyTorch's zeta takes a step for each integer between its operand and zero. It is NaN at infinity and
# for a huge exponent, is noise where its terms cancel, and its trigamma is finite at the poles.
op("torch.polygamma($n, x)", n=(2, 5), x=Within(-200, 1e38), pointwise=True, dtypes=SINGLE)
op("torch.polygamma(1, x)", x=Within(-0.99, math.inf), pointwise=True, dtypes=SINGLE)
op("y = x.clone(); y.polygamma_(2); return y", x=T(7), dtypes=REALS, scenes="plain")
op("x.mvlgamma($p)", p=(1, 4), x=Logarithmic(0.3, 3, 99), dtypes=REALS, scenes="plain")
op("torch.xlogy(x, y)", dtypes=SOME)
op("torch.special.xlog1py(x, y)", dtypes=SOME)
op("torch.xlogy(2, x), torch.xlogy(x, 0.3), torch.special.xlog1py(0, x)", dtypes=REALS)

op(
    "torch.special.gammaln(x), torch.special.psi(x), torch.special.multigammaln(x, 2), "
    "torch.special.gammainc(a.detach(), x), torch.special.gammaincc(a.detach(), x)",
    x=Logarithmic(0, 1.5, 99),
    a=Logarithmic(-1, 1, 99, grad=False),
    dtypes=REALS,
    scenes="plain",
)
op("torch.special.zeta(x.detach(), y)", x=Within(-math.inf, 1e9, 0, 2), y=Within(-1.4, 1e9, 1, 2), pointwise=True, dtypes=SINGLE)

# PyTorch's lose a tiny operand on the way.
NOT_TINY = {name: Within(1e-6, math.inf, position, 2) for position, name in enumerate("xy")}
op("torch.igamma(x.detach(), y), torch.igammac(x.detach(), y)", pointwise=True, dtypes=SINGLE, **NOT_TINY)
ENDS = [-1, 0, 1, math.inf, math.nan]
op("torch.igamma(x, y), torch.igammac(x, y)", x=Given(ENDS), y=Given([[end] for end in ENDS]), dtypes=SINGLE, gradients=False)

# Away from zero, PyTorch's that oscillate have only six digits, even in float64.
BESSEL = "bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 "
BESSEL += "modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0 airy_ai"
for name in BESSEL.split():
    low, high = (-5, 5) if name.startswith("bessel") else (-2 if name == "airy_ai" else -1e3, 1e3)
    op(f"torch.special.{name}(x)", x=Within(low, high), pointwise=True, dtypes=SINGLE, gradients=False)
    op(f"torch.special.{name}(x)", x=Given([-math.inf, math.inf]), dtypes=SINGLE, gradients=False)

POLYNOMIALS = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]
DEGREES = Among([-2, -0.5, 0, 1, 2, 3.75, 6, 7, 12, 21], 4, 37)
# For a NaN, several of PyTorch's return memory that was never written.
for name in POLYNOMIALS:
    op(f"torch.special.{name}(x, n)", x=T(37), n=DEGREES, dtypes=(torch.float32, torch.int64), scenes="- nan", gradients=False)
