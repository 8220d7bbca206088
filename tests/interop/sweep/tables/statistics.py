"""Statistics, histograms, and the calculus of samples."""

from functools import partial
from math import inf, nan

import entries
import torch
from entries import FLOATS, SINGLE
from inputs import Among, Given, Index, Positive, T, Unit, W

op = partial(entries.op, nan_gradients=True)

X, SCALAR = T(3, 5, 19), T()
BOTH = (torch.float32, torch.int64)
PLAIN = dict(dtypes=SINGLE, scenes="plain")
SMALL = "- huge"  # integers whose sums and differences wrap

op("*x.aminmax(), *x.aminmax(dim=1, keepdim=True)", x=X, dtypes=BOTH, exact=True)
op("x.max(), x.min(), x.median(), x.nanmedian(), x.norm(math.inf)", x=T(3, 5), dtypes=FLOATS[:2])
op("x.nansum(), x.nansum([0, 2], True)", x=X, dtypes=(*FLOATS, torch.int64))
op("x.nanmean(1), x.nanmean([0, 2], True)", x=X)
op("x.nanmean(1), x.nansum(1)", x=Given([[nan, nan], [1, nan]]), **PLAIN)
op("x.nansum(0), x.nanmean(), x.aminmax(dim=0), x.msort(), x.quantile(0.3), x.quantile(0.3, 0, True)", x=SCALAR, **PLAIN)
op("x.sum_to_size($size)", size=([5, 1], [3, 5, 19], [2, 1], []), x=X, **PLAIN)
op(
    "torch.hash_tensor(x).view(torch.int64), torch.hash_tensor(x, [0, 2]).view(torch.int64)",
    x=X,
    dtypes=BOTH,
    traced=False,
    scenes="plain ties",
)
op("x.msort()", x=X, dtypes=BOTH, exact=True, gradients=False)
for how in ("linear", "lower", "higher", "midpoint", "nearest"):
    for name in ("quantile", "nanquantile"):
        op(
            f"x.{name}(q, -1, interpolation='{how}')",
            x=T(3, 11),
            q=Given([0, 0.1, 0.25, 0.7, 1]),
            dtypes=SINGLE,
            scenes="plain inf nan",
        )
op("x.quantile(0.4, keepdim=True), x.nanquantile(0.5, 0, True)", x=X, **PLAIN)
op("x.nanquantile(0.5, 1)", x=Given([[nan, nan], [1, nan]]), **PLAIN)
op("x.quantile(q)", x=X, q=Given([1.5]), **PLAIN)
op("x.quantile(0.5)", x=T(0), **PLAIN)

for how in ("sum", "mean", "prod", "max", "min"):
    # PyTorch shares the gradient among tied extremes only if it is positive.
    for text, x, n in [
        ("lengths=n, axis=1", T(2, 5, 3), [[0, 4, 1], [2, 3, 0]]),
        ("offsets=n, initial=0.5", T(6), [1, 1, 3, 5]),
        ("offsets=n, initial=0.5", Given([nan, 2, nan, 3, nan, 0, nan, nan, 4, -inf]), [1, 4, 6, 9]),
    ]:
        op(
            f"torch.segment_reduce(x, '{how}', {text})",
            x=x,
            n=Given(n, torch.int64),
            dtypes=SINGLE,
            positive_seeds=how in ("max", "min"),
        )
# Without ties, a negative gradient is right too.
for how in ("max", "min"):
    op(f"torch.segment_reduce(x, '{how}', lengths=n, axis=1)", x=T(2, 5, 3), n=Given([[0, 4, 1], [2, 3, 0]], torch.int64), **PLAIN)
    op(f"torch.segment_reduce(x, '{how}', offsets=n, initial=0.5)", x=T(6), n=Given([1, 1, 3, 5], torch.int64), **PLAIN)
op("torch.segment_reduce(x, 'sum', lengths=n)", x=T(6), n=Given([1, 1], torch.int64), **PLAIN)

op("x.cov(), x[0].cov(correction=0)", x=T(3, 19), dtypes=(*FLOATS, torch.int64), scenes=SMALL)
op("x.corrcoef(), x[0].corrcoef()", x=T(3, 19), dtypes=BOTH, scenes="plain ties offset wide zeros nan", gradients=False)
op("x.corrcoef()[0, 1:]", x=T(3, 19), **PLAIN)
op(
    "x.cov(fweights=f, aweights=a), x.cov(aweights=a), x.cov(fweights=f)",
    x=T(3, 9),
    f=Index(4, 9, low=1),
    a=Positive(9),
    dtypes=SINGLE,
    scenes="plain offset",
)
op("x.cov(fweights=f)", x=T(3, 2), f=Given([0, 0], torch.int64), **PLAIN)
op("x.cov(fweights=f)", x=T(3, 2), f=Given([3, -1], torch.int64), **PLAIN)

COORDINATES = Given([0, 0.5, 2, 2.25, 7])
for order in (1, 2):
    op(f"torch.gradient(x, spacing=0.5, edge_order={order})", x=T(3, 5), dtypes=(*FLOATS, torch.int64), scenes=SMALL)
    op(
        f"torch.gradient(x, spacing=[at], dim=[0], edge_order={order})",
        x=T(5, 3),
        at=COORDINATES,
        dtypes=SINGLE,
        nan_gradients=False,
    )
op("torch.gradient(x, edge_order=2)", x=T(2), **PLAIN)
op(
    "torch.trapezoid(x), torch.trapz(x, dx=0.3, dim=0), torch.cumulative_trapezoid(x, dx=3)",
    x=T(3, 5),
    dtypes=(*FLOATS, torch.int64),
    scenes=SMALL,
)
op(
    "torch.trapezoid(x, at, dim=0), torch.cumulative_trapezoid(x, y)",
    x=T(5, 3),
    at=COORDINATES,
    y=W(5, 3),
    dtypes=BOTH,
    scenes=SMALL,
)
op("torch.trapezoid(x)", x=T(3, 0), dtypes=BOTH, scenes="plain")
op("torch.trapezoid(x, at)", x=T(3, 2), at=COORDINATES, **PLAIN)

# ---- Histograms

COUNTS = dict(dtypes=SINGLE, gradients=False)
op("x.histc(7), x.histc(4, -1, 1)", x=X, **COUNTS, exact=True)
op("x.histc(4, -1, 1)", x=X, **COUNTS, exact=True, scenes="inf nan")
op("x.histc($bins, 1, $high)", bins=(0, 3), high=(0, 1), x=T(0), **COUNTS, scenes="plain")
op("torch.histogram(x, 8)", x=X, **COUNTS, scenes="plain ties zeros constant wide inf")
op("torch.histogram(x, 8, range=(-2.0, 2.0), weight=w, density=True)", x=T(99), w=Unit(99), **COUNTS)
op("torch.histogram(n.double() / 100, 100, range=(0.0, 1.0))", n=Given(list(range(-3, 104))), **COUNTS, exact=True)
op("torch.histogram(x, edges)", x=X, edges=Given([-2, -0.5, 0, 0, 1]), **COUNTS, exact=True)
op("h = torch.histogramdd(x, [2, 4], density=True); return h.hist, h.bin_edges", x=T(5, 9, 2), **COUNTS, scenes="plain ties")
op(
    "n.bincount(), n.bincount(x, 12), n[:0].bincount(minlength=2)",
    n=Index(9, 30),
    x=T(30),
    dtypes=BOTH,
    gradients=False,
    scenes=SMALL,
)
op("n.bincount()", n=Among([-1], 3), dtypes=BOTH[1:], scenes="plain")
