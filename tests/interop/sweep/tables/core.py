"""The ops that only core ATen has. programs.py has those that only an exported program can call."""

from entries import SINGLE, SOME, op
from inputs import Positive, T, W

X = T(3, 4, 5)
AFFINE = dict(w=W(4), b=W(4))
RUNNING = dict(mean=W(4, grad=False), var=Positive(4, grad=False))
# The norms themselves are in norms.py. PyTorch rounds the statistics of half precision in several ways.
ONCE = dict(dtypes=SINGLE, scenes="plain")

op("torch.native_layer_norm(x, [4, 5], w, None, 0.25)", x=X, w=W(4, 5), **ONCE, gradients=False)
op("torch.native_layer_norm(x, [5], None, None, 1e-5)[0]", x=X, **ONCE)
op("torch.native_group_norm(x.contiguous(), w, b, 3, 4, 5, 2, 0.25)", x=X, **AFFINE, **ONCE)
op("torch.native_batch_norm(x, w, b, None, None, True, 0.1, 0.25)", x=X, **AFFINE, **ONCE, gradients=False)
op("torch._native_batch_norm_legit(x, w, b, True, 0.1, 0.25)[0]", x=X, **AFFINE, **ONCE)
op("torch._native_batch_norm_legit_no_training(x, w, b, mean, var, 0.1, 0.25)[0]", x=X, **AFFINE, **RUNNING, **ONCE)
for name, mode in (("_native_batch_norm_legit_functional", "True, "), ("_batch_norm_with_update_functional", "")):
    op(f"torch.{name}(x, w, b, mean, var, {mode}0.25, 1e-5)", x=X, **AFFINE, **RUNNING, **ONCE, gradients=False, traced=False)
op("torch.native_dropout(x, $p, $train)", p=(0.0, 1.0), train=(True, False), x=X, **ONCE)
op("torch._softmax(x, 1, False), torch._log_softmax(x, -1, False)", x=X, **ONCE)
op("torch._safe_softmax(x.masked_fill(x[:, :1] < 0, -math.inf), 1)", x=X, **ONCE)
op("torch._trilinear(x, w, y, [1, 3], [0], [1, 2], [2, 3])", x=T(3, 4), w=W(2, 4, 5), y=T(3, 5), **ONCE)
op("torch.rrelu_with_noise_functional(x, torch.ones_like(x), 0.25, 0.5)", x=X, **ONCE, traced=False, gradients=False)
op("torch._adaptive_avg_pool2d(x, [3, 2])", x=X, **ONCE)
op(
    "torch._embedding_bag(w, torch.tensor([1, 2, 0]), torch.tensor([0, 2]), False, 1, False, None, False, $p)[0]",
    p=(-1, 2),
    w=W(3, 4),
    **ONCE,
)

op("torch._to_copy(x, dtype=torch.int64), torch.lift_fresh_copy(x)", x=X, **ONCE, traced=False)
op("torch.copy(x, y)", x=T(3, 4), y=T(3, 4), dtypes=SOME, exact=True, gradients=False)
op(
    "torch.empty_strided([2, 3], [1, 2]).shape, torch.empty_permuted([2, 3], [1, 0]).shape, x.new_empty_strided([2], [1]).shape",
    x=X,
    **ONCE,
    traced=False,
)
op(
    "torch.sym_size(x, 1), torch.sym_numel(x), torch.sym_stride(x.contiguous(), 0), torch.sym_storage_offset(x.clone())",
    x=X,
    **ONCE,
    traced=False,
)
