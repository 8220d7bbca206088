"""Scaled dot-product attention, and the layers that PyTorch fuses around it."""

from entries import SINGLE, op
from inputs import Mask, T, W

QKV = dict(q=T(2, 2, 5, 8), k=W(2, 2, 7, 8), v=W(2, 2, 7, 4))
TAME = dict(QKV, q=W(2, 2, 5, 8))
ATTEND = "F.scaled_dot_product_attention"

op(f"{ATTEND}(q, k, v)", "tj_attention(q, k, v)", "Attention(q, k, v)", **QKV)
op(f"{ATTEND}(q, k, v)", "tj_attention(q, k, v)", "Attention(q, k, v)", **dict(TAME, v=T(2, 2, 7, 4)))
op(
    f"{ATTEND}(q, k, v)",
    "tj_attention(q, k, v)",
    q=W(1, 1, 40, 16),
    k=T(1, 1, 600, 16),
    v=W(1, 1, 600, 16),
    scenes="plain wide constant",
)
op(
    f"{ATTEND}(q, k, v, is_causal=True, scale=0.75)",
    "tj_attention(q, k, v, .causal = true, .scale = 0.75)",
    "Attention(q, k, v, is_causal=1, scale=0.75)",
    # PyTorch's fused kernel hides the infinite score of a later key, as we do, and its plain one gives NaN.
    scenes="- masked inf",
    **QKV,
)
for mask in (Mask(5, 7), T(2, 1, 5, 7)):
    op(f"{ATTEND}(q, k, v, a)", "tj_attention(q, k, v, .mask = a)", "Attention(q, k, v, a)", **TAME, a=mask)
op(f"{ATTEND}(q, k, v, enable_gqa=True)", onnx="Attention(q, k, v)", **dict(QKV, q=T(2, 4, 5, 8)))
op(f"{ATTEND}(q, k, v, scale=0.0)", q=W(5, 8), k=W(7, 8), v=T(7, 4))
op("((q / 8) @ k.mT).softmax(-1) @ v", **dict(QKV, k=T(2, 2, 7, 8)), dtypes=SINGLE)
op("(q @ k.mT * 0.25 + a).softmax(-1) @ v", **TAME, a=T(5, 7), dtypes=SINGLE)
op(
    "a, b = x.chunk(2, -1); return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)",
    onnx="RotaryEmbedding(x, cos, sin)",
    x=T(1, 2, 5, 8),
    cos=W(1, 5, 4),
    sin=W(1, 5, 4),
    dtypes=SINGLE,
)

# These have no gradient in PyTorch.
PROJECTIONS = dict(x=T(2, 5, 8), w=W(24, 8), b=W(24), u=W(8, 8), d=W(8), dtypes=SINGLE, gradients=False, scenes="plain ties zeros")
op("torch._native_multi_head_attention(x, x, x, 8, 2, w, b, u, d, None, True, $average)", average=(True, False), **PROJECTIONS)
for hidden in ("k", "k * -0.5"):
    op(
        f"torch._native_multi_head_attention(x, x, x, 8, 2, w, b, u, d, {hidden}, True, True, 1)",
        k=Mask(2, 5),
        **dict(PROJECTIONS, scenes="plain zeros constant"),
    )
op(
    "torch._transformer_encoder_layer_fwd(x, 8, 2, w, b, u, d, $gelu, $first, 1e-5, d, d, d, d, w, b, w.t(), d)",
    gelu=(True, False),
    first=(True, False),
    **PROJECTIONS,
)
