"""One peer, in a process of its own. For each folder named on standard input, prints one line of JSON.

usage: peer.py ENGINE THREADS SECONDS
"""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Run = Callable[[], object]
Load = Callable[[Path, list[np.ndarray]], Run]


def onnxruntime_engine(threads: int) -> Load:
    import onnxruntime

    def load(case: Path, inputs: list[np.ndarray]) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(case / "model.onnx", options, ["CPUExecutionProvider"])
        feed = {spec.name: value for spec, value in zip(session.get_inputs(), inputs, strict=True)}
        return lambda: session.run(None, feed)

    return load


def openvino_engine(threads: int) -> Load:
    library = ctypes.CDLL(str(min(Path(sys.prefix).parent.glob("openvino/lib/libopenvino_c.so*"))))

    def call(function: str, *arguments: object) -> None:
        if status := getattr(library, function)(*arguments):
            raise RuntimeError(f"{function} returned {status}")

    def make(function: str, *arguments: object, tail: tuple[bytes, ...] = ()) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        call(function, *arguments, ctypes.byref(handle), *tail)
        return handle

    def load(case: Path, inputs: list[np.ndarray]) -> Run:
        settings = (
            b"INFERENCE_PRECISION_HINT",
            b"f32",
            b"PERFORMANCE_HINT",
            b"LATENCY",
            b"INFERENCE_NUM_THREADS",
            str(threads).encode(),
        )
        model = make(
            "ov_core_compile_model_from_file",
            make("ov_core_create"),
            bytes(case / "model.onnx"),
            b"CPU",
            ctypes.c_size_t(len(settings)),
            tail=settings,
        )
        request = make("ov_compiled_model_create_infer_request", model)
        for index, value in enumerate(inputs):
            tensor = make("ov_infer_request_get_input_tensor_by_index", request, ctypes.c_size_t(index))
            ctypes.memmove(make("ov_tensor_data", tensor), value.ctypes.data, value.nbytes)
        return lambda: call("ov_infer_request_infer", request)

    return load


def torchscript_engine(threads: int, onednn_layout: bool = False) -> Load:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)

    def load(case: Path, inputs: list[np.ndarray]) -> Run:
        prepare = torch.jit.optimize_for_inference if onednn_layout else torch.jit.freeze
        module = prepare(torch.jit.load(case / "traced.pt").eval())
        tensors = [torch.from_numpy(value) for value in inputs]
        return lambda: module(*tensors)

    return load


def autograd_engine(threads: int) -> Load:
    """Forward and backward, to every parameter and float input."""
    import torch

    torch.set_num_threads(threads)

    def load(case: Path, inputs: list[np.ndarray]) -> Run:
        module = torch.jit.load(case / "traced.pt")
        tensors = [torch.from_numpy(value).requires_grad_(value.dtype.kind == "f") for value in inputs]
        leaves = [x for x in (*tensors, *module.parameters()) if x.requires_grad]

        def run() -> object:
            result = module(*tensors)
            outputs = result if isinstance(result, tuple) else (result,)
            return torch.autograd.grad(
                outputs, leaves, [torch.ones_like(y) for y in outputs], allow_unused=True
            )

        return run

    return load


ENGINES: dict[str, Callable[[int], Load]] = {
    "onnxruntime": onnxruntime_engine,
    "openvino": openvino_engine,
    "torchscript": torchscript_engine,
    "torchscript-onednn": lambda threads: torchscript_engine(threads, onednn_layout=True),
}


def timed_ms(run: Run) -> float:
    start = time.perf_counter()
    run()
    return (time.perf_counter() - start) * 1e3


def measure(load: Load, case: Path, seconds: float) -> dict[str, float]:
    inputs = [np.load(path) for path in sorted(case.glob("input_*.npy"))]
    start = time.perf_counter()
    run = load(case, inputs)
    run()
    first_ms = (time.perf_counter() - start) * 1e3
    for _ in range(3):  # TorchScript profiles its first calls, and then optimises
        run()
    samples: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < 5 or time.perf_counter() < deadline:
        samples.append(timed_ms(run))
    return {"median_ms": statistics.median(samples), "first_result_ms": first_ms}


def main() -> None:
    load = {**ENGINES, "autograd": autograd_engine}[sys.argv[1]](int(sys.argv[2]))
    for line in sys.stdin:
        try:
            figures = measure(load, Path(line.strip()), float(sys.argv[3]))
        except RuntimeError as error:
            print(f"{sys.argv[1]} cannot run {line.strip()}: {str(error)[-200:]}", file=sys.stderr)
            figures = dict.fromkeys(("median_ms", "first_result_ms"), float("inf"))
        print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
