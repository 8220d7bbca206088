"""What each op and each graph of programs.txt computes, in PyTorch wherever PyTorch has it.

A reference takes the attributes, then the inputs. Floating-point inputs are float64.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
import torchvision
from numerical_references import NUMERICAL_REFERENCES
from torch import Tensor

Attrs = dict[str, Any]
Results: TypeAlias = Tensor | tuple[Tensor, ...]
Reference = Callable[..., Results]


def plain(function: Callable[..., Results]) -> Reference:
    return lambda _, *inputs: function(*inputs)


def divide(x: Tensor, y: Tensor) -> Tensor:
    return x / y if x.is_floating_point() else torch.div(x, y, rounding_mode="trunc")


def argsort(a: Attrs, x: Tensor) -> Tensor:
    axis = a.get("axis", 0)
    order = x.argsort(dim=axis, descending=a.get("reverse", False), stable=True)
    return order.narrow(axis, 0, a["shape"][0]) if "shape" in a else order


def linear_scan(a: Attrs, factors: Tensor, addends: Tensor) -> Tensor:
    axis = a.get("axis", 0)
    states = [addends.select(axis, 0)]
    for i in range(1, addends.size(axis)):
        states.append(factors.select(axis, i) * states[-1] + addends.select(axis, i))
    return torch.stack(states, axis)


def suppress(boxes: Tensor, candidates: Tensor, most_overlap: Tensor, most_boxes: Tensor) -> Tensor:
    kept = torch.zeros_like(candidates)
    for corners, is_candidate, is_kept in zip(boxes.detach(), candidates, kept, strict=True):
        indices = is_candidate.nonzero().flatten()
        chosen = torchvision.ops.nms(corners.T[indices], -indices.double(), float(most_overlap))
        is_kept[indices[chosen[: int(most_boxes)]]] = True
    return kept


def philox(key: int, counter: int, index: int) -> int:
    """Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""
    mask = 0xFFFFFFFF
    a, b, c, d, low, high = index & mask, index >> 32, counter & mask, counter >> 32, key & mask, key >> 32
    for _ in range(10):
        left, right = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = (right >> 32) ^ b ^ low, right & mask, (left >> 32) ^ d ^ high, left & mask
        low, high = (low + 0x9E3779B9) & mask, (high + 0xBB67AE85) & mask
    return b << 32 | a


def draws(key: Tensor, counter: Tensor, shape: list[int], number: Callable[[int], float]) -> Tensor:
    numbers = [number(philox(int(key), int(counter), i)) for i in range(math.prod(shape))]
    return torch.tensor(numbers, dtype=torch.float64).reshape(shape)


def random_uniform(a: Attrs, key: Tensor, counter: Tensor) -> Tensor:
    count = {"f64": 53, "f32": 24, "f16": 11, "bf16": 8}[a["dtype"]]
    return draws(key, counter, a["shape"], lambda bits: (bits >> 64 - count) / 2**count)


def random_normal(a: Attrs, key: Tensor, counter: Tensor) -> Tensor:
    count = 32 if a["dtype"] == "f64" else 24

    def box_muller(bits: int) -> float:
        u, v = ((word >> 32 - count) / 2**count for word in divmod(bits, 2**32))
        return math.sqrt(-2 * math.log(1 - u)) * math.cos(2 * math.pi * v)

    return draws(key, counter, a["shape"], box_muller)


def dft(a: Attrs, x: Tensor) -> Tensor:
    (period,), (count, parts) = a["values"], a["shape"]
    signal = torch.view_as_complex(F.pad(x, (0, 2 - x.shape[-1])))
    spectrum = (
        torch.fft.ifft(signal, period, norm="forward") if a.get("reverse") else torch.fft.fft(signal, period)
    )
    return torch.view_as_real(spectrum)[..., :count, :parts]


def dropout(a: Attrs, x: Tensor, key: Tensor, counter: Tensor) -> Tensor:
    p = a.get("alpha", 0)
    shape = [1 if axis in a.get("axes", []) else extent for axis, extent in enumerate(x.shape)]
    return x * draws(key, counter, shape, lambda bits: 1 / (1 - p) if (bits >> 32) / 2**32 >= p else 0)


