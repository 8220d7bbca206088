"""Checks attribute combinations that ONNX's own cases leave out against ONNX Runtime, on open shapes.

usage: onnx_variants.py FOLDER [OPTION OF `tracejit test`...]

Needs build/tracejit, and the pip packages onnx and onnxruntime. FOLDER takes the cases.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper, save
from onnx_cases import record_answers, run_cases

Array: TypeAlias = np.ndarray[Any, Any]
RANDOM = np.random.default_rng(0)


@dataclass
class Variant:
    """One node. An input is None, an initializer, or an argument: a list with an array for each call."""

    op: str
    opset: int
    inputs: list[Array | list[Array] | None]
    attributes: dict[str, Any]
    outputs: int | tuple[int, ...] = 1  # their number, or the indices of those that are wanted


def normal(*shape: int) -> Array:
    return RANDOM.standard_normal(shape).astype(np.float32)


def ints(*items: int) -> Array:
    return np.array(items, np.int64)


def floats(*items: float) -> Array:
    return np.array(items, np.float32)


def choices(**options: tuple[Any, ...]) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*options.values()):
        yield dict(zip(options, values, strict=True))


def images(channels: int = 2) -> list[Array]:
    return [normal(1, channels, 7, 8), normal(2, channels, 10, 5)]


def recurrent() -> Iterator[Variant]:
    cells: tuple[tuple[str, int, dict[str, Any]], ...] = (
        ("RNN", 1, {}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.8}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1, "clip": 0.8}),
    )
    for (op, gates, extra), direction, ragged in itertools.product(
        cells, ("reverse", "bidirectional"), (0, 1)
    ):
        ways = 2 if direction == "bidirectional" else 1
        inputs: list[Array | list[Array] | None] = [[normal(4, 3, 2), normal(2, 1, 2)]]
        inputs += [normal(ways, gates * 3, 2), normal(ways, gates * 3, 3), normal(ways, gates * 6)]
        inputs += [[np.array([4, 1, 3], np.int32), np.array([2], np.int32)] if ragged else None]
        inputs += [[normal(ways, 3, 3), normal(ways, 1, 3)]]
        if op == "LSTM" and ragged:
            inputs += [None, normal(ways, 9)]
        yield Variant(op, 14, inputs, {"hidden_size": 3, "direction": direction, **extra}, 2 + (op == "LSTM"))
    named = {
        "activations": ["HardSigmoid", "LeakyRelu"],
        "activation_alpha": [0.3, 0.1],
        "activation_beta": [0.4],
    }
    yield Variant(
        "GRU", 14, [[normal(4, 3, 2)], normal(1, 9, 2), normal(1, 9, 3)], {"hidden_size": 3, **named}
    )


def windows() -> Iterator[Variant]:
    for same in choices(auto_pad=("SAME_UPPER", "SAME_LOWER", "VALID"), strides=([1, 1], [2, 3])):
        yield Variant("Conv", 11, [images(), normal(4, 1, 2, 3), normal(4)], {"group": 2, **same})
        yield Variant("ConvTranspose", 11, [images(), normal(2, 3, 3, 4)], {"group": 2, **same})
        yield Variant("AveragePool", 11, [images()], {"kernel_shape": [2, 3], **same})
    for pool in choices(ceil_mode=(0, 1), dilations=([1, 1], [2, 1])):
        pool |= {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 2, 1]}
        yield Variant("MaxPool", 12, [images()], {"storage_order": pool["ceil_mode"], **pool}, 2)
        yield Variant("LpPool", 18, [images()], {"p": 3, **pool})
    yield Variant(
        "ConvTranspose", 11, [[normal(1, 2, 4)], normal(2, 1, 3)], {"strides": [2], "output_shape": [8]}
    )
    yield Variant("GlobalLpPool", 2, [images()], {"p": 1})
    yield Variant("LRN", 13, [images(5)], {"size": 3, "alpha": 0.5})


def resizes() -> Iterator[Variant]:
    transforms = ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric")
    for modes in choices(mode=("nearest", "linear", "cubic"), coordinate_transformation_mode=transforms):
        yield Variant("Resize", 19, [images(), None, floats(1, 1, 2, 3)], modes)
        yield Variant("Resize", 19, [images(), None, None, [ints(1, 2, 3, 13), ints(2, 2, 17, 3)]], modes)
    for mode in ("nearest", "linear"):
        yield Variant("Resize", 10, [images(), floats(1, 1, 0.6, 1.75)], {"mode": mode})
        yield Variant("Upsample", 7, [images()], {"mode": mode, "scales": [1.0, 1.0, 1.5, 2.0]})
    for mode in ("linear", "cubic"):
        yield Variant("Resize", 19, [images(), None, floats(1, 1, 0.3, 1.5)], {"mode": mode, "antialias": 1})


def samplers() -> Iterator[Variant]:
    grids = [normal(1, 3, 4, 2), normal(2, 2, 2, 2)]
    for modes in choices(
        mode=("linear", "nearest"), padding_mode=("zeros", "border", "reflection"), align_corners=(0, 1)
    ):
        yield Variant("GridSample", 20, [images(), grids], modes)
    yield Variant("GridSample", 20, [images(), grids], {"mode": "cubic", "padding_mode": "reflection"})
    regions = floats(0, 1, 2, 13, 9, 0, -4, 3, 3, 20, 0, 2, 2, 2, 2).reshape(3, 5)
    for modes in choices(
        coordinate_transformation_mode=("half_pixel", "output_half_pixel"), sampling_ratio=(0, 2)
    ):
        sizes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
        yield Variant("RoiAlign", 16, [images(), [regions[:, 1:]] * 2, ints(0, 0, 0)], sizes | modes)
    yield Variant("MaxRoiPool", 13, [images(), regions], {"pooled_shape": [2, 3], "spatial_scale": 0.5})


def selections() -> Iterator[Variant]:
    repeating = [RANDOM.integers(2, size=shape).astype(np.float32) for shape in ((2, 9, 2), (1, 3, 1))]
    for order in (0, 1):
        yield Variant("Unique", 11, [repeating], {"axis": 1, "sorted": order}, 4)
        yield Variant("TopK", 11, [repeating, [ints(4), ints(1)]], {"axis": 1, "largest": order}, 2)
        boxes, scores = [np.abs(normal(2, 30, 4)), normal(1, 3, 4)], [normal(2, 3, 30), normal(1, 1, 3) - 9]
        limits: list[Array | list[Array] | None] = [ints(8), floats(0.2), floats(-0.5)]
        yield Variant("NonMaxSuppression", 11, [boxes, scores, *limits], {"center_point_box": order})
    yield Variant("NonZero", 13, [repeating], {})
    for step in (-3, -1, 2):
        bounds = [ints(bound) for bound in (-9, -2, 0, 3, 9)]
        starts, ends = map(list, zip(*itertools.product(bounds, bounds), strict=True))
        yield Variant(
            "Slice", 13, [[normal(2, 3 + i % 4) for i in range(25)], starts, ends, ints(1), ints(step)], {}
        )


def products() -> Iterator[Variant]:
    yield Variant(
        "Einsum", 12, [[normal(2, 1, 3, 4)], [normal(1, 5, 4, 2)]], {"equation": "...ij,...jk->...ki"}
    )
    yield Variant("Einsum", 12, [images(), normal(2, 3), normal(3, 3)], {"equation": "bchw,cd,dd->wbd"})
    yield Variant("Det", 11, [[normal(3, 5, 5), normal(1, 2, 2)]], {})
    yield Variant("DFT", 17, [[normal(2, 1024, 2)]], {"inverse": 1})
    yield Variant("STFT", 17, [[normal(1, 2000, 1), normal(2, 1100, 1)], np.array(300), normal(1024)], {})
    codes = [RANDOM.integers(256, size=(1, 2, 5, 5)).astype(np.uint8)]
    weight = RANDOM.integers(-64, 64, size=(3, 2, 3, 3)).astype(np.int8)
    operands = [
        np.array(0.1, np.float32),
        np.array(100, np.uint8),
        weight,
        floats(0.01, 0.02, 0.03),
        np.zeros(3, np.int8),
    ]
    result = [np.array(0.7, np.float32), np.array(128, np.uint8), np.array([5, -700, 90], np.int32)]
    yield Variant("QLinearConv", 10, [codes, *operands, *result], {"pads": [1, 1, 0, 1]})


def declare(name: str, arrays: list[Array]) -> ValueInfoProto:
    """Leave open the extents that differ between calls."""
    extents = zip(*(array.shape for array in arrays), strict=True)
    shape = [seen[0] if len(set(seen)) == 1 else None for seen in extents]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(arrays[0].dtype), shape)


def write_case(variant: Variant, case: Path) -> None:
    named = {f"input_{i}": given for i, given in enumerate(variant.inputs)}
    arguments = {name: given for name, given in named.items() if isinstance(given, list)}
    weights = [
        numpy_helper.from_array(given, name) for name, given in named.items() if isinstance(given, np.ndarray)
    ]
    wanted = range(variant.outputs) if isinstance(variant.outputs, int) else variant.outputs
    outputs = [f"output_{i}" if i in wanted else "" for i in range(max(wanted) + 1)]
    domain, _, op = variant.op.rpartition(".")
    inputs = ["" if given is None else name for name, given in named.items()]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, outputs, domain=domain, **variant.attributes)],
        variant.op,
        [declare(name, arrays) for name, arrays in arguments.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
        weights,
    )
    case.mkdir(parents=True, exist_ok=True)
    opsets = [helper.make_opsetid(*pair) for pair in ({"": 17} | {domain: variant.opset}).items()]
    save(helper.make_model(graph, opset_imports=opsets, ir_version=10), case / "model.onnx")
    calls = zip(*arguments.values(), strict=True)
    record_answers(case, [dict(zip(arguments, arrays, strict=True)) for arrays in calls])


FAMILIES: tuple[Callable[[], Iterator[Variant]], ...] = (
    recurrent,
    windows,
    resizes,
    samplers,
    selections,
    products,
)


def main(families: tuple[Callable[[], Iterator[Variant]], ...], usage: str | None) -> int:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        print(usage, file=sys.stderr)
        return 2
    folder = Path(sys.argv[1])
    for family in families:
        for number, variant in enumerate(family()):
            write_case(variant, folder / f"{family.__name__}_{number:02}_{variant.op}")
    return run_cases(folder, ["--tolerance", "1e-4", *sys.argv[2:]])


if __name__ == "__main__":
    sys.exit(main(FAMILIES, __doc__))
