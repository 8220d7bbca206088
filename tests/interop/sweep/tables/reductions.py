"""Reductions, softmax, scans and ordering."""

from math import inf

import torch
from entries import ALL, FLOATS, NUMBERS, SINGLE, op
from inputs import Among, Distinct, T, W

MOST = (*FLOATS, torch.int64)
X, LONG, SCALAR, EMPTY = T(3, 5, 19), T(2, 70001), T(), T(3, 0)
FEW = "plain constant offset"

REDUCTIONS = dict(sum="Sum", prod="Prod", mean="Mean", amax="Max", amin="Min", logsumexp="LogSumExp")
OWN_DTYPES_IN_C = ("mean", "var", "std", "any", "all")  # it takes integers as floats, and gives bools
for name in [*REDUCTIONS, "any", "all", "var", "std"]:
    onnx = f"Reduce{REDUCTIONS[name]}(x, [$dim], keepdims=0)" if name in REDUCTIONS else None
    python, c = f"x.{name}($dim)", f"tj_{name}(x, .axes = TJ_LIST($dim))"
    op(python, None if name in OWN_DTYPES_IN_C else c, onnx, dim=(-1,), x=X, dtypes=ALL)
    # Where the logarithm is lost beside a huge maximum, PyTorch gives each tied element the whole gradient.
    op(python, c, onnx, dim=(0,), x=X, scenes="- huge" if name == "logsumexp" else None, nan_gradients=name in ("amax", "amin"))
    op(python, c, onnx, dim=(1,), x=EMPTY, dtypes=SINGLE, scenes="plain")
    op(python, c, onnx, dim=(1,), x=T(3, 1), dtypes=SINGLE)
    op(python, dim=(0,), x=SCALAR, dtypes=SINGLE)
    if name != "prod":
        op(python, c, onnx, dim=(1,), x=LONG, scenes=FEW)
        op(f"x.{name}([0, 2], keepdim=True)", f"tj_{name}(x, .axes = TJ_LIST(0, 2), .keep_dims = true)", x=X)
    if name != "logsumexp":
        op(f"x.{name}()", f"tj_{name}(x)", x=T(3, 4), dtypes=FLOATS if name in OWN_DTYPES_IN_C else MOST)
for name in ("mean", "var", "std", "norm"):
    op(f"x.float().{name}()", f"tj_{name}(x)", x=X, dtypes=(torch.int64, torch.uint8), scenes="plain ties")
op("x.any(1).bool(), x.all(1).bool()", "tj_tuple(tj_any(x, .axes = TJ_LIST(1)), tj_all(x, .axes = TJ_LIST(1)))", x=X, dtypes=ALL)
op("x.any([]), x.all([0, 2])", x=X, dtypes=ALL)
op("x.logsumexp(0)", "tj_logsumexp(x, .axes = TJ_LIST(0))", x=X, scenes="huge", gradients=False)
op("x.sum(0), x.mean(0), x.var(0)", x=T(70001, 2), scenes=FEW, gradients=False)
op("x.sum(1, dtype=$to), x.prod(1, dtype=$to)", to=(torch.float64, torch.int32), x=W(3, 5), dtypes=ALL)
op("x.mean(1, dtype=torch.float32)", x=X)
# What is left where huge integers cancel depends on the order of the sum.
op("x.mean(1, dtype=torch.float32)", x=X, dtypes=NUMBERS, scenes="plain ties")
op("x.sum(1, dtype=torch.bfloat16)", x=X, dtypes=SINGLE, scenes="plain wide")
# PyTorch rounds this float32 gradient to float16 on the way.
op("x.mean(1, dtype=torch.float16)", x=X, dtypes=SINGLE, scenes="plain wide", gradients=False)
op("x.sum([1, 1])", "tj_sum(x, .axes = TJ_LIST(1, 1))", x=X, dtypes=SINGLE, scenes="plain")
op("x.count_nonzero(1), x.count_nonzero()", x=X, dtypes=MOST)
op("x.trace()", x=T(4, 5), dtypes=MOST)
op("x.square().sum(-1)", onnx="ReduceSumSquare(x, [-1], keepdims=0)", x=X, dtypes=SINGLE)
op("x.sum(-1).log()", onnx="ReduceLogSum(x, [-1], keepdims=0)", x=X, dtypes=SINGLE)
for name in ("var", "std"):
    op(f"x.{name}(-1, False)", f"tj_{name}(x, .axes = TJ_LIST(-1), .biased = true)", x=X)
    op(f"x.{name}(False)", x=X, dtypes=SINGLE)
    op(f"x.{name}(1, correction=$n)", n=(2, 0.5, 7), x=X)
