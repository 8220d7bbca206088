"""Checks the operators of the domain com.microsoft against ONNX Runtime, which defines them.

usage: onnx_microsoft.py FOLDER [OPTION OF `tracejit test`...]

FOLDER takes the cases.
"""

import itertools
import sys
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np
from onnx_variants import RANDOM, Array, Variant, main, normal

Input = Array | list[Array] | None
SHAPES = [(2, 5), (1, 1), (3, 4)]  # the batch and the time of each call


def node(op: str, *inputs: Input, **attributes: Any) -> Variant:  # noqa: ANN401
    outputs = attributes.pop("outputs", 1)
    return Variant(f"com.microsoft.{op}", 1, list(inputs), attributes, outputs)


def steps(*features: int) -> list[Array]:
    return [normal(*shape, *features) for shape in SHAPES]


def codes(*shape: int, dtype: type[Any] = np.uint8, most: int = 255) -> Array:
    """Every code up to `most`, wrapped for a signed dtype."""
    return RANDOM.integers(most + 1, size=shape).astype(dtype)


def scales(*shape: int, around: float = 0.02) -> Array:
    return np.array(around * RANDOM.uniform(0.5, 1.5, shape), np.float32)


def fused() -> Iterator[Variant]:
    yield node("Gelu", steps(6))
    yield node("BiasGelu", steps(6), normal(6))
    yield node("FastGelu", [10 * x for x in steps(6)], normal(6))
    yield node("QuickGelu", steps(6))
    image, kernel = [normal(2, 3, 6, 5)], normal(4, 3, 3, 3)
    yield node("FusedConv", image, kernel, normal(4), [normal(2, 4, 6, 5)], pads=[1] * 4, activation="Relu")
    for name, parameters in (("LeakyRelu", [0.3]), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.1, 0.4])):
        yield node("FusedConv", image, kernel, activation=name, activation_params=parameters)
    for name in ("Tanh", "Sigmoid", "Softplus", "Softsign"):
        yield node("FusedGemm", [normal(3, 5)], normal(4, 5), normal(4), transB=1, beta=0.5, activation=name)
    yield node("FusedGemm", [normal(5, 3)], normal(5, 4), transA=1, activation="Elu", activation_alpha=0.7)
    factors = [normal(3, 5)], normal(5, 4)
    yield node("FusedGemm", *factors, activation="Selu", activation_alpha=1.3, activation_gamma=0.6)
    yield node("FusedGemm", *factors, activation="ThresholdedRelu", activation_alpha=0.7)
    yield node("FusedMatMul", [normal(2, 5, 3)], [normal(4, 5)], transA=1, transB=1, alpha=0.25)
    yield node(
        "FusedMatMul", [normal(3, 2, 6, 5)], [normal(4, 2, 6, 5)], transBatchA=1, transBatchB=1, transB=1
    )
    yield node("SkipLayerNormalization", steps(8), steps(8), normal(8), normal(8), normal(8), outputs=(0, 3))
    yield node("SkipLayerNormalization", [normal(2, 3, 8)], [normal(3, 8)], normal(8), epsilon=0.5)
    yield node("SkipSimplifiedLayerNormalization", steps(8), steps(8), normal(8), normal(8), outputs=(0, 3))
    yield Variant("SimplifiedLayerNormalization", 14, [steps(8), normal(8)], {"epsilon": 0.1})
    yield Variant("LayerNormalization", 12, [steps(8), normal(8), normal(8)], {})
    words, segments, masks = (
        [codes(*shape, dtype=np.int32, most=most) for shape in SHAPES] for most in (8, 1, 1)
    )
    tables = [normal(9, 8), normal(9, 8), normal(2, 8), normal(8), normal(8)]
    yield node("EmbedLayerNormalization", words, segments, *tables, masks, outputs=3)
    yield node("EmbedLayerNormalization", words, None, *tables[:2], None, *tables[3:], None, words, outputs=2)


def paddings(past: int, with_starts: bool) -> Iterator[list[Array] | None]:
    """Each form of mask. Some hide every key of a sample."""
    yield None
    yield [codes(batch, dtype=np.int32, most=past + time) for batch, time in SHAPES]
    if with_starts:
        yield [np.array([past + time] * batch + [1] * batch, np.int32) for batch, time in SHAPES]
    yield [codes(batch, past + time, dtype=np.int32, most=1) for batch, time in SHAPES]
    yield [codes(batch, time, past + time, dtype=np.int32, most=1) for batch, time in SHAPES]


