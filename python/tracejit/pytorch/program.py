"""An FX graph as a function of the library, and how its arguments and results map to that function's ports.

The library's arrays are dense and share no memory. So a tensor whose axes lie in another order crosses with
them permuted, and a result that is a view of an input or of another result is made again from that.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from tracejit import _native
from tracejit.errors import ArgumentError, Error, InternalError, UnsupportedError
from tracejit.pytorch.decompositions import has_decomposition
from tracejit.pytorch.recorder import SYMBOLIC, Interpreter, Line, Recorder, storage_of

if TYPE_CHECKING:
    from tracejit._native import _Tensor

_SCRIPT_NAME = "forward"
_NUMBERS = {
    torch.SymInt: ("int", "int64"),
    torch.SymFloat: ("float", "float64"),
    torch.SymBool: ("bool", "bool"),
}

Order = tuple[int, ...]


@dataclass(frozen=True)
class Constant:
    value: object


@dataclass(frozen=True)
class Number:
    output: int


@dataclass(frozen=True)
class Output:
    output: int
    inverse_order: Order | None
    is_empty: bool = False  # and so perhaps meant for `out=`, which needs storage that can be resized


@dataclass(frozen=True)
class Argument:
    index: int


@dataclass(frozen=True)
class View:
    base: Output | Argument
    shape: tuple[Constant | Number, ...]
    strides: tuple[Constant | Number, ...]
    offset: Constant | Number  # from the base's
    is_detached: bool


Result = Constant | Number | Output | Argument | View


@dataclass
class Program:
    """Input `aN` of the function is argument N, and its outputs are `y0`, `y1` and so on."""

    function: _native.Function
    lines: list[Line]
    captured: list[Tensor]  # they follow the graph's own arguments
    orders: dict[int, Order]  # by argument, for those that are not contiguous
    results: list[Result]
    output_count: int
    reaches: dict[
        int, int
    ]  # for each differentiable output: the arguments that its gradient reaches, as bits
    wanted: list[int]  # arguments that a gradient reaches
    draws_numbers: bool
    grad_mode: bool | None  # if the graph leaves it changed
    written: list[int] = field(default_factory=list)  # arguments that a call writes to in place
    # Arguments whose new values are outputs instead, and whether autograd is to see the write.
    copied_back: dict[int, tuple[Output, bool]] = field(default_factory=dict)


def inverse(order: Order) -> Order:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def _hint(size: Any) -> int:
    """An extent that depends on data has none, and is taken to be long."""
    if isinstance(size, int):
        return size
    return (
        size.node.expr.xreplace({s: 64 for s in size.node.expr.free_symbols})
        if size.node.hint is None
        else size.node.hint
    )


def _memory_order(tensor: Tensor) -> Order | None:
    """Outermost first. Axes of one element, or that are broadcast, keep their places."""
    strides = [int(_hint(stride)) for stride in tensor.stride()]
    moved = [axis for axis, extent in enumerate(tensor.shape) if _hint(extent) > 1 and strides[axis]]
    order = list(range(tensor.dim()))
    for place, axis in zip(moved, sorted(moved, key=lambda axis: -strides[axis]), strict=True):
        order[place] = axis
    return None if order == sorted(order) else tuple(order)


def _is_dense(tensor: Tensor) -> bool:
    step = 1
    for axis in reversed(_memory_order(tensor) or range(tensor.dim())):
        if _hint(tensor.shape[axis]) > 1 and _hint(tensor.stride(axis)) != step:
            return False
        step *= _hint(tensor.shape[axis])
    return True


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _check_input(tensor: Tensor) -> None:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_quantized:
        kind = "quantized" if tensor.is_quantized else f"{tensor.layout}, on {tensor.device}"
        raise UnsupportedError(f"the back end takes strided tensors on the CPU, and an input is {kind}")
    if tensor.is_conj() or tensor.is_neg():
        raise UnsupportedError("an input is lazily conjugated or negated: call resolve_conj and resolve_neg")


def _placeholder(name: str, value: Any) -> _Tensor:
    if not isinstance(value, Tensor):
        return name, _NUMBERS[type(value)][1], (), ()
    shape = [value.shape[axis] for axis in _memory_order(value) or range(value.dim())]
    expressions = [size.node.expr if isinstance(size, torch.SymInt) else None for size in shape]
    axis_names = tuple(
        None if expr is None or expr.is_number else str(expr) if expr.is_Symbol else f"{name}_{axis}"
        for axis, expr in enumerate(expressions)
    )
    return name, _dtype_name(value), tuple(int(_hint(size)) for size in shape), axis_names


class _Results:
    """Chooses the function's outputs, and how each result of the graph follows from them."""

    def __init__(self, recorder: Recorder, values: Sequence[Any]) -> None:
        self.recorder = recorder
        self.texts: list[str] = []
        self.tensors: list[Tensor | None] = []
        self.reaches: dict[int, int] = {}
        self._known: dict[int, Output] = {}
        distinct = {id(value): value for value in values if isinstance(value, Tensor)}
        self._sharing = Counter(map(storage_of, distinct.values()))

    def number(self, value: Any) -> Constant | Number:
        if not isinstance(value, SYMBOLIC):
            return Constant(value)
        self.texts.append(self.recorder.text(value))
        self.tensors.append(None)
        return Number(len(self.texts) - 1)

    def output(self, tensor: Tensor, is_differentiable: bool) -> Output:
        order = _memory_order(tensor)
        if id(tensor) not in self._known:
            self._known[id(tensor)] = Output(
                len(self.texts), order and inverse(order), _hint(tensor.numel()) == 0
            )
            self.texts.append(self.recorder.text(tensor) + (f".permute({list(order)})" if order else ""))
            self.tensors.append(tensor)
        output = self._known[id(tensor)]
        if is_differentiable and self.recorder.reach(tensor):
            self.reaches[output.output] = self.recorder.reach(tensor)
        return output

    def result(self, value: Any, is_differentiable: bool) -> Result:
        if not isinstance(value, Tensor):
            return self.number(value)
        is_differentiable &= bool(self.recorder.reach(value))
        for index, argument in enumerate(self.recorder.inputs):
            if argument is value:
                return Argument(index)
        root = self.recorder.roots.get(storage_of(value), value)
        base: Output | Argument | None = next(
            (Argument(index) for index, argument in enumerate(self.recorder.inputs) if argument is root), None
        )
        is_broadcast = any(
            _hint(n) > 1 and not _hint(step) for n, step in zip(value.shape, value.stride(), strict=True)
        )
        if base is None and (root is value or (self._sharing[storage_of(value)] == 1 and not is_broadcast)):
            return self.output(value, is_differentiable)
        if value.dtype != root.dtype or value.is_conj() or value.is_neg():
            raise UnsupportedError(
                "a result is a view of an input or of another result as another dtype: clone it"
            )
        return View(
            base or self.output(root, is_differentiable),
            tuple(map(self.number, value.shape)),
            tuple(map(self.number, value.stride())),
            self.number(value.storage_offset() - root.storage_offset()),
            not is_differentiable,
        )


