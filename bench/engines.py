"""The peers. Each is made once with a number of threads, and then opens a folder that cases.py wrote.

`open` gives a call that runs the model on the inputs. If the engine converts, it returns the first output.
"""

import ctypes
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]


class Engine:
    # Whether it runs a file of its own format. Its answer is then checked, and its first result is not raced.
    converts = False

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.start()

    def start(self) -> None:
        """Imports its package, which is no part of any timing."""

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        raise NotImplementedError

    def to_numpy(self, output: Any) -> np.ndarray:  # noqa: ANN401
        return np.array(output)


class OnnxRuntime(Engine):
    def start(self) -> None:
        import onnxruntime

        self.package = onnxruntime

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        settings = self.package.SessionOptions()
        settings.intra_op_num_threads = self.threads
        session = self.package.InferenceSession(folder / "model.onnx", settings, ["CPUExecutionProvider"])
        by_name = dict(zip((port.name for port in session.get_inputs()), inputs, strict=True))
        return lambda: session.run(None, by_name)


class OpenVino(Engine):
    """Through its C API, from an environment of its own beside this Python's."""

    def start(self) -> None:
        self.api = ctypes.CDLL(str(min(Path(sys.prefix).parent.glob("openvino/lib/libopenvino_c.so*"))))

    @staticmethod
    def require(status: int) -> None:
        if status:
            raise RuntimeError(f"OpenVINO's status is {status}")

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        api, require, out = self.api, self.require, ctypes.byref
        core, model, request, tensor, memory = (ctypes.c_void_p() for _ in range(5))
        hints = {
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": self.threads,
        }
        words = [str(word).encode() for hint in hints.items() for word in hint]
        path, word_count = bytes(folder / "model.onnx"), ctypes.c_size_t(len(words))
        require(api.ov_core_create(out(core)))
        require(api.ov_core_compile_model_from_file(core, path, b"CPU", word_count, out(model), *words))
        require(api.ov_compiled_model_create_infer_request(model, out(request)))
        for port, array in enumerate(inputs):
            require(
                api.ov_infer_request_get_input_tensor_by_index(request, ctypes.c_size_t(port), out(tensor))
            )
            require(api.ov_tensor_data(tensor, out(memory)))
            ctypes.memmove(memory, array.tobytes(), array.nbytes)
        return lambda: require(api.ov_infer_request_infer(request))


class TorchScript(Engine):
    optimizer = "freeze"

    def start(self) -> None:
        import torch

        self.torch = torch
        torch.set_num_threads(self.threads)

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        self.torch.set_grad_enabled(False)
        module = getattr(self.torch.jit, self.optimizer)(self.torch.jit.load(folder / "traced.pt").eval())
        arguments = list(map(self.torch.from_numpy, inputs))
        return lambda: module(*arguments)


class TorchScriptOneDnn(TorchScript):
    optimizer = "optimize_for_inference"


class Autograd(TorchScript):
    """Forward, and backward to every parameter and float input."""

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        torch = self.torch
        module, arguments = torch.jit.load(folder / "traced.pt"), list(map(torch.from_numpy, inputs))
        wanted = [x.requires_grad_() for x in arguments if x.is_floating_point()]
        wanted += [weight for weight in module.parameters() if weight.requires_grad]

        def differentiate() -> object:
            ends = module(*arguments)
            ends = list(ends) if isinstance(ends, tuple) else [ends]
            return torch.autograd.grad(ends, wanted, list(map(torch.ones_like, ends)), allow_unused=True)

        return differentiate


class Ncnn(Engine):
    converts = True

    def start(self) -> None:
        import ncnn

        self.package = ncnn

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        if len(inputs) != 1 or inputs[0].shape[0] != 1 or inputs[0].dtype != np.float32:
            raise RuntimeError("it has no batch axis, so it takes one float32 input of batch 1")
        graph, weights = folder / "traced.ncnn.param", folder / "traced.ncnn.bin"
        if not graph.exists():
            from pnnx import EXEC_PATH as converter

            shape = f"inputshape=[{','.join(map(str, inputs[0].shape))}]"
            subprocess.run([converter, "traced.pt", shape, "fp16=0"], cwd=folder, capture_output=True)
        net = self.package.Net()
        net.opt.num_threads = self.threads
        for shortcut in ("packed", "storage", "arithmetic"):
            setattr(net.opt, f"use_fp16_{shortcut}", False)
        if net.load_param(str(graph)) or net.load_model(str(weights)):
            raise RuntimeError("its converter gave no model that it loads")
        item = self.package.Mat(np.atleast_1d(inputs[0][0])).clone()

        def extract() -> object:
            with net.create_extractor() as extractor:
                extractor.input("in0", item)
                _status, output = extractor.extract("out0")
            return output

        return extract


class Mnn(Engine):
    converts = True

    def start(self) -> None:
        import MNN

        self.nn, self.expr = MNN.nn, MNN.expr

    def open(self, folder: Path, inputs: list[np.ndarray]) -> Call:
        source, target = str(folder / "model.onnx"), folder / "model.mnn"
        if not target.exists():
            # The `mnnconvert` command wraps this, and also reports to a server.
            from _tools import mnnconvert

            mnnconvert(["", "--framework", "ONNX", "--modelFile", source, "--MNNModel", str(target)])
        runtime = self.nn.create_runtime_manager(
            ({"backend": 0, "numThread": self.threads, "precision": "high"},)
        )
        settings = {
            "runtime_manager": runtime,
            "thread_num": self.threads,
            "rearrange": True,
            "shape_mutable": False,
        }
        module = self.nn.load_module_from_file(str(target), [], [], **settings)
        arguments = list(map(self.to_variable, inputs))
        return lambda: module.forward(arguments)[0]

    def to_variable(self, array: np.ndarray) -> object:
        if array.dtype == np.float32:
            return self.expr.const(array, array.shape, self.expr.NCHW, self.expr.float)
        return self.expr.const(array.astype(np.int32), array.shape, self.expr.NCHW, self.expr.int)

    def to_numpy(self, output: Any) -> np.ndarray:  # noqa: ANN401
        return np.array(self.expr.convert(output, self.expr.NCHW).read())


FOR_INFERENCE: dict[str, type[Engine]] = {
    "onnxruntime": OnnxRuntime,
    "openvino": OpenVino,
    "torchscript": TorchScript,
    "torchscript-onednn": TorchScriptOneDnn,
    "ncnn": Ncnn,
    "mnn": Mnn,
}
FOR_TRAINING: dict[str, type[Engine]] = {"autograd": Autograd}
