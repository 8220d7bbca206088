"""Elementwise ops, activations, promotion, casts, and the ops that make tensors."""

from math import inf, nan

import torch
from entries import ALL, BITS, FLOATS, INTEGERS, NUMBERS, SINGLE, SOME, op
from inputs import Among, Given, Mask, T, W

MOST = (*FLOATS, torch.int64)


def without(dtypes, left_out):
    return tuple(dtype for dtype in dtypes if dtype != left_out)


# ---- One operand

for name in "sqrt reciprocal exp log erf sin cos tan asin acos atan sinh cosh asinh acosh atanh".split():
    op(f"torch.{name}(x)", f"tj_{name}(x)", f"{name.capitalize()}(x)", dtypes=MOST)
for name in "tanh sigmoid".split():
    op(f"torch.{name}(x)", f"tj_{name}(x)", f"{name.capitalize()}(x)", dtypes=MOST, cancels=True)
for name in "rsqrt expm1 log1p".split():
    op(f"torch.{name}(x)", f"tj_{name}(x)", dtypes=MOST)
for name in "neg abs floor ceil round".split():
    op(f"torch.{name}(x)", f"tj_{name}(x)", f"{name.capitalize()}(x)", dtypes=ALL)
op("torch.sign(x)", "tj_sign(x)", dtypes=ALL)
op("torch.where(x != x, x.detach(), x.sign())", onnx="Sign(x)", dtypes=NUMBERS, zero_signs=False)
for name in "trunc square isfinite logical_not".split():
    op(f"torch.{name}(x)", f"tj_{name}(x)", dtypes=ALL)
for name in "log2 log10 exp2 erfc logit".split():
    op(f"torch.{name}(x)", f"tj_{name}(x)", dtypes=MOST)
op("x.isnan()", "tj_isnan(x)", "IsNaN(x)", dtypes=MOST)
op("x.isinf()", "tj_isinf(x)", "IsInf(x)", dtypes=MOST)
op("x == math.inf", onnx="IsInf(x, detect_negative=0)")
op("x.bitwise_not()", "tj_bitwise_not(x)", "BitwiseNot(x)", dtypes=(*BITS, torch.float32))
op("~x", onnx="Not(x)", dtypes=(torch.bool,))
op("x.frac()", "tj_frac(x)")
op("x.logit($eps)", eps=(0.25, 0.6))
op("x.logit(1e-06)", dtypes=(torch.float32, torch.bfloat16))
# PyTorch rounds the upper bound to 1 in float16. We keep it in float32.
op("x.logit(1e-06)", dtypes=(torch.float16,), overflows=True)
op("x.round(decimals=$n)", n=(2, -1))
op("x.nan_to_num()", dtypes=MOST)
op("x.nan_to_num(1.0, 2.0, -3.0)")
op("x.log2().floor(), x.log10().floor()", x=Given([2.0**n for n in range(-14, 16)] + [10, 100, 1000]), exact=True)
op("x.negative(), x.absolute(), x.sgn(), x.positive(), torch.special.expit(x)", dtypes=SINGLE)

# ---- Activations. PyTorch's vector and scalar loops disagree on the zero that a clamp gives.

