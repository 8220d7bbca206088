"""Matrix products and their kin, and distances."""

from functools import partial
from math import inf

import entries
import torch
from entries import FLOATS, SINGLE
from inputs import T, W

op = partial(entries.op, nan_gradients=True)

MOST = (*FLOATS, torch.int64)
BOTH = (torch.float32, torch.int64)
PLAIN = dict(dtypes=SINGLE, scenes="plain")

for a, b in [((5, 19), (19, 35)), ((19,), (19,)), ((2, 1, 3, 7), (4, 7, 5)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,))]:
    op("x @ y", "tj_matmul(x, y)", "MatMul(x, y)", x=T(*a), y=W(*b), dtypes=MOST)
op("x.matmul(y)", "tj_matmul(x, y)", "MatMul(x, y)", x=T(3, 0), y=T(0, 2), dtypes=SINGLE, scenes="plain")
op("x.matmul(y)", "tj_matmul(x, y)", x=T(2, 20001), y=T(20001, 3), scenes="plain constant tiny")
op("x.matmul(y)", "tj_matmul(x, y)", x=T(2, 1), y=T(3, 2), dtypes=SINGLE, scenes="plain")
op("x.matmul(y)", "tj_matmul(x, y)", x=T(2, 3), y=T(3, 2, dtype=torch.float64), dtypes=SINGLE, scenes="plain")
op("(x * 0.125) @ y.mT, (x @ y.mT) * 1e-20", x=T(3, 8), y=T(4, 8), dtypes=SINGLE)
op("x.mm(y), x.mv(y[:, 0]), x[0].dot(y[:, 0]), x[None].bmm(y[None])", x=T(3, 5), y=W(5, 4), dtypes=SINGLE)
for name in ("mm", "bmm", "mv", "dot"):
    op(f"x.{name}(y)", x=W(1, 2, 3, 3), y=W(3, 3), dtypes=SINGLE, scenes="plain")
op("x.outer(y)", x=T(5), y=T(7), dtypes=MOST)
op("F.linear(x, w, b)", "tj_linear(NULL, NULL, x, .weight = w, .bias = b)", x=T(2, 3, 19), w=W(5, 19), b=W(5))
op("F.linear(x, w)", "tj_linear(NULL, NULL, x, .weight = w)", x=W(19), w=T(5, 19))
op("F.bilinear(x, y, w, b)", x=T(3, 4), y=W(3, 5), w=W(2, 4, 5), b=W(2))
for alpha, beta in [(1.0, 1.0), (0.5, -2.0), (2.0, 0.0)]:
    scales = f"alpha={alpha}, beta={beta}"
    op(f"z.addmm(x, y.t(), {scales})", onnx=f"Gemm(x, y, z, transB=1, {scales})", x=T(3, 7), y=W(5, 7), z=T(5))
