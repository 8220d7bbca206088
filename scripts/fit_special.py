"""Writes ir/ops/fits.def: the Chebyshev series from which the special functions are made.

usage: scripts/python scripts/fit_special.py

Each series is of a smooth remainder, after the formulas of ir/ops/ and special.script have taken out the
poles, zeros and growth. mpmath gives its values.
"""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from mpmath import mp

Real = Any
OUTPUT = Path(__file__).parents[1] / "ir/ops/fits.def"
NODES = 64
TOLERANCE = 2.0**-55  # of the largest coefficient
LEAST_LARGE_SHAPE = 100  # as in ir/ops/incomplete_gamma.c
UNIFORM_TERMS = 7
HEADING = """/* FIT(name, low, high, coefficients...): a Chebyshev series on [low, high], lowest degree first.
 * scripts/fit_special.py writes this file. */
"""


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    low: float
    high: float
    function: Callable[[Real], Real]
    allowed_error: float | None = None

    def coefficients(self) -> list[float]:
        angles = [mp.pi * (node + 0.5) / NODES for node in range(NODES)]
        middle, half = (mp.mpf(self.high) + self.low) / 2, (mp.mpf(self.high) - self.low) / 2
        values = [self.function(middle + half * mp.cos(angle)) for angle in angles]
        series = [
            float(mp.fdot(values, [mp.cos(k * angle) for angle in angles]) * (2 if k else 1) / NODES)
            for k in range(NODES)
        ]
        least = self.allowed_error or TOLERANCE * max(map(abs, series))
        count = 1 + max(k for k, term in enumerate(series) if abs(term) > least)
        if count > NODES * 3 // 4:
            raise ArithmeticError(f"{self.name} converges too slowly for {NODES} nodes")
        return series[:count]


def stirling_rest(u: Real) -> Real:
    x = 1 / u
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def gamma_excess(x: Real) -> Real:
    return mp.rgamma(x) ** 2 - 1


@cache
def lgamma_zeros() -> list[Real]:
    """The first five below zero, as in ir/ops/gamma.c."""
    return [
        mp.findroot(gamma_excess, (near, near + 1e-4)) for near in (-2.457, -2.748, -3.144, -3.955, -4.039)
    ]


def inverse_erf(w: Real) -> Real:
    """The y for which -log(1 - erf(y)^2) is w."""
    if w < 6:
        return mp.erfinv(mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) * (2 - mp.erfc(y))) + w, mp.sqrt(w))


@cache
def uniform_series(k: int) -> list[Real]:
    """The Taylor series in eta of term k of Temme's expansion, where eta^2 / 2 = mu - log(1 + mu)."""
    if k:
        first, last = uniform_series(0), uniform_series(k - 1)
        return [(n + 2) * last[n + 2] - last[1] * first[n] for n in range(len(last) - 2)]
    mu = [mp.zero, mp.one]  # from mu mu' = eta (1 + mu)
    for n in range(2, NODES):
        mu.append((mu[n - 1] - sum((n + 1 - i) * mu[i] * mu[n + 1 - i] for i in range(2, n))) / (n + 1))
    inverse = [mp.one]  # eta / mu
    for n in range(1, NODES - 1):
        inverse.append(-sum(mu[i + 1] * inverse[n - i] for i in range(1, n + 1)))
    return inverse[1:]


def uniform_term(k: int, eta: Real) -> Real:
    return sum(term * eta**n for n, term in enumerate(uniform_series(k)))


def gamma_fits() -> Iterator[Fit]:
    yield Fit("lgamma", "lgamma(x) / ((x - 1) (x - 2))", 1, 3, lambda x: mp.loggamma(x) / ((x - 1) * (x - 2)))
    yield Fit(
        "stirling", "x times what Stirling's formula lacks of lgamma(x), by 1 / x", 0, 0.375, stirling_rest
    )
    yield Fit(
        "lgamma_negative",
        "log((1 - gamma(x)^-2) / p), where p is the product of x less each of the five zeros here",
        -4.125,
        -2.25,
        lambda x: mp.log(-gamma_excess(x) / mp.fprod(x - zero for zero in lgamma_zeros())),
    )
    yield Fit("log1p", "(x - log(1 + x)) / x^2", -0.5, 0.5, lambda x: (x - mp.log1p(x)) / x**2)
    for k in range(UNIFORM_TERMS):
        meaning = f"term {k} of Temme's uniform expansion of igamma, by eta"
        yield Fit(
            f"uniform{k}", meaning, -0.625, 0.5, partial(uniform_term, k), TOLERANCE * LEAST_LARGE_SHAPE**k
        )