def attention() -> Iterator[Variant]:
    """A filter of -10,000 would leave the scores of a wholly padded row to rounding."""
    mild = {"mask_filter_value": -7.0, "num_heads": 2}
    for causal, past in ((0, 0), (1, 3)):
        for mask in paddings(past, True):
            pasts = [normal(2, batch, 2, past, 4) for batch, _ in SHAPES] if past else None
            weights = normal(6, 24) / 3, normal(24)
            yield node(
                "Attention",
                steps(6),
                *weights,
                mask,
                pasts,
                outputs=1 + causal,
                unidirectional=causal,
                **mild,
            )
    bias = [normal(1, 2, time, time) for _, time in SHAPES]
    weights = normal(6, 20) / 3, normal(20)
    yield node(
        "Attention", steps(6), *weights, None, None, bias, num_heads=2, qkv_hidden_sizes=[8, 8, 4], scale=0.3
    )
    ends = [np.full(batch, max(time - 1, 1), np.int32) for batch, time in SHAPES]
    quantized = [
        [codes(*shape, 6) for shape in SHAPES],
        codes(6, 24, most=127),
        normal(24),
        scales(),
        scales(24),
    ]
    yield node("QAttention", *quantized, ends, codes(), codes(24, most=127), num_heads=2, unidirectional=1)

    others = [[normal(batch, 7, width) for batch, _ in SHAPES] for width in (8, 6)]
    yield node("MultiHeadAttention", steps(8), *others, normal(22), num_heads=2)
    headed = [[normal(batch, 2, 7, 4) for batch, _ in SHAPES] for _ in range(4)]
    yield node("MultiHeadAttention", steps(8), *headed[:2], normal(24), num_heads=2)
    for mask in paddings(7, False):
        operands = [steps(8), steps(8), steps(8), None, mask, None, *headed[2:]]
        yield node("MultiHeadAttention", *operands, outputs=3, unidirectional=1, **mild)


def rotations() -> Iterator[Variant]:
    places = [codes(*shape, dtype=np.int64, most=11) for shape in SHAPES]
    for interleaved in (0, 1):
        yield node(
            "RotaryEmbedding", steps(16), places, normal(12, 4), normal(12, 4), interleaved=interleaved
        )
    tables = normal(12, 2), normal(12, 2)
    yield node("RotaryEmbedding", steps(16), places, *tables, num_heads=2, rotary_embedding_dim=4)
    yield node("RotaryEmbedding", [normal(2, 3, 5, 4)], [np.array([6])], *tables)


def grouped_queries() -> Iterator[Variant]:
    """A prompt; a token for samples of two lengths; more tokens; and a token in a roomy cache."""
    calls = [(2, 5, 0, 5, [4, 4]), (2, 1, 5, 6, [5, 3]), (1, 3, 4, 7, [6]), (2, 1, 9, 4, [3, 2])]
    query, key, value, packed = (
        [normal(b, time, width) for b, time, *_ in calls] for width in (64, 32, 32, 128)
    )
    old = [[normal(b, 2, past, 16) for b, _, past, *_ in calls] for _ in range(2)]
    lengths = [
        [np.array(lasts, np.int32) for *_, lasts in calls],
        [np.array(call[3], np.int32) for call in calls],
    ]
    common: list[Input] = [*old, *lengths]
    tables = [normal(12, 8), normal(12, 8)]
    places = [codes(b, time, dtype=np.int64, most=7) for b, time, *_ in calls]
    bias = [normal(b, 1, time, total) for b, time, _, total, _ in calls]
    forms: list[tuple[list[Input], dict[str, Any]]] = [
        ([query, key, value, *common], {}),
        ([packed, None, None, *common, *tables], {"do_rotary": 1, "scale": 0.2}),
        ([query, key, value, *common, *tables, places], {"do_rotary": 1, "rotary_interleaved": 1}),
        ([query, key, value, *common], {"local_window_size": 3, "softcap": 2.0}),
        ([query, key, value, *common], {"smooth_softmax": 1}),
        ([query, key, value, *common, None, None, None, bias, normal(4)], {}),
    ]
    for inputs, attributes in forms:
        yield node("GroupQueryAttention", *inputs, outputs=3, num_heads=4, kv_num_heads=2, **attributes)


