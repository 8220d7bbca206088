"""The back end of torch.compile, which PyTorch finds through the package's entry point."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import HigherOrderOperator
from torch.fx import GraphModule
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from tracejit import _native
from tracejit.errors import ArgumentError, UnsupportedError
from tracejit.pytorch.guards import guard_backward, refuse_tangents
from tracejit.pytorch.packing import Packing
from tracejit.pytorch.plan import Plan, TrainingPlan, picker, port_names
from tracejit.pytorch.program import Argument, Constant, Number, Output, Program, Result, translate
from tracejit.pytorch.recorder import storage_of


def _value(result: Result, arguments: Sequence[Any], outputs: Sequence[Tensor]) -> Any:
    if isinstance(result, Output):
        output = outputs[result.output].clone() if result.is_empty else outputs[result.output]
        return output.permute(result.inverse_order) if result.inverse_order else output
    if isinstance(result, Argument):
        return arguments[result.index]
    if isinstance(result, Constant):
        return result.value
    if isinstance(result, Number):
        return outputs[result.output].item()
    base = _value(result.base, arguments, outputs)
    return (base.detach() if result.is_detached else base).as_strided(
        [_value(extent, arguments, outputs) for extent in result.shape],
        [_value(stride, arguments, outputs) for stride in result.strides],
        base.storage_offset() + _value(result.offset, arguments, outputs),
    )


class CompiledGraph:
    def __init__(self, program: Program, parameters: Sequence[int]) -> None:
        self.program = program
        ports = {
            name: shape for name, _, shape, written in program.function.ports(False) or () if not written
        }
        self._parameters = [
            index
            for index in parameters
            if index not in program.copied_back
            and all(isinstance(extent, int) for extent in ports.get(f"a{index}", ["unused"]))
        ]
        self._pick_parameters = picker(self._parameters)
        self._pick_written = picker(program.written)
        # By the parameters' identities, since Dynamo gives all modules of a class the same graph.
        self._packings: dict[tuple[int, ...], tuple[Packing, list[weakref.ref[Tensor]]]] = {}
        plain = [Output(number, None) for number in range(program.output_count)]
        self._gives_outputs_as_they_are = bool(plain) and program.results == plain

    @functools.cached_property
    def _read_by_backward(self) -> set[str]:
        return set(
            port_names(self.program.function.split_gradient([f"a{n}" for n in self.program.wanted])[1])
        )

    def _packing(self, parameters: Sequence[Tensor]) -> Packing:
        key, packings = tuple(map(id, parameters)), self._packings
        if known := packings.get(key):
            return known[0]
        packing = Packing(self._parameters, self.program.wanted)
        packings[key] = packing, [weakref.ref(x, lambda _: packings.pop(key, None)) for x in parameters]
        return packing

    def _new_plan(self, bound: list[int], arguments: Sequence[Any]) -> Plan:
        written = set(map(storage_of, self._pick_written(arguments)))
        bound = [index for index in bound if storage_of(arguments[index]) not in written]
        if self.program.wanted:
            return TrainingPlan(self.program, bound, arguments, self._read_by_backward)
        return Plan(self.program, bound, arguments)

    def _refuse_shared_memory(self, arguments: Sequence[Any]) -> None:
        """Dynamo has no guard on which inputs share memory, and the library sees only copies of these."""
        storages = [storage_of(x) if isinstance(x, Tensor) else None for x in arguments]
        if any(storages.count(storages[index]) > 1 for index in self.program.copied_back):
            raise UnsupportedError("the graph writes to an input that shares memory with another: clone one")

    def _call(self, arguments: Sequence[Any]) -> Sequence[Any]:
        program = self.program
        if program.copied_back:
            self._refuse_shared_memory(arguments)
        for tensor in self._pick_written(arguments):
            tensor.data_ptr()  # asks to write, which a watch or a copy-on-write clone has to hear of
        outputs = self._packing(self._pick_parameters(arguments)).plan(arguments, self._new_plan)(arguments)
        if program.written:
            torch.autograd.graph.increment_version(self._pick_written(arguments))
        for index, (output, is_tracked) in program.copied_back.items():
            with torch.set_grad_enabled(is_tracked):
                arguments[index].copy_(_value(output, arguments, outputs))
        if self._gives_outputs_as_they_are:
            return outputs
        return [_value(result, arguments, outputs) for result in program.results]

    def __call__(self, *arguments: Any) -> Sequence[Any]:
        program = self.program
        refuse_tangents(arguments)
        if program.captured:
            arguments += tuple(program.captured)
        if program.wanted and not torch.is_grad_enabled():
            with torch.enable_grad():  # as the graph itself does
                results = self._call(arguments)
        else:
            results = self._call(arguments)
        if program.grad_mode is not None:
            torch.set_grad_enabled(program.grad_mode)
        return results


def _is_parameter(node: torch.fx.Node, example: object) -> bool:
    """Dynamo marks the parameters and buffers of modules."""
    is_static = node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type")
    return isinstance(example, torch.nn.Parameter) or (isinstance(example, Tensor) and bool(is_static))


def _compile(graph: GraphModule, examples: Sequence[Any], training: bool, exact: bool) -> CompiledGraph:
    context = _native.Context(
        threads=torch.get_num_threads(), openmp_library=torch._C.__file__, recycles_memory=True
    )
    program = translate(context, graph, examples, training)
    program.function = program.function.compile(0, exact, True, False, False)
    placeholders = graph.graph.find_nodes(op="placeholder")
    parameters = [
        n for n, pair in enumerate(zip(placeholders, examples, strict=True)) if _is_parameter(*pair)
    ]
    return CompiledGraph(program, [*parameters, *range(len(examples), len(examples) + len(program.captured))])


def _has_gradients_of_its_own(graph: GraphModule) -> bool:
    return any(
        isinstance(node.target, HigherOrderOperator)
        and node.target.name() in ("autograd_function_apply", "register_hook")
        for module in graph.modules()
        if isinstance(module, GraphModule)
        for node in module.graph.nodes
    )


def _compile_through_autograd(graph: GraphModule, examples: Sequence[Any], exact: bool) -> Callable[..., Any]:
    """PyTorch unwraps the tensors and differentiates, and the library runs both of its graphs."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    def compile_half(half: GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        with torch.no_grad():
            return make_boxed_func(_compile(half, inputs, False, exact))

    whole = aot_autograd(fw_compiler=compile_half, bw_compiler=compile_half)(graph, examples)

    def call(*arguments: Any) -> Sequence[Any]:
        results = whole(*arguments)
        guard_backward(results, arguments)
        return results

    return call


def compile_graph(
    graph: GraphModule,
    examples: Sequence[Any],
    *,
    mode: str | None = None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    """The one option is `exact`, as in `tj_compile`."""
    options = dict(options or {})
    exact = bool(options.pop("exact", False))
    if options or mode not in (None, "default"):
        raise ArgumentError(
            f"the back end has no modes, and its one option is exact, not {mode or list(options)}"
        )
    may_enable = any(node.target is torch._C._set_grad_enabled for node in graph.graph.nodes)
    tensors = [*filter(torch.is_tensor, examples), *graph.parameters()]
    training = (torch.is_grad_enabled() or may_enable) and any(tensor.requires_grad for tensor in tensors)
    if any(map(is_traceable_wrapper_subclass, tensors)) or (training and _has_gradients_of_its_own(graph)):
        return _compile_through_autograd(graph, examples, exact)
    return _compile(graph, examples, training, exact)
