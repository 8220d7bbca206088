"""ONNX's standard backend interface. The module itself is the backend, as `onnx.backend.test` expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import Backend, BackendRep, Device, DeviceType, namedtupledict

from tracejit.errors import BackendError, UnsupportedError
from tracejit.function import Function, load


class TracejitRep(BackendRep):
    def __init__(self, function: Function, output_names: list[str]) -> None:
        self.function = function
        self._outputs = namedtupledict("Outputs", output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list, a dict by name, or one array. Gives a tuple that names index too."""
        if isinstance(inputs, Mapping):
            outputs = self.function(**inputs)
        else:
            outputs = self.function(*(inputs if isinstance(inputs, (list, tuple)) else [inputs]))
        return self._outputs(*(outputs if isinstance(outputs, tuple) else [outputs]))


def _place(device: str) -> dict[str, Any]:
    parsed = Device(device)
    return {"device": "cuda" if parsed.type == DeviceType.CUDA else "cpu", "gpu": parsed.device_id}


class TracejitBackend(Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> TracejitRep:
        """Of further options it takes `threads`. It ignores others, such as a test's tolerances."""
        function = load(model.SerializeToString(), threads=kwargs.get("threads"), **_place(device))
        return TracejitRep(function, [output.name for output in model.graph.output])

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except UnsupportedError:
            return False
        return True

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names. It takes an `opset_version`."""
        helper = onnx.helper
        arrays = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = [helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))]
        opsets += [helper.make_opsetid(node.domain, 1)] if node.domain else []
        model = helper.make_model(graph, opset_imports=opsets)
        return cls.prepare(model, device, **kwargs).run(list(arrays.values()))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        if Device(device).type == DeviceType.CPU:
            return True
        try:
            load(b"def negate(x):\n    return -x\n", **_place(device))(np.ones(1, np.float32))
        except BackendError:
            return False
        return True


prepare = TracejitBackend.prepare
is_compatible = TracejitBackend.is_compatible
run_model = TracejitBackend.run_model
run_node = TracejitBackend.run_node
supports_device = TracejitBackend.supports_device
