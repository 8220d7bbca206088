"""Random chains of views, ops that keep or change a layout, and writes in place, held against PyTorch.

    python tests/interop/sweep/chains.py [--count N] [--seed N] [--device reference|cpu]

Each program returns every variable, so a write that reaches too much or too little shows. It runs on its own
shape and on others, where extents of 1 change what PyTorch copies. It runs again for its strides, and for its
gradients.
"""

import argparse
import random
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from binding import Context, Refusal
from torch import Tensor

# In these, x and y are variables, A and B axes of x, P an order of its axes, N a small count and M a memory
# format.
VIEWS = """
x.transpose(A, B) ; x.permute(P) ; x.permute(P) ; x.movedim(A, B) ; x.mT ; x.t() ; x.unsqueeze(A)
x.unsqueeze(-1) ; x.squeeze(A) ; x.squeeze() ; x.select(A, -1) ; x.narrow(A, 1, x.size(A) - 1)
x.narrow(A, 0, 1) ; x[..., ::2] ; x[:, 1::2] ; x[1:] ; x[:-1] ; x[None] ; x[:] ; x.chunk(2, A)[-1]
x.unbind(A)[0] ; x.split(2, A)[0] ; x.diagonal(N - 2, A, B) ; x.unfold(A, N, 2) ; x.unfold(A, 2, N)
x.unflatten(A, [2, -1]) ; x.detach() ; x.data ; x.expand([N] + list(x.shape)) ; x.narrow(A, 0, 1).expand_as(x)
x.view(-1) ; x.view(x.size(0), -1) ; x.view(-1, 2) ; x.view_as(y) ; x.as_strided([2, N], [N, 1])
x.as_strided([N, 2], [1, 3], 1) ; x.reshape(-1) ; x.reshape(-1, x.size(-1)) ; x.reshape(2, -1) ; x.flatten(A)
x.flatten(0, A) ; x.contiguous() ; x.contiguous() ; x.contiguous(memory_format=M) ; x.to(memory_format=M)
x.to(torch.float64) ; x.double() ; x.type_as(y) ; torch.as_tensor(x) ; F.dropout(x, 0.5, False)
torch.broadcast_tensors(x, y)[0]
"""
# Two take no gradient: topk may pick any of several ties, and PyTorch's batch norm mixes up the axes of some
# layouts.
COPIES = """
x.clone() ; x.clone(memory_format=M) ; x.to(torch.float64, copy=True) ; x.float().double()
torch.zeros_like(x) ; torch.full_like(x, 2.0, memory_format=M) ; x.new_ones(x.shape) ; x * 2 ; 1 - x ; x + y
x * y ; x - x.transpose(A, B) ; x + x.sum(A, True) ; x.mean(A, True) * x ; -x ; x.relu() ; x.abs() ; x.sin()
x.tanh() ; x.clamp(-1, 1) ; x ** 2 ; 2 ** x.clamp(-2, 2) ; torch.where(x > 0, x, y)
torch.where(y > 0, 1.0, x) ; torch.max(x, y) ; x.lerp(y, 0.25) ; x.addcmul(y, x) ; (x > y).double()
F.gelu(x) ; F.hardtanh(x) ; F.leaky_relu(x) ; F.relu6(x) ; F.silu(x) ; F.softplus(x) ; F.logsigmoid(x)
x.nan_to_num() ; x.masked_fill(y > 0, 3.0) ; x.flip(A) ; x.roll(1, A) ; x.triu() ; x.cumsum(A) ; x.softmax(A)
x.sum(A) ; x.amax(A, True) ; x.max(A)[0] ; x.var(A, False) ; x.sort(dim=A, stable=True)[0]
x.detach().topk(1, A)[0] ; x.repeat([1] * x.dim()) ; x.repeat_interleave(1, A) ; torch.cat([x, y], A)
torch.cat([x], A) ; torch.stack([x, x], A) ; x.index_select(A, torch.tensor([0])) ; x[torch.tensor([0, 0])]
x[:, torch.tensor([0])] ; x @ x.mT ; x.diff(0, A) ; x.gather(A, torch.zeros_like(x).long())
x.scatter(A, torch.zeros_like(x).long(), 1.0) ; F.pad(x, [0, 0]) ; F.pad(x, [1, 0]) ; F.pad(x, [-1, 0])
F.pad(x, [1, 0, 0, 1], mode="circular") ; F.pad(x, [1, 1, 0, 1], mode="replicate")
F.layer_norm(x, [x.size(-1)]) ; F.group_norm(x, 1) ; F.linear(x, torch.ones(2, x.size(-1)).double())
F.conv2d(x, torch.ones(3, x.size(1), 1, 1).double())
F.conv2d(x, torch.ones(3, 2, 2, x.size(1)).double().movedim(3, 1))
F.conv_transpose2d(x, torch.ones(x.size(1), 2, 2, 2).double()) ; F.max_pool2d(x, 1) ; F.avg_pool2d(x, 2)
F.adaptive_avg_pool2d(x, 2) ; F.adaptive_avg_pool2d(x, 1) ; F.interpolate(x, scale_factor=2.0)
F.max_pool3d(x, 1) ; F.pixel_shuffle(x, 1)
F.batch_norm(x.detach(), torch.zeros(x.size(1)).double(), torch.ones(x.size(1)).double())
torch.einsum("...ij->...ji", x)
"""
WRITES = """
x.add_(1) ; x.mul_(2) ; x.neg_() ; x.zero_() ; x.fill_(5) ; x += y ; x.copy_(y) ; x.sub_(y.sum()) ; x[0] = 7.0
x[..., -1] = y.mean() ; x[0] += x[-1] ; x[x > 0] = -1.0 ; x.masked_fill_(x < 0, 4.0) ; x.clamp_(-1, 1)
x[:, 1:] *= 3 ; torch.mul(x, y.mean(), out=x) ; F.relu(x, inplace=True) ; x.t_() ; x.transpose_(A, B)
x.unsqueeze_(A) ; x.squeeze_(A) ; x.detach_() ; x.view(torch.int64).bitwise_and_(-4503599627370496)
x.view(torch.int32)[..., ::2] = 0
"""
FORMATS = ["torch.channels_last", "torch.channels_last", "torch.contiguous_format", "torch.preserve_format"]
# What may be refused: a result that depends on the order of PyTorch's writes, or on what cannot be known.
EXCUSES = "share memory|partly overlaps|not known|changing the shape in place"
# Refusing everything must not pass. About one run in thirty is excused.
MOST_EXCUSED_SHARE = 0.1
MOST_ELEMENTS = 2000


