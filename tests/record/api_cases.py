"""PyTorch's side of tests/tracer/cases.def, and of the optimizers that tests/tracer/test_training.c runs."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch
from stored import Record, parse_tensor, tensor_line
from torch import Tensor, nn
from torch.nn import functional as F

Result: TypeAlias = Tensor | Sequence["Result"]
Named = dict[str, Tensor]

CASES = Path(__file__).parents[1] / "tracer/cases.def"
TRAINING_INPUTS = Path(__file__).with_name("training_inputs.txt")


class Layer:
    """A case that calls a module, with drawn weights."""

    def __init__(self, module: nn.Module, *arguments: Result) -> None:
        self.module, self.arguments = module, arguments


def draw_inputs() -> Named:
    torch.manual_seed(0)
    return {
        "x": torch.randn(2, 3, 4, requires_grad=True),
        "y": torch.randn(3, 4, requires_grad=True),
        "p": (torch.rand(2, 3, 4) * 0.9 + 0.05).requires_grad_(),
        "n": torch.randint(-5, 6, (2, 3, 4)),
        "image": torch.randn(2, 4, 4, 3, requires_grad=True),
        "classes": torch.randint(3, (2, 4)),
    }


def record(title: str, tensors: Iterable[tuple[str, Tensor]]) -> Record:
    return title, [tensor_line(tensor, name) for name, tensor in tensors]


def flattened(result: Result) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result]
    return [tensor for item in result for tensor in flattened(item)]


def case_records(name: str, result: Result, inputs: Named) -> Iterator[Record]:
    """The seed of each float output is the cosine of each element's place."""
    outputs = flattened(result)
    yield record(f"{name}/output", (("", output) for output in outputs))
    terms = [
        (output.flatten() * torch.arange(output.numel()).to(output.dtype).cos()).sum()
        for output in outputs
        if output.requires_grad
    ]
    if not terms or name == "floor_divide":  # PyTorch has no gradient for it
        return
    sources = {key: value for key, value in inputs.items() if value.requires_grad}
    pairs = zip(sources, torch.autograd.grad(terms, list(sources.values()), allow_unused=True), strict=True)
    yield record(f"{name}/gradient", ((f"{key}.grad", value) for key, value in pairs if value is not None))


def layer_records(name: str, layer: Layer, inputs: Named) -> Iterator[Record]:
    module = layer.module
    torch.manual_seed(zlib.crc32(name.encode()))  # so that a new case changes no other
    for weight in module.state_dict().values():
        if weight.is_floating_point():
            weight.copy_(torch.rand_like(weight) + 0.1 if weight.dim() == 1 else torch.randn_like(weight))
    yield record(f"{name}/weight", module.state_dict().items())
    yield from case_records(name, module(*layer.arguments), inputs | dict(module.named_parameters()))
    yield record(f"{name}/buffer", module.named_buffers())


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


def adamw_in_groups(parameters: Iterable[Tensor]) -> torch.optim.AdamW:
    first_weight, first_bias, last_weight, last_bias = parameters
    groups: list[dict[str, Any]] = [
        {"params": [first_weight], "factor": 0.1},
        {"params": [first_bias], "factor": 0.1, "weight_decay": 0},
        {"params": [last_weight], "factor": 2, "weight_decay": 0.5},
        {"params": [last_bias], "weight_decay": 0},
    ]
    return torch.optim.AdamW(groups, weight_decay=0.1)


OPTIMIZERS: dict[str, Callable[[Iterable[Tensor]], Any]] = {
    "sgd": torch.optim.SGD,
    "momentum": lambda w: torch.optim.SGD(w, momentum=0.9, weight_decay=0.1),
    "nesterov": lambda w: torch.optim.SGD(w, momentum=0.9, nesterov=True),
    "adam": lambda w: torch.optim.Adam(w, betas=(0.0, 0.9), eps=1e-3, weight_decay=0.1),
    "adamw": lambda w: torch.optim.AdamW(w, weight_decay=0.1),
    "lamb": Lamb,
    "clipped": torch.optim.SGD,
    "accumulated": torch.optim.Adam,
    "groups": adamw_in_groups,
    "accumulated_groups": adamw_in_groups,
}


def training_records() -> Iterator[Record]:
    """Six batches, with the learning rate 0.1 / (1 + step)."""
    model = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    lines = [
        line.split(": ") for line in TRAINING_INPUTS.read_text().splitlines() if not line.startswith("#")
    ]
    first = {name: parse_tensor(text) for name, text in lines}
    batches, labels = first.pop("batches"), first.pop("labels")
    yield record("training", [("batches", batches), ("labels", labels)])
    yield record("training/first", first.items())
    for name, make in OPTIMIZERS.items():
        model.load_state_dict(first)
        optimizer = make(model.parameters())
        period = 3 if name.startswith("accumulated") else 1
        for step in range(6):
            loss: Any = F.cross_entropy(model(batches[step]), labels[step]) / period
            loss.backward()
            if (step + 1) % period:
                continue
            if name == "clipped":
                nn.utils.clip_grad_norm_(model.parameters(), 0.3)
            for group in optimizer.param_groups:
                group["lr"] = group.get("factor", 1) * 0.1 / (1 + step)
            optimizer.step()
            model.zero_grad()
        yield record(f"training/{name}", model.state_dict().items())


def records() -> Iterator[Record]:
    inputs = draw_inputs()
    yield record("input", inputs.items())
    for name, text in re.findall(r'^CASE\((\w+), "(.*?)",', CASES.read_text(), re.MULTILINE):
        case = eval(f"({text})", {"torch": torch, "nn": nn, "F": F, "Layer": Layer, **inputs})
        yield from (layer_records if isinstance(case, Layer) else case_records)(name, case, inputs)
    yield from training_records()
