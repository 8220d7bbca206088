"""Holds the results and gradients of small exported programs against PyTorch's, also in core ATen.

    python tests/interop/sweep/programs.py [NAME...] [--device DEVICE]

Each is called on other shapes than it was exported with, and twice, so that its state shows. An input that
PyTorch rejects must be refused. Needs build/libtracejit.so.
"""

import argparse
import copy
import importlib
import io
import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from binding import Context, Refusal
from front_ends import exported_archive, flattened
from torch import Tensor, nn
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim

Inputs = tuple[Any, ...]
ANY = Dim.DYNAMIC


class Program(nn.Module):
    """A function of the module and the inputs, with the layers, weights and constants that it uses."""

    def __init__(self, function: Callable[..., Any], **members: Any) -> None:
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *inputs: Any) -> Any:
        return self.function(self, *inputs)


@dataclass
class Case:
    module: nn.Module
    example: Inputs
    axes: Sequence[Any] | None = None
    others: Sequence[Inputs] = ()
    rejected: Sequence[Inputs] = ()
    gradients: bool = True
    tolerance: float = 1e-5
    lowering_keeps_gradients: bool = True  # in PyTorch itself
    can_be_lowered: bool = True  # likewise
    refusal: str = ""  # a part of the error that is due in place of any result


def rows(*counts: int, width: int = 3) -> Inputs:
    return tuple(torch.randn(count, width) for count in counts)


def batched(module: nn.Module, *shape: int, **options: Any) -> Case:
    wrapped = Program(lambda m, x: m.layer(x), layer=module).train(module.training)
    return Case(wrapped, (torch.randn(2, *shape),), [{0: ANY}], [(torch.randn(3, *shape),)], **options)


CASES: dict[str, Callable[[], Case]] = {}


def case(make: Callable[[], Case]) -> Callable[[], Case]:
    CASES[make.__name__] = make
    return make


# ---- Maps and effects


@case
def nested_vmaps() -> Case:
    def forward(m: Any, x: Tensor) -> Any:
        def row(u: Tensor) -> tuple[Tensor, Tensor]:
            pairs = torch.vmap(lambda v, c: m.fc(u * v) * c, (0, None))(x, u.sum())
            return pairs, u.max()

        return torch.vmap(row)(x), torch.vmap(torch.sort, 1)(x)[1]

    return Case(Program(forward, fc=nn.Linear(3, 2)), rows(4), [{0: ANY}], [rows(2), rows(7)])


@case
def checked_factorisations() -> Case:
    def forward(_: Any, x: Tensor) -> Tensor:
        y: Tensor = torch.linalg.inv(torch.linalg.cholesky(x.T @ x))
        return y

    return Case(Program(forward), rows(8), [{0: ANY}], [rows(9)], [(torch.zeros(8, 3),)])


# ---- Weights and state


@case
def tied_weights_and_constants() -> Case:
    def forward(m: Any, x: Tensor) -> Tensor:
        y: Tensor = m.second(m.first(x).relu()) * m.scale + m.shift + m.turned[0] + torch.tensor([1.0, 2, 3])
        return y

    m: Any = Program(
        forward,
        first=nn.Linear(3, 3),
        second=nn.Linear(3, 3),
        scale=nn.Buffer(torch.randn(3), persistent=False),
        shift=torch.randn(3),
        turned=nn.Parameter(torch.randn(4, 2)[1:].t()),
    )
    m.second.weight = m.first.weight
    return Case(m, rows(4), [{0: ANY}], [rows(1), rows(7)])


