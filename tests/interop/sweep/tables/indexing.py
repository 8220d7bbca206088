"""Gathering, scattering, embeddings and selection."""

import torch
from entries import FLOATS, SINGLE, SOME, op
from inputs import Among, Given, Index, Mask, Permutation, T, W, Weight

MOST = (*FLOATS, torch.int64)
X = T(5, 6)
MOVES = dict(dtypes=SOME, exact=True)
ONCE = dict(dtypes=SINGLE, scenes="plain")


def indices(*values):
    return Given(list(values), torch.int64)


op("x.index_select($dim, i)", "tj_index_select(x, $dim, i)", "Gather(x, i, axis=$dim)", dim=(0, -1), x=X, i=Index(5, 9), **MOVES)
op("x.gather($dim, i)", "tj_gather(x, $dim, i)", "GatherElements(x, i, axis=$dim)", dim=(0, 1), x=X, i=Index(5, 4, 3), **MOVES)
op("x.take(i)", x=X, i=Index(30, 2, 9, low=-30), **MOVES)
op("x.take_along_dim(i, 1)", x=X, i=Index(6, 1, 9), **MOVES)
op("x.gather(0, i), x.index_select(0, i), x.scatter(0, i, x * 2)", x=T(), i=Index(1), **ONCE)
for place in (-1, 5):
    for call in ("x.index_select(0, i)", "x.gather(0, i)", "x.scatter(0, i, 1.0)", "x.index_add(0, i, x[:1])", "x[i]"):
        op(call, x=W(5), i=indices(place), **ONCE)
    op("F.one_hot(i, 5)", "tj_one_hot(i, 5)", i=indices(place), **ONCE)
    op(
        "F.embedding(i, w)",
        'tj_embedding(m, "e", i, .count = 5, .width = 2)',
        i=indices(place),
        w=Weight("e.weight", W(5, 2)),
        **ONCE,
    )

# ---- Subscripts

op("x[i]", onnx="Gather(x, i)", x=X, i=Index(5, 2, 4, low=-5), **MOVES)
op("x[i[:, 0], i[:, 1]]", onnx="GatherND(x, i)", x=T(5, 6, 2), i=Index(5, 9, 2, low=-5), **MOVES)
op("x[i, :, j], x[:, i, j], x[..., None, j], x[1, :, j], x[[0, 2]]", x=T(3, 4, 5), i=Index(3, 2, 1), j=Index(5, 4), **MOVES)
op("x[k]", onnx="Compress(x, k, axis=0)", x=X, k=Mask(5), **MOVES)
op("x[k], x.masked_select(k), x.masked_select(k[0])", x=X, k=Mask(5, 6), **MOVES)
op("a = x.clone(); a[i, 1:3] = v; return a", x=X, i=Permutation(5, 3), v=T(2), **MOVES)
op("a = x.clone(); a[k] = 2; return a", x=X, k=Mask(5, 6), **MOVES)
op("a = x.clone(); a[i] += v; return a", x=X, i=Permutation(5, 3), v=T(6), dtypes=MOST)
op("torch.index(x, [i])", x=X, i=Index(5, 2), **ONCE)
op("x.index_put([i[:, 0]], v)", onnx="ScatterND(x, i, v)", x=X, i=Permutation(5, 3, 1), v=T(3, 6), **MOVES)
op(
    "x.index_put([i[:, 0], i[:, 1]], v, True)",
    onnx="ScatterND(x, i, v, reduction='add')",
    x=X,
    i=Index(3, 19, 2),
    v=T(19),
    dtypes=MOST,
)

# ---- Scattering

op(
    "x.scatter(0, i, v)",
    "tj_scatter(x, 0, i, v)",
    "ScatterElements(x, i, v)",
    x=T(9, 4),
    i=Permutation(9, 2, 4),
    v=T(2, 4),
    **MOVES,
)
op("x.scatter(1, i, $v)", "tj_scatter(x, 1, i, $v)", v=(2, 0.1), x=X, i=Index(6, 4, 3), **MOVES)
op("x.scatter(1, i, v)", x=X, i=Permutation(6, 2, 3), v=T(4, 5), **MOVES)
UPDATES = dict(x=X, i=Index(4, 5, 9), v=T(5, 9), dtypes=MOST)
op("x.scatter_add(1, i, v)", "tj_scatter_add(x, 1, i, v)", "ScatterElements(x, i, v, axis=1, reduction='add')", **UPDATES)
op("x.scatter_add(0, i, v)", x=W(2), i=Index(2, 20001), v=T(20001), scenes="plain constant")
for reduce, onnx in dict(sum="add", prod="mul", amax="max", amin="min", mean=None).items():
    # PyTorch divides a product by a factor to find its slope, which is NaN for an infinite one.
    how = dict(UPDATES, nan_gradients=reduce != "prod")
    op(f"x.scatter_reduce(1, i, v, '{reduce}')", onnx=onnx and f"ScatterElements(x, i, v, axis=1, reduction='{onnx}')", **how)
    op(f"x.scatter_reduce(1, i, v, '{reduce}', include_self=False)", **how)
