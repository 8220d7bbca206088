"""Writes the small PyTorch files in archives/, which the tests here read. Needs the pip package torch.

    python tests/script/make_archives.py

The weights are small whole numbers, so that the test's expected values can be worked out by hand.
"""

import io
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

FOLDER = Path(__file__).with_name("archives")


class Range(NamedTuple):
    low: float
    high: float


class Affine(nn.Module):
    """x @ [[1, 2], [3, 4]].T + [10, 20], and a method that clamps to [0, 5]."""

    def __init__(self) -> None:
        super().__init__()
        self.fc = nn.Linear(2, 2)
        self.fc.load_state_dict(
            {"weight": torch.tensor([[1.0, 2], [3, 4]]), "bias": torch.tensor([10.0, 20])}
        )
        self.limits = Range(0.0, 5.0)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.fc(x)
        return y

    @torch.jit.export
    def limit(self, x: Tensor) -> Tensor:
        return x.clamp(self.limits.low, self.limits.high)


Affine.__annotations__["limits"] = Range


class Views(nn.Module):
    """Five tensors over one storage of 0, 1, ..., 11."""

    def __init__(self) -> None:
        super().__init__()
        storage = torch.arange(12.0)
        self.turned = nn.Parameter(storage[:6].view(2, 3).t())
        self.tail = nn.Parameter(storage[9:])
        self.same_tail = self.tail
        self.spaced = nn.Buffer(storage[1::5])
        self.repeated = nn.Buffer(storage[4].expand(2))
        self.flags = nn.Buffer(torch.tensor([True, False]))

    def forward(self) -> list[Tensor]:
        return [self.turned, self.tail + self.same_tail, self.spaced, self.repeated, self.flags]


class Strided(nn.Module):
    """A convolution of ones whose weight is channels last, and buffers over one storage of zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2, 2, 1, 2).contiguous(memory_format=torch.channels_last))
        storage = torch.zeros(6)
        self.head = nn.Buffer(storage[:2])
        self.middle = nn.Buffer(storage[2:5])
        self.tail = nn.Buffer(storage[4:])

    def forward(self, x: Tensor) -> Tensor:
        y = torch.conv2d(x, self.weight)
        y.flatten().zero_()
        y.permute(0, 2, 3, 1).flatten().add_(10)
        return y

    @torch.jit.export
    def count(self, x: Tensor) -> Tensor:
        return self.head.add_(x.relu_())

    @torch.jit.export
    def clash(self, x: Tensor) -> Tensor:
        return self.tail.add_(x)


OUTSIDE = torch.ones(2)


class Literals(nn.Module):
    """Tracing makes one constant of the two literals, and another of OUTSIDE."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.tensor([0.0, 0.0]).add_(x) + torch.tensor([0.0, 0.0]).sub_(x) * 10

    def leak(self, x: Tensor) -> Tensor:
        return OUTSIDE.add_(x)


class Steps(nn.Module):
    """Gives the running sum of rows, and x halved until it is below 1, negated if its sum is below 0."""

    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(2))

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        self.total.add_(x.sum(0))
        (y,) = torch.while_loop(lambda y: y.abs().max() >= 1, lambda y: (y / 2,), (x,))
        return {"total": self.total * 1, "small": torch.cond(y.sum() < 0, torch.neg, torch.clone, (y,))}


class Mapped(nn.Module):
    """The dot product of each two rows."""

    def forward(self, x: Tensor) -> Tensor:
        products: Tensor = torch.vmap(torch.vmap(torch.dot, (None, 0)), (0, None))(x, x)
        return products


class Escaping(nn.Module):
    """The bias is made inside the map."""

    def forward(self, x: Tensor) -> Tensor:
        made: list[Tensor] = []

        def shifted(row: Tensor) -> Tensor:
            made.append(x[0] * 2)
            return row + 1

        return nn.functional.linear(torch.vmap(shifted)(x), x, made[0])


