"""Loading and calling, with NumPy alone. Expected values are worked out by hand, or by NumPy."""

import faulthandler
import gc
import html
import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import tracejit
from tracejit import Port

AFFINE = b"""
class Affine(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(128, 128)
        self.second = nn.Linear(128, 2)

    def forward(self, x):
        return self.second(self.first(x))
"""
ENDLESS = b"""
def count(x, limit):
    while x.sum() < limit:
        x = x + 1
    return x
"""


def script(parameters, *lines, **options):
    return tracejit.load("\n    ".join([f"def f({parameters}):", *lines]).encode(), **options)


def floats(*values):
    return np.array(values, np.float32)


@pytest.fixture
def affine():
    return tracejit.load(AFFINE, inputs=[Port("x", "float32", ("batch", 128))], threads=2)


def by_numpy(weights, x):
    hidden = x @ weights["first.weight"].T + weights["first.bias"]
    return hidden @ weights["second.weight"].T + weights["second.bias"]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


X = np.random.default_rng(0).standard_normal((3, 128), np.float32)


def test_calls_by_position_and_by_name():
    f = script("a, b", "return a - b, a * b")
    assert f.inputs is None
    for outputs in f(b=floats(2), a=floats(5)), f(floats(5), floats(2)), f([5], b=[2]):
        assert type(outputs) is tuple and [y.tolist() for y in outputs] == [[3], [10]]
    assert [port.name for port in f.inputs] == ["a", "b"]
    for arguments, named, words in [
        ([[1]], {"c": [1]}, "no input 'c'"),
        ([[1]], {"a": [1]}, "by position and by name"),
        ([], {"b": [1]}, "missing: a"),
        ([[1], "text"], {}, "str cannot be made an array"),
        ([[1], None], {}, "NoneType cannot be made an array"),
    ]:
        with pytest.raises(tracejit.ArgumentError, match=words):
            f(*arguments, **named)


def test_numbers_are_not_cut_to_fit():
    f = script("i", "return i + 1", inputs=[Port("i", "int8", (1,))])
    assert f([126]).tolist() == [127]
    for value in 1.5, 300:
        with pytest.raises(tracejit.ArgumentError):
            f([value])


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "q", "u8", "f2", "f4", "f8", ">f4", "c8", "c16"])
def test_any_dtype_and_layout(dtype):
    f = script("x", "return x.flip(0)")
    grid = np.arange(24).reshape(2, 3, 4).astype(dtype)
    unaligned = np.frombuffer(b"." + grid.tobytes(), dtype, offset=1).reshape(grid.shape)
    for x in (
        grid,
        grid.transpose(2, 0, 1),
        grid[::-1, :, ::2],
        np.broadcast_to(grid[:, :1], grid.shape),
        unaligned,
    ):
        y = f(x)
        assert y.dtype == np.dtype(dtype).newbyteorder("=")
        np.testing.assert_array_equal(y, x[::-1])
    assert f(grid[:0]).shape == (0, 3, 4)


def test_arrays_that_cannot_be_taken():
    f = script("x", "return x + 1")
    for x in np.array(["a"]), np.array([None]), np.zeros(1, "M8[s]"), np.zeros(1, np.longdouble):
        with pytest.raises(tracejit.UnsupportedError):
            f(x)
    with pytest.raises(tracejit.LimitError, match="13 axes"):
        f(np.zeros((1,) * 13))


class Versioned:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        assert options["max_version"][0] == 1
        return self.array.__dlpack__(**options)


class Unversioned(Versioned):
    def __dlpack__(self):
        return self.array.__dlpack__()


