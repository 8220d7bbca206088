"""Holds tracejit's ONNX exports against onnx.checker and ONNX Runtime.

    tests/interop/onnx_interop.py zoo [MODEL...] [--opsets 13 17 21] [--amp fp16|bf16]
    tests/interop/onnx_interop.py ops [--opsets 9 17 23]
    tests/interop/onnx_interop.py half

`zoo` exports each model, runs it at two batch sizes and compares with `tracejit run`; with --amp, in
mixed precision with converted weights. `ops` does so for the cases of tests/ops/cases.txt, against PyTorch's
results, and `half` for three float16 graphs, element by element. Build first, with scripts/test.

Needs: pip install numpy onnx onnxruntime
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

BUILD = Path(__file__).resolve().parents[2] / "build"
BATCH_SIZES = (2, 3)
AMP_DTYPES = {"fp16": "float16", "bf16": "bfloat16"}
# Of the largest expected magnitude. ONNX holds attributes such as epsilon as float32, which bounds float64.
TOLERANCES = {"float64": 1e-7, "float32": 1e-4, "float16": 2**-8, "bfloat16": 2**-5}
HALF_CASES = {
    "gelu": ("%x: f16[2, 4, 5, 6]", "%y = gelu(%x)"),
    "layer_norm under autocast": (
        "%x: f16[20, 5, 10, 10], %scale: f32[10, 10], %bias: f32[10, 10]",
        "%y = layer_norm(%x, %scale, %bias) {axis = 2, epsilon = 1e-5}",
    ),
    "nll_loss": (
        "%x: f16[12, 16], %target: i64[12]",
        "%p = log_softmax(%x) {axis = 1}\n%y = nll_loss(%p, %target) {ignore_index = -100}",
    ),
}


def tracejit(*arguments: object) -> str:
    command = [str(BUILD / "tracejit"), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command[1:])}: {(result.stderr or result.stdout).strip()}")
    return result.stdout


def is_foreign_to_numpy(port: onnx.ValueInfoProto) -> bool:
    return bool(port.type.tensor_type.elem_type >= TensorProto.BFLOAT16)


def widen_ports(model: onnx.ModelProto) -> None:
    """The runtime's Python binding takes only NumPy's dtypes, so others enter and leave as float32."""
    for port in filter(is_foreign_to_numpy, model.graph.input):
        tensor = port.type.tensor_type
        unsaturated = {"saturate": 0} if "FLOAT8" in TensorProto.DataType.Name(tensor.elem_type) else {}
        cast = helper.make_node(
            "Cast", [port.name + ".wide"], [port.name], to=tensor.elem_type, **unsaturated
        )
        model.graph.node.insert(0, cast)
        port.name, tensor.elem_type = port.name + ".wide", TensorProto.FLOAT
    for port in filter(is_foreign_to_numpy, model.graph.output):
        model.graph.node.append(
            helper.make_node("Cast", [port.name], [port.name + ".wide"], to=TensorProto.FLOAT)
        )
        port.name, port.type.tensor_type.elem_type = port.name + ".wide", TensorProto.FLOAT


def open_session(path: Path) -> onnxruntime.InferenceSession:
    onnx.checker.check_model(str(path), full_check=True)
    model = onnx.load(str(path))
    widen_ports(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def run_session(session: onnxruntime.InferenceSession, inputs: list[Any]) -> list[Any]:
    arrays = [x if x.dtype.isbuiltin == 1 else x.astype(np.float32) for x in inputs]
    return session.run(None, {port.name: x for port, x in zip(session.get_inputs(), arrays, strict=True)})


def compare(expected: list[Any], actual: list[Any], least_tolerance: float = 0) -> None:
    for index, (want, have) in enumerate(zip(expected, actual, strict=True)):
        if want.shape != have.shape or (want.dtype.isbuiltin == 1 and want.dtype != have.dtype):
            raise AssertionError(f"output {index} is {have.dtype}{have.shape}, not {want.dtype}{want.shape}")
        if want.dtype.kind in "iub":
            same = np.array_equal(want, have)
        else:
            tolerance = max(TOLERANCES.get(want.dtype.name, 0), least_tolerance)
            want, have = want.astype(np.float64), have.astype(np.float64)
            scale = np.abs(want[np.isfinite(want)]).max(initial=0)
            same = np.allclose(have, want, rtol=0, atol=tolerance * scale, equal_nan=True)
        if not same:
            raise AssertionError(
                f"output {index} is {have.ravel()[:12].tolist()}, not {want.ravel()[:12].tolist()}"
            )


def one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:400]


def read_tensors(folder: Path, stem: str) -> list[Any]:
    count = len(list(folder.glob(f"{stem}_*.pb")))
    return [numpy_helper.to_array(onnx.load_tensor(str(folder / f"{stem}_{i}.pb"))) for i in range(count)]


def is_left_to_the_runtime(case: Path, inputs: list[Any]) -> bool:
    """docs/onnx-export.md lists these: NaN, and reducing an open axis that turns out to be empty."""
    reduces_nothing = " open " in case.name and "reduce_" in case.name and inputs[0].size == 0
    return reduces_nothing or any(np.isnan(x.astype(np.float64)).any() for x in inputs)


def check_case(case: Path) -> str:
    inputs = read_tensors(case / "test_data_set_0", "input")
    try:
        coarsest = max((TOLERANCES.get(x.dtype.name, 0) for x in inputs), default=0)
        actual = run_session(open_session(case / "model.onnx"), inputs)
        compare(read_tensors(case / "test_data_set_0", "output"), actual, coarsest)
    except Exception as error:  # ONNX Runtime's errors share no base class
        outcome = "without a kernel" if "NOT_IMPLEMENTED" in str(error) else "failed"
        if isinstance(error, AssertionError) and is_left_to_the_runtime(case, inputs):
            outcome = "left to the runtime"
        print(f"{outcome}: {case.name}: {one_line(error)}")
        return outcome
    return "passed"


def check_ops(opsets: list[int], folder: Path) -> Counter[str]:
    subprocess.run([BUILD / "tests/serialize_onnx_export_ops", folder, *map(str, opsets)], check=True)
    return Counter(check_case(case) for case in sorted(folder.iterdir()))


def seeded_inputs(session: onnxruntime.InferenceSession, batch: int) -> list[Any]:
    """Every open axis gets the batch size. Integers are 0 or 1, which suits tokens, masks and labels."""
    random = np.random.default_rng(batch)
    inputs = []
    for port in session.get_inputs():
        shape = [extent if isinstance(extent, int) else batch for extent in port.shape]
        dtype = helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(port.type[7:-1].upper()))
        inputs.append(
            (random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 2, shape)).astype(dtype)
        )
    return inputs


def run_tracejit(model: list[str], inputs: list[Any], folder: Path) -> list[Any]:
    arguments: list[object] = []
    for index, array in enumerate(inputs):
        np.save(folder / f"input_{index}.npy", array)
        arguments += ["-i", folder / f"input_{index}.npy"]
    with tempfile.TemporaryDirectory(dir=folder) as outputs:
        tracejit("run", *model, *arguments, "-o", outputs)
        return [np.load(f"{outputs}/output_{i}.npy") for i in range(len(list(Path(outputs).iterdir())))]


def check_model(name: str, amp: str | None, opset: int, folder: Path, expected: dict[int, list[Any]]) -> str:
    path = folder / "model.onnx"
    model = [name, "--amp", amp, "--half-weights"] if amp else [name]
    try:
        tracejit("export", *model, "-o", path, "--opset", opset)
        session = open_session(path)
        if all(isinstance(extent, int) for port in session.get_inputs() for extent in port.shape):
            raise AssertionError("no input has an open axis")
        for batch in BATCH_SIZES:
            inputs = seeded_inputs(session, batch)
            if batch not in expected:
                expected[batch] = run_tracejit(model, inputs, folder)
            compare(expected[batch], run_session(session, inputs), TOLERANCES[AMP_DTYPES[amp]] if amp else 0)
        tracejit("roundtrip", *model, "--via", "onnx", "--opset", opset)
    except Exception as error:
        print(f"failed: {name} in opset {opset}: {one_line(error)}")
        return "failed"
    print(f"passed: {name} in opset {opset}")
    return "passed"


def check_zoo(names: list[str], amp: str | None, opsets: list[int], folder: Path) -> Counter[str]:
    outcomes: Counter[str] = Counter()
    for name in names or [line.split()[0] for line in tracejit("zoo").splitlines()]:
        expected: dict[int, list[Any]] = {}
        outcomes.update(check_model(name, amp, opset, folder, expected) for opset in opsets)
    return outcomes


def check_half_case(name: str, opset: int, folder: Path) -> str:
    signature, body = HALF_CASES[name]
    source = folder / "case.tjir"
    source.write_text(f"tjir 1\ngraph forward({signature}) {{\n{body}\nreturn %y\n}}\n")
    model = [str(source), "--amp", "fp16"] if "autocast" in name else [str(source)]
    tracejit("export", *model, "-o", folder / "model.onnx", "--opset", opset)
    session = open_session(folder / "model.onnx")
    inputs = seeded_inputs(session, 1)
    if name == "nll_loss":
        inputs[1][::3] = -100
    ours, theirs = run_tracejit(model, inputs, folder)[0], run_session(session, inputs)[0]
    outcome = "passed" if np.allclose(theirs, ours, rtol=1e-3, atol=1e-5) else "failed"
    print(f"{outcome}: {name} in opset {opset}")
    return outcome


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["zoo", "ops", "half"])
    parser.add_argument("models", nargs="*")
    parser.add_argument("--opsets", nargs="+", type=int, default=[13, 17, 21])
    parser.add_argument("--amp", choices=AMP_DTYPES)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "zoo":
            outcomes = check_zoo(arguments.models, arguments.amp, arguments.opsets, Path(folder))
        elif arguments.what == "half":
            outcomes = Counter(
                check_half_case(name, opset, Path(folder))
                for name in HALF_CASES
                for opset in arguments.opsets
            )
        else:
            outcomes = check_ops(arguments.opsets, Path(folder))
    print(", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items())))
    return 1 if outcomes["failed"] or not outcomes["passed"] else 0


if __name__ == "__main__":
    sys.exit(main())
