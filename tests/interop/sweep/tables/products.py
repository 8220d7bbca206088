"""Matrix products and their kin."""

import torch
from entries import FLOATS, SINGLE, op
from inputs import T, W

MOST = (*FLOATS, torch.int64)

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
op("torch.linalg.det(x)", onnx="Det(x)", x=T(2, 4, 4), dtypes=SINGLE, scenes="plain wide", script=False, traced=False)
