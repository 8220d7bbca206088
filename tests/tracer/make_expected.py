"""Writes data/expected.safetensors: PyTorch's results for cases.def, and for the optimizers.

Needs the pip packages torch and safetensors. Run it from anywhere, without arguments.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

Result: TypeAlias = Tensor | Sequence["Result"]

torch.manual_seed(0)
x = torch.randn(2, 3, 4, requires_grad=True)
y = torch.randn(3, 4, requires_grad=True)
p = (torch.rand(2, 3, 4) * 0.9 + 0.05).requires_grad_()
n = torch.randint(-5, 6, (2, 3, 4))
image = torch.randn(2, 4, 4, 3, requires_grad=True)
classes = torch.randint(3, (2, 4))
INPUTS = {"x": x, "y": y, "p": p, "n": n, "image": image, "classes": classes}

OPS: dict[str, Result] = {
    "neg": x.neg(),
    "abs": x.abs(),
    "sign": x.sign(),
    "floor": x.floor(),
    "ceil": x.ceil(),
    "trunc": x.trunc(),
    "round": x.round(),
    "square": x.square(),
    "reciprocal": x.reciprocal(),
    "exp": x.exp(),
    "expm1": x.expm1(),
    "erf": x.erf(),
    "sin": x.sin(),
    "cos": x.cos(),
    "tan": x.tan(),
    "atan": x.atan(),
    "sinh": x.sinh(),
    "cosh": x.cosh(),
    "tanh": x.tanh(),
    "asinh": x.asinh(),
    "relu": x.relu(),
    "sigmoid": x.sigmoid(),
    "sqrt": p.sqrt(),
    "rsqrt": p.rsqrt(),
    "log": p.log(),
    "log1p": p.log1p(),
    "asin": p.asin(),
    "acos": p.acos(),
    "atanh": p.atanh(),
    "relu6": F.relu6(x * 4),
    "hardsigmoid": F.hardsigmoid(x * 4),
    "hardswish": F.hardswish(x * 4),
    "silu": F.silu(x * 4),
    "mish": F.mish(x * 4),
    "softplus": F.softplus(x * 4),
    "gelu": F.gelu(x * 4),
    "add": torch.add(x, y),
    "sub": torch.sub(x, y),
    "mul": torch.mul(x, y),
    "div": torch.div(x, y),
    "floor_divide": torch.floor_divide(x, y),
    "remainder": torch.remainder(x, y),
    "fmod": torch.fmod(x, y),
    "atan2": torch.atan2(x, y),
    "minimum": torch.minimum(x, y),
    "maximum": torch.maximum(x, y),
    "eq": torch.eq(x, y),
    "ne": torch.ne(x, y),
    "lt": torch.lt(x, y),
    "le": torch.le(x, y),
    "gt": torch.gt(x, y),
    "ge": torch.ge(x, y),
    "logical_and": torch.logical_and(x, y),
    "logical_or": torch.logical_or(x, y),
    "logical_xor": torch.logical_xor(x, y),
    "bitwise_and": torch.bitwise_and(n, 6),
    "bitwise_or": torch.bitwise_or(n, 6),
    "bitwise_xor": torch.bitwise_xor(n, 6),
    "shift_left": torch.bitwise_left_shift(n, 1),
    "shift_right": torch.bitwise_right_shift(n, 1),
    "isnan": n.float().log().isnan(),
    "isinf": n.float().log().isinf(),
    "isfinite": n.float().log().isfinite(),
    "sum": x.sum((-1, 0)),
    "mean": x.mean((-1, 0)),
    "amax": x.amax((-1, 0)),
    "amin": x.amin((-1, 0)),
    "var": x.var((-1, 0)),
    "std": x.std((-1, 0)),
    "logsumexp": x.logsumexp((-1, 0)),
    "softmax": x.softmax(-2),
    "log_softmax": x.log_softmax(-2),
    "cumsum": x.cumsum(-2),
    "argmax": x.argmax(-2),
    "argmin": x.argmin(-2),
    "flip": x.flip(-2),
    "acosh": (p + 1).acosh(),
    "gelu_tanh": F.gelu(x, approximate="tanh"),
    "leaky_relu": F.leaky_relu(x, 0.2),
    "elu": F.elu(x, 0.5),
    "logical_not": n.logical_not(),
    "bitwise_not": ~n,
    "pow": (p**x, 2**x, n**2),
    "integer_division": (n / 2, n // 2, n % -3, n.fmod(3)),
    "integers_to_float": (n.sin(), n.floor(), n.relu(), n * 0.5, n + x),
    "scalars_rank_lower": (x + y.double().sum(), n.char() + n.amax()),
    "scalar_of_higher_kind": n * y.double().amax(),
    "mixed_signs": n.char() + n.abs().byte(),
    "bools": ((x > 0) + (y > 0), (x > 0) * 3, (x > 0).sum()),
    "half_by_large_number": ((n * 1000).half() / 100000).float(),
    "where": (torch.where(x > 0, x, y), torch.where(x > 0, 1.5, n)),
    "clamp": (x.clamp(-0.5, 0.5), n.clamp(max=2), x.clamp(min=y)),
    "prod": x.prod(1, keepdim=True),
    "any_all": ((x > 1).any(2), n.all(1)),
    "norm": (x.norm(), x.var(correction=0), (x * 0).norm()),
    "sort": (*x.sort(1), *x.topk(2, -1)),
    "matmul": (x @ y.T, x @ y[1]),
    "reshape": (x.reshape(2, -1, 2), x.reshape(-1, 6), x.flatten(0, 1)),
    "permute": x.unsqueeze(-1).permute(2, -1, 0, 1).squeeze(1),
    "expand": y[:, :1].expand(2, -1, 2),
    "slice": (x[:, :, -3:100:2], x[-1:], x[:, 2:1]),
    "slice_by_data": (x[:, :, n.amin() + 3 :], x[n.amin().sign()]),
    "parts": (*x.chunk(3, 2), *x.split([1, 2], 1), *x.unbind(0)),
    "join": (torch.cat([x, n], -1), torch.stack([x, p], -1)),
    "repeat": y.repeat(2, 1, 2),
    "pad": (F.pad(x, (1, 0, 0, 1), value=2), F.pad(x, (2, 1), "reflect")),
    "pad_edges": (F.pad(x, (1, 2), "replicate"), F.pad(x, (2, 1), "circular")),
    "triangles": (x.tril(1), x.triu(-1)),
    "index_select": x[:, :, classes],
    "gather": x.gather(1, n % 3),
    "scatter": (x.scatter_add(1, n % 3, p), x.scatter(1, n % 3, 7)),
    "one_hot": F.one_hot(classes, 4),
    "nonzero": (n > 2).nonzero(),
    "fill": (torch.full_like(x, 2), torch.arange(2)),
    "detach": x * x.detach(),
    "max_pool": F.max_pool2d(image, 3, 2, 1, ceil_mode=True),
    "avg_pool": (F.avg_pool2d(image, 3, padding=1), F.avg_pool1d(x, 2, None, 1, False, False)),
    "adaptive_avg_pool": F.adaptive_avg_pool2d(image, (3, 2)),
    "interpolate": (F.interpolate(x, scale_factor=2), F.interpolate(image, (3, 4), mode="bilinear")),
    "pixel_shuffle": F.pixel_shuffle(image, 2),
    "attention": F.scaled_dot_product_attention(x, p, x, y[:, :3] > -1),
    "attention_spelled_out": F.scaled_dot_product_attention(x, p, x, is_causal=True, scale=2),
    "cross_entropy": F.cross_entropy(x, classes, y.detach()[:, 0].abs(), ignore_index=0),
    "nll_loss": F.nll_loss(x, classes, reduction="none"),
    "binary_cross_entropy": F.binary_cross_entropy(x.sigmoid(), p, reduction="sum"),
    "saturated_cross_entropy": F.binary_cross_entropy(x.clamp(0, 1), p.detach()),
    "with_logits": F.binary_cross_entropy_with_logits(x * 50, p, y.detach()),
    "regression_losses": (F.mse_loss(x, p), F.l1_loss(x, p, reduction="none")),
    "given_weights": F.linear(x, y, y[:, 0]),
}

LAYERS: dict[str, tuple[Any, ...]] = {
    "linear": (nn.Linear(4, 2), x),
    "conv": (nn.Conv2d(4, 2, (3, 1), 2, (1, 0), groups=2), image),
    "dilated_conv": (nn.Conv1d(3, 2, 2, dilation=2, bias=False), x),
    "conv_transpose": (nn.ConvTranspose1d(3, 3, 3, 2, 1, 1, groups=3), x),
    "embedding": (nn.Embedding(3, 2, padding_idx=1), classes),
    "batch_norm": (nn.BatchNorm2d(4, eps=0.1).eval(), image),
    "training_batch_norm": (nn.BatchNorm1d(3, momentum=0.3), x),
    "instance_norm": (nn.InstanceNorm2d(4, affine=True), image),
    "group_norm": (nn.GroupNorm(2, 4, affine=False), image),
    "layer_norm": (nn.LayerNorm([3, 4]), x),
    "rms_norm": (nn.RMSNorm(4, eps=1e-5), x),
    "lstm": (nn.LSTM(4, 2, 2, bidirectional=True), x),
    "gru": (nn.GRU(4, 2, 2, batch_first=True, bidirectional=True), x),
    "lstm_cell": (nn.LSTMCell(4, 4), y, x.unbind(0)),
}

stored: dict[str, Tensor] = {}


def store(prefix: str, tensors: Iterable[tuple[str, Tensor]]) -> None:
    for name, tensor in tensors:
        stored[prefix + name] = tensor.detach().clone().contiguous()


def flattened(result: Result) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    return [tensor for item in result for tensor in flattened(item)]


def store_case(name: str, result: Result, parameters: dict[str, Tensor]) -> None:
    """The seed of each float output is the cosine of each element's place."""
    outputs = flattened(result)
    store(f"{name}/output/", ((str(i), output) for i, output in enumerate(outputs)))
    terms = [
        (output.flatten() * torch.arange(output.numel()).to(output.dtype).cos()).sum()
        for output in outputs
        if output.requires_grad
    ]
    if not terms or name == "floor_divide":  # PyTorch has no gradient for it
        return
    sources = {key: value for key, value in {**INPUTS, **parameters}.items() if value.requires_grad}
    gradients = torch.autograd.grad(terms, list(sources.values()), allow_unused=True)
    pairs = zip(sources, gradients, strict=True)
    store(f"{name}/gradient/", ((f"{key}.grad", value) for key, value in pairs if value is not None))


