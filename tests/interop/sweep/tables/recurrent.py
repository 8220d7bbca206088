"""Recurrent cells and layers."""

from functools import partial

import entries
import torch
from inputs import Given, T, W, Weight

op = partial(entries.op, cancels=True)  # the gradient of a saturated gate
WIDTH, HIDDEN = 3, 4
GATES = dict(rnn_tanh=1, rnn_relu=1, gru=3, lstm=4)


def weights(kind, suffixes, biases=True):
    """PyTorch's flat list, under the names that the C API gives them."""
    rows, made = GATES[kind] * HIDDEN, {}
    for n, suffix in enumerate(suffixes):
        width = HIDDEN * (1 + ("_l0_reverse" in suffixes)) if "l1" in suffix else WIDTH
        shapes = dict(weight_ih=(rows, width), weight_hh=(rows, HIDDEN))
        shapes |= dict(bias_ih=(rows,), bias_hh=(rows,)) if biases else {}
        made |= {f"{name}{n}": Weight(f"r.{name}{suffix}", W(*shape)) for name, shape in shapes.items()}
    return made


def reordered(name, order):
    """ONNX has the gates in another order, and an axis for the direction."""
    return f"Unsqueeze(Gather({name}, {[g * HIDDEN + i for g in order for i in range(HIDDEN)]}), [0])"


def states(kind, *shape):
    return dict(h=W(*shape), s=W(*shape)) if kind == "lstm" else dict(h=W(*shape))


for kind in GATES:
    state, c_state = ("[h, s]", "tj_tuple(h, s)") if kind == "lstm" else ("h", "h")
    c_options = f".hidden = {HIDDEN}, .state = {c_state}"

    cell = weights(kind, [""])
    c = f'tj_lstm_cell(m, "r", x, {c_options})' if kind == "lstm" else None
    op(f"torch.{kind}_cell(x, {state}, {', '.join(cell)})", c, x=T(2, WIDTH), **states(kind, 2, HIDDEN), **cell)

    has_c = kind in ("gru", "lstm")
    layer = weights(kind, ["_l0"])
    order = dict(gru=[1, 0, 2], lstm=[0, 3, 1, 2]).get(kind, [0])
    w, r, wb, rb = (reordered(name, order) for name in layer)
    operands = f"x, {w}, {r}, Concat({wb}, {rb}, axis=1), None, h"
    node = dict(
        rnn_tanh=f"RNN({operands}, outputs=2",
        rnn_relu=f"RNN({operands}, outputs=2, activations=['Relu']",
        gru=f"GRU({operands}, outputs=2, linear_before_reset=1",
        lstm=f"LSTM({operands}, s, outputs=3",
    )[kind]
    op(
        f"torch.{kind}(x, {state}, [{', '.join(layer)}], True, 1, 0.0, False, False, False)",
        f'tj_{kind}(m, "r", x, {c_options})' if has_c else None,
        f"[Squeeze(y, [1]) if i == 0 else y for i, y in enumerate({node}, hidden_size={HIDDEN}))]",
        x=T(3, 2, WIDTH),
        **states(kind, 1, 2, HIDDEN),
        **layer,
    )

    stack = weights(kind, ["_l0", "_l0_reverse", "_l1", "_l1_reverse"], biases=False)
    c_stack = ".layers = 2, .bidirectional = true, .batch_first = true, .no_bias = true"
    op(
        f"torch.{kind}(x, {state}, [{', '.join(stack)}], False, 2, 0.0, False, True, True)",
        f'tj_{kind}(m, "r", x, {c_options}, {c_stack})' if has_c else None,
        x=T(2, 3, WIDTH),
        **states(kind, 4, 2, HIDDEN),
        **stack,
        scenes="plain ties zeros",
    )

# ---- Packed sequences

LENGTHS = Given([4, 2, 2], dtype=torch.int64)
entries.op(
    "data, sizes = torch._pack_padded_sequence(x, n, $first); "
    "return data, sizes, torch._pad_packed_sequence(data, sizes, $first, -1.5, $total)",
    first=(True, False),
    total=(0, 6),
    x=T(5, 5, 2),
    n=Given([4, 4, 2, 1, 1], dtype=torch.int64),
    exact=True,
    dtypes=entries.SINGLE,
)
for lengths in ([2, 3], [2, 0], [2]):
    op(
        "torch._pack_padded_sequence(x, n, True)",
        x=T(2, 3),
        n=Given(lengths, dtype=torch.int64),
        scenes="plain",
        dtypes=entries.SINGLE,
    )
for kind in ("rnn_tanh", "gru", "lstm"):
    both = weights(kind, ["_l0", "_l0_reverse"])
    op(
        "data, sizes = torch._pack_padded_sequence(x, n, False); "
        f"return torch.{kind}(data, sizes, {'[h, s]' if kind == 'lstm' else 'h'}, [{', '.join(both)}], True, 1, 0.0, False, True)",
        x=T(5, 3, WIDTH),
        n=LENGTHS,
        **states(kind, 2, 3, HIDDEN),
        **both,
        scenes="plain wide",
        dtypes=entries.SINGLE,
    )