def _record(
    graph: GraphModule, examples: Sequence[Any], decomposed: set[OpOverload], training: bool
) -> tuple[Recorder, Sequence[Any], bool | None]:
    mode = detect_fake_mode(examples) or FakeTensorMode(shape_env=ShapeEnv())
    recorder = Recorder(mode, decomposed, training)
    fakes = [
        mode.from_tensor(x) if isinstance(x, Tensor) and not mode.is_our_fake(x) else x for x in examples
    ]
    for fake in fakes:
        if isinstance(fake, Tensor):
            _check_input(fake)
        recorder.add_input(fake, training and isinstance(fake, Tensor) and fake.requires_grad)
    grad_mode = torch.is_grad_enabled()
    unbacked = mode.shape_env.ignore_fresh_unbacked_symbols() if mode.shape_env else nullcontext()
    # Autocast would keep the fake casts of weights.
    torch.clear_autocast_cache()
    try:
        with (
            torch.set_grad_enabled(grad_mode),
            unbacked,
            mode,
            enable_python_dispatcher(),
            torch._C._AutoDispatchBelowAutograd(),
            recorder,
        ):
            values = Interpreter(graph, recorder).run(*fakes)
            return recorder, values, None if torch.is_grad_enabled() == grad_mode else not grad_mode
    finally:
        torch.clear_autocast_cache()


def _script(recorder: Recorder, results: _Results, cloned: Sequence[int]) -> tuple[list[Line], list[_Tensor]]:
    """Takes only the inputs that it uses."""
    outputs = (
        f'"y{n}": {text}' + (".detach()" if tensor is not None and n not in results.reaches else "")
        for n, (text, tensor) in enumerate(zip(results.texts, results.tensors, strict=True))
    )
    # A function needs some output.
    ending = Line(f"return {{{', '.join(outputs)}}}" if results.texts else "return 0")
    body = [*recorder.lines, ending]
    used = sorted({int(number) for line in body for number in re.findall(r"\bx(\d+)\b", line.text)})
    used = [number for number in used if number < len(recorder.inputs)]
    parameters, opening = [], []
    for number in used:
        value = recorder.inputs[number]
        order = _memory_order(value) if isinstance(value, Tensor) else None
        parameters.append(
            f"a{number}" + ("" if isinstance(value, Tensor) else f": {_NUMBERS[type(value)][0]}")
        )
        steps = ".clone()" * (number in cloned) + (f".permute({list(inverse(order))})" if order else "")
        opening.append(Line(f"x{number} = a{number}{steps}"))
    lines = [replace(line, text="    " + line.text) for line in opening + body]
    heading = Line(f"def {_SCRIPT_NAME}({', '.join(parameters)}):")
    return [heading, *lines], [_placeholder(f"a{number}", recorder.inputs[number]) for number in used]