def store_layer(name: str, layer: nn.Module, *arguments: Result) -> None:
    for weight in layer.state_dict().values():
        if weight.is_floating_point():
            weight.copy_(torch.rand_like(weight) + 0.1 if weight.dim() == 1 else torch.randn_like(weight))
    store(f"{name}/weight/", layer.state_dict().items())
    store_case(name, layer(*arguments), dict(layer.named_parameters()))
    store(f"{name}/buffer/", layer.named_buffers())


class Lamb:
    """Algorithm 2 of You et al., "Large Batch Optimization for Deep Learning", with the identity for phi."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.state = [(w, torch.zeros_like(w), torch.zeros_like(w)) for w in parameters]
        self.param_groups = [{"lr": 0.0}]
        self.steps = 0

    def step(self) -> None:
        self.steps += 1
        for weight, mean, square in self.state:
            assert weight.grad is not None
            mean.lerp_(weight.grad, 0.1)
            square.lerp_(weight.grad**2, 0.001)
            ratio = mean / (1 - 0.9**self.steps) / ((square / (1 - 0.999**self.steps)).sqrt() + 1e-8)
            update = ratio + 0.1 * weight.data
            weight.data -= self.param_groups[0]["lr"] * weight.data.norm() / update.norm() * update


OPTIMIZERS: dict[str, Callable[[Iterable[Tensor]], Any]] = {
    "sgd": torch.optim.SGD,
    "momentum": lambda w: torch.optim.SGD(w, momentum=0.9, weight_decay=0.1),
    "nesterov": lambda w: torch.optim.SGD(w, momentum=0.9, nesterov=True),
    "adam": lambda w: torch.optim.Adam(w, betas=(0.0, 0.9), eps=1e-3, weight_decay=0.1),
    "adamw": lambda w: torch.optim.AdamW(w, weight_decay=0.1),
    "lamb": Lamb,
    "clipped": torch.optim.SGD,
    "accumulated": torch.optim.Adam,
}


def store_training() -> None:
    """Six batches, with the learning rate 0.1 / (1 + step)."""
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    first = {name: weight.clone() for name, weight in model.state_dict().items()}
    batches, labels = torch.randn(6, 4, 4).double(), torch.randint(2, (6, 4))
    store("training/", [("batches", batches), ("labels", labels)])
    store("training/first/", first.items())
    for name, make in OPTIMIZERS.items():
        model.load_state_dict(first)
        optimizer = make(model.parameters())
        period = 3 if name == "accumulated" else 1
        for step in range(6):
            loss: Any = F.cross_entropy(model(batches[step]), labels[step]) / period
            loss.backward()
            if (step + 1) % period:
                continue
            if name == "clipped":
                nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
            optimizer.step()
            model.zero_grad()
        store(f"training/{name}/", model.state_dict().items())


def main() -> None:
    store("input/", INPUTS.items())
    for name, result in OPS.items():
        store_case(name, result, {})
    for name, case in LAYERS.items():
        store_layer(name, *case)
    store_training()
    save_file(stored, Path(__file__).parent / "data" / "expected.safetensors")


if __name__ == "__main__":
    main()
