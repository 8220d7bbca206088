"""Holds archives with complex tensors, packed sequences and dynamically quantized layers against PyTorch.

    python tests/interop/signal_and_sequence_models.py [NAME...]

Each model is saved in several forms, and the command runs it on inputs that it was not saved with.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.ao.nn import intrinsic
from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

COMMAND = Path(__file__).parents[2] / "build/tracejit"
TOLERANCE = 2e-5  # of an output's largest value; one step of a quantized input is hundreds of times that


class Rotary(nn.Module):
    turns: Tensor

    def __init__(self) -> None:
        super().__init__()
        angles = torch.outer(torch.arange(16.0), 100 ** -torch.linspace(0, 1, 4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, x: Tensor) -> Tensor:
        pairs = torch.view_as_complex(x.reshape(x.size(0), x.size(1), -1, 2))
        return torch.view_as_real(pairs * self.turns[: x.size(1)]).flatten(2)


class Spectral(nn.Module):
    """A layer of a Fourier neural operator."""

    def __init__(self) -> None:
        super().__init__()
        self.low, self.high = (nn.Parameter(torch.randn(3, 2, 2, 3, dtype=torch.cfloat)) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(x)
        kept = torch.zeros(x.size(0), 2, x.size(2), x.size(3) // 2 + 1, dtype=torch.cfloat)
        kept[:, :, :2, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :2, :3], self.low)
        kept[:, :, -2:, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, -2:, :3], self.high)
        return torch.fft.irfft2(kept, s=[x.size(2), x.size(3)])


class Propagator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.offset = 1 - 2j

    def forward(self, wave: Tensor) -> Tensor:
        phase = torch.exp(-0.5j * torch.fft.fftfreq(12) ** 2)
        return (
            torch.fft.ifft(torch.fft.fft(wave) * phase) * wave.conj() * complex(float(len(wave)), 2.0)
            + self.offset
        )


class Gate(nn.Module):
    def forward(self, sound: Tensor) -> Tensor:
        window = torch.hann_window(32)
        spectrum = torch.stft(sound, 32, 8, window=window, return_complex=True)
        return torch.istft(torch.polar(spectrum.abs().tanh(), spectrum.angle()), 32, 8, window=window)


class PackedLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        every, (h, c) = self.layers(pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False))
        return pad_packed_sequence(every, batch_first=True)[0], h, c


class PackedGru(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.GRU(5, 6, bidirectional=True)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        every, h = self.layers(pack_padded_sequence(x.transpose(0, 1), lengths, enforce_sorted=False))
        return pad_packed_sequence(every, padding_value=7.0, total_length=9)[0], h


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.gru = nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True), nn.GRU(12, 4)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.gru(self.lstm(x)[0])[0]
        return y


class Cells(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.gru = nn.LSTMCell(5, 5), nn.GRUCell(5, 5)
        self.tanh, self.relu = nn.RNNCell(5, 5), nn.RNNCell(5, 5, nonlinearity="relu")

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.lstm(x, (x, x))[0] + self.gru(x, x) + self.tanh(x, x) + self.relu(x, x)
        return y


def perceptron() -> nn.Module:
    return nn.Sequential(intrinsic.LinearReLU(nn.Linear(5, 40), nn.ReLU()), nn.Linear(40, 3, bias=False))


def quantized(make: Callable[[], nn.Module], dtype: torch.dtype = torch.qint8) -> Callable[[], nn.Module]:
    kinds = {intrinsic.LinearReLU, nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell}
    return lambda: quantize_dynamic(make(), kinds, dtype)


def sequences() -> tuple[Tensor, Tensor]:
    return torch.randn(4, 8, 5), torch.randint(1, 8, (4,))


@dataclass
class Case:
    make: Callable[[], nn.Module]
    draw: Callable[[], tuple[Tensor, ...]]
    forms: str = "scripted traced"


EVERY_FORM = "scripted traced exported core"
CASES = {
    "rotary": Case(Rotary, lambda: (torch.randn(2, 5, 8),), EVERY_FORM),
    "spectral": Case(Spectral, lambda: (torch.randn(2, 3, 6, 8),), EVERY_FORM),
    "propagator": Case(Propagator, lambda: (torch.randn(3, 12, dtype=torch.cfloat),), EVERY_FORM),
    "gate": Case(Gate, lambda: (torch.randn(2, 160),), "scripted traced exported"),
    "packed_lstm": Case(PackedLstm, sequences, "scripted"),
    "packed_gru": Case(PackedGru, sequences, "scripted"),
    "int8_linear": Case(quantized(perceptron), lambda: (torch.randn(2, 3, 5),)),
    "int8_faint": Case(
        quantized(lambda: nn.Sequential(nn.Linear(5, 3, False))), lambda: (torch.rand(4, 5) / 1e3,)
    ),
    "int8_channels": Case(
        lambda: quantize_dynamic(nn.Sequential(nn.Linear(5, 7)), {nn.Linear: per_channel_dynamic_qconfig}),
        lambda: (torch.randn(2, 5),),
    ),
    "int8_recurrent": Case(quantized(Recurrent), lambda: (torch.randn(3, 6, 5),)),
    "int8_packed_lstm": Case(quantized(PackedLstm), sequences, "scripted"),
    "int8_packed_gru": Case(quantized(PackedGru), sequences, "scripted"),
    "int8_cells": Case(quantized(Cells), lambda: (torch.randn(3, 5),), "scripted"),
    "fp16_linear": Case(quantized(perceptron, torch.float16), lambda: (torch.randn(2, 5),), "scripted"),
    "fp16_recurrent": Case(quantized(Recurrent, torch.float16), lambda: (torch.randn(3, 6, 5),), "scripted"),
}


def saved(model: nn.Module, example: tuple[Tensor, ...], form: str, folder: Path) -> Path:
    if form in ("scripted", "traced"):
        archive = (
            torch.jit.script(model)
            if form == "scripted"
            else torch.jit.trace(model, example, check_trace=False)
        )
        archive.save(folder / "model.pt")
        return folder / "model.pt"
    program = torch.export.export(model, example)
    torch.export.save(program.run_decompositions() if form == "core" else program, folder / "model.pt2")
    return folder / "model.pt2"


def differences(
    verb: str, archive: Path, inputs: tuple[Tensor, ...], expected: dict[str, Tensor]
) -> Iterator[str]:
    folder = archive.parent
    for index, x in enumerate(inputs):
        np.save(folder / f"{index}.npy", x.detach().numpy())
    given = [f"-i{folder}/{index}.npy" for index in range(len(inputs))]
    run = subprocess.run([COMMAND, verb, archive, *given, "-o", folder], capture_output=True, text=True)
    if run.returncode:
        yield run.stderr.strip() or f"exit status {run.returncode}"
        return
    for name, tensor in expected.items():
        ours, theirs = np.load(folder / f"{name}.npy"), tensor.detach().resolve_conj().numpy()
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            yield f"{name} is {ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
        elif not (error := np.abs(ours - theirs).max() / np.abs(theirs).max()) <= TOLERANCE:
            yield f"{name} is off by {error:.1e} of its largest value"


def faults(name: str, form: str, folder: Path) -> Iterator[str]:
    torch.manual_seed(0)
    case, has_gradient = CASES[name], not name.startswith(("int8", "fp16"))
    model = case.make().eval()
    archive, inputs = saved(model, case.draw(), form, folder), case.draw()
    results: Any = model(inputs[0].requires_grad_(has_gradient), *inputs[1:])
    outputs = [results] if isinstance(results, Tensor) else results
    yield from differences("run", archive, inputs, {f"output_{i}": y for i, y in enumerate(outputs)})
    if has_gradient:
        gradient = torch.autograd.grad(outputs, inputs[0], [torch.ones_like(y) for y in outputs])[0]
        yield from differences("grad", archive, inputs, {"input_0": gradient})


def main() -> int:
    warnings.simplefilter("ignore")
    failed = 0
    for name in sys.argv[1:] or CASES:
        for form in CASES[name].forms.split():
            with tempfile.TemporaryDirectory() as folder:
                fault = next(faults(name, form, Path(folder)), None)
            failed += fault is not None
            print(f"{name:18} {form:9} {fault or 'agrees'}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
