"""Views, joins and splits, and what can be asked of a tensor."""

import torch
from entries import SINGLE, SOME, op
from inputs import T, W

X = T(2, 3, 4)


def moves(python, c=None, onnx=None, **more):
    op(python, c, onnx, **dict(x=X, dtypes=SOME, exact=True, scenes="plain ties inf") | more)


def once(python, c=None, onnx=None, **more):
    moves(python, c, onnx, **dict(dtypes=SINGLE, scenes="plain") | more)


moves("x.reshape($s)", "tj_reshape(x, $s)", "Reshape(x, $s)", s=([4, -1],))
once("x.reshape($s)", "tj_reshape(x, $s)", s=([5, -1], [-1, -1], [24, 1, 1]))
once("x.view(6, 4), x.view_as(y), x.reshape_as(y), x.unflatten(2, [2, -1])", y=W(4, 6))
once("x.flatten(1, 2)", "tj_flatten(x, 1, 2)", "Flatten(x)")
once("x.flatten(), x[0, 0, 0].flatten()")
once("x.unsqueeze($dim)", "tj_unsqueeze(x, $dim)", "Unsqueeze(x, [$dim])", dim=(-1, 1, 4))
once("x.squeeze(1)", "tj_squeeze(x, 1)", "Squeeze(x, [1])", x=T(2, 1, 1))
once("x.squeeze(), x.squeeze(0), x.squeeze([0, 2])", x=T(2, 1, 1))
moves("x.permute($order)", "tj_permute(x, $order)", "Transpose(x, perm=$order)", order=([2, 0, 1],))
once("x.permute($order)", "tj_permute(x, $order)", order=([0, 0, 1], [0, 1]))
once("x.transpose(0, -1)", "tj_transpose(x, 0, -1)")
once("x.mT, x[0].T, x[0].t(), x.swapaxes(0, 1), x.swapdims(0, 2), x.movedim(0, 2), x.moveaxis([0, 1], [2, 0])")
once("x.t()")
moves("x.expand([2, 3, 4])", "tj_expand(x, TJ_LIST(2, -1, 4))", "Expand(x, [2, 1, 4])", x=T(3, 1))
once("x.expand_as(y), x.broadcast_to([3, 0]), torch.broadcast_tensors(x, y)", x=T(3, 1), y=W(2, 3, 4))
once("x.select(1, $n)", "tj_select(x, 1, $n)", n=(-1, 3))
for start, end, step in [(1, 3, 1), (-3, 100, 2), (3, 1, 1), (-100, -1, 3)]:
    c = f"tj_slice(x, 2, {start}, {end}, .step = {step})"
    once(f"x[..., {start}:{end}:{step}]", c, f"Slice(x, [{start}], [{end}], [2], [{step}])")
once("x.flip(2)[..., ::2]", onnx="Slice(x, [-1], [-100], [2], [-2])")
once("x.narrow(2, $start, 2), torch.slice(x, 1, 1)", start=(1, -2, 3))
moves("x.unfold(2, $size, $step)", size=(2, 5), step=(1, 3), dtypes=SINGLE)
moves("x.diagonal($offset, 2, 1)", offset=(0, 1, -2, 5), dtypes=SINGLE)
once("x.diag($offset), x[0].diag($offset)", offset=(0, -1), x=T(3, 4))
moves("x.tril($n)", "tj_tril(x, $n)", "Trilu(x, $n, upper=0)", n=(0, -1))
moves("x.triu($n)", "tj_triu(x, $n)", "Trilu(x, $n)", n=(1, -5))
moves("x.flip(1)", "tj_flip(x, 1)")
once("x.flip([0, 2]), x.roll(1), x.roll([5, -1], [1, 2])")
moves("x.repeat([2, 1, 3])", "tj_repeat(x, TJ_LIST(2, 1, 3))", "Tile(x, [2, 1, 3])")
once("x.repeat(2, 1, 0, 1), x.tile([2]), x.repeat_interleave(2), x.repeat_interleave(3, 1)")

# ---- Joining and splitting

