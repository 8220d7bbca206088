"""The special functions. In float64 many of PyTorch's lose digits, so tests/interop/special_functions.py holds
those against mpmath instead."""

import math
from collections.abc import Callable

import torch
from entries import SINGLE, op
from inputs import Among, Each, Given, Input, T, pointwise_values

REALS = (torch.float32, torch.float64)
NARROW = (torch.float32, torch.bfloat16, torch.int64)
SOME = (torch.float32, torch.float64, torch.bfloat16, torch.int64)


def Logarithmic(low: float, high: float, count: int, grad: bool = True) -> Input:
    """Positive numbers whose decimal exponents lie evenly between the bounds."""
    return Input(lambda *_: 10 ** torch.empty(count, dtype=torch.float64).uniform_(low, high), None, grad)


def Except(unfit: Callable[[torch.Tensor], torch.Tensor], position: int = 0, count: int = 1) -> Input:
    """A pointwise operand, less the values at which PyTorch is no judge."""

    def draw(_: str, dtype: torch.dtype) -> torch.Tensor:
        x = pointwise_values(dtype, position, count)
        return torch.where(unfit(x.double()), 1.75, x)

    return Input(draw)


def between(x: torch.Tensor, low: float, high: float) -> torch.Tensor:
    return (x > low) & (x < high)


for name in ("erfinv", "i0"):
    op(f"x.{name}()", dtypes=SOME)
op("torch.special.i1(x)", dtypes=SOME)
for name in ("entr", "ndtr", "i0e", "i1e"):
    op(f"torch.special.{name}(x)", dtypes=SOME, cancels=True)

# In float64, PyTorch's digamma loses digits near its zeros and poles, and its gradient of ndtri in the tail.
op("x.lgamma(), x.digamma()", dtypes=NARROW)
op("torch.special.ndtri(x)", dtypes=NARROW)
NEAR_ZEROS = Given([-2.4596, -2.4537, -2.75, -3.143, -3.955, -4.0394])
op("x.lgamma()", x=NEAR_ZEROS, pointwise=True, dtypes=(torch.float64,), gradients=False)
op("x.lgamma(), torch.special.ndtri(x)", dtypes=(torch.float64,), gradients=False)

# Far out, or for sinc near zero, PyTorch's gradient of these cancels even in float64.
CANCELLED = {"erfcx": lambda x: x > 1e6, "log_ndtr": lambda x: x < -1e6, "sinc": lambda x: between(x.abs(), 0, 1e-6)}
for name, unfit in CANCELLED.items():
    op(f"torch.special.{name}(x)", dtypes=SOME, gradients=False)
    op(f"torch.special.{name}(x)", x=Except(unfit), pointwise=True, dtypes=SINGLE)

# PyTorch's zeta takes a step for each integer between its operand and zero. It is NaN at infinity and
# for a huge exponent, and is noise halfway between the poles, where its terms cancel. Its trigamma is
# finite at the poles.
REACHED = Except(lambda x: (x < -200) | x.isposinf())
for call in ("polygamma(2, x)", "polygamma(5, x)", "special.zeta(3, x)"):
    op(f"torch.{call}", x=REACHED, pointwise=True, dtypes=(torch.float32, torch.int64))
op("torch.polygamma(1, x)", x=Except(lambda x: (x < -200) | ((x < 0) & (x == x.floor()))), pointwise=True, dtypes=SINGLE)
op(
    "torch.special.zeta(x.detach(), y)",
    x=Except(lambda x: x > 1e9, 0, 2),
    y=Except(lambda y: (y < -200) | y.isposinf() | ((y < -1) & (y.frac() == -0.5)), 1, 2),
    pointwise=True,
    dtypes=SINGLE,
)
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
op("torch.igamma(x.detach(), y)", dtypes=SINGLE)
# PyTorch's loses a tiny first operand in 1 + x.
NOT_TINY = Except(lambda x: between(x, 0, 1e-6), 0, 2)
op("torch.igammac(x.detach(), y)", x=NOT_TINY, y=Each(1, 2), pointwise=True, dtypes=SINGLE)
ENDS = [-1, 0, 1, math.inf, math.nan]
op("torch.igamma(x, y), torch.igammac(x, y)", x=Given(ENDS), y=Given([[end] for end in ENDS]), dtypes=SINGLE, gradients=False)

for name in ("i0", "i1", "k0", "k1"):
    op(f"torch.special.modified_bessel_{name}(x)", dtypes=(*REALS, torch.int64), gradients=False)
for name in ("scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "spherical_bessel_j0"):
    op(f"torch.special.{name}(x)", dtypes=(*REALS, torch.int64), gradients=False)

# PyTorch's that oscillate lose the phase of a huge operand. Where they turn to their asymptotic forms, they
# have as few as six digits, even in float64.
HUGE_OR_TURNING = Except(lambda x: between(x.abs(), 1e9, math.inf) | between(x.abs(), 5, 8))
for name in ("j0", "j1", "y0", "y1"):
    op(f"torch.special.bessel_{name}(x)", x=HUGE_OR_TURNING, pointwise=True, dtypes=(torch.float32, torch.int64), gradients=False)
AIRY = Except(lambda x: between(x, -math.inf, -1e6) | between(x, -3, -2))
op("torch.special.airy_ai(x)", x=AIRY, pointwise=True, dtypes=(torch.float32, torch.int64), gradients=False)

POLYNOMIALS = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]
DEGREES = Among([-2, -0.5, 0, 1, 2, 3.75, 6, 7, 12, 21], 4, 37)
# For a NaN, several of PyTorch's return memory that was never written. Past degree six, its first two
# are a cosine and a sine, which are noise at their zeros.
for name in POLYNOMIALS:
    for dtypes, cancels in [((torch.float32, torch.int64), False), ((torch.float64,), name in POLYNOMIALS[:2])]:
        op(f"torch.special.{name}(x, n)", x=T(37), n=DEGREES, dtypes=dtypes, scenes="- nan", gradients=False, cancels=cancels)