def forms(table: str) -> list[str]:
    return [form.strip() for form in re.split(r" ; |\n", table) if form.strip()]


@dataclass(frozen=True)
class Program:
    lines: tuple[str, ...]
    variables: int

    def source(self, strides: bool = False) -> str:
        names = [f"v{i}" for i in range(self.variables)]
        results = [f"torch.tensor(list({v}.stride()) + [0])" if strides else f"{v}.clone()" for v in names]
        body = [*self.lines, f"return [{', '.join(results)}]"]
        return "def forward(a, b):\n" + "".join(f"    {line}\n" for line in body)

    def run(self, inputs: Sequence[Tensor], strides: bool = False) -> list[Tensor]:
        scope: dict[str, Callable[..., list[Tensor]]] = {}
        source = self.source(strides)
        exec(source, {"torch": torch, "F": torch.nn.functional}, scope)
        return scope["forward"](*inputs)


def draw_inputs(shape: Sequence[int], seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(tuple(shape), generator=generator, dtype=torch.float64) for _ in range(2)]


def draw_line(rng: random.Random, program: Program, ranks: Sequence[int]) -> Program:
    count = program.variables
    x = rng.choice([count - 1, rng.randrange(count)])
    rank = max(ranks[x], 1)
    table = rng.choice([VIEWS, VIEWS, VIEWS, COPIES, COPIES, WRITES, WRITES])
    values = {
        "x": f"v{x}",
        "y": f"v{rng.randrange(count)}",
        "A": rng.randrange(rank),
        "B": rng.randrange(rank),
        "P": rng.sample(range(rank), rank),
        "N": rng.randint(1, 3),
        "M": rng.choice(FORMATS),
    }
    line = re.sub(r"\b[xyABPNM]\b", lambda name: str(values[name[0]]), rng.choice(forms(table)))
    if table is not WRITES:
        line, count = f"v{count} = {line}", count + 1
    # Where autograd does not see a change of shape, it pairs the wrong elements.
    pauses = rng.random() < 0.08 and not re.search(r"\.(t|transpose|(un)?squeeze)_", line)
    lines = ("with torch.no_grad():", f"    {line}") if pauses else (line,)
    return Program(program.lines + lines, count)