op("torch.var_mean(x, $arguments)", arguments=(False, 1, [0, 1]), x=X)
op("torch.std_mean(x, $arguments)", arguments=(False, 1), x=X)

# ---- Norms of vectors

op("x.norm(2, -1)", "tj_norm(x, .axes = TJ_LIST(-1))", "ReduceL2(x, [-1], keepdims=0)", x=X)
op("x.norm(2, -1)", x=X, dtypes=(torch.int64,))
op("x.norm(2, -1)", "tj_norm(x, .axes = TJ_LIST(-1))", x=LONG, scenes=FEW)
op("x.norm(1, -1)", onnx="ReduceL1(x, [-1], keepdims=0)", x=X)
op("torch.linalg.vector_norm(x, $p, 1, True)", p=(0, 0.5, 1.5, 3, 10, -1, -2.5, inf, -inf), x=X)
op("torch.linalg.vector_norm(x, $p, 1)", p=(2, 3, 0, -1, inf), x=EMPTY, dtypes=SINGLE, scenes="plain")
op("x.norm(), torch.linalg.norm(x), torch.frobenius_norm(x, [0, 1]), torch.linalg_norm(x, 1, 1)", x=T(4, 5))
op("torch.linalg_vector_norm(x, dtype=torch.float32)", x=X)
op("F.cosine_similarity(x, y, -1)", x=X, y=T(5, 19))
op("F.pairwise_distance(x, y, $p)", p=(2.0, 1.0, 3.0), x=T(5, 19), y=T(5, 19))

# ---- Along an axis

for name, onnx in dict(softmax="Softmax", log_softmax="LogSoftmax").items():
    forms = f"x.{name}($dim)", f"tj_{name}(x, $dim)", f"{onnx}(x, axis=$dim)"
    op(*forms, dim=(-1, 0), x=X, dtypes=MOST)
    op(*forms, dim=(1,), x=LONG, scenes=FEW)
    op(f"F.{name}(x, 1, dtype=torch.float32)", x=X)
    op(f"x.{name}(0)", x=SCALAR, dtypes=SINGLE)
op("x.cumsum($dim)", "tj_cumsum(x, $dim)", "CumSum(x, $dim)", dim=(-1, 0), x=X, dtypes=ALL)
op("x.cumsum(1)", "tj_cumsum(x, 1)", "CumSum(x, 1)", x=LONG, scenes=FEW)
op("x.flip(1).cumsum(1).flip(1)", onnx="CumSum(x, 1, reverse=1)", x=X)
op("F.pad(x, [1, -1]).cumsum(2)", onnx="CumSum(x, 2, exclusive=1)", x=X)
op("x.logcumsumexp($dim)", "tj_logcumsumexp(x, $dim)", dim=(-1, 0), x=X, scenes="- huge")
# PyTorch's gradient adds the logarithm of the incoming one to the huge numbers, and so loses it.
op("x.logcumsumexp(0)", "tj_logcumsumexp(x, 0)", x=X, scenes="huge", gradients=False)
op("x.cumprod($dim)", "tj_cumprod(x, $dim)", onnx="CumProd(x, $dim)", opset=26, dim=(-1, 0), x=X, dtypes=ALL)
op("x.cumprod(0)", x=Among([0.999, 1.001, 1], 3000), scenes="plain")
op("x.cumsum(0), x.cumprod(0)", x=SCALAR, dtypes=SINGLE)
op("x.cumsum(1), x.cumprod(1)", x=EMPTY, dtypes=SINGLE, scenes="plain")
op("x.cumsum(1, dtype=torch.float32)", x=X, dtypes=ALL)
op("x.diff($n, 1, y, y)", n=(0, 1, 2), x=T(3, 5), y=T(3, 1), dtypes=(*MOST, torch.bool))