op("z.addmm(x, y, beta=2, alpha=3)", x=T(3, 7), y=W(7, 5), z=T(5), dtypes=(torch.int64,))
op("z.baddbmm(x, y, beta=0.5, alpha=70000.0)", x=T(2, 3, 7), y=W(2, 7, 5), z=T(3, 1))
op("z.addmm(x, y, alpha=1e-7, beta=0.0)", x=T(3, 7), y=W(7, 5), z=T(5))
op("z.addmv(x, y, beta=0.5, alpha=2.0)", x=T(3, 7), y=W(7), z=T(3))
op("z.addbmm(x, y, beta=2, alpha=3)", x=T(2, 3, 7), y=W(2, 7, 5), z=T(5), dtypes=BOTH)
op("z.addr(x, y, beta=$beta, alpha=$alpha)", beta=(0, 2), alpha=(3, 0), x=T(3), y=W(5), z=T(5), dtypes=BOTH)
op(
    "x.inner(y), x.inner(y[0, 0]), x[0].ger(y[0]), torch.linalg.matmul(x, y.t()), torch.linalg_matmul(x, y[0])",
    x=T(3, 7),
    y=W(5, 7),
    dtypes=BOTH,
)
op("torch.linalg.vecdot(x, y), torch.linalg_vecdot(x, y, dim=0)", x=T(3, 7), y=W(7))
op("torch.tensordot(x, y, $dims)", dims=(0, 1, [[2, 0], [0, 1]], [[1], [1]], [[1], [2]]), x=T(2, 3, 4), y=W(4, 2, 1), **PLAIN)
op("x.kron(y), y.kron(x)", x=T(2, 3), y=W(2, 1, 4), dtypes=MOST)
op("torch.linalg.cross(x, y), torch.linalg_cross(x, x), x.cross(x.flip(0))", x=T(5, 3), y=W(1, 3), dtypes=MOST)
op("torch.linalg.cross(x, x)", x=T(5, 2), **PLAIN)
op("torch.linalg.vander(x), torch.linalg_vander(x, N=2), torch.vander(x[0], 3)", x=T(2, 5), dtypes=BOTH)
CHAIN = dict(x=T(9, 2), y=W(2, 7), z=W(7, 3), dtypes=BOTH, scenes="plain")
op(
    "torch.linalg.multi_dot([x, y, z]), torch.linalg_multi_dot([x[0], y, z, z[0]]), torch.chain_matmul(z.t(), z, z.t(), y.t())",
    **CHAIN,
)

# ---- Distances

op("x.dist(y, $p)", p=(2, 0, 3, inf), x=T(3, 7), y=W(7), dtypes=SINGLE)
op("torch.cdist(x, y, $p)", p=(2.0, 1.0, 0.0, 0.5, 3.0, inf, -1.0), x=T(2, 3, 7), y=W(5, 7), dtypes=SINGLE)
op("torch.cdist(x, y)", x=T(30, 7), y=T(2, 5, 7), dtypes=SINGLE, scenes="plain ties zeros offset tiny")
op("torch.cdist(x, x).diagonal(), torch.cdist(x[:, :0], x[:2, :0], math.inf)", x=T(30, 7), dtypes=SINGLE, scenes="plain offset")
op("F.pdist(x, $p), torch.pdist(x[:1])", p=(2.0, 1.0, 0.5, 1.5, 3.0, inf), x=T(5, 7), dtypes=SINGLE)
op("torch.norm_except_dim(x, 2, $dim), torch.norm_except_dim(x[0, 0], 1)", dim=(1, -1), x=T(2, 3, 4), **PLAIN)
op("x.renorm($p, 1, 2.5)", p=(1, 2, 0), x=T(2, 5, 3), dtypes=FLOATS[:2])
# Beside an infinite element the others become zeros whatever they are, and PyTorch's slope for them is zero times infinity.
op("x.renorm(math.inf, 1, 2.5)", x=T(2, 5, 3), dtypes=FLOATS[:2], nan_gradients=False)

EQUATIONS = {
    "ij,jk->ik": [(3, 7), (7, 5)],
    "ij,jk": [(3, 1), (7, 5)],
    "bij,bkj->bki": [(2, 3, 7), (1, 5, 7)],
    "...j,j...->...": [(2, 3, 7), (7, 1, 3)],
    "ii->i": [(4, 4)],
    "iij->": [(4, 4, 2)],
    "aB": [(3, 4)],
    "i,j,ij->j": [(3,), (4,), (3, 4)],
    "ij,kl->li": [(2, 3), (4, 5)],
}
for equation, shapes in EQUATIONS.items():
    operands = {name: (W if i else T)(*shape) for i, (name, shape) in enumerate(zip("xyz", shapes, strict=False))}
    names = ", ".join(operands)
    op(
        f"torch.einsum('{equation}', {names})",
        f'tj_einsum("{equation}", {names})',
        f"Einsum({names}, equation='{equation}')",
        dtypes=MOST,
        **operands,
    )