def draw_program(rng: random.Random, shape: Sequence[int]) -> tuple[Program, Program | None]:
    """A program that PyTorch runs, and perhaps one whose last `view` it refuses."""
    program, wrong = Program(("v0 = a.clone()", "v1 = b * 1"), 2), None
    ranks, length = [len(shape)] * 2, rng.randint(5, 12)
    while len(program.lines) < length:
        longer = draw_line(rng, program, ranks)
        try:
            results = longer.run(draw_inputs(shape, 0))
        except Exception as error:
            wrong = longer if "view size is not compatible" in str(error) else wrong
            continue
        if all(0 < y.numel() <= MOST_ELEMENTS and y.dim() <= 6 and y.isfinite().all() for y in results):
            program, ranks = longer, [y.dim() for y in results]
    return program, wrong


def difference(what: str, got: Sequence[tuple[str, Tensor]], expected: Sequence[Tensor]) -> Iterator[str]:
    for i, ((_, ours), theirs) in enumerate(zip(got, expected, strict=True)):
        if ours.shape != theirs.shape or not torch.allclose(ours, theirs, 1e-6, 1e-6, equal_nan=True):
            yield f"{what} {i} is {ours.flatten()[:6].tolist()}, not {theirs.flatten()[:6].tolist()}"
            return


def value_faults(context: Context, program: Program, shapes: Sequence[Sequence[int]]) -> Iterator[str]:
    function = context.load(program.source().encode(), draw_inputs(shapes[0], 1))
    for shape in shapes:
        inputs = draw_inputs(shape, 1)
        try:
            expected = program.run(inputs)
        except Exception:
            continue
        yield from difference(f"for {list(shape)}, variable", context.call(function, inputs), expected)


def stride_faults(context: Context, program: Program, shapes: Sequence[Sequence[int]]) -> Iterator[str]:
    inputs = draw_inputs(shapes[0], 1)
    got = context.call(context.load(program.source(True).encode(), inputs), inputs)
    yield from difference("the stride of variable", got, program.run(inputs, True))


def gradient_faults(context: Context, program: Program, shapes: Sequence[Sequence[int]]) -> Iterator[str]:
    inputs = draw_inputs(shapes[0], 1)
    leaves = [x.clone().requires_grad_() for x in inputs]
    try:
        results = program.run(leaves)
        seeds = [draw_inputs(y.shape, 2 + i)[0] for i, y in enumerate(results)]
        total = torch.stack([(y * seed).sum() for y, seed in zip(results, seeds, strict=True)]).sum()
        expected = torch.autograd.grad(total, leaves, materialize_grads=True)
    except RuntimeError:
        return  # a write has changed what PyTorch saved for the gradient
    gradient = context.gradient(context.load(program.source().encode(), inputs))
    yield from difference("gradient", context.call(gradient, inputs + seeds)[-2:], expected)


def refusal_faults(context: Context, program: Program, shapes: Sequence[Sequence[int]]) -> Iterator[str]:
    inputs = draw_inputs(shapes[0], 1)
    context.load(program.source(True).encode(), inputs)
    yield "PyTorch refuses the last view"


def faults_of_chain(context: Context, seed: int, tally: Counter[str]) -> list[str]:
    rng = random.Random(seed)
    rank = rng.choice([2, 3, 4, 4, 4, 5])
    shapes = [[rng.choice([1, 2, 2, 3, 4]) for _ in range(rank)] for _ in range(3)]
    program, wrong = draw_program(rng, shapes[0])
    trials = [(value_faults, program), (stride_faults, program), (gradient_faults, program)]
    found = []
    for check, subject in trials + ([(refusal_faults, wrong)] if wrong else []):
        tally["runs"] += 1
        try:
            with context.scope():
                faults = list(check(context, subject, shapes))
        except Refusal as refusal:
            excuse = re.search("allow a view|" + EXCUSES if subject is wrong else EXCUSES, str(refusal))
            faults = [] if excuse else [f"refused: {refusal}"]
            tally.update([excuse[0]] if excuse else [])
        found += [f"chain {seed} on {shapes[0]}: {fault}\n{subject.source()}" for fault in faults[:1]]
    return found[:1]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first chain")
    parser.add_argument("--device", choices=["reference", "cpu"], default="reference")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    context, tally = Context(arguments.device), Counter[str]()
    for seed in range(arguments.seed, arguments.seed + arguments.count):
        for fault in faults_of_chain(context, seed, tally):
            tally["faults"] += 1
            print(fault, flush=True)
    faults, runs = tally.pop("faults", 0), tally.pop("runs")
    print(
        f"chains: {arguments.count} programs, {runs} runs, {faults} faults; refused with cause: {dict(tally)}"
    )
    too_many = tally.total() > MOST_EXCUSED_SHARE * max(runs, 100)
    if too_many:
        print(f"More than {MOST_EXCUSED_SHARE:.0%} of the runs were refused.")
    return int(faults > 0 or too_many)


if __name__ == "__main__":
    sys.exit(main())