def error_fits() -> Iterator[Fit]:
    def erfcx(u: Real) -> Real:
        return mp.exp((1 / u - 4) ** 2) * mp.erfc(1 / u - 4) / u

    def near(w: Real) -> Real:
        return inverse_erf(w) / mp.sqrt(-mp.expm1(-w))

    def far(r: Real) -> Real:
        return inverse_erf(mp.exp(r)) / mp.exp(r / 2)

    yield Fit("erfcx", "(x + 4) erfcx(x), by 1 / (x + 4)", 0, 0.25, erfcx)
    yield Fit("erfinv_near", "erfinv(x) / x, by w = -log(1 - x^2)", 0, 6, near)
    yield Fit("erfinv_far", "erfinv(x) / sqrt(w), by log(w)", 1.75, 6.625, far)


def bessel_fits(n: int) -> Iterator[Fit]:
    def i_far(u: Real) -> Real:
        return mp.besseli(n, 1 / u) * mp.exp(-1 / u) / mp.sqrt(u)

    def k_far(u: Real) -> Real:
        return mp.besselk(n, 1 / u) * mp.exp(1 / u) / mp.sqrt(u)

    def k_near(z: Real) -> Real:
        x = mp.sqrt(z)
        return (mp.besselk(n, x) + (-1) ** n * mp.log(x) * mp.besseli(n, x)) * x**n

    def j_near(z: Real) -> Real:
        return mp.besselj(n, mp.sqrt(z)) / mp.sqrt(z) ** n

    def y_near(z: Real) -> Real:
        x = mp.sqrt(z)
        return (mp.bessely(n, x) - 2 / mp.pi * mp.log(x) * mp.besselj(n, x)) * x**n

    def amplitude(z: Real) -> Real:
        x = 1 / mp.sqrt(z)
        return (
            mp.mpc(mp.besselj(n, x), mp.bessely(n, x)) * mp.expj(mp.pi * (2 * n + 1) / 4 - x) * mp.sqrt(x / 2)
        )

    times_x, sign = ("x ", "-") if n else ("", "+")
    hankel = f"(J{n}(x) + i Y{n}(x)) exp(-i (x - {2 * n + 1} pi / 4)) sqrt(x / 2)"
    yield Fit(f"i{n}_far", f"sqrt(x) exp(-x) I{n}(x), by 1 / x", 0, 0.125, i_far)
    yield Fit(f"k{n}_near", f"{times_x}(K{n}(x) {sign} log(x) I{n}(x)), by x^2", 0, 1, k_near)
    yield Fit(f"k{n}_far", f"sqrt(x) exp(x) K{n}(x), by 1 / x", 0, 1, k_far)
    yield Fit(f"j{n}_near", f"J{n}(x){' / x' * n}, by x^2", 0, 64, j_near)
    yield Fit(f"y{n}_near", f"{times_x}(Y{n}(x) - 2 log(x) J{n}(x) / pi), by x^2", 0, 64, y_near)
    yield Fit(f"p{n}", f"the real part of {hankel}, by 1 / x^2", 0, 1 / 64, lambda z: amplitude(z).real)
    yield Fit(f"q{n}", "x times its imaginary part", 0, 1 / 64, lambda z: amplitude(z).imag / mp.sqrt(z))


def airy_fits() -> Iterator[Fit]:
    def decay(u: Real) -> Real:
        x = mp.cbrt(1.5 / u) ** 2
        return mp.airyai(x) * mp.exp(1 / u) * x**0.25

    def amplitude(z: Real) -> Real:
        phase = 1 / mp.sqrt(z)
        x = mp.cbrt(1.5 * phase) ** 2
        return mp.mpc(mp.airyai(-x), -mp.airybi(-x)) * mp.expj(mp.pi / 4 - phase) * x**0.25 / mp.sqrt(2)

    wave = "(Ai(-x) - i Bi(-x)) exp(-i (z - pi / 4)) x^(1/4) / sqrt(2)"
    yield Fit("airy_near", "Ai(x)", -5, 1.5, mp.airyai)
    yield Fit("airy_far", "x^(1/4) exp(z) Ai(x), by 1 / z, where z = 2 x^(3/2) / 3", 0, 0.875, decay)
    yield Fit("airy_p", f"the real part of {wave}, by 1 / z^2", 0, 0.01875, lambda z: amplitude(z).real)
    yield Fit("airy_q", "z times its imaginary part", 0, 0.01875, lambda z: amplitude(z).imag / mp.sqrt(z))


def main() -> None:
    mp.dps = 50
    text = HEADING
    for fit in (*gamma_fits(), *error_fits(), *bessel_fits(0), *bessel_fits(1), *airy_fits()):
        row = f"FIT({fit.name}, {', '.join(map(repr, [fit.low, fit.high, *fit.coefficients()]))})"
        text += f"/* {fit.meaning} */\n{textwrap.fill(row, 110, subsequent_indent='    ')}\n"
    OUTPUT.write_text(text)


if __name__ == "__main__":
    main()