moves("torch.cat([x, y, x], 1)", "tj_cat(tj_tuple(x, y, x), 1)", "Concat(x, y, x, axis=1)", y=T(2, 1, 4))
moves("torch.cat([x, y], -1)", "tj_cat(tj_tuple(x, y), -1)", y=T(2, 3, 1, dtype=torch.bfloat16))
once("torch.cat([x, y], 1)", y=T(0))
once("torch.cat([x, y], 1)", "tj_cat(tj_tuple(x, y), 1)", y=T(1, 3, 4))
once("torch.stack([x, y], -1)", "tj_stack(tj_tuple(x, y), -1)", y=X)
once("torch.hstack([x, x]), torch.vstack([x[0, 0], x[1, 1]]), torch.concat([x, x]), torch.concatenate([x, x], 2)")
once("x.chunk($n, 2)", "tj_chunk(x, $n, 2)", n=(2, 3, 5))
once("x.split($sizes, 2)", "tj_split(x, $sizes, 2)", "Split(x, $sizes, axis=2, outputs=3)", sizes=([1, 0, 3], [1, 1, 1]))
once("x.split(3, 2), x.split_with_sizes([1, 2], 1)")
once("x.unsafe_split(3, 2), x.unsafe_chunk(2), x.unsafe_split_with_sizes([1, 2], 1)")
once("x.unbind(1)", "tj_unbind(x, 1)")
once("torch.meshgrid([x, y], indexing=$order)", order=("ij", "xy"), x=T(2), y=T(3))

# ---- Questions. A trace turns their answers into constants.

once("x.size(), x.size(-1), x.shape, x.dim(), x.ndimension(), x.numel(), x.nelement()", traced=False)
once("x.size(1)", "tj_dim(x, 1)", "Gather(Shape(x), 1)", traced=False)
once("x.numel()", onnx="Size(x)", traced=False)
moves("x.is_floating_point(), x.is_complex(), torch.is_tensor(x), x.dtype == torch.result_type(x, 1.5)", traced=False)
once("x.is_cuda, x.is_cpu, x.is_nested, x.is_sparse, x.is_quantized, x.is_mkldnn, x.layout == torch.strided", traced=False)
once("x.is_contiguous(), x.mT.is_contiguous(), x[:, :1].is_contiguous(), x[:1].is_contiguous()", traced=False)
moves("x.item()", x=T(1), traced=False, gradients=False)
once("x.tolist()", x=T(3), traced=False, gradients=False)
once("torch.alias(x), torch.lift_fresh(x), x.resolve_conj(), x.resolve_neg(), x.to(x.device)")
once("torch.numpy_T(x[0]), torch.Size([2, 3])", traced=False)
once("x.clone()", 'tj_assert(tj_eq(x, x), "is NaN"); return x;', "Identity(x)")
once("x * 2.5", onnx="Mul(x, Constant(value_float=2.5))")
once("x[:, 1:2]", onnx="CenterCropPad(x, [2, 1, 4])")
once("torch.cat([x[:1].flip(1), x[1:]])", onnx="ReverseSequence(x, [3, 1], batch_axis=0, time_axis=1)")
once("a = x.clone(); a[0, 2:] = y[0]; a[1, :1] = y[1]; return a", onnx="TensorScatter(x, y, [2, 0])", opset=24, y=T(2, 1, 4))
once("x.requires_grad_(False) * 2, x.new_zeros(1).requires_grad", traced=False, gradients=False)
once("torch.is_grad_enabled(), torch.get_default_dtype() == torch.float32, x.device == torch.device('cpu')", traced=False)
for pause in ("no_grad", "inference_mode"):
    once(f"with torch.{pause}():\n    a = x * 2\nreturn a + x", traced=False)
once("torch.set_grad_enabled(False); a = x * 2; torch.set_grad_enabled(True); return a + x", traced=False)
once("a = x[0].clone(); a.t_(); b = x.clone(); b.transpose_(0, 2); return a, b")
once("x.to(torch.float64, False, False, False)", traced=False)
once("x.repeat_interleave(2, 1, output_size=$n)", n=(6, 5))
once("x.movedim([0, 1], $to)", to=([2, 2], [2]))
once("torch.meshgrid([x, x], indexing='yx')", x=T(2))
once("x.unfold(0, 1, 1), x.unsqueeze(0).unfold(0, 0, 2)", x=T())

# ---- Memory. chains.py and layouts.py hold what is shared, and in which order.

once("x.as_strided([2, 3], $strides, $offset)", strides=([5, 2], [0, 1], [20, 2]), offset=(0, 3))
once("x.mT.stride(), x[1].stride(-1), x[1, 1:].storage_offset()", traced=False)
moves("x.view($dtype)", dtype=(torch.int32, torch.uint8, torch.int64), dtypes=SINGLE, traced=False)
once("x.mT.view($dtype)", dtype=(torch.int32, torch.uint8), traced=False)
once("x.mT.view($shape)", shape=([2, 2, 2, 3], [2, 12]), traced=False)
once("a = x.clone(); a.unsqueeze_(1); a.swapaxes_(0, 1); a.swapdims_(1, 2); a.squeeze_(0); return a")
once("a = x.clone(); a.as_strided_([2, 2], [1, 6], 3); return a", gradients=False)
once("a = x.clone(); a.resize_(5, 2); b = x.clone(); b.resize_as_(x[0]); return a, b", gradients=False, traced=False)
once("a = x * 2; a.detach_(); return a + x", traced=False)