def places(a: Attrs, shape: list[int]) -> tuple[Tensor, ...]:
    strides = a.get("strides", [1] * len(shape))
    ranges = [s + torch.arange(n) * step for s, n, step in zip(a["starts"], shape, strides, strict=True)]
    return torch.meshgrid(*ranges, indexing="ij")


def last_axis_first(before: list[int], after: list[int]) -> list[int]:
    return [amount for pair in zip(before[::-1], after[::-1], strict=True) for amount in pair]


def pad(a: Attrs, x: Tensor, fill: Tensor | None = None) -> Tensor:
    if "mode" in a:
        amounts = list(zip(a["before"], a["after"], strict=True))
        sources = np.pad(np.arange(x.numel()).reshape(x.shape), amounts, a["mode"])
        return x.flatten()[torch.from_numpy(sources)]
    sides = last_axis_first(a["before"], a["after"])
    padded = F.pad(x, sides)
    return padded if fill is None else torch.where(F.pad(torch.ones_like(x), sides) == 1, padded, fill)


def steps(a: Attrs, count: int) -> Attrs:
    return {"stride": a.get("strides", [1] * count), "dilation": a.get("dilations", [1] * count)}


def unfold(a: Attrs, x: Tensor) -> Tensor:
    count = len(a["window"])
    first, by = x.dim() - count, steps(a, count)
    for i, size in enumerate(a["window"]):
        x = x.unfold(first + i, (size - 1) * by["dilation"][i] + 1, by["stride"][i])[
            ..., :: by["dilation"][i]
        ]
    return x


def fold(a: Attrs, x: Tensor) -> Tensor:
    count = len(a["shape"])
    shape = [*x.shape[: -2 * count], *a["shape"]]
    targets = unfold(a | {"window": x.shape[-count:]}, torch.arange(math.prod(shape)).reshape(shape))
    return x.new_zeros(math.prod(shape)).index_add(0, targets.flatten(), x.flatten()).reshape(shape)


