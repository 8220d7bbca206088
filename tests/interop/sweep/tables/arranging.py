"""Copies of views, tensors that are built from parts, and tuples of indices."""

import torch
from entries import SINGLE, op
from inputs import Given, Index, Mask, T, W

X = T(2, 3, 4)


def once(python, **more):
    op(python, **dict(x=X, dtypes=SINGLE, exact=True, scenes="plain") | more)


def moves(python, **more):
    once(python, **dict(dtypes=(torch.float32, torch.int64), scenes="plain ties inf") | more)


def longs(values):
    return Given(values, torch.int64)


once("x.fliplr(), x.flipud(), x.rot90(), x.rot90(2, [2, 0]), x.rot90(-1, [1, 2]), x.rot90(4)")
once("x.fliplr()", x=T(3))
once("x.rot90(1, [0, -3])")
once("x.ravel()")
for rank in (1, 2, 3):
    once(f"torch.atleast_{rank}d(x), *torch.atleast_{rank}d(x[0], x[0, 0], x[0, 0, 0])")
once("x.tensor_split($parts, 2)", parts=(3, 6, [1, 3, 2, 9], [-1], 0))
once("x.tensor_split(at, 2)", at=longs([1, 3]))
once("*x.hsplit(3), *x.vsplit([1]), *x.dsplit(2), *x[0, 0].hsplit(2)")
once("x.hsplit(2)")
once("torch.linalg.diagonal(x, offset=1), torch.linalg_diagonal(x, dim1=0)")
once("torch.alias_copy(x), torch.expand_copy(x, [2, 2, 3, 4]), torch.narrow_copy(x, 1, 1, 2), torch.t_copy(x[0])")
once("torch.permute_copy(x, [2, 0, 1]), torch.select_copy(x, 1, -1), torch.slice_copy(x, 2, 1, 4, 2), torch.diagonal_copy(x)")
once("torch.squeeze_copy(x[:1]), torch.transpose_copy(x, 0, 2), torch.unfold_copy(x, 2, 2, 1), torch.unsqueeze_copy(x, 1)")
once("*torch.split_copy(x, 2, 1), *torch.split_with_sizes_copy(x, [1, 3], 2), *torch.unbind_copy(x), torch.view_copy(x, [4, 6])")
once("torch.as_strided_copy(x.clone(memory_format=torch.contiguous_format), [2, 2], [5, 1], 2)")
once("torch.detach_copy(x)", gradients=False)
moves("x.select_scatter(y, 1, $n)", n=(-1, 3), y=W(2, 4))
moves("x.slice_scatter(y, 2, $start, 9, 2)", start=(0, 2), y=W(2, 3, 2))
moves("x.diagonal_scatter(y, $offset, 2, 1)", offset=(1, -2), y=W(2, 2))
# The gradient for x is refused, since PyTorch's is not the derivative.
once("x.detach().as_strided_scatter(y, [2, 2], [5, 1], $offset)", offset=(3, 20), x=T(24), y=W(2, 2))
once("x[4:].as_strided_scatter(y, [2, 2], [5, 1])", x=T(24), y=W(2, 2), gradients=False)
once("return x.clone().fill_diagonal_(5, $wrap), y.clone().fill_diagonal_(5)", wrap=(False, True), x=T(8, 2), y=T(2, 2, 2))
once("return x.clone().fill_diagonal_(5)")
once(
    "torch.broadcast_shapes(x.shape, $shape), torch.promote_types(torch.uint8, torch.int8) == torch.int16",
    shape=([5, 1, 3, 1], [2]),
    traced=False,
)
once("torch.dstack([x, x]), torch.dstack([x[0, 0]]), torch.row_stack([x[0, 0, 0]]), torch.hstack([x[0, 0, 0], x[0, 0]])")
once("torch.column_stack([x[0], x[1, :, 0]]), x[0].diagflat(-1)")
moves("x.diag_embed($offset, $dim, 1)", offset=(0, -2), dim=(-1, 1))
moves("torch.block_diag(x[0], x[1, 0], x[1, 1, 1], x[0, :0], x[1, :, :0])")
once("torch._chunk_cat([x, x[:, :2], x[..., 0]], 1, 2)")

# ---- Counted repeats, and tuples of indices

moves("x.repeat_interleave(n, 1)", n=Index(4, 3))
once("x.repeat_interleave(n), torch.repeat_interleave(n)", n=longs([2]))
once("x.repeat_interleave(n, 1, output_size=$total)", total=(3, 4), n=longs([0, 3, 0]))
once("x.repeat_interleave(n, 1)", n=longs([2, -1, 2]))
once("x.repeat_interleave(n, 1)", n=longs([2, 2]))
for shape in ("4, 3", "2, 5", "0, 3"):
    op(f"torch.tril_indices({shape}, $k), torch.triu_indices({shape}, $k)", k=(0, -2, 1, 9), dtypes=SINGLE)
once("torch.cartesian_prod(x[0, 0], x[1, :, 0], x[:, 1, 1]), torch.cartesian_prod(x[0, 0, :0], x[0, 0])")
once("torch.combinations(x, $r), torch.combinations(x, $r, True)", r=(0, 1, 2, 4, 6), x=T(5))
once("x.nonzero_static(size=$n, fill_value=-7), x[0, 0, 0].nonzero_static(size=$n)", n=(0, 5, 30), scenes="ties zeros nan")
once("*x.nonzero(as_tuple=True), *torch.nonzero_numpy(x[0, 0, 0])", scenes="ties")
moves("x.unique_consecutive(return_inverse=True, return_counts=True)", scenes="ties nan", gradients=False)
once("x.unique_consecutive(return_counts=True, dim=$dim)", dim=(0, -1), x=Index(2, 19, 2))
once("x.unique_consecutive(return_inverse=True, return_counts=True)", x=T(0), gradients=False)
WILD = dict(i=Index(9, 5, low=-9), x=T(3, 2))
once("torch._unsafe_masked_index(x, ((i >= 0) & (i < 3))[:, None], [i], 7)", **WILD)
once("torch._unsafe_masked_index_put_accumulate(x, m, [i], y)", m=Mask(5, 1), y=W(5, 2), exact=False, **WILD)
