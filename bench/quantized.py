"""The raced models as ONNX Runtime's quantizers and converters rewrite them."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from arrays import distance, load_inputs
from cases import case_folder
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer
from onnxruntime.transformers import float16

FORMS = {
    "bert": ["dynamic", "int4", "int4-int8", "fp16"],
    "alexnet": ["fp16"],
    "resnet18": ["qoperator"],
    "resnet50": ["qdq"],
    "mobilenet_v2": ["qdq"],
}
QUANTIZED = [f"{model}.{form}" for model, forms in FORMS.items() for form in forms]
# With all 8 bits, ONNX Runtime's sums saturate on a processor without VNNI.
WEIGHTS = {"per_channel": True, "reduce_range": True}
SLACK = 1.25  # on ONNX Runtime's own distance from the float model
LEAST_TOLERANCE = 2e-3  # it computes most of a float16 model in float32


class Calibration:
    def __init__(self, feeds: Iterator[dict[str, np.ndarray]]) -> None:
        self.get_next = lambda: next(feeds, None)


def rewrite(form: str, source: Path, target: Path, feed: dict[str, np.ndarray]) -> None:
    match form:
        case "dynamic":
            quantization.quantize_dynamic(source, target, **WEIGHTS)
        case "qdq" | "qoperator":
            layout = quantization.QuantFormat.QDQ if form == "qdq" else quantization.QuantFormat.QOperator
            unsigned = quantization.QuantType.QUInt8
            quantization.quantize_static(
                source, target, Calibration(iter([feed])), layout, activation_type=unsigned, **WEIGHTS
            )
        case "int4" | "int4-int8":
            rounder = matmul_nbits_quantizer.MatMulNBitsQuantizer(
                str(source), block_size=32, is_symmetric=True, accuracy_level=None if form == "int4" else 4
            )
            rounder.process()
            rounder.model.save_model_to_file(str(target))
        case "fp16":
            onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def quantized_case(name: str) -> tuple[Path, float]:
    """The folder of MODEL.FORM, written on first use, and how far from the float model an answer may be."""
    model, form = name.split(".")
    original = case_folder(model)
    folder = original.with_name(name)
    ports = onnxruntime.InferenceSession(original / "model.onnx").get_inputs()
    feed = {port.name: array for port, array in zip(ports, load_inputs(original), strict=True)}
    if not (folder / "model.onnx").exists():
        shutil.copytree(original, folder, ignore=shutil.ignore_patterns("*.onnx", "*.pt"), dirs_exist_ok=True)
        rewrite(form, original / "model.onnx", folder / "model.onnx", feed)
    theirs = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)[0]
    return folder, max(SLACK * distance(theirs, np.load(folder / "output_0.npy")), LEAST_TOLERANCE)