class Inverse(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.inverse()


class Few(nn.Module):
    """The positive elements, of which there may be three."""

    def forward(self, x: Tensor) -> Tensor:
        positive = x[x > 0]
        torch._check(positive.shape[0] <= 3)
        return positive


def unsupported(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.to_sparse(), x.to_mkldnn() + x.crow_indices()


# What PyTorch 1.6 wrote for a traced Affine: addmm for a linear layer, and every argument spelled out.
OLD_CODE = """\
class Affine(Module):
  __parameters__ = []
  training : bool
  fc : __torch__.torch.nn.modules.linear.Linear
  def forward(self: __torch__.Affine,
    input: Tensor) -> Tensor:
    _0 = torch.slice(input, 0, 0, 9223372036854775807, 1)
    _1 = torch.to(_0, dtype=6, layout=0, device=torch.device("cuda:0"), pin_memory=False, \
non_blocking=False, copy=False, memory_format=None)
    _2 = torch.addmm(self.fc.bias, _1, torch.t(self.fc.weight), beta=1, alpha=1)
    return torch.add(_2, torch.to(_2, 6, False, False, None), alpha=0)
"""


def save(
    name: str, write: Callable[[io.BytesIO], object], edit: Callable[[str, bytes], bytes] | None = None
) -> None:
    """Leaves out the debugging records, which hold the paths of the machine that ran this."""
    buffer = io.BytesIO()
    write(buffer)
    if not zipfile.is_zipfile(buffer):
        (FOLDER / name).write_bytes(buffer.getvalue())
        return
    with zipfile.ZipFile(buffer) as source, zipfile.ZipFile(FOLDER / name, "w") as target:
        for entry in source.infolist():
            if not entry.filename.endswith(("debug_pkl", "serialization_id")):
                data = source.read(entry)
                kept = zipfile.ZipInfo(entry.filename)
                target.writestr(kept, edit(entry.filename, data) if edit else data, entry.compress_type)


def as_old_on_cuda(name: str, data: bytes) -> bytes:
    if name.endswith("code/__torch__.py"):
        return OLD_CODE.encode()
    return data.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0") if name.endswith("data.pkl") else data


def without_folders(name: str, data: bytes) -> bytes:
    """An exported program's tracebacks name the machine's folders, and nothing reads its sample inputs."""
    if "sample_inputs" in name:
        return b""
    return re.sub(rb'File \\"[^"]*/', rb'File \\"', data) if name.endswith(".json") else data


def save_exported(name: str, program: torch.export.ExportedProgram) -> None:
    extra = {"labels.txt": "cat\ndog\n"}
    save(name, lambda file: torch.export.save(program, file, extra_files=extra), without_folders)


def save_with_pickled_weights(name: str, entries: dict[str, str], weights: dict[str, Tensor]) -> None:
    """exported.pt2 as older releases laid it out. `entries` has the name for each of its parts."""
    pickled = io.BytesIO()
    torch.save(weights, pickled)
    with zipfile.ZipFile(FOLDER / "exported.pt2") as source, zipfile.ZipFile(FOLDER / name, "w") as target:
        parts = {entry.split("/", 1)[1]: source.read(entry) for entry in source.namelist()}
        for part, entry in entries.items():
            target.writestr(zipfile.ZipInfo(entry), (parts | {"weights": pickled.getvalue()})[part])


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    model, example = Affine().eval(), torch.ones(1, 2)
    traced, scripted = torch.jit.trace(model, example), torch.jit.script(model)
    save("old_cuda.pt", lambda file: torch.jit.save(traced, file), as_old_on_cuda)
    for name, module in {
        "traced.pt": traced,
        "scripted.pt": scripted,
        "frozen.pt": torch.jit.freeze(scripted),
        "views.pt": torch.jit.script(Views()),
        "strided.pt": torch.jit.script(Strided()),
        "literals.pt": torch.jit.trace_module(
            Literals(), {"forward": torch.zeros(2), "leak": torch.zeros(2)}, check_trace=False
        ),
        "unsupported.pt": torch.jit.script(unsupported),
    }.items():
        save(name, lambda file, module=module: torch.jit.save(module, file))  # type: ignore[misc]

    doubled = {name: 2 * weight for name, weight in model.state_dict().items()}
    save("state.pt", lambda file: torch.save(doubled, file))
    save(
        "checkpoint.pt", lambda file: torch.save({"epoch": 3, "state_dict": doubled}, file, pickle_protocol=4)
    )
    save("legacy.pt", lambda file: torch.save(doubled, file, _use_new_zipfile_serialization=False))
    save("pickled_model.pt", lambda file: torch.save(model.fc, file))
    extra = {"labels.txt": "cat\ndog\n", "bytes": b"\0\xff"}
    save("extra.pt", lambda file: torch.jit.save(traced, file, _extra_files=extra))
    axes = [{0: torch.export.Dim("batch", max=4)}]
    save_exported("exported.pt2", torch.export.export(model, (torch.ones(2, 2),), dynamic_shapes=axes))
    save_exported(
        "steps.pt2",
        torch.export.export(Steps(), (torch.ones(2, 2),), dynamic_shapes=axes).run_decompositions(),
    )
    program, labels = "models/model.json", "extra/labels.txt"
    flat = {
        program: "serialized_exported_program.json",
        "weights": "serialized_state_dict.pt",
        labels: "extra_files/labels.txt",
    }
    save_with_pickled_weights("exported_2.7.pt2", flat, model.state_dict())
    nested = {part: f"a/{part}" for part in (program, labels, "archive_format")} | {
        "weights": "a/data/weights/model.pt"
    }
    save_with_pickled_weights("exported_2.8.pt2", nested, model.state_dict())
    save_exported("few.pt2", torch.export.export(Few(), (torch.ones(2, 2),)))
    save_exported("mapped.pt2", torch.export.export(Mapped(), (torch.ones(3, 2),), dynamic_shapes=axes))
    save_exported("escaping.pt2", torch.export.export(Escaping(), (torch.ones(2, 2),)))
    save_exported("inverse.pt2", torch.export.export(Inverse(), (torch.eye(2),)).run_decompositions())


if __name__ == "__main__":
    main()
