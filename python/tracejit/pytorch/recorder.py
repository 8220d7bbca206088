"""Writes the ATen ops of an FX graph as script, by running the graph on fake tensors.

The ops are caught below autograd and autocast. So casts are explicit, and composite ops such as `linear` and
`layer_norm` are still whole, as in a program of torch.export. The text holds no name from the model.
"""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts, statically_known_true, sym_eq
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode_temporarily
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

from tracejit.errors import UnsupportedError
from tracejit.pytorch.decompositions import decomposition_of, is_over_lists

aten = torch.ops.aten
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


@dataclass(frozen=True)
class Line:
    text: str
    op: OpOverload | None = None
    layer: str | None = None
    stack_trace: str | None = None


def storage_of(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata


def _number(value: bool | int | float | complex) -> str:
    if isinstance(value, complex):
        return f"complex({_number(value.real)}, {_number(value.imag)})"
    if isinstance(value, float) and not math.isfinite(value):
        return "math.nan" if math.isnan(value) else "math.inf" if value > 0 else "-math.inf"
    # The least integer has no literal.
    return f"({value + 1} - 1)" if isinstance(value, int) and value == -(2**63) else repr(value)


class _Printer(PythonPrinter):
    def __init__(self, known: dict[Any, str]) -> None:
        super().__init__()
        self.known = known

    def _print(self, expr: Any, **options: Any) -> str:
        if expr in self.known:
            return self.known[expr]
        if expr.is_Symbol:
            raise UnsupportedError(f"the size {expr} follows from no input, as that of a stride does not")
        # Script's ** gives a float.
        if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
            return "(" + " * ".join([f"({self._print(expr.base)})"] * int(expr.exp)) + ")"
        return super()._print(expr, **options)


def _draws_numbers(op: OpOverload, arguments: dict[str, Any]) -> bool:
    """The tag is on dropout in eval mode too, where PyTorch's generator stays as it is."""
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    is_off = arguments.get("train") is False or arguments.get("training") is False
    return not is_off and arguments.get("dropout_p", 1) != 0


class Recorder(TorchDispatchMode):
    """Each tensor has a variable, and a set of the inputs that its gradient would reach, as bits."""

    def __init__(self, fake_mode: FakeTensorMode, decomposed: Collection[OpOverload], training: bool) -> None:
        super().__init__()
        self.fake_mode = fake_mode
        self.decomposed = decomposed
        self.training = training
        self.lines: list[Line] = []
        self.inputs: list[Any] = []
        self.captured: list[Tensor] = []  # real tensors that the graph holds; they follow its own inputs
        self.roots: dict[int, Tensor] = {}  # by storage: the tensor that it was made for
        self.written_reach: dict[int, int] = defaultdict(int)  # by storage
        self.draws_numbers = False
        self.node: Node | None = None
        self._variables: dict[int, tuple[str, Tensor, int]] = {}
        self._sizes: list[tuple[Any, str]] = []
        self._depth = self._count = 0

    # Variables

    def add_input(self, value: Any, wants_gradient: bool) -> None:
        number = len(self.inputs)
        self.inputs.append(value)
        if isinstance(value, Tensor):
            self._define(value, f"x{number}", wants_gradient << number)
        elif isinstance(value, SYMBOLIC):
            self._sizes.append((value, f"x{number}"))

    def capture(self, tensor: Tensor) -> Tensor:
        fake = self.fake_mode.from_tensor(tensor, static_shapes=True)
        if id(fake) not in self._variables:
            self.captured.append(tensor)
            self.add_input(fake, self.training and tensor.requires_grad)
        return fake

    def _new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _define(self, tensor: Tensor, name: str, reach: int) -> None:
        self._variables[id(tensor)] = (name, tensor, reach)
        self.roots.setdefault(storage_of(tensor), tensor)
        self._sizes += [
            (extent, f"{name}.size({axis})")
            for axis, extent in enumerate(tensor.shape)
            if isinstance(extent, torch.SymInt)
        ]

    def reach(self, tensor: Tensor) -> int:
        if id(tensor) not in self._variables:
            return 0
        return self._variables[id(tensor)][2] | self.written_reach.get(storage_of(tensor), 0)

    def _symbolic(self, value: Any) -> str:
        # Symbols are renamed and merged as the graph runs, so the table is made anew. An extent of an input
        # comes before an integer input of the same symbol, which then need not be passed.
        known: dict[Any, str] = {}
        for size, text in sorted(self._sizes, key=lambda item: not (item[1][0] == "x" and "." in item[1])):
            if size.node.expr.is_Symbol:
                known.setdefault(size.node.expr, text)
        return f"({_Printer(known).doprint(value.node.expr)})"

    def _constant(self, tensor: Tensor) -> str:
        real = tensor.constant if isinstance(tensor, FakeTensor) else tensor
        if real is None:
            raise UnsupportedError("the graph uses a tensor that is no input, and that no ATen op made")
        with unset_fake_temporarily():
            if real.dim() == 0:
                return f"torch.tensor({_number(real.item())}, dtype={real.dtype})"
            return self.text(self.capture(real.clone()))

    def text(self, value: Any) -> str:
        if isinstance(value, Tensor):
            return self._variables[id(value)][0] if id(value) in self._variables else self._constant(value)
        if isinstance(value, SYMBOLIC):
            return self._symbolic(value)
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(self.text, value))}]"
        if isinstance(value, (bool, int, float, complex)):
            return _number(value)
        if isinstance(value, str):
            return json.dumps(value.encode("ascii", "replace").decode())
        if isinstance(value, torch.device) and value.type == "cpu":
            return '"cpu"'
        if value is None or isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
            return str(value)
        raise UnsupportedError(f"an op's argument is {value!r}, which the back end does not take")

    def write(self, text: str, op: OpOverload | None = None) -> None:
        meta = self.node.meta if self.node else {}
        layers = [path for path, _ in meta.get("nn_module_stack", {}).values()] or [None]
        self.lines.append(Line("    " * self._depth + text, op, layers[-1], meta.get("stack_trace")))

    @contextmanager
    def block(self, heading: str) -> Iterator[None]:
        self.write(heading)
        self._depth += 1
        yield
        self._depth -= 1

    def declare_like(self, tensor: Tensor, reach: int) -> Tensor:
        """A new variable, for a value that crosses a branch or a loop."""
        fresh = self.unrecorded(torch.empty_like, tensor)
        self._define(fresh, self._new_name(), reach)
        return fresh

    def unrecorded(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with _pop_mode_temporarily():
            return function(*arguments)

    # Ops

    def _define_results(self, result: Any, name: str, reach: int) -> None:
        if isinstance(result, Tensor) and id(result) not in self._variables:
            self._define(result, name, reach if result.is_floating_point() or result.is_complex() else 0)
        elif isinstance(result, SYMBOLIC):
            self._sizes.append((result, name))
        elif isinstance(result, (list, tuple)):
            for index, item in enumerate(result):
                self._define_results(item, f"{name}[{index}]", reach)

    def _call_text(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> str:
        if op is aten.lift_fresh.default:
            return f"{self._constant(args[0])}.clone()"
        parts = [*map(self.text, args), *(f"{key}={self.text(value)}" for key, value in kwargs.items())]
        call = f"torch.ops.{op.namespace}.{op.overloadpacket.__name__}({', '.join(parts)})"
        # An input that is not dense arrives as a dense copy, of which `reshape` would give a view.
        has_copied = op.is_view and isinstance(result, Tensor) and storage_of(result) != storage_of(args[0])
        return f"{call}.clone()" if has_copied else call

    def _refuse_unknown_strides(self, op: OpOverload, args: Sequence[Any]) -> None:
        if not op.overloadpacket.__name__.startswith("as_strided"):
            return
        root = self.roots.get(storage_of(args[0]))
        is_input = any(root is value for value in self.inputs)
        if is_input and root is not None and not (root.is_contiguous() and root.storage_offset() == 0):
            raise UnsupportedError(f"{op} is not supported on an input that is part of a larger tensor")

    def _record(self, op: OpOverload, args: Sequence[Any], kwargs: dict[str, Any], result: Any) -> None:
        schema = op._schema.arguments
        named = {argument.name: argument.default_value for argument in schema}
        named |= dict(zip(named, args, strict=False)) | kwargs
        self.draws_numbers |= _draws_numbers(op, named)
        self._refuse_unknown_strides(op, args)
        name = self._new_name()
        statement = f"{name} = {self._call_text(op, args, kwargs, result)}"
        reach = 0
        if self.training and not torch.is_grad_enabled():
            with self.block("with torch.no_grad():"):
                self.write(statement, op)
        else:
            self.write(statement, op)
            for operand in tree_leaves((args, kwargs)) if op is not aten.detach.default else ():
                reach |= self.reach(operand) if isinstance(operand, Tensor) else 0
        for argument in schema:
            if argument.alias_info and argument.alias_info.is_write:
                for target in filter(torch.is_tensor, tree_leaves(named[argument.name])):
                    self.written_reach[storage_of(target)] |= reach
        if op is aten.lift_fresh.default:
            self._variables.pop(id(result), None)
        self._define_results(result, name, reach)

    def __torch_dispatch__(
        self, op: OpOverload, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if op in self.decomposed or is_over_lists(op):
            with self:
                return decomposition_of(op)(*args, **kwargs)
        if op is aten._assert_scalar.default:
            self.write(f"assert {self.text(args[0])}, {self.text(args[1])}", op)
            return None
        result = op(*args, **kwargs)
        if _has_other_default_dtype(result, (args, kwargs)):
            if any(argument.name == "dtype" and argument.kwarg_only for argument in op._schema.arguments):
                kwargs = kwargs | {"dtype": result.dtype}
            elif torch.Tag.pointwise in op.tags or op.overloadpacket is aten.where:
                with self:
                    args = _promoted(op, args, result.dtype)
        if not _only_asks(op, result):
            self._record(op, args, kwargs, result)
        return result


def _has_other_default_dtype(result: Any, operands: Any) -> bool:
    """Whether the op makes floats of its own, which in script would be float32 or complex64."""
    default = torch.get_default_dtype()
    if default == torch.float32 or not isinstance(result, Tensor) or result.dtype.to_real() != default:
        return False
    tensors = (x for x in tree_leaves(operands) if isinstance(x, Tensor))
    return not any(x.is_floating_point() or x.is_complex() for x in tensors)


def _promoted(op: OpOverload, args: Sequence[Any], dtype: torch.dtype) -> list[Any]:
    if op.overloadpacket is aten.where:
        return [
            args[0],
            *(x if isinstance(x, Tensor) else torch.scalar_tensor(x, dtype=dtype) for x in args[1:]),
        ]
    return [x.to(dtype) if isinstance(x, Tensor) else x for x in args]


def _only_asks(op: OpOverload, result: Any) -> bool:
    """Whether the op gives what is known already, such as a device or a size."""
    if op.namespace in ("prim", "profiler") or op.overloadpacket.__name__.startswith("sym_"):
        return True
    leaves = tree_leaves(result)
    return result is not None and bool(leaves) and not any(isinstance(x, (Tensor, *SYMBOLIC)) for x in leaves)


def _is_shaped_alike(first: Any, second: Any) -> bool:
    return (
        isinstance(first, Tensor)
        and isinstance(second, Tensor)
        and statically_known_true(sym_eq(first.shape, second.shape))
    )


class Interpreter(PropagateUnbackedSymInts):
    """Runs a graph under a recorder, and writes its control flow."""

    def __init__(self, module: GraphModule, recorder: Recorder) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.recorder = recorder

    def run_node(self, node: Node) -> Any:
        self.recorder.node = node
        return super().run_node(node)

    def get_attr(self, target: Any, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return self.recorder.unrecorded(self.recorder.capture, value) if isinstance(value, Tensor) else value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if not isinstance(target, HigherOrderOperator):
            return super().call_function(target, args, kwargs)
        name = target.name()
        if name == "cond":
            return self._cond(*args)
        if name == "while_loop":
            return self._while_loop(*args)
        if name in ("wrap", "tag_activation_checkpoint", "wrap_activation_checkpoint"):
            return self._inline(args[0], args[1:])
        if name == "invoke_subgraph":
            return self._inline(args[0], args[2:])
        if name == "autograd_function_apply" and not self.recorder.training:
            with torch.no_grad():
                return self._inline(args[0], args[2:])[0]
        if name == "register_hook" and not self.recorder.training:
            return args[0]
        raise UnsupportedError(f"torch.ops.higher_order.{name} is not supported")

    def _inline(self, module: GraphModule, operands: Sequence[Any]) -> Any:
        return Interpreter(module, self.recorder).run(*operands)

    def _reach_of_all(self) -> int:
        inputs = enumerate(self.recorder.inputs)
        return sum(self.recorder.reach(value) & 1 << n for n, value in inputs if isinstance(value, Tensor))

    def _assign(self, what: str, variables: Sequence[Tensor], values: Sequence[Any]) -> None:
        if not all(map(_is_shaped_alike, variables, values)):
            raise UnsupportedError(f"{what} is supported only for tensors whose shapes it does not change")
        if variables:
            targets = "".join(f"{self.recorder.text(variable)}, " for variable in variables)
            self.recorder.write(
                f"({targets}) = ({''.join(f'{self.recorder.text(v)}.clone(), ' for v in values)})"
            )

    def _declare(self, what: str, values: Sequence[Any]) -> tuple[Tensor, ...]:
        if not all(map(torch.is_tensor, values)):
            raise UnsupportedError(f"{what} is supported only for tensors")
        return tuple(self.recorder.declare_like(value, self._reach_of_all()) for value in values)

    def _cond(self, condition: Any, if_true: GraphModule, if_false: GraphModule, operands: Any) -> Any:
        with self.recorder.block(f"if bool({self.recorder.text(condition)}):"):
            values = self._inline(if_true, operands)
            results = self._declare("torch.cond", values)
            self._assign("torch.cond", results, values)
        with self.recorder.block("else:"):
            self._assign("torch.cond", results, self._inline(if_false, operands))
        return results

    def _while_loop(self, test: GraphModule, body: GraphModule, initial: Any, others: Any) -> Any:
        carried = self._declare("torch.while_loop", initial)
        self._assign("torch.while_loop", carried, initial)
        with self.recorder.block("while True:"):
            (going,) = tree_leaves(self._inline(test, (*carried, *others)))
            with self.recorder.block(f"if not bool({self.recorder.text(going)}):"):
                self.recorder.write("break")
            self._assign("torch.while_loop", carried, self._inline(body, (*carried, *others)))
        return carried