op("x.index_add(1, i, v, alpha=$a)", a=(1, -3), x=X, i=Index(4, 9), v=T(5, 9), dtypes=MOST)
op("x.index_reduce(1, i, v, $how, include_self=False)", how=("mean", "amax"), x=X, i=Index(4, 9), v=T(5, 9), dtypes=SINGLE)
op("x.put(i, v, True)", x=X, i=Index(9, 2, 7, low=-9), v=T(14), dtypes=MOST)
op("x.index_copy(1, i, v)", x=X, i=Permutation(6, 3), v=T(5, 3), **MOVES)
op("x.index_fill(1, i, 2), x.index_fill(0, i, v)", x=X, i=Permutation(5, 2), v=T(), **MOVES)
op("x.masked_scatter(k, v)", x=X, k=Mask(6), v=T(31), **MOVES)
op("x.masked_scatter(k, v)", x=X, k=Given([True] * 6, torch.bool), v=T(29), **ONCE)

# ---- Embeddings

TABLE = dict(i=Index(5, 2, 9), w=Weight("e.weight", W(6, 3)), scenes="plain")
op("F.embedding(i, w)", 'tj_embedding(m, "e", i, .count = 6, .width = 3)', "Gather(w, i)", **TABLE)
op("F.embedding(i, w, $n)", 'tj_embedding(m, "e", i, .count = 6, .width = 3, .padding_index = TJ_OPERAND($n))', n=(0, -2), **TABLE)
op("F.embedding(i, w, scale_grad_by_freq=True)", **TABLE)
op("torch.embedding(w, i, 1, True)", i=Index(5, 19), w=T(6, 3), exact=True)
BAGS = dict(w=T(6, 3), i=Index(6, 11), starts=indices(0, 4, 4, 9))
op("torch.embedding_bag(w, i, starts, False, $mode)[0]", mode=(0, 1, 2), **BAGS)
# PyTorch's kernels disagree on the indices past a last offset that is not their number.
ENDED_BAGS = dict(BAGS, starts=indices(0, 4, 4, 11), dtypes=SINGLE)
op("torch.embedding_bag(w, i, starts, False, $mode, False, None, True, $n)[0]", mode=(0, 1, 2), n=(2, -1), **ENDED_BAGS)
op("torch.embedding_renorm_(w.clone(), i, 1.5, $p)", p=(1.0, 2.0), w=W(6, 3), i=Index(4, 5), gradients=False)
op("torch.embedding_bag(w, i, starts, False, 0, False, s)[0]", **BAGS, s=W(11))
op("F.one_hot(i, 7)", "tj_one_hot(i, 7)", "OneHot(i, 7, [0, 1])", i=Index(7, 2, 3), **ONCE)
op("F.one_hot(i)", i=Index(7, 5), dtypes=SINGLE)

# ---- Selection and search

op("x.nonzero()", "tj_nonzero(x)", "Transpose(NonZero(x))", x=X, dtypes=SOME)
op("x.argwhere(), torch.where(x > 0)", x=X, dtypes=SINGLE)
op("x.nonzero()", "tj_nonzero(x)", x=T(), dtypes=SINGLE)
STEPS = Given([-2, -1, 0, 0, 1, 1, 1, 30])
op("torch.searchsorted(s, x, right=$right), torch.bucketize(x, s, right=$right)", right=(False, True), x=X, s=STEPS, dtypes=MOST)
op("torch.searchsorted(s, x, right=$right)", "tj_searchsorted(s, x, $right)", right=(False, True), x=X, s=STEPS, dtypes=SINGLE)
op("torch.searchsorted(s.sort()[0], x, out_int32=True)", x=X, s=W(5, 9), dtypes=SINGLE)
op("torch.isin(x, s), torch.isin(x, s, invert=True)", x=X, s=Among([0, 1, 2, float("inf")], 3))
op(
    "torch.unique(x, return_inverse=True, return_counts=True)",
    "tj_unique(x)",
    onnx="[y for i, y in enumerate(Unique(x, outputs=4)) if i != 1]",
    x=T(30),
    scenes="- nan",
    gradients=False,
    **MOVES,
)
op("torch.unique(x, dim=1, return_counts=True), torch.unique_dim(x, 0)[0]", x=Index(2, 3, 12), **ONCE)
op("x.masked_select(k)", "tj_masked_select(x, k)", x=X, k=Mask(6), **MOVES)
op("x.scatter(0, i, v)", onnx="Scatter(x, i, v)", opset=10, x=T(9), i=Permutation(9, 4), v=T(4), **ONCE)