@pytest.mark.parametrize("lend", [np.asarray, Versioned, Unversioned])
def test_dense_inputs_are_not_copied_and_a_write_is_never_lost(lend):
    f, x = script("x", "x.add_(1)", "return x * 2"), floats(1, 2, 3, 4)
    references = sys.getrefcount(x)
    assert f(lend(x)).tolist() == [4, 6, 8, 10] and x.tolist() == [2, 3, 4, 5]
    assert sys.getrefcount(x) == references
    with pytest.raises(tracejit.ArgumentError, match='writes to input "x"'):
        f(lend(x[::2]))
    x.flags.writeable = False
    with pytest.raises((tracejit.ArgumentError, BufferError)):
        f(lend(x))
    assert x.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("lend", [Versioned, Unversioned])
def test_outputs_are_shared_and_outlive_their_function(lend):
    y = script("x", "return x + 1")(floats(1, 2))
    output = y.base.obj
    gc.collect()
    assert isinstance(output, tracejit.Array) and np.shares_memory(np.from_dlpack(output), y)
    assert script("x", "return x * 3")(lend(output)).tolist() == [6, 9]


def test_calls_leak_no_python_objects():
    f, x = script("x", "return x + 1, x[1]"), floats(1, 2)

    def calls():
        for _ in range(500):
            f(Versioned(x))
            with pytest.raises(tracejit.Error):
                f(x, x)
        gc.collect()
        sys._clear_type_cache()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert -calls() + calls() < 4000
    finally:
        tracemalloc.stop()


def test_errors_are_exceptions_and_leave_the_function_usable(affine, tmp_path):
    with pytest.raises(OSError, match="absent.onnx"):
        tracejit.load(tmp_path / "absent.onnx")
    with pytest.raises(tracejit.FormatError):
        tracejit.load(b"\x00\xff" * 9)
    with pytest.raises(NotImplementedError, match="torch.no_such_op"):
        script("x", "return torch.no_such_op(x)")(X)
    with pytest.raises(ValueError, match="no device 'tpu'"):
        tracejit.load(AFFINE, device="tpu")
    with pytest.raises(tracejit.ArgumentError, match="second.bias"):
        affine.set_weights({"second.bias": np.ones(3)}, allow_missing=True)
    assert_close(affine(X), by_numpy(affine.weights(), X))


@pytest.mark.parametrize("ending", [".tjm", ".onnx"])
def test_saving(affine, tmp_path, ending):
    affine.set_metadata("labels", "cat\ndög")
    affine.save(tmp_path / f"model{ending}")
    loaded = tracejit.load(tmp_path / f"model{ending}")
    assert loaded.metadata()["labels"].decode() == "cat\ndög"
    assert loaded.inputs == (Port("x", "float32", ("batch", 128)),)
    assert_close(loaded(X), by_numpy(affine.weights(), X))


def test_compiling_ahead(affine, tmp_path):
    affine.compile_ahead(tmp_path / "model.o", prefix="affine", inputs=[X])
    assert (tmp_path / "model.o").read_bytes()[:4] == b"\x7fELF"
    assert "affine_run" in (tmp_path / "model.h").read_text()


def test_gradients(affine):
    weights, seed = affine.weights(), floats([1, 2], [3, 4], [5, 6])
    gradient = affine.gradient(seeds=True)
    named = dict(zip([port.name for port in gradient.outputs], gradient(X, seed), strict=True))
    assert_close(named["x.grad"], seed @ weights["second.weight"] @ weights["first.weight"])
    assert named["second.bias.grad"].tolist() == [9, 12]


def test_quantizing(affine):
    exact = by_numpy(affine.weights(), X)
    assert 1e-5 < np.abs(affine.quantize("int8")(X) - exact).max() < 2e-2
    with pytest.raises(tracejit.ArgumentError, match="only with int4"):
        affine.quantize("int8", activations=True)
    assert_close(affine.quantize("int8", keep=["first", "second"])(X), exact)


def test_cutting_and_inspecting(affine):
    weights = affine.weights()
    hidden = X @ weights["first.weight"].T + weights["first.bias"]
    assert_close(affine.cut(outputs="first")(X), hidden)
    assert_close(affine.cut(inputs=["first"])(hidden), by_numpy(weights, X))
    assert_close(affine.inspect(["first"], X)["first"], hidden)