@case
def mutated_buffers() -> Case:
    def forward(m: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        before = m.total.clone()
        m.total[1:] += x.sum(0)[1:].detach()
        m.calls.add_(1)
        return before * x, m.calls * m.total

    module = Program(forward, total=nn.Buffer(torch.ones(3)), calls=nn.Buffer(torch.tensor(0)))
    return Case(module, rows(4), [{0: ANY}], [rows(2)], lowering_keeps_gradients=False)


@case
def a_buffer_that_a_plain_object_holds() -> Case:
    def forward(m: Any, x: Tensor) -> Tensor:
        m.cache.keys.add_(x.sum(0))
        y: Tensor = x * m.keys
        return y

    module: Any = Program(forward, keys=nn.Buffer(torch.ones(3), persistent=False))
    module.cache = argparse.Namespace(keys=module.keys)
    return Case(module, rows(4), gradients=False, can_be_lowered=False)


@case
def parameters_without_elements() -> Case:
    members = {name: nn.Parameter(torch.zeros(0, 3)) for name in ("first", "second")}
    return Case(Program(lambda m, x: torch.cat([m.first, x, m.second]), **members), rows(2))


@case
def a_mutated_input() -> Case:
    def forward(_: Any, x: Tensor, y: Tensor) -> Tensor:
        x[:, 0].mul_(2)
        return x + y

    return Case(Program(forward), rows(4, 4), gradients=False)


@case
def batch_norm_in_training() -> Case:
    return batched(nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4)), 2, 4, 4, tolerance=1e-4)


@case
def a_convolutional_network() -> Case:
    layers = [
        nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.GroupNorm(2, 4),
        nn.ConvTranspose2d(4, 2, 2, 2),
        nn.InstanceNorm2d(2, affine=True),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(8, 3),
        nn.LogSoftmax(1),
    ]
    return batched(nn.Sequential(*layers).eval(), 2, 6, 6, tolerance=1e-4)


