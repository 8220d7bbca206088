"""Functions and their state objects."""

from __future__ import annotations

import html
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracejit import _native
from tracejit.arrays import as_argument, as_result, named_arrays
from tracejit.errors import ArgumentError

if TYPE_CHECKING:
    from tracejit._native import _Tensor

FilePath: TypeAlias = str | os.PathLike[str]
Device: TypeAlias = Literal["cpu", "cuda", "reference"]
Names: TypeAlias = str | Iterable[str]
Listing: TypeAlias = Literal["graph", "kernels", "llvm", "assembly", "cuda", "ptx"]
# Each is an array, or a Port that gives only a dtype and a shape.
Examples: TypeAlias = Sequence[object] | Mapping[str, object]

_T = TypeVar("_T")
_DEVICES = {"cpu": 1, "cuda": 2, "reference": 3}
_LISTINGS = {"graph": 1, "kernels": 2, "llvm": 3, "assembly": 4, "cuda": 5, "ptx": 6}
_STATISTICS = {"graphs": 1, "kernels": 2, "kernels_compiled": 3, "uncompiled_ops": 4, "launches": 5}


@dataclass(frozen=True)
class Port:
    """An input or an output. A dynamic axis has its name in place of an extent."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    written: bool = False  # an input that a call writes to


def _choose(what: str, choices: Mapping[str, _T], name: str) -> _T:
    if name not in choices:
        raise ArgumentError(f"there is no {what} {name!r}; there are {', '.join(choices)}")
    return choices[name]


def _example(name: str | None, value: object) -> _Tensor:
    if not isinstance(value, Port):
        return name, as_argument(value)
    # A dynamic axis needs some extent, and one of 1 would be taken to broadcast.
    extents = tuple(2 if isinstance(extent, str) else extent for extent in value.shape)
    axis_names = tuple(extent if isinstance(extent, str) else None for extent in value.shape)
    return name or value.name or None, value.dtype, extents, axis_names


def _examples(examples: Examples) -> list[_Tensor]:
    if isinstance(examples, Mapping):
        return [_example(name, value) for name, value in examples.items()]
    if not isinstance(examples, (list, tuple)):
        raise ArgumentError("examples are a list, a tuple or a dict, also if there is only one")
    return [_example(None, value) for value in examples]


def _joined(names: Names) -> str | None:
    return (names if isinstance(names, str) else ",".join(names)) or None


def _half_precision(dtype: str) -> str:
    return {"fp16": "float16", "bf16": "bfloat16"}.get(dtype, dtype)


def _results(outputs: list[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class Function:
    """A graph with its weights, compiled when first called. Any number of threads may call it at once."""

    def __init__(self, native: _native.Function) -> None:
        self._native = native
        self._inputs: tuple[Port, ...] | None = None

    def _ports(self, outputs: bool) -> tuple[Port, ...] | None:
        ports = self._native.ports(outputs)
        return None if ports is None else tuple(Port(*port) for port in ports)

    @property
    def inputs(self) -> tuple[Port, ...] | None:
        """None for a script or a TorchScript file that has seen no inputs yet."""
        if self._inputs is None:
            self._inputs = self._ports(False)
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...] | None:
        return self._ports(True)

    def _in_order(self, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
        if self.inputs is None:
            examples = _examples(positional) + _examples(named)
            self._native = self._native.reload(examples)
        names = [port.name for port in self.inputs or ()]
        for name in named:
            if name not in names:
                raise ArgumentError(f"there is no input {name!r}; there are {', '.join(names)}")
            if name in names[: len(positional)]:
                raise ArgumentError(f"input {name!r} is given by position and by name")
        if missing := [name for name in names[len(positional) :] if name not in named]:
            raise ArgumentError(f"these inputs are missing: {', '.join(missing)}")
        return [*positional, *(named[name] for name in names[len(positional) :])]

    def _arguments(self, positional: Sequence[object], named: Mapping[str, object]) -> list[object]:
        values = self._in_order(positional, named) if named else positional
        ports = self.inputs
        if ports is None or len(ports) != len(values):
            return [as_argument(value) for value in values]
        return [as_argument(value, port.dtype) for value, port in zip(values, ports, strict=True)]

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        """Gives a NumPy array, or a tuple of them. With inputs on the GPU, outputs are an `Array` there."""
        return _results(self._native.run(self._arguments(inputs, named), as_result))

    def __repr__(self) -> str:
        def listed(ports: Iterable[Port] | None) -> str:
            if ports is None:
                return "..."
            return ", ".join(f"{p.name}: {p.dtype}[{', '.join(map(str, p.shape))}]" for p in ports)

        return f"<tracejit.Function ({listed(self.inputs)}) -> ({listed(self.outputs)})>"

    # Other functions. Each leaves this one as it is.

    def method(self, name: str) -> Function:
        """Another method of the same file, on the same weights."""
        return Function(self._native.method(name))

    def reload(self, inputs: Examples) -> Function:
        """The same file for these inputs, on the same weights and the state that calls have left."""
        return Function(self._native.reload(_examples(inputs)))

    def cut(self, *, outputs: Names = (), inputs: Names = (), copy: bool = False) -> Function:
        """The part between those values or modules' results. With `copy` it has weights of its own."""
        return Function(self._native.cut(_joined(outputs), _joined(inputs), copy))

    def compile(
        self,
        *,
        device: Device | None = None,
        exact: bool = False,
        live_weights: bool = False,
        general: bool = False,
        repeatable: bool = False,
    ) -> Function:
        """The same graph and weights, with the options of `tj_compile`."""
        number = _choose("device", _DEVICES, device) if device else 0
        return Function(self._native.compile(number, exact, live_weights, general, repeatable))

    def quantize(self, dtype: str, *, keep: Names = (), activations: bool = False) -> Function:
        """With its own weights, in fp16, bf16, int8 or int4. `keep` names modules or weights to leave out.

        With `activations`, what an int4 weight multiplies is rounded to int8.
        """
        return Function(self._native.quantize(_half_precision(dtype), _joined(keep), activations))

    def autocast(self, dtype: str) -> Function:
        """With its products in fp16 or bf16. It takes and gives the same dtypes."""
        return Function(self._native.autocast(_half_precision(dtype)))

    def gradient(
        self, *, of: str | None = None, seeds: bool = False, inputs: bool = True, parameters: bool = True
    ) -> Function:
        """Gives the outputs, and then NAME.grad for each float input and parameter.

        It differentiates the output `of`, or else the sum of all. With `seeds` it takes one more input for
        each, the gradient that flows back from it.
        """
        return Function(self._native.gradient(seeds, inputs, parameters, of))

    def carry(self, inputs_by_output: Mapping[str, str]) -> Function:
        """Without those ports: a state object feeds each input what the output was in its last call."""
        return Function(self._native.carry([name for pair in inputs_by_output.items() for name in pair]))

    def decoder(self, *, temperature: float = 0, top_k: int = 0, top_p: float = 1) -> Function:
        """A step of generation, from a function with Hugging Face's ports. A temperature of 0 is greedy."""
        return Function(self._native.decoder(temperature, top_k, top_p))

    def state(self, *, seed: int = 0, capacity: int = 0) -> State:
        """The state of one conversation or stream. `capacity` is the first room of a cache that grows."""
        return State(self, _native.State(self._native, seed, capacity))

    # Weights and files

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the parameters and the buffers."""
        return named_arrays(self._native.weights())

    def set_weights(self, weights: Mapping[str, object] | FilePath, *, allow_missing: bool = False) -> None:
        """From a file, or copies of arrays. It waits for running calls. A failure changes none."""
        if isinstance(weights, Mapping):
            self._native.set_weights(_examples(weights), False, allow_missing)
        else:
            self._native.load_weights(os.fsencode(weights), allow_missing)

    def metadata(self) -> dict[str, bytes]:
        """A copy of what travels with the model, such as ONNX's properties or an archive's extra files."""
        return dict(self._native.metadata())

    def set_metadata(self, key: str, value: str | bytes) -> None:
        self._native.set_metadata(key, value)

    def save(self, path: FilePath, *, opset: int | None = None) -> None:
        """As .tjm, .tjir or .onnx, or the weights alone as .safetensors."""
        if opset is not None and Path(path).suffix != ".onnx":
            raise ArgumentError(f"{path}: only an .onnx file has an opset")
        self._native.save(os.fsencode(path), opset or 0)

    def compile_ahead(
        self,
        path: FilePath,
        *,
        target: str | None = None,
        prefix: str | None = None,
        inputs: Examples | None = None,
    ) -> None:
        """Writes an object file, and beside it its header and its weights."""
        examples = None if inputs is None else _examples(inputs)
        self._native.compile_ahead(os.fsencode(path), target, prefix, examples)

    # Looking inside

    def inspect(self, names: Names, /, *inputs: object, **named: object) -> dict[str, NDArray[Any]]:
        """Interprets a call, and gives the values or the modules' results with these names."""
        examples: list[_Tensor] = [(None, argument) for argument in self._arguments(inputs, named)]
        wanted = [names] if isinstance(names, str) else list(names)
        return named_arrays(self._native.inspect(wanted, examples))

    def summary(self, inputs: Examples | None = None) -> str:
        """Tables of its ports, weights and ops."""
        return self._native.summary(None if inputs is None else _examples(inputs))

    def listing(self, kind: Listing = "graph") -> str:
        return self._native.listing(_choose("listing", _LISTINGS, kind))

    def statistics(self) -> dict[str, int]:
        return {name: self._native.statistic(number) for name, number in _STATISTICS.items()}

    def view(self, path: FilePath) -> None:
        """Draws the graph, as one .html page or as .dot."""
        self._native.view(os.fsencode(path))

    def _repr_html_(self) -> str | None:
        """A notebook shows the page, in a frame that keeps its script and its style to itself."""
        if self.inputs is None:
            return None
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.html")
            self.view(path)
            page = html.escape(path.read_text(encoding="utf-8", errors="replace"))
        style = "width: 100%; height: 600px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