def scatter(a: Attrs, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis = a.get("axis", 0)
    indices = indices % x.shape[axis]
    if "mode" in a:
        mode = {"add": "sum", "mul": "prod", "min": "amin", "max": "amax"}[a["mode"]]
        return x.scatter_reduce(axis, indices, updates, mode)
    return x.scatter(axis, indices, updates)


def attention(a: Attrs, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    causal = a.get("causal", False)
    if causal and mask is not None:  # PyTorch takes both only for some shapes
        mask, causal = mask + query.new_full((query.shape[-2], key.shape[-2]), -torch.inf).triu(1), False
    return F.scaled_dot_product_attention(query, key, value, mask, scale=a["alpha"], is_causal=causal)


def reduction(function: Callable[..., Tensor]) -> Reference:
    def reduce(a: Attrs, x: Tensor) -> Tensor:
        return function(x, a["axes"], a.get("keep_dims", False)) if "axes" in a else x

    return reduce


def spread(function: Callable[..., Tensor]) -> Reference:
    return lambda a, x: function(
        x, a["axes"], correction=a.get("alpha", 0), keepdim=a.get("keep_dims", False)
    )


def euclidean_norm(a: Attrs, x: Tensor) -> Tensor:
    return x.norm(2, a["axes"], a.get("keep_dims", False)) if "axes" in a else x.abs()


def product(x: Tensor, axes: list[int], keep_dims: bool) -> Tensor:
    (axis,) = axes
    return x.prod(axis, keep_dims)


def extreme(function: Callable[..., Tensor], greatest: bool) -> Reference:
    def reduce(x: Tensor, axes: list[int], keep_dims: bool) -> Tensor:
        if x.numel():
            return function(x, axes, keep_dims)
        # PyTorch refuses an empty axis; ops.def gives the end of the dtype's range.
        ends = (-math.inf, math.inf) if x.is_floating_point() else (0, 1)
        if not x.is_floating_point() and x.dtype != torch.bool:
            ends = (torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max)
        return torch.full(x.sum(axes, keep_dims).shape, ends[not greatest], dtype=x.dtype)

    return reduction(reduce)


def extreme_place(function: Callable[..., Tensor]) -> Reference:
    def find(a: Attrs, x: Tensor) -> Tensor:
        axis, keep_dims = a.get("axis", 0), a.get("keep_dims", False)
        if a.get("reverse"):
            return x.shape[axis] - 1 - function(x.double().flip(axis), axis, keep_dims)
        return function(x.double(), axis, keep_dims)

    return find


def conv(a: Attrs, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    count = x.dim() - 2
    padding = a.get("padding", [0] * 2 * count)
    x = F.pad(x, last_axis_first(padding[:count], padding[count:]))
    return getattr(F, f"conv{count}d")(x, weight, bias, groups=a.get("groups", 1), **steps(a, count))


def conv_transpose(a: Attrs, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    count = x.dim() - 2
    whole = getattr(F, f"conv_transpose{count}d")(x, weight, groups=a.get("groups", 1), **steps(a, count))
    before = a.get("padding", [0] * count)
    after = [a["shape"][i] + before[i] - whole.shape[2 + i] for i in range(count)]
    y = F.pad(whole, last_axis_first([-amount for amount in before], after))
    return y if bias is None else y + bias.reshape(-1, *[1] * count)


def conv_weight_gradient(a: Attrs, x: Tensor, gradient: Tensor) -> Tensor:
    weight = x.new_zeros(gradient.shape[1], x.shape[1] // a.get("groups", 1), *a["window"]).requires_grad_()
    return torch.autograd.grad(conv(a, x, weight), weight, gradient, create_graph=True)[0]


def pool(name: str, a: Attrs, x: Tensor, **options: object) -> Tensor:
    count = x.dim() - 2
    stride, padding = steps(a, count)["stride"], a.get("padding", [0] * count)[:count]
    function = getattr(F, f"{name}_pool{count}d")
    return function(
        x.double(), a["window"], stride, padding, ceil_mode=a.get("ceil_mode", False), **options
    ).to(x.dtype)


def resize(a: Attrs, x: Tensor) -> Tensor:
    if a["mode"].startswith("nearest"):
        return F.interpolate(x, a["shape"], mode=a["mode"].replace("_", "-"))
    mode = ("bi" if x.dim() == 4 else "") + a["mode"]
    return F.interpolate(x, a["shape"], mode=mode, align_corners=a.get("align_corners", False))


def batch_norm(a: Attrs, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    # Written out, since F.batch_norm has no gradient for the statistics.
    y = ((x.movedim(1, -1) - mean) * torch.rsqrt(variance + a["epsilon"]) * scale + bias).movedim(-1, 1)
    torch.testing.assert_close(
        y, F.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=a["epsilon"])
    )
    return y


def batch_norm_training(a: Attrs, x: Tensor, scale: Tensor, bias: Tensor) -> Results:
    variance, mean = torch.var_mean(x, [0, *range(2, x.dim())], correction=0)
    return F.batch_norm(x, None, None, scale, bias, training=True, eps=a["epsilon"]), mean, variance


def trailing_norm(function: Callable[..., Tensor]) -> Reference:
    def normalize(a: Attrs, x: Tensor, *affine: Tensor) -> Tensor:
        shape = x.shape[a.get("axis", 0) :]
        return function(x, shape, *(each.expand(shape) for each in affine), eps=a["epsilon"])

    return normalize


def lstm(a: Attrs, x: Tensor, h: Tensor, c: Tensor, *weights: Tensor) -> Results:
    if len(x) == 0:
        return x.new_zeros(0, *h.shape), h, c
    has_bias = len(weights) == 3
    weights = (*weights, torch.zeros_like(weights[2])) if has_bias else weights
    flipped = [0] if a.get("reverse") else []
    every, last_h, last_c = torch.lstm(
        x.flip(flipped), (h[None], c[None]), weights, has_bias, 1, 0.0, False, False, False
    )
    return every.flip(flipped), last_h[0], last_c[0]


def class_loss(function: Callable[..., Tensor]) -> Reference:
    def loss(a: Attrs, x: Tensor, target: Tensor, weights: Tensor | None = None) -> Tensor:
        ignored = a.get("ignore_index", 0)
        if weights is None:
            return function(x, target, ignore_index=ignored, reduction=a.get("mode", "none"))
        # Written out, since PyTorch has no gradient for the class weights.
        each = weights[target] * (target != ignored)
        total = (function(x, target, ignore_index=ignored, reduction="none") * each).sum()
        y = total / each.sum() if a["mode"] == "mean" else total
        torch.testing.assert_close(
            y, function(x, target, weights.detach(), ignore_index=ignored, reduction=a["mode"])
        )
        return y

    return loss


def recurrence(xs: Tensor, w: Tensor, h: Tensor) -> Results:
    every = [h.new_zeros(0, *h.shape)]
    for x in xs:
        h = torch.tanh(h @ w + x)
        every.append(h[None])
    return h, torch.cat(every)


def while_small(x: Tensor, factor: Tensor) -> Results:
    totals = [x.new_zeros(0)]
    while x.sum() < 4:
        x = x * factor
        totals.append(x.sum()[None])
    return x, torch.cat(totals)


def growing(x: Tensor, w: Tensor, count: Tensor) -> Tensor:
    for _ in range(int(count)):
        x = torch.cat([x * w, x.mean()[None]])
    return x


def shrinking(x: Tensor) -> Results:
    sums = []
    while len(x) > 2:
        sums.append(x.sum())
        x = x[:-1] - x[1:].sin()
    return x, torch.stack(sums)


def nested(x: Tensor, w: Tensor) -> Results:
    a, b = x, w
    for count in (1, 2, 3):
        for step in range(count):
            a = a * w if step == 1 else torch.sin(a + b)
        a, b = b, a
    return b, torch.tensor(4)


def straight_through(x: Tensor, carrier: Tensor) -> Tensor:
    y = carrier.clone()
    y.detach().copy_(x.detach())
    return y


def clamp(a: Attrs, x: Tensor, low: Tensor, high: Tensor) -> Results:
    if a.get("mode") == "open":
        return torch.where(x >= high, high, torch.where(x <= low, low, x))
    return x.clamp(low, high)


SAME_NAME = """
    neg abs floor ceil trunc round sqrt rsqrt exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh
    tanh asinh acosh atanh add sub mul pow atan2 not_equal less less_equal matmul relu sigmoid detach
    log2 log10 erfc logit hypot logaddexp
"""

WITHOUT_ATTRIBUTES: dict[str, Callable[..., Results]] = (
    {name: getattr(torch, name) for name in SAME_NAME.split()}
    | {
        "not": torch.bitwise_not,
        "and": torch.bitwise_and,
        "or": torch.bitwise_or,
        "xor": torch.bitwise_xor,
        "shift_left": torch.bitwise_left_shift,
        "shift_right": torch.bitwise_right_shift,
        "sign": lambda x: torch.where(x.isnan(), x, x.sign()),  # ops.def keeps NaN, as ONNX does
        "div": divide,
        "rem": torch.fmod,
        "mod": torch.remainder,
        "floor_div": lambda x, y: torch.floor_divide(x.detach(), y.detach()),
        "min": torch.minimum,
        "max": torch.maximum,
        "equal": torch.eq,
        "select": torch.where,
        "straight_through": straight_through,
        "sign_bit": torch.signbit,
        "glu": lambda x, gate: x * gate.sigmoid(),
        "hard_swish": F.hardswish,
        "silu": F.silu,
        "mish": F.mish,
        "binary_cross_entropy": lambda p, target: F.binary_cross_entropy(p, target, reduction="none"),
        "softplus": lambda x: F.softplus(x, threshold=50),
        "linear": F.linear,
        "@branch": lambda x, w, flag: (x * w, w) if flag else (x.sin(), w.cos().detach()),
        "@complex_round_trip": lambda x, flag: x.sin() if flag else x,
        "@branch_shapes": lambda x, flag: torch.sin(torch.cat([x, x * x]) if flag else x[1:]),
        "@recurrence": recurrence,
        "@sliced_rows": lambda x: (x[None] * x.T[:, :, None]).sum(2) / max(x.shape[1], 1),
        "@while_small": while_small,
        "@growing": growing,
        "@shrinking": shrinking,
        "@nested": nested,
        "@idle_carry": lambda x, w: w * x * x,
        "@positives": lambda x: x.sort(descending=True, stable=True).values[: int((x > 0).sum())],
        "@checked": torch.log,
        "@given_twice": lambda x: (x * x, F.conv2d(x, x), F.scaled_dot_product_attention(x, x, x, scale=0.5)),
        "@powers": lambda x: (x**2, x**3, x**-0.5),
    }
)

REFERENCES: dict[str, Reference] = {
    name: plain(function) for name, function in WITHOUT_ATTRIBUTES.items()
} | {
    "constant": lambda a: torch.tensor(a["data"], dtype=torch.float64 if a["T"][0] == "f" else torch.int64),
    "sizes": lambda a, *_: torch.tensor(a["values"] if a.get("keep_dims") else a["values"][0]),
    "iota": lambda a, *_: torch.arange(*a["shape"]),
    "clamp": clamp,
    "leaky_relu": lambda a, x: F.leaky_relu(x, a["alpha"]),
    "elu": lambda a, x: F.elu(x, a["alpha"]),
    "hard_sigmoid": lambda a, x: F.hardtanh(a["alpha"] * x + a["beta"], 0.0, 1.0),
    "gelu": lambda a, x: F.gelu(x, approximate=a.get("mode", "none")),
    "random_uniform": random_uniform,
    "random_normal": random_normal,
    "dropout": dropout,
    "reshape": lambda a, x: x.reshape(a.get("shape", [])),
    "transpose": lambda a, x: x.permute(a["axes"]),
    "broadcast": lambda a, x: x.expand(a["shape"]),
    "slice": lambda a, x: x[places(a, a["shape"])],
    "slice_update": lambda a, x, update: x.index_put(places(a, update.shape), update),
    "concat": lambda a, *parts: torch.cat(parts, a.get("axis", 0)),
    "pad": pad,
    "unfold": unfold,
    "fold": fold,
    "take": lambda a, x, indices: x[(slice(None),) * a.get("axis", 0) + (indices,)],
    "gather": lambda a, x, indices: x.gather(a.get("axis", 0), indices % x.shape[a.get("axis", 0)]),
    "scatter": scatter,
    "reduce_sum": reduction(torch.sum),
    "reduce_prod": reduction(product),
    "reduce_mean": reduction(torch.mean),
    "reduce_var": spread(torch.var),
    "reduce_std": spread(torch.std),
    "reduce_norm": euclidean_norm,
    "reduce_max": extreme(torch.amax, greatest=True),
    "reduce_min": extreme(torch.amin, greatest=False),
    "cumsum": lambda a, x: x.cumsum(a.get("axis", 0)),
    "argmax": extreme_place(torch.argmax),
    "argmin": extreme_place(torch.argmin),
    "argsort": argsort,
    "cumprod": lambda a, x: x.cumprod(a.get("axis", 0)),
    "logcumsumexp": lambda a, x: x.logcumsumexp(a.get("axis", 0)),
    "linear_scan": linear_scan,
    "cumargmax": lambda a, x: x.cummax(a.get("axis", 0)).indices,
    "cumargmin": lambda a, x: x.cummin(a.get("axis", 0)).indices,
    "true_indices": lambda a, x: torch.nonzero_static(x, size=a["shape"][0], fill_value=0).flatten(),
    "search_sorted": lambda a, bounds, x: torch.searchsorted(bounds, x, right="mode" in a),
    "suppress": plain(suppress),
    "dft": dft,
    "softmax": lambda a, x: (torch._safe_softmax if "mode" in a else torch.softmax)(x, a["axis"]),
    "log_softmax": lambda a, x: x.log_softmax(a["axis"]),
    "conv": conv,
    "conv_transpose": conv_transpose,
    "conv_weight_gradient": conv_weight_gradient,
    "max_pool": lambda a, x: pool("max", a, x, dilation=a.get("dilations", 1)),
    "avg_pool": lambda a, x: pool("avg", a, x, count_include_pad=a.get("count_padding", False)),
    "adaptive_avg_pool": lambda a, x: F.adaptive_avg_pool2d(x, a["shape"]),
    "resize": resize,
    "batch_norm": batch_norm,
    "batch_norm_training": batch_norm_training,
    "group_norm": lambda a, x, *affine: F.group_norm(
        x, a.get("groups", x.shape[1]), *affine, eps=a["epsilon"]
    ),
    "layer_norm": trailing_norm(F.layer_norm),
    "rms_norm": trailing_norm(F.rms_norm),
    "attention": attention,
    "lstm": lstm,
    "nll_loss": class_loss(F.nll_loss),
    "cross_entropy": class_loss(F.cross_entropy),
}
REFERENCES |= NUMERICAL_REFERENCES
