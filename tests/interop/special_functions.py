"""Holds the special functions and their gradients in float64 against mpmath, over their whole range.

usage: special_functions.py

PyTorch cannot be the judge here, since several of its own have only five to nine digits. A result may be
off by UNITS roundings of itself and of its last operand. The sweep holds the poles, the limits and the other
dtypes.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from command import tracejit
from mpmath import mp

Array = Any
Real = Any
UNITS = 64
POINTS = 20
random = np.random.default_rng(0)


@dataclass(frozen=True)
class Function:
    name: str
    exact: Callable[..., Real]
    x: list[Array]
    parameter: list[Array] | None = None
    gradient: bool = True


def between(low: float, high: float) -> Array:
    return random.uniform(low, high, POINTS)


def powers(low: float, high: float) -> Array:
    return 10 ** between(low, high)


def lower_gamma(a: Real, x: Real) -> Real:
    return mp.gammainc(a, 0, x, regularized=True) if x < a else 1 - upper_gamma(a, x)


def upper_gamma(a: Real, x: Real) -> Real:
    return mp.gammainc(a, x, mp.inf, regularized=True)


def normal_quantile(p: Real) -> Real:
    if p > 0.01:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda y: mp.log(mp.ncdf(y) / p), -mp.sqrt(-2 * mp.log(p)))


def scaled(bessel: Callable[..., Real], order: int, sign: int, x: Real) -> Real:
    return bessel(order, x) * mp.exp(sign * abs(x))


def functions() -> Iterator[Function]:
    yield Function(
        "gammaln", lambda x: mp.loggamma(x).real, [powers(-300, 300), between(0, 4), between(-30, 0)]
    )
    yield Function("digamma", mp.digamma, [powers(-30, 30), between(1, 14), between(-30, 0)])
    yield Function(
        "zeta", mp.zeta, [powers(-3, 1), between(-20, 0)], [1 + powers(-3, 1), between(2, 9).round()]
    )
    shapes = [powers(-8, 0), powers(0, 2), powers(2, 3.5), powers(-1, 2.2)]
    places = [
        powers(-5, 1),
        shapes[1] * between(0.3, 2),
        shapes[2] + between(-6, 6) * shapes[2] ** 0.5,
        powers(0, 2),
    ]
    yield Function("gammainc", lower_gamma, places, shapes, gradient=False)
    yield Function("gammaincc", upper_gamma, places, shapes, gradient=False)
    yield Function("erfinv", mp.erfinv, [between(-1, 1), 1 - powers(-15, 0), powers(-200, 0)])
    yield Function("erfcx", lambda x: mp.exp(x * x) * mp.erfc(x), [between(-9, 12), powers(-5, 9)])
    yield Function("ndtri", normal_quantile, [between(0, 1), powers(-300, 0)])
    yield Function("ndtr", mp.ncdf, [between(-37, 6)])
    yield Function("log_ndtr", lambda x: mp.log(mp.ncdf(x)), [between(-12, 9), -powers(0, 9)])
    yield Function("sinc", mp.sincpi, [between(-1, 1), powers(-9, 4)])
    yield Function("spherical_bessel_j0", mp.sinc, [between(-1, 1), powers(-9, 4)], gradient=False)
    yield Function("airy_ai", mp.airyai, [between(-6, 2), between(-50, 50), -powers(0, 5)], gradient=False)
    for n in (0, 1):
        yield Function(f"i{n}", partial(mp.besseli, n), [between(-12, 12), between(0, 700), powers(-9, 0)])
        yield Function(f"i{n}e", partial(scaled, mp.besseli, n, -1), [between(-12, 12)])
        yield Function(f"i{n}e", partial(scaled, mp.besseli, n, -1), [powers(-9, 30)], gradient=False)
        for name, exact, x in [
            (f"modified_bessel_k{n}", partial(mp.besselk, n), powers(-4, 1)),
            (f"scaled_modified_bessel_k{n}", partial(scaled, mp.besselk, n, 1), powers(2.5, 30)),
            (f"bessel_j{n}", partial(mp.besselj, n), -powers(-4, 6)),
            (f"bessel_y{n}", partial(mp.bessely, n), powers(-4, 6)),
        ]:
            yield Function(name, exact, [x, between(0, 10)], gradient=False)


def computed(function: Function, operands: dict[str, Array], command: str) -> Array:
    with tempfile.TemporaryDirectory() as name:
        folder, arguments = Path(name), ["a.detach()", "x"][-len(operands) :]
        call = f"torch.special.{function.name}({', '.join(arguments)})"
        (folder / "model.py").write_text(f"def forward({', '.join(operands)}):\n    return {call}\n")
        for key, values in operands.items():
            np.save(folder / f"{key}.npy", values)
        inputs = [word for key in operands for word in ("-i", folder / f"{key}.npy")]
        tracejit(command, folder / "model.py", *inputs, "-o", folder / "out")
        return np.load(max((folder / "out").glob("*.npy")))


def derivatives(exact: Callable[[Real], Real], x: Real) -> list[Real]:
    """The function and its first two derivatives, by central differences."""
    step = abs(x) * mp.mpf(2) ** -80
    below, here, above = exact(x - step), exact(x), exact(x + step)
    return [here, (above - below) / (2 * step), (above - 2 * here + below) / step**2]


def is_accurate(function: Function) -> bool:
    operands = {"a": np.concatenate(function.parameter)} if function.parameter else {}
    x = operands["x"] = np.concatenate(function.x)
    rows = [list(map(mp.mpf, row)) for row in zip(*operands.values(), strict=True)]
    exact = [derivatives(partial(function.exact, *row[:-1]), row[-1]) for row in rows]
    accurate = True
    for order, command in enumerate(("run", "grad")[: 1 + function.gradient]):
        errors = [
            float(abs(y - known[order]) / (abs(known[order]) + abs(at * known[order + 1]) + 1e-307)) * 2**53
            for at, y, known in zip(
                x.tolist(), computed(function, operands, command).tolist(), exact, strict=True
            )
        ]
        worst = int(np.argmax(errors))
        fits = errors[worst] <= UNITS
        verdict = "ok" if fits else "WRONG"
        print(f"{function.name:28} {command:5} {errors[worst]:5.1f} units at {x[worst]:<12.6g} {verdict}")
        accurate &= fits
    return accurate


def main() -> int:
    mp.prec = 300
    return int(sum(not is_accurate(function) for function in functions()) > 0)


if __name__ == "__main__":
    sys.exit(main())