def test_state_objects():
    ports = [Port("x", "float32", (1,)), Port("total", "float32", (1,))]
    step = script("x, total", "return {'y': total * 10, 'next': total + x}", inputs=ports).carry(
        {"next": "total"}
    )
    first = step.state()
    assert [first([2])[0], first(x=[3])[0]] == [0, 20]
    second = first.copy()
    first.reset()
    del step
    assert [first([1])[0], second([1])[0]] == [0, 50]


def test_generation():
    model = script(
        "input_ids, past_key_values: Dict[str, Tensor]",
        "seen = torch.cat([past_key_values['0.key'], input_ids[:, None, :, None].float()], 2)",
        "logits = -(torch.arange(7) - seen.sum(2) % 7).abs().expand(-1, input_ids.size(1), -1)",
        "return {'logits': logits, 'present.0.key': seen}",
        inputs=[
            Port("input_ids", "int64", ("batch", "length")),
            Port("past_key_values.0.key", "float32", ("batch", 1, "past", 1)),
        ],
    )
    conversation = model.decoder().state()
    assert [token.tolist() for token in conversation.generate([[1, 2]], 4)] == [[3], [6], [5], [3]]
    assert conversation.length == 5


def test_threads_call_while_weights_are_swapped(affine):
    live, old = affine.compile(live_weights=True), affine.weights()
    new = {name: -2 * array for name, array in old.items()}
    answers = [by_numpy(old, X), by_numpy(new, X)]

    def work(number):
        if number % 10 == 0:
            live.set_weights([old, new][number // 10 % 2])
        y = live(X)
        return any(np.allclose(y, answer, atol=1e-4) for answer in answers)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(400)))


@contextmanager
def ctrl_c_soon(handler):
    """The timer's thread runs only if the call lets go of the GIL. A call that never ends, ends the tests."""
    previous = signal.signal(signal.SIGINT, handler)
    faulthandler.dump_traceback_later(30, exit=True, file=sys.__stderr__)
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_cancels_a_call():
    count = tracejit.load(ENDLESS)
    assert count(floats(0), floats(3)).tolist() == [3]
    with pytest.raises(KeyboardInterrupt), ctrl_c_soon(signal.default_int_handler):
        count(floats(0), floats(np.inf))
    assert count(floats(0), floats(5)).tolist() == [5]


def test_a_call_goes_on_after_a_handler_that_raises_nothing():
    count, limit = tracejit.load(ENDLESS), floats(3)
    count(floats(0), limit)
    limit[0] = np.inf
    with ctrl_c_soon(lambda *_: limit.fill(4)):
        assert count(floats(0), limit).tolist() == [4]


def test_a_notebook_shows_the_page_as_text_in_a_frame():
    page = script("x", "return {'\"><script>': x + 1}", inputs=[X])._repr_html_()
    assert page.startswith("<iframe sandbox") and page.count("<") == 2
    assert "<!doctype html" in html.unescape(page).lower()


def test_importing_needs_only_numpy():
    code = "import sys, tracejit; sys.exit(bool({'torch', 'onnx', 'ml_dtypes'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


SUMMING = b"""
class Summing(nn.Module):
    def __init__(self):
        self.total = None

    def forward(self, x):
        self.total = x * 1 if self.total is None else self.total + x
        return self.total
"""


def test_state_is_saved_once_it_has_settled(tmp_path):
    summing = tracejit.load(SUMMING, inputs=[floats(1, 2)])
    with pytest.raises(tracejit.UnsupportedError, match="reload in Python"):
        summing.save(tmp_path / "sum.tjm")
    summing(floats(1, 2))
    summing.reload([floats(0, 0)]).save(tmp_path / "sum.tjm")
    np.testing.assert_array_equal(tracejit.load(tmp_path / "sum.tjm")(floats(10, 20)), [11, 22])
