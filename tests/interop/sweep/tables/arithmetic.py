"""Elementwise ops that look at how a number is made."""

import torch
from entries import FLOATS, INTEGERS, SINGLE, SOME, op
from inputs import Among, Each, Given, T

WIDE = (torch.float32, torch.float64)

op("x.deg2rad(), x.rad2deg(), x.isposinf(), x.isneginf(), x.signbit(), (-x).signbit() | x.isnan()", dtypes=(*FLOATS, torch.int64))
op("x.arccos(), x.arccosh(), x.arcsin(), x.arcsinh(), x.arctan(), x.arctanh(), x.fix()", dtypes=SINGLE, gradients=False)
op("x.arctan2(y)", dtypes=SINGLE)
for name in ("fmax", "fmin"):
    op(f"x.{name}(y)", dtypes=SOME, zero_signs=False)
op("x.heaviside(y)", dtypes=SOME)
op("x.copysign(y)", dtypes=(*FLOATS, torch.float64, torch.int64))
op("x.copysign($s)", s=(-0.0, 3), dtypes=(torch.float32, torch.int64))
op("x.float_power(y)", dtypes=(torch.float32, torch.int32), gradients=False)
op("torch.float_power(x, y), torch.float_power(x, 2), torch.float_power(1.5, y)", x=Among([0, 0.5, 3], 9), y=Among([-1, 0, 2.5], 9))
op("x.logaddexp2(y)")
op("x.nextafter(y)", dtypes=(*FLOATS, torch.float64))
op("x.frexp()", dtypes=(*FLOATS, torch.float64), gradients=False)
op("x.frexp()", x=T(19), dtypes=WIDE, scenes="plain ties wide")
op("x.ldexp(y)", x=T(19), y=Among([-3, 0, 0.5, 7], 19), dtypes=(*FLOATS, torch.int64))
# PyTorch's gradient raises 2 to an integer power as an integer.
POWERS = Among([-3000, -1100, -200, -130, -1, 0, 5, 130, 200, 1100, 3000], 4099)
op("x.ldexp(n.long())", x=Each(0, 1), n=POWERS, dtypes=(*FLOATS, torch.float64), scenes="plain", gradients=False, exact=True)
op("x.gcd(y)", x=T(99), y=T(99), dtypes=INTEGERS, scenes="plain ties")
op("x.char().lcm(y.char())", x=Given([100, -127, 64, 13]), y=Given([3, 5, -3, 11]), dtypes=INTEGERS[:1])
op(
    "x.gcd(y), x.lcm(y)",
    x=Among([0, 1, -12, 1134903170, 2**31 - 1], 9, 1),
    y=Among([0, 18, -35, 1836311903], 9),
    dtypes=INTEGERS[:2],
)
op("x.gcd(y)", x=T(3), y=T(3), dtypes=(torch.bool,))
op("a = x.clone(); a <<= 2; a >>= y; return a", x=T(19), y=Among([0, 1, 5], 19), dtypes=INTEGERS[:1])
op("torch.logspace(-2.5, 4.3, $n, $base, dtype=$to)", n=(1, 12), base=(1.1, 10.0), to=(torch.float32, torch.int64), dtypes=SINGLE)
# A trace holds these numbers as tensors without axes, which would promote the results.
op("x * 0.5, x.sum() + 0.25, x[0] / 3, x[0] - 1", x=T(3), dtypes=(torch.float32, torch.int32), scenes="plain")
