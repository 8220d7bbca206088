"""Normalising layers."""

from entries import SINGLE, op
from inputs import Positive, T, W, Weight

X, ROWS = T(3, 4, 5, 7), T(3, 768)


def affine(*shape):
    return dict(w=Weight("n.weight", W(*shape)), b=Weight("n.bias", W(*shape)))


RUNNING = dict(mean=Weight("n.running_mean", W(4, grad=False)), var=Weight("n.running_var", Positive(4, grad=False)))

op("F.layer_norm(x, [768], w, b)", 'tj_layer_norm(m, "n", x)', "LayerNormalization(x, w, b)", x=ROWS, **affine(768))
op(
    "F.layer_norm(x, [5, 7], w, b, 0.25)",
    'tj_layer_norm(m, "n", x, .axis_count = 2, .epsilon = 0.25)',
    "LayerNormalization(x, w, b, axis=2, epsilon=0.25)",
    x=X,
    **affine(5, 7),
)
op("F.layer_norm(x, [7])", 'tj_layer_norm(m, "n", x, .no_affine = true)', x=X)
op("F.layer_norm(x, [7], None, b, 0.0)", x=X, b=W(7))
op("F.layer_norm(x, [1])", x=T(3, 1))
op("F.layer_norm(x, [70001])", x=T(1, 70001), scenes="plain constant offset")
op("F.layer_norm(x, [5])", x=X, dtypes=SINGLE, scenes="plain")
RMS = dict(x=ROWS, w=Weight("n.weight", W(768)))
op("F.rms_norm(x, [768], w, 1e-5)", 'tj_rms_norm(m, "n", x)', "RMSNormalization(x, w)", **RMS)
op("F.rms_norm(x, [5, 7])", x=X)
op(
    "F.group_norm(x, $n, w, b)",
    'tj_group_norm(m, "n", x, .groups = $n)',
    "GroupNormalization(x, w, b, num_groups=$n)",
    n=(1, 2, 3),
    x=X,
    **affine(4),
)
op("F.group_norm(x, 2, eps=0.25)", x=T(3, 4))
op("F.instance_norm(x, None, None, w, b)", 'tj_instance_norm(m, "n", x)', "InstanceNormalization(x, w, b)", x=X, **affine(4))
op("F.instance_norm(x, mean, var, use_input_stats=False)", x=X, **RUNNING)
op(
    "F.batch_norm(x, mean, var, w, b)",
    'tj_batch_norm(m, "n", x)',
    "BatchNormalization(x, w, b, mean, var)",
    x=X,
    **affine(4),
    **RUNNING,
)
op("F.batch_norm(x, None, None, w, b, True)", 'tj_batch_norm(m, "n", x)', training=True, x=X, **affine(4))
op("F.batch_norm(x, None, None, training=True)", x=T(1, 4), dtypes=SINGLE, scenes="plain")
for call in ("batch_norm(x, a, b, None, None, True, 0.25)", "instance_norm(x, a, b, None, None, True, 0.25)"):
    # A trace does not see the update.
    op(f"a = mean.clone(); b = var.clone(); return F.{call}, a, b", x=X, **RUNNING, gradients=False, traced=False)
op("F.normalize(x, $p, 1)", p=(2.0, 1.0, 3.0), x=X)
op("x / x.norm($p, 1, True)", onnx="LpNormalization(x, axis=1, p=$p)", p=(1, 2), x=X, dtypes=SINGLE, scenes="plain wide")
op("torch._weight_norm(v, g, 0)", v=T(4, 3, 5), g=W(4, 1, 1))
op("torch._weight_norm(v, g, 2)", v=T(4, 3, 5), g=W(1, 1, 5))
op("torch._weight_norm(v, g, 0)", v=T(4), g=W(4))
op("F.local_response_norm(x, 3, 0.5, 0.75, 2.0)", onnx="LRN(x, size=3, alpha=0.5, bias=2.0)", x=X, dtypes=SINGLE, script=False)
op(
    "(x - x.mean([0, 2, 3], True)) / x.std([0, 2, 3], False, True)",
    onnx="MeanVarianceNormalization(x, axes=[0, 2, 3])",
    x=X,
    dtypes=SINGLE,
    scenes="plain offset wide nan",  # ONNX adds an epsilon, which shows in the others
)
op("torch._weight_norm(v, g, -1)", v=T(4, 3), g=W())
op("torch._weight_norm(v, g, 1)", v=T(4, 3, 5), g=W(1, 3, 1))
op("F.layer_norm(x, [7], w, b, 0.0)", 'tj_layer_norm(m, "n", x, .epsilon = 0)', x=X, **affine(7), scenes="plain offset wide")