@case
def attention_with_a_masked_row() -> Case:
    def forward(m: Any, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = m.project(m.norm(x)).unflatten(-1, (3, 2, 2)).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(q, k, v, mask)

    def inputs(length: int) -> Inputs:
        return torch.randn(2, length, 4), torch.ones(length, length, dtype=torch.bool).tril(-1)

    module = Program(forward, norm=nn.LayerNorm(4), project=nn.Linear(4, 12))
    # Once lowered, the masked row's softmax is NaN before it is zeroed, and so is its gradient.
    return Case(module, inputs(3), [{1: ANY}, {0: ANY, 1: ANY}], [inputs(5)], lowering_keeps_gradients=False)


@case
def quantized_layers() -> Case:
    importlib.import_module("torch.ao.quantization.fx._decomposed")  # which defines the ops
    ops = torch.ops.quantized_decomposed

    def forward(m: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        whole = (0.02, 3, -128, 127, torch.int8)
        each = (m.scales, m.zeros, 0, -127, 127, torch.int8)
        steps = ops.quantize_per_tensor(x * 2, *whole)
        weight = ops.dequantize_per_channel(ops.quantize_per_channel(m.weight, *each), *each)
        return steps, F.linear(ops.dequantize_per_tensor(steps, *whole), weight)

    members = {
        "weight": torch.randn(2, 3),
        "scales": torch.tensor([0.001, 0.1]),
        "zeros": torch.tensor([0, -5]),
    }
    return Case(Program(forward, **members), rows(20), gradients=False)


@case
def kernels_of_attention_and_of_a_loss() -> Case:
    def forward(m: Any, x: Tensor, target: Tensor) -> tuple[Tensor, ...]:
        heads = x.view(1, 2, 2, 3)
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            heads, heads[:, :1], heads[:, 1:], 0, True
        )
        options = nn.LinearCrossEntropyOptions(batch_chunk_size=2)
        losses = [
            F.linear_cross_entropy(x, m.weight, target, reduction=how, options=options)
            for how in ("none", "mean")
        ]
        return flash[0], *losses

    example = (*rows(4), torch.tensor([1, 0, -100, 4]))
    return Case(Program(forward, weight=torch.randn(5, 3)), example, gradients=False)


@case
def the_attention_kernel_of_cuda() -> Case:
    def attend(x: Tensor, bias: Tensor | None, causal: bool, scale: float | None) -> Any:
        q, k, v = x[:, :, :3], x.sin(), x.cos()
        if not torch.compiler.is_exporting():  # the CPU has no such kernel
            return F.scaled_dot_product_attention(q, k, v, bias, is_causal=causal, scale=scale)
        kernel = torch.ops.aten._scaled_dot_product_efficient_attention
        return kernel(q, k, v, bias, False, 0.0, causal, scale=scale)[0]

    bias = torch.randn(1, 2, 3, 5).masked_fill(torch.eye(3, 5, dtype=torch.bool), -math.inf)
    module = Program(lambda m, x: (attend(x, m.bias, False, 0.7), attend(x, None, True, None)), bias=bias)
    return Case(module, (torch.randn(1, 2, 5, 8),))


@case
def a_mixture_of_experts() -> Case:
    def forward(m: Any, x: Tensor, ends: Tensor) -> Any:
        if torch.compiler.is_exporting():
            return torch._grouped_mm(x.bfloat16(), m.experts.bfloat16(), ends).float()
        experts = torch.bucketize(torch.arange(len(x)), ends, right=True)
        return (x[:, None] @ m.experts[experts])[:, 0]

    def inputs(*ends: int) -> Inputs:
        return torch.randint(-3, 4, (ends[-1], 8)).float(), torch.tensor(ends, dtype=torch.int32)

    # Small integers are exact in bfloat16, which is all that PyTorch exports this op for.
    module = Program(forward, experts=nn.Buffer(torch.randint(-3, 4, (3, 8, 8)).float()))
    others = [inputs(0, 0, 2), inputs(3, 3, 3), inputs(1, 1, 7)]
    return Case(module, inputs(1, 3, 4), [{0: ANY}, None], others, gradients=False)


@case
def complex_numbers() -> Case:
    def forward(m: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        turned = torch.fft.rfft(x) * m.turns + (1 - 2j)
        return torch.view_as_real(turned), torch.fft.irfft(turned, 3)

    return Case(Program(forward, turns=torch.randn(2, dtype=torch.complex64)), rows(4), [{0: ANY}], [rows(2)])


# ---- Sizes


@case
def ranges_and_derived_axes() -> Case:
    count = Dim("count", min=3, max=9)
    module = Program(lambda _, x, y, z: (x + y[::2] + z[1:], x.shape[0] * 2))
    axes = [{0: count}, {0: 2 * count}, {0: count + 1}]
    rejected = [rows(2, 4, 3), rows(10, 20, 11), rows(4, 7, 5), rows(4, 8, 6)]
    return Case(module, rows(4, 8, 5), axes, [rows(3, 6, 4), rows(9, 18, 10)], rejected)


@case
def extents_below_two() -> Case:
    module = Program(lambda _, x: x[:2].squeeze(0).sin() * 2)
    return Case(module, rows(4), [{0: Dim("count", min=2)}], [rows(0), rows(1)])


@case
def only_a_derived_axis() -> Case:
    module = Program(lambda _, x: x[:-1].reshape(-1, 9))
    return Case(module, rows(7), [{0: 3 * Dim("third", min=2, max=50) + 1}], [rows(13)], [rows(8)])


@case
def a_guard_on_a_size() -> Case:
    module = Program(lambda _, x: x * 2 if x.shape[0] % 3 == 1 else x * 3)
    return Case(module, rows(4), [{0: Dim.AUTO}], [rows(7)], [rows(5)])


@case
def a_guard_on_a_dict() -> Case:
    module = Program(
        lambda _, d: {"sum": d["a"].sum(0) + (1 if d["a"].shape[0] > d["b"].shape[0] else 2), "b": d["b"] * 2}
    )

    def inputs(first: int, second: int) -> Inputs:
        return (dict(zip("ab", rows(first, second), strict=True)),)

    return Case(module, inputs(5, 3), [{key: {0: Dim.AUTO} for key in "ab"}], [inputs(7, 6)], [inputs(3, 5)])


@case
def arithmetic_on_sizes() -> Case:
    def forward(_: Any, x: Tensor) -> tuple[Any, ...]:
        n: Any = x.shape[0]
        half = torch.sym_int(torch.sym_float(n) / 2)
        choice = torch.sym_ite((n > 4) & (n != 6) | (n <= 1) | (n == 3), n << 1, torch.sym_min(n >> 1, 7))
        more = choice, torch.sym_ite(torch.sym_not(n < 5), n - 1, n + 1), math.trunc(torch.sym_sqrt(n))
        return x[: n // 2] * n**-0.5, torch.arange(n**2 - n % 2), torch.sym_max(n, 5), half, -n, *more

    return Case(Program(forward), rows(4), [{0: Dim.AUTO}], [rows(9)])


@case
def an_int_input() -> Case:
    module = Program(lambda _, x, n, built_in: x.repeat(n, 1) * built_in)
    example = (*rows(2), 3, 0.5)
    return Case(module, example, [None, ANY, None], [(*rows(2), 5, 0.5)])


@case
def sizes_from_data() -> Case:
    def forward(_: Any, x: Tensor, count: Tensor) -> tuple[Tensor, ...]:
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 3)
        return x[x > 0].reshape(-1, 1), x.nonzero(), x[:, :n]

    def inputs(length: int, count: int) -> Inputs:
        return torch.randn(length, 3), torch.tensor(count)

    return Case(Program(forward), inputs(4, 2), [{0: ANY}, None], [inputs(6, 0)], [inputs(4, 4)])


@case
def views_of_a_channels_last_input() -> Case:
    module = Program(lambda _, x: (x * 2).permute(0, 2, 3, 1).view(2, -1))
    return Case(module, (torch.randn(2, 3, 2, 2).contiguous(memory_format=torch.channels_last),))


@case
def the_storage_of_an_example_with_gaps() -> Case:
    module = Program(lambda _, x: x.as_strided((2, 2), (x.stride(0), 1)) * 2)
    return Case(module, (torch.randn(4, 5)[:, :3],), refusal="a part of a larger tensor")


@case
def the_storage_of_an_example_with_an_offset() -> Case:
    module = Program(lambda _, x: x.as_strided((2,), (1,), 5) * 2)
    return Case(module, (torch.randn(12)[4:],), refusal="a part of a larger tensor")


# ---- Control flow and modes


@case
def branches() -> Case:
    def forward(m: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        def inner(v: Tensor) -> Any:
            return torch.cond(v.max() > 2, lambda u: u.sin(), lambda u: m.layer(u), (v,))

        by_size = torch.cond(x.shape[0] > 4, lambda v: v[:2] * 2, lambda v: v[:1] * 3, (x,))
        return torch.cond(x.sum() > 0, inner, torch.cos, (x,)), by_size

    others = [(torch.full((5, 3), value),) for value in (-1.0, 1.0, 3.0)]
    return Case(Program(forward, layer=nn.Linear(3, 3)), rows(4), [{0: ANY}], others)


@case
def a_while_loop() -> Case:
    def forward(m: Any, x: Tensor) -> Any:
        return torch.while_loop(
            lambda i, y: y.abs().max() > 0.1, lambda i, y: (i + 1, y * m.factor), (torch.tensor(0), x)
        )

    module = Program(forward, factor=nn.Buffer(torch.tensor(0.5)))
    return Case(
        module, rows(4), [{0: ANY}], [(torch.zeros(2, 3),), (torch.full((5, 3), 9.0),)], gradients=False
    )


@case
def scan_and_map() -> Case:
    def forward(m: Any, x: Tensor) -> Any:
        last, sums = scan(lambda c, row: (torch.tanh(c * m.weight + row), c + row), torch.zeros(3), x)
        return last, map_rows(lambda row, weight: row.cumsum(0) * weight, sums, m.weight)

    return Case(Program(forward, weight=nn.Buffer(torch.randn(3))), rows(4), [{0: ANY}], [rows(6)])


@case
def no_grad() -> Case:
    def forward(m: Any, x: Tensor) -> Tensor:
        with torch.no_grad():
            gate = m.layer(x).sigmoid()
        y: Tensor = m.layer(x) * gate
        return y

    return Case(Program(forward, layer=nn.Linear(3, 3)), rows(4), lowering_keeps_gradients=False)


@case
def autocast() -> Case:
    def forward(m: Any, x: Tensor) -> tuple[Tensor, ...]:
        with torch.autocast("cpu", torch.bfloat16):
            low = m.norm(m.layer(x))
            with torch.autocast("cpu", enabled=False):
                full = m.layer(x)
            bits = x.bfloat16().view(torch.float16)
            return low, full, low + x, F.mse_loss(low, low * 2), torch.cat([low, x]), bits

    module = Program(forward, layer=nn.Linear(3, 3), norm=nn.LayerNorm(3))
    return Case(module, rows(4), gradients=False, tolerance=2**-7)  # the rounding of bfloat16


# ---- Checking


def tensors_of(inputs: Inputs) -> list[Tensor]:
    """A float argument is built into the program."""
    return flattened([value for value in inputs if not isinstance(value, float)])


def differences(
    title: str, ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: float
) -> Iterator[str]:
    try:
        torch.testing.assert_close(list(ours), [x.detach() for x in theirs], rtol=tolerance, atol=tolerance)
    except AssertionError as error:
        yield f"{title}: {' '.join(str(error).split())}"


def gradient_faults(context: Context, archive: bytes, test: Case, inputs: Inputs) -> Iterator[str]:
    module, inputs = copy.deepcopy(test.module), copy.deepcopy(inputs)
    varied = [x.requires_grad_() for x in tensors_of(inputs) if x.is_floating_point()]
    outputs = flattened(module(*inputs))
    seeds = [torch.randn_like(y) for y in outputs if y.is_floating_point()]
    total = sum(
        (y * seed).sum() for y, seed in zip(filter(torch.is_floating_point, outputs), seeds, strict=True)
    )
    assert isinstance(total, Tensor)
    weights = dict(module.named_parameters())
    expected = torch.autograd.grad(total, [*varied, *weights.values()], materialize_grads=True)
    named = context.call(context.gradient(context.load(archive, [])), [*tensors_of(inputs), *seeds])
    found = [y for _, y in named[len(outputs) :][: len(varied)]] + [
        dict(named)[f"{name}.grad"] for name in weights
    ]
    yield from differences("gradients", found, expected, test.tolerance)


def state_dict_faults(context: Context, function: int, test: Case) -> Iterator[str]:
    """A state dict replaces the weights, although it lacks the buffers that are not persistent."""
    module = copy.deepcopy(test.module)
    if dict(module.named_buffers()).keys() <= module.state_dict().keys() or not list(module.parameters()):
        return
    for weight in module.parameters():
        weight.detach().mul_(0.5)
    context.set_weights(function, module.state_dict())
    ours = [y for _, y in context.call(function, tensors_of(test.example))]
    yield from differences("other weights", ours, flattened(module(*test.example)), test.tolerance)


def faults_of(context: Context, archive: bytes, test: Case) -> Iterator[str]:
    module, function = copy.deepcopy(test.module), context.load(archive, [])
    if [*module.parameters(), *module.buffers()]:  # an archive is also a file of weights
        context.load_weights(function, archive)
    for number, inputs in enumerate([test.example, *test.others, test.example]):
        ours = [y for _, y in context.call(function, tensors_of(inputs))]
        yield from differences(
            f"call {number}", ours, flattened(module(*copy.deepcopy(inputs))), test.tolerance
        )
    yield from state_dict_faults(context, function, test)
    if test.gradients:
        yield from gradient_faults(context, archive, test, [test.example, *test.others][-1])
    for number, inputs in enumerate(test.rejected):
        try:
            torch.export.load(io.BytesIO(archive)).module()(*inputs)
            yield f"PyTorch takes rejected input {number}"
        except (AssertionError, RuntimeError):
            pass
        try:
            context.call(function, tensors_of(inputs))
            yield f"rejected input {number} is taken"
        except Refusal:
            pass


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    context, tried, failed = Context(arguments.device), 0, 0
    for name in arguments.names or CASES:
        torch.manual_seed(0)
        test = CASES[name]()
        axes = {"inputs": tuple(test.axes)} if test.axes else None
        program = torch.export.export(
            copy.deepcopy(test.module), copy.deepcopy(test.example), dynamic_shapes=axes
        )
        for form in ("as exported", "in core ATen")[: 1 + test.can_be_lowered]:
            test.gradients &= form == "as exported" or test.lowering_keeps_gradients
            archive = exported_archive(program if form == "as exported" else program.run_decompositions())
            with context.scope():
                try:
                    faults = list(faults_of(context, archive, test)) + ["not refused"] * bool(test.refusal)
                except Refusal as refusal:
                    faults = [] if test.refusal and test.refusal in str(refusal) else [f"refused: {refusal}"]
            tried, failed = tried + 1, failed + bool(faults)
            for fault in faults:
                print(f"{name}, {form}: {fault}", flush=True)
    print(f"programs: {tried - failed} of {tried} agree with PyTorch")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