class State:
    """What the calls of one conversation or stream change. Many run at once, each on one thread at a time."""

    def __init__(self, function: Function, native: _native.State) -> None:
        self.function = function
        self._native = native

    def __call__(self, /, *inputs: object, **named: object) -> Any:
        return _results(self._native.run(self.function._arguments(inputs, named), as_result))

    def generate(self, prompt: object, count: int) -> Iterator[NDArray[np.int64]]:
        """Feeds a decoder the prompt, [batch, length], and then its own tokens. Yields `count` of [batch]."""
        for _ in range(count):
            prompt = self(prompt)[0]
            yield np.array(prompt)[:, 0]

    @property
    def length(self) -> int:
        """Of its longest growing cache."""
        return self._native.length()

    def copy(self) -> State:
        """Another that goes on from the same point."""
        return State(self.function, self._native.copy())

    def reset(self) -> None:
        self._native.reset()

    def seed(self, seed: int) -> None:
        self._native.seed(seed)


def load(
    model: FilePath | bytes | bytearray | memoryview,
    *,
    threads: int | None = None,
    device: Device = "cpu",
    gpu: int = 0,
    inputs: Examples | None = None,
    method: str | None = None,
    seed: int = 0,
    cache_folder: FilePath | None = None,
) -> Function:
    """A model file of any format, by its path or as its content.

    `inputs` fix shapes that the file leaves dynamic, or are examples for a file that states none.
    """
    if threads is not None and threads < 1:
        raise ArgumentError(f"threads is {threads}, and must be at least 1")
    context = _native.Context(
        device=_choose("device", _DEVICES, device),
        threads=threads or 0,
        gpu=gpu,
        seed=seed,
        cache_folder=None if cache_folder is None else os.fspath(cache_folder),
    )
    examples = None if inputs is None else _examples(inputs)
    if isinstance(model, (bytes, bytearray, memoryview)):
        return Function(context.load(b"", model, examples, method))
    return Function(context.load(os.fsencode(Path(model)), b"", examples, method))