def locate(error: Error, lines: Sequence[Line]) -> tuple[Error, OpOverload | None]:
    """The error with the op, the layer and the line of the user's code in place of the script's line."""
    found = re.search(rf"\b{_SCRIPT_NAME}:(\d+)(?::\d+)?: (.*)", str(error))
    if not found or not 0 < int(found[1]) <= len(lines):
        return error, None
    line = lines[int(found[1]) - 1]
    place = f"{line.op or line.text.strip()}" + (f" in {line.layer}" if line.layer else "")
    return type(error)(f"{place}: {found[2]}\n{line.stack_trace or ''}".strip()), line.op


class _Refused(Exception):
    def __init__(self, error: Error, op: OpOverload | None) -> None:
        self.error, self.op = error, op


def _trace(
    context: _native.Context, recorder: Recorder, results: _Results, cloned: Sequence[int]
) -> tuple[_native.Function, list[Line]]:
    lines, inputs = _script(recorder, results, cloned)
    try:
        return context.trace_script(_SCRIPT_NAME, "".join(f"{line.text}\n" for line in lines), inputs), lines
    except (UnsupportedError, ArgumentError) as error:
        raise _Refused(*locate(error, lines)) from None


def _check_outputs(function: _native.Function, results: _Results) -> None:
    for (_, dtype, shape, _), tensor in zip(function.ports(True) or (), results.tensors, strict=False):
        if tensor is None:
            continue
        expected = [tensor.shape[axis] for axis in _memory_order(tensor) or range(tensor.dim())]
        differs = len(shape) != len(expected) or any(
            isinstance(ours, int) and isinstance(theirs, int) and ours != theirs
            for ours, theirs in zip(shape, expected, strict=True)
        )
        if differs or dtype != _dtype_name(tensor):
            raise InternalError(f"a result is {dtype}{list(shape)}, but {tensor.dtype}{expected} in PyTorch")


def _wants_gradient(node: object) -> bool:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return getattr(value, "requires_grad", True)


def _translate(
    context: _native.Context,
    graph: GraphModule,
    examples: Sequence[Any],
    decomposed: set[OpOverload],
    training: bool,
) -> Program:
    recorder, values, grad_mode = _record(graph, examples, decomposed, training)
    results = _Results(recorder, values)
    nodes = graph.graph.output_node().args[0]
    plans = [results.result(value, _wants_gradient(node)) for value, node in zip(values, nodes, strict=True)]
    function, lines = _trace(context, recorder, results, ())

    written, copied_back = [], {}
    for index in (int(name[1:]) for name, _, _, is_written in function.ports(False) or () if is_written):
        tensor = recorder.inputs[index]
        is_tracked = bool(recorder.written_reach.get(storage_of(tensor)))
        if _is_dense(tensor) and not is_tracked:
            written.append(index)
        else:
            copied_back[index] = (results.output(tensor, is_tracked), is_tracked)
    if copied_back:
        function, lines = _trace(context, recorder, results, list(copied_back))
    _check_outputs(function, results)

    orders = {n: _memory_order(value) for n, value in enumerate(recorder.inputs) if isinstance(value, Tensor)}
    return Program(
        function,
        lines,
        recorder.captured,
        {index: order for index, order in orders.items() if order},
        plans,
        len(results.texts),
        results.reaches,
        [
            index
            for index in range(len(recorder.inputs))
            if any(r >> index & 1 for r in results.reaches.values())
        ],
        recorder.draws_numbers,
        grad_mode,
        written,
        copied_back,
    )


def translate(
    context: _native.Context, graph: GraphModule, examples: Sequence[Any], training: bool
) -> Program:
    """An op that the library refuses is tried again in PyTorch's decomposition of it, if there is one."""
    decomposed: set[OpOverload] = set()
    first: Error | None = None
    while True:
        try:
            return _translate(context, graph, examples, decomposed, training)
        except _Refused as refused:
            if refused.op is None or refused.op in decomposed or not has_decomposition(refused.op):
                raise refused.error from first
            decomposed.add(refused.op)
            first = refused.error