op("F.relu(x)", "tj_relu(x)", "Relu(x)", dtypes=NUMBERS, zero_signs=False)
op("F.relu6(x)", "tj_relu6(x)", dtypes=MOST, zero_signs=False)
op("F.hardtanh(x, $low, 2.5)", low=(-1.0, 0.0), zero_signs=False)
op("F.hardsigmoid(x)", "tj_hardsigmoid(x)")
op("F.hardtanh(x * 0.25 + 0.5, 0.0, 1.0)", onnx="HardSigmoid(x, alpha=0.25)", dtypes=SINGLE)
op("F.hardswish(x)", "tj_hardswish(x)", "HardSwish(x)", zero_signs=False)
op("F.silu(x)", "tj_silu(x)", "Swish(x)", opset=24)
op("F.mish(x)", "tj_mish(x)", "Mish(x)")
op("F.gelu(x)", "tj_gelu(x)", "Gelu(x)", cancels=True, zero_signs=False)
op("F.gelu(x, approximate='tanh')", "tj_gelu_tanh(x)", "Gelu(x, approximate='tanh')", cancels=True, zero_signs=False)
op("F.softplus(x)", "tj_softplus(x)", "Softplus(x)")
op("F.softplus(x, $beta, $threshold)", beta=(2.0, -0.5), threshold=(1.0, 20.0))
op("F.softsign(x)", "tj_softsign(x)", "Softsign(x)", cancels=True)
op("F.tanhshrink(x)", "tj_tanhshrink(x)", cancels=True, zero_signs=False)
op("F.logsigmoid(x)", "tj_log_sigmoid(x)", zero_signs=False)
op("torch.log_sigmoid(x)", dtypes=SINGLE, zero_signs=False)
op("F.leaky_relu(x, $a)", "tj_leaky_relu(x, $a)", "LeakyRelu(x, alpha=$a)", a=(0.01, -2.0))
op("F.elu(x, $a)", "tj_elu(x, $a)", "Elu(x, alpha=$a)", a=(1.0, -0.5))
op("F.celu(x, $a)", onnx="Celu(x, alpha=$a)", a=(2.0, -1.0))
op("F.selu(x)", "tj_selu(x)", "Selu(x)")
op("F.threshold(x, 0.5, $v)", v=(-3.0, 0.5))
op("torch.where(x > 1.5, x, 0.0)", onnx="ThresholdedRelu(x, alpha=1.5)")
op("F.hardshrink(x, 1.5)", zero_signs=False)
op("F.softshrink(x, 1.5)", zero_signs=False)
op("torch.where(x.abs() > 1.5, x - x.sign() * 0.5, 0.0)", onnx="Shrink(x, lambd=1.5, bias=0.5)")
op("F.prelu(x, w)", onnx="PRelu(x, Unsqueeze(w, [1]))", x=T(2, 3, 5), w=W(3))
op("F.glu(x, $dim)", x=T(20, 30), dim=(0, -1))
op("F.glu(x) * 4", x=Given([3e38, -3e38, -2, -3]), dtypes=SINGLE, scenes="plain")
op("F.glu(x)", x=T(4, 5), scenes="plain")
op("F.rrelu(x, 0.1, 0.3)")
op("F.dropout(x, 0.5, False)", "tj_dropout(m, x, 0.5)", "Dropout(x)", dtypes=SINGLE)
op("F.dropout(x, $p, True)", p=(0.0, 1.0, 1.5), x=W(5), dtypes=SINGLE)
op("F.dropout2d(x, 0.5, False), torch.feature_dropout(x, 1.0, True)", x=W(2, 3, 2, 2), dtypes=SINGLE)
op("torch.alpha_dropout(x, 0.5, False), torch.feature_alpha_dropout(x, 0.5, False)", x=W(2, 3), dtypes=SINGLE)

# ---- Several operands

# PyTorch rounds an exponent to float16, which makes zero of 1e-8, though it does not in its other dtypes.
for name in "add sub mul div pow".split():
    op(f"torch.{name}(x, y)", f"tj_{name}(x, y)", dtypes=BITS)
    op(f"torch.{name}(x, y)", f"tj_{name}(x, y)", f"{name.capitalize()}(x, y)")
    op(f"torch.{name}(x, $s)", f"tj_{name}(x, $s)", s=(3, 0.1), dtypes=NUMBERS)
    dtypes = without(NUMBERS, torch.float16) if name == "pow" else NUMBERS
    op(f"torch.{name}(x, $s)", f"tj_{name}(x, $s)", s=(70000, 1e-8), dtypes=dtypes)