# ---- Extremes and order

for name in ("max", "min"):
    op(f"x.{name}()", x=X, dtypes=ALL, exact=True)
    op(f"x.{name}($dim, $keep)", dim=(-1, 0), keep=(False, True), x=X, dtypes=MOST, exact=True)
    place = (f"x.arg{name}($dim)", f"tj_arg{name}(x, $dim)", f"Arg{name.capitalize()}(x, axis=$dim, keepdims=0)")
    op(*place, dim=(-1, 0), x=X, dtypes=NUMBERS)
    op(f"x.arg{name}(0)", x=X, dtypes=(torch.bool,))
    op(f"x.{name}(0)[1]", f"tj_arg{name}(x, 0)", x=X, dtypes=(torch.bool,))
    op(*place, dim=(1,), x=T(2, 5001), dtypes=SINGLE)
    op(f"x.arg{name}(), x.arg{name}(keepdim=True)", x=X, dtypes=SINGLE)
    op(f"x.{name}(0), x.arg{name}(0)", x=SCALAR, dtypes=SINGLE)
    op(f"x.arg{name}(1)", f"tj_arg{name}(x, 1)", x=EMPTY, dtypes=SINGLE, scenes="plain")
op("18 - x.flip(2).argmax(2, True)", onnx="ArgMax(x, axis=2, select_last_index=1)", x=X, scenes="- nan")
op("F.one_hot(x.argmax(2), 19).to(x.dtype)", onnx="Hardmax(x)", x=X)
op("x.sort(dim=$dim, stable=True)", "tj_sort(x, $dim)", dim=(-1, 0), x=X, dtypes=(*MOST, torch.bool), exact=True)
op("x.sort(dim=1, descending=True, stable=True)", x=T(2, 300), dtypes=MOST, exact=True)
op("x.argsort(dim=1, stable=True)", x=X, dtypes=SINGLE)
op("x.sort(0), x.topk(1)", x=SCALAR, dtypes=SINGLE)
op("x.kthvalue($k, $dim)", "tj_kthvalue(x, $k, $dim)", k=(0, 1, 4, 20), dim=(0, 1), x=Distinct(5, 19), dtypes=MOST)
op("x.kthvalue(7, 2, True)[0], x.mode(2, True)[0]", x=X, gradients=False, exact=True)  # ties may go either way
op("x.median($dim)", "tj_median(x, $dim)", dim=(-1, 0), x=X, dtypes=MOST, exact=True)
op("x.nanmedian(1, True), x.median(), x.nanmedian()", x=X, dtypes=MOST, exact=True)
op("x.mode($dim)", "tj_most_frequent(x, $dim)", dim=(-1, 0), x=T(7, 12), dtypes=(*MOST, torch.bool), scenes="- nan", exact=True)
op("x.median(0), x.kthvalue(1), x.mode(), x.cummax(0), x.logcumsumexp(0)", x=SCALAR, dtypes=SINGLE, nan_gradients=True)
op("x.median(1)", "tj_median(x, 1)", x=EMPTY, dtypes=SINGLE, scenes="plain")
for name in ("cummax", "cummin"):
    op(f"x.{name}($dim)", f"tj_{name}(x, $dim)", dim=(-1, 0), x=X, dtypes=(*MOST, torch.bool))
op("x.topk($k)", "tj_topk(x, $k, -1)", "TopK(x, [$k], outputs=2)", k=(0, 3, 20), x=Distinct(5, 19), dtypes=MOST)
op("x.topk(2, 0, False)", onnx="TopK(x, [2], axis=0, largest=0, outputs=2)", x=Distinct(5, 19), dtypes=MOST)
op("x.topk(4, 2, $largest)[0]", largest=(True, False), x=X, gradients=False, exact=True)  # ties may go either way
