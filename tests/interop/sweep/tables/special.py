"""The special functions."""

import torch
from entries import op
from inputs import Among, Input, T

REALS = (torch.float32, torch.float64)
SOME = (torch.float32, torch.float64, torch.bfloat16, torch.int64)


def Logarithmic(low: float, high: float, count: int, grad: bool = True) -> Input:
    """Positive numbers whose decimal exponents lie evenly between the bounds."""
    return Input(lambda *_: 10 ** torch.empty(count, dtype=torch.float64).uniform_(low, high), None, grad)


for name in ("lgamma", "digamma", "erfinv", "i0", "sinc"):
    op(f"x.{name}()", dtypes=SOME)
for name in ("erfcx", "ndtri", "log_ndtr", "i0e", "i1", "i1e", "entr"):
    op(f"torch.special.{name}(x)", dtypes=SOME)
op("torch.special.ndtr(x)", dtypes=SOME, cancels=True)
op("torch.polygamma($n, x)", n=(1, 2, 5), dtypes=REALS)
op("y = x.clone(); y.polygamma_(2); return y", x=T(7), dtypes=REALS, scenes="plain")
op("x.mvlgamma($p)", p=(1, 4), x=Logarithmic(0.3, 3, 99), dtypes=REALS, scenes="plain")
op("torch.xlogy(x, y)", dtypes=SOME)
op("torch.special.xlog1py(x, y)", dtypes=SOME)
op("torch.xlogy(2, x), torch.xlogy(x, 0.3), torch.special.xlog1py(0, x), torch.special.zeta(3, x)", dtypes=REALS)

op(
    "torch.special.gammaln(x), torch.special.psi(x), torch.special.multigammaln(x, 2), "
    "torch.special.gammainc(a, x), torch.special.gammaincc(a, x)",
    x=Logarithmic(0, 1.5, 99),
    a=Logarithmic(-1, 1, 99, grad=False),
    dtypes=REALS,
    scenes="plain",
)
op("torch.special.zeta(x.detach(), y)", dtypes=REALS)
op("torch.igamma(x.detach(), y), torch.igammac(x.detach(), y)", dtypes=REALS)

BESSEL = "bessel_j0 bessel_j1 bessel_y0 bessel_y1 modified_bessel_i0 modified_bessel_i1 modified_bessel_k0 "
BESSEL += "modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1 spherical_bessel_j0 airy_ai"
for name in BESSEL.split():
    op(f"torch.special.{name}(x)", dtypes=(*REALS, torch.int64), gradients=False)

POLYNOMIALS = [f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"]
POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he", "laguerre_polynomial_l", "legendre_polynomial_p"]
DEGREES = Among([-2, -0.5, 0, 1, 2, 3.75, 6, 7, 12, 21], 4, 37)
for name in POLYNOMIALS:
    op(f"torch.special.{name}(x, n)", x=T(37), n=DEGREES, dtypes=(*REALS, torch.int64), gradients=False)