# PyTorch wraps a number into an integer tensor's dtype before it compares, so that no uint8 is above -1. C does not.
for name, operator in dict(eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual").items():
    op(f"torch.{name}(x, y)", f"tj_{name}(x, y)", f"{operator}(x, y)", dtypes=ALL)
    op(f"torch.{name}(x, $s)", f"tj_{name}(x, $s)", s=(0.1, 70000, -1), dtypes=without(NUMBERS, torch.uint8))
    op(f"torch.{name}(x, $s)", f"tj_{name}(x, $s)", s=(0.1, 200), dtypes=(torch.uint8,))
    op(f"torch.{name}(x, $s)", s=(70000, -1, 200, 356), dtypes=(torch.uint8, torch.int8))
for name in "and or xor".split():
    op(f"x.logical_{name}(y)", f"tj_logical_{name}(x, y)", f"{name.capitalize()}(x, y)", dtypes=SOME[::-1])
    op(f"x.bitwise_{name}(y)", f"tj_bitwise_{name}(x, y)", f"Bitwise{name.capitalize()}(x, y)", dtypes=BITS)
for name in "left right".split():
    op(f"x.bitwise_{name}_shift(y)", f"tj_bitwise_{name}_shift(x, y)", dtypes=INTEGERS)
    shift = f"BitShift(x, n, direction='{name.upper()}')"
    op(f"x.bitwise_{name}_shift(n)", onnx=shift, x=T(40), n=Among([0, 1, 7], 40), dtypes=(torch.uint8,))
DIVISORS = Among([-7, -2, 1, 3, 100], 300)
for name, onnx in dict(floor_divide=None, remainder="Mod(x, y)", fmod="Mod(x, y, fmod=1)").items():
    op(f"torch.{name}(x, y)", f"tj_{name}(x, y)", onnx if name == "fmod" else None)
    op(f"torch.{name}(x, y)", f"tj_{name}(x, y)", onnx, x=T(300), y=DIVISORS, dtypes=INTEGERS)
    op(f"torch.{name}(x, $s)", f"tj_{name}(x, $s)", s=(3, -0.75), dtypes=MOST)
    op(f"torch.{name}(x, d)", f"tj_{name}(x, d)", x=T(3), d=Given([1, 0, 2]), dtypes=(torch.int64,))
op("x.div(d, rounding_mode='trunc')", onnx="Div(x, d)", x=T(300), d=DIVISORS, dtypes=INTEGERS)
op("x.div(y, rounding_mode='trunc')", "tj_trunc_divide(x, y)")
op("x.div(y, rounding_mode='floor')")
op("x.ne(y)", "tj_ne(x, y)", dtypes=ALL)
op("x & y, x | y, x ^ y, x << 2, x >> 2", dtypes=INTEGERS)
op("x.atan2(y)", "tj_atan2(x, y)", dtypes=MOST)
op("x.minimum(y)", "tj_minimum(x, y)", "Min(x, y)", dtypes=ALL, zero_signs=False)
op("x.maximum(y)", "tj_maximum(x, y)", "Max(x, y)", dtypes=ALL, zero_signs=False)
op("torch.max(x, y), torch.min(x, y)", dtypes=SINGLE, zero_signs=False)
op("x ** $p", "tj_pow(x, $p)", p=(0, 1, 2, -1, -2, 2.5), dtypes=MOST)
# PyTorch takes a root for these, except in float16, and the slope of the second from pow. That shows at -0.0.
op("x ** 0.5", "tj_pow(x, 0.5)", dtypes=without(MOST, torch.float16))
op("x ** -0.5", "tj_pow(x, -0.5)", dtypes=without(MOST, torch.float16), gradients=False)
op("x.abs() ** $p", "tj_pow(tj_abs(x), $p)", p=(0.5, -0.5))
op("torch.pow($b, x)", "tj_pow($b, x)", b=(2, 10.0, 0.0, -2.0))
op("$s - x, $s / x", s=(1, 70000.0), dtypes=MOST)
op("torch.add(x, y, alpha=$a), torch.sub(x, y, alpha=$a), torch.rsub(x, y, alpha=$a)", a=(2, 0.3), dtypes=MOST)
op("x + y + z", onnx="Sum(x, y, z)", dtypes=SINGLE)
op("(x + y) / 2", onnx="Mean(x, y)", dtypes=SINGLE)
op("torch.hypot(x, y)", "tj_hypot(x, y)")
op("torch.logaddexp(x, y)", "tj_logaddexp(x, y)")
op("x.lerp(y, $w)", w=(0.0, 0.3, 0.75, 1.0), zero_signs=False)
op("x.lerp(y, z)", zero_signs=False)
op("x.addcmul(y, z, value=$v)", v=(1, 0.5))
op("x.addcdiv(y, z, value=$v)", v=(1, 0.5))
op("x.clamp(y, z)", "tj_clamp(x, y, z)", dtypes=NUMBERS, zero_signs=False)
op("x.clamp($a, $b)", "tj_clamp(x, $a, $b)", "Clip(x, like($a), like($b))", a=(1, 3), b=(2,), dtypes=MOST)
op("x.clamp($a, $b)", "tj_clamp(x, $a, $b)", a=(-0.5, nan), b=(None, 2.5), dtypes=MOST, zero_signs=False)
op("x.clamp(None, 2.5)", "tj_clamp(x, TJ_NONE, 2.5)", dtypes=MOST, zero_signs=False)
op("x.clamp(None, None)", dtypes=SINGLE)
op("x.clamp_min(y), x.clamp_max(y), x.clamp_min(1), x.clamp_max(1), x.clip(1, 2)", zero_signs=False)
op("x.isclose(y)", dtypes=MOST)
# In half precision PyTorch rounds the distance and the bound before it compares them.
op("x.isclose(y, 0.5, 1.0, True)", dtypes=(torch.float32, torch.int64))
op("x.allclose(y), x.equal(y), x.equal(x)", x=T(3), y=T(3), traced=False)
op("torch.where(k, x, y)", "tj_where(k, x, y)", "Where(k, x, y)", k=Mask(4, 5), x=T(4, 1), y=T(5), dtypes=SOME)
op("torch.where(k, x, $s)", "tj_where(k, x, $s)", k=Mask(9), x=T(9), s=(2, 0.1, -inf), dtypes=SOME, exact=True)
op("x.masked_fill(k, $s)", k=Mask(5), x=T(3, 5), s=(2, -1e9, -inf), dtypes=SOME, exact=True)
op("x.multiply(y), x.subtract(y), x.divide(y), x.true_divide(y)", dtypes=SINGLE, gradients=False)
op("x.less(y), x.greater(y), x.less_equal(y), x.greater_equal(y), x.not_equal(y)", dtypes=SINGLE)
op("a = x.clone(); a.add_(y); a.mul_(0.5); return a", "tj_assign(tj_clone(x), tj_mul(tj_add(x, y), 0.5))")
op("a = x.clone(); a.mul_(0.5); return a", dtypes=(torch.int64,))

# ---- Promotion and casts

for other in (torch.float64, torch.float32, torch.bfloat16, torch.int64, torch.int8, torch.bool):
    for shape in ((7,), ()):
        op("x * y", "tj_mul(x, y)", x=T(7), y=W(*shape, dtype=other), dtypes=ALL, scenes="plain huge")
CASTS = (torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.bool)
op("x.to($to)", "tj_cast(x, $to)", "Cast(x, to=$to)", to=CASTS, dtypes=(*MOST, torch.float64))
op("x.to($to)", "tj_cast(x, $to)", "Cast(x, to=$to)", to=(torch.int8, torch.uint8, torch.int32), dtypes=BITS)
# C leaves the conversion of a float outside the integer's range undefined, and PyTorch with it.
op("x.long(), x.int(), x.short()", x=T(40), scenes="plain ties wide tiny")
op("x.float(), x.double(), x.half(), x.bfloat16(), x.bool(), x.abs().byte()", x=W(9), dtypes=SOME[:3])
op("x.type_as(y)", onnx="CastLike(x, y)", x=T(9), y=W(1, dtype=torch.float16), dtypes=MOST)
op("x.type(torch.float64), x.cpu(), x.clone(), x.contiguous(), x.data * x", x=T(3), dtypes=SINGLE, traced=False)
op("x.clone(), x.detach() * x", "tj_tuple(tj_clone(x), tj_mul(tj_detach(x), x))", x=T(3), dtypes=SINGLE)
op("x.view(torch.int32)", onnx="BitCast(x, to=torch.int32)", opset=26, dtypes=SINGLE, traced=False)

# ---- Making tensors

op("torch.zeros_like(x), torch.ones_like(x), x.new_zeros(2), x.new_ones(2, 1)", x=W(3), dtypes=SOME)
op("torch.full_like(x, $v)", "tj_full_like(x, $v)", v=(2, 0.1, 70000.0), x=W(3), dtypes=SOME, exact=True)
op("x.new_full([2], 2.5), x.new_tensor([1.5, 2]), x.clone().fill_(3), x.clone().zero_()", x=W(3), dtypes=SOME)
op("x.clone().copy_(y)", "tj_assign(tj_clone(x), y)", x=W(2, 3), y=W(3, dtype=torch.float32), dtypes=SOME[:3])
ZEROS_AND_ONES = "tj_tuple(tj_zeros(context, TJ_FLOAT32, TJ_LIST(2, 3)), tj_ones(context, TJ_FLOAT32, TJ_LIST(2)))"
op("torch.zeros(2, 3), torch.ones([2])", ZEROS_AND_ONES, dtypes=SINGLE)
op("torch.full([2], 0.1)", "tj_full(context, TJ_FLOAT32, TJ_LIST(2), 0.1)", dtypes=SINGLE)
op("torch.zeros(2, 3)", onnx="ConstantOfShape([2, 3])", dtypes=SINGLE)
op("torch.full([2], 3), torch.full([2], True), torch.scalar_tensor(2), torch.as_tensor([1, 2])", dtypes=SINGLE)
op("torch.tensor([[1, 2.5]]), torch.tensor([0.1], dtype=torch.float64), torch.tensor(True)", dtypes=SINGLE)
op("torch.empty(2, 0), torch.empty_like(x), x.new_empty([0])", x=W(0), dtypes=SINGLE)
op("torch.eye(3), torch.eye(2, 4, dtype=torch.int64)", dtypes=SINGLE)
op("torch.eye(2, 4, dtype=x.dtype)", onnx="EyeLike(x)", x=W(2, 4), dtypes=SOME, scenes="plain")
op("torch.arange(5)", "tj_arange(context, 5)", "Range(0, 5, 1)", dtypes=SINGLE)
for bounds in ("0, 1, 0.1", "5, -3, -2", "0.5, 3000", "1, 1.3, 0.1", "3, 0", "16777215, 16777219"):
    op(f"x + torch.arange({bounds}, dtype=x.dtype)", x=Given(0), dtypes=MOST if "." not in bounds else FLOATS)
    op(f"torch.arange({bounds})", dtypes=SINGLE)
for bounds in ("0, 15, 12", "-1, 1, 1", "7, -3, 1001", "2, 3, 0"):
    op(f"x + torch.linspace({bounds}, dtype=x.dtype)", x=Given(0), dtypes=MOST)