def blocks() -> Iterator[Variant]:
    """The depth of 40 leaves the last of three blocks short, and half a byte of zero points unused."""
    for bits, has_zeros in itertools.product((2, 4, 8), (False, True)):
        zeros = codes(5, -(-3 * bits // 8)) if has_zeros else None
        weight = [codes(5, 3, 2 * bits), scales(5, 3), zeros, None, normal(5) if bits == 4 else None]
        yield node("MatMulNBits", steps(40), *weight, K=40, N=5, bits=bits, block_size=16)
    weight = [codes(5, 2, 8), scales(10), 8 + normal(10), codes(32, dtype=np.int32, most=1)]
    for count in (3, 4):
        yield node("MatMulNBits", steps(32), *weight[:count], K=32, N=5, bits=4, block_size=16)
    for block, zeros in ((32, None), (64, codes(260, 1)), (64, 8 + normal(260, 2))):
        weight = [codes(260, 128 // block, block // 2), scales(260, 128 // block), zeros]
        yield node(
            "MatMulNBits", steps(128), *weight, K=128, N=260, bits=4, block_size=block, accuracy_level=4
        )
    # With steps of 1, the sums are exact, and so round to the same halves.
    halves = np.where(np.arange(64) % 32, normal(3, 64), 127).astype(np.float16)
    weight = [codes(9, 2, 16), np.full(18, 0.125, np.float16)]
    yield node("MatMulNBits", [halves], *weight, K=64, N=9, bits=4, block_size=32, accuracy_level=4)
    for kind in (0, 1):
        yield node("MatMulBnb4", steps(9), codes(32), scales(4), K=9, N=7, block_size=16, quant_type=kind)
    rows = [np.array([[0, 4], [-1, 2]]), np.array([[3]])]
    for bits, has_zeros in itertools.product((4, 8), (False, True)):
        zeros = codes(5, bits // 4) if has_zeros else None
        yield node(
            "GatherBlockQuantized", codes(5, 4 * bits), rows, scales(5, 2), zeros, bits=bits, block_size=16
        )
    for dtype, axis in itertools.product((ml_dtypes.int4, ml_dtypes.uint4), (0, 1)):
        zeros = codes(5, 2, dtype=dtype, most=15) if axis else None
        table = codes(5, 20, dtype=dtype, most=15)
        yield node("GatherBlockQuantized", table, rows, scales(5, 2), zeros, gather_axis=axis, block_size=16)


def eight_bits() -> Iterator[Variant]:
    for dtype in (np.uint8, np.int8):
        x, y = ([[codes(2, 3, 4, 5, dtype=dtype)], scales(), codes(dtype=dtype)] for _ in range(2))
        result = [scales(around=0.06), np.array(100 if dtype == np.uint8 else -9, dtype)]
        yield node("QLinearAdd", *x, *y, *result)
        yield node("QLinearMul", *x, codes(5, dtype=dtype), *y[1:], *result)
        yield node("QLinearSigmoid", *x, *result)
        yield node("QLinearLeakyRelu", *x, *result, alpha=0.3)
        shares = np.array(1 / 256, np.float32), np.array(np.iinfo(dtype).min, dtype)
        for attributes in ({"opset": 13}, {"opset": 11}, {"opset": 11, "axis": 2}):
            yield node("QLinearSoftmax", *x, *shares, **attributes)
        yield node("QLinearConcat", *result, *x, *y, axis=-2)
        yield node("QLinearWhere", [normal(3, 1, 5) > 0], *x, *y, *result)
        for last in (0, 1):
            yield node("QLinearGlobalAveragePool", *x, *result, channels_last=last)
            yield node(
                "QLinearAveragePool", *x, *result, kernel_shape=[2, 3], pads=[1, 1, 0, 1], channels_last=last
            )
        overhanging = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
        for counted in (0, 1):
            yield node("QLinearAveragePool", *x, *result, count_include_pad=counted, **overhanging)
    wide = [scales(3), codes(3, dtype=np.uint16)]
    yield node("QuantizeLinear", [100 * normal(2, 3)], *wide, axis=1)
    yield node("DequantizeLinear", [codes(2, 3, dtype=np.uint16, most=65535)], *wide, axis=1)


def products() -> Iterator[Variant]:
    """Weights have seven bits, since ONNX Runtime's sums may saturate with eight."""
    weight, zeros = codes(6, 4, dtype=np.int8, most=127) - np.int8(64), codes(4, dtype=np.int8, most=9)
    x = [[codes(3, 6)], scales(), codes()]
    yield node("QGemm", *x, weight, scales(4), zeros, codes(4, dtype=np.int32), alpha=0.5)
    yield node(
        "QGemm",
        *x,
        weight.T.copy(),
        scales(),
        zeros[:1].reshape(()),
        None,
        scales(around=2),
        codes(),
        transB=1,
    )
    yield node("MatMulIntegerToFloat", x[0], weight, x[1], scales(4), x[2], zeros, normal(4))
    yield node("DynamicQuantizeMatMul", steps(6), weight, scales(4), zeros, normal(4))
    gates = [codes(2, depth, 12, dtype=np.int8, most=127) - np.int8(64) for depth in (6, 3)]
    parameters = [scales(2, 12), np.zeros((2, 12), np.int8), scales(2, 12), np.zeros((2, 12), np.int8)]
    operands: list[Input] = [[normal(4, 2, 6)], *gates, normal(2, 24), None, None, None, None, *parameters]
    yield node("DynamicQuantizeLSTM", *operands, outputs=3, hidden_size=3, direction="bidirectional")


if __name__ == "__main__":
    sys.exit(main((fused, attention, rotations, grouped_queries, blocks, eight_bits, products), __doc__))
