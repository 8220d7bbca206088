"""ONNX's own runner on the backend. The command runs all of its cases; these are one of each kind of port."""

import warnings

import numpy as np
import onnx
import onnx.backend.test

from tracejit import onnx_backend

CASES = [
    "add_bcast",
    "and2d",
    "cast_BFLOAT16_to_FLOAT",
    "cast_FLOAT_to_BFLOAT16",
    "cast_FLOAT_to_FLOAT4E2M1",
    "cast_FLOAT_to_FLOAT8E4M3FN",
    "cast_FLOAT_to_INT2",
    "cast_FLOAT_to_INT4",
    "cast_FLOAT8E5M2_to_FLOAT16",
    "cast_INT4_to_FLOAT",
    "cast_UINT4_to_UINT8",
    "constant",
    "if",
    "nonzero_example",
    "reshape_allowzero_reordered",
    "top_k",
    "Conv2d",
]

with warnings.catch_warnings(action="ignore"):
    runner = onnx.backend.test.BackendTest(onnx_backend, __name__)
Cases = runner.tests
for name in dir(Cases):
    if name.startswith("test_") and name.removeprefix("test_").removesuffix("_cpu") not in CASES:
        delattr(Cases, name)


def test_the_runner_has_each_case():
    assert len([name for name in dir(Cases) if name.startswith("test_")]) == len(CASES)


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Clip", ["x", "", "most"], ["y"])
    outputs = onnx_backend.run_node(node, [np.float32([-1, 5]), np.float32(2)], opset_version=13)
    assert outputs["y"].tolist() == outputs[0].tolist() == [-1, 2]


def test_compatibility():
    def model(operator):
        text = (
            f'<ir_version: 8, opset_import: ["": 20]> f (uint8[4] x) => (uint8[4] y) {{ y = {operator}(x) }}'
        )
        return onnx.parser.parse_model(text)

    assert onnx_backend.is_compatible(model("Abs")) and not onnx_backend.is_compatible(model("ImageDecoder"))
