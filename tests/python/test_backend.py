"""torch.compile's back end against eager PyTorch."""

import copy
import ctypes
import gc
import os
import weakref

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves, tree_map_only

import tracejit
from tracejit.pytorch import plan


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.manual_seed(0)
    torch._dynamo.reset()


def compiled(function, **options):
    return torch.compile(function, **{"backend": "tracejit", "fullgraph": True, **options})


def cloned(inputs):
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone().requires_grad_(x.requires_grad), inputs)


def observe(function, inputs):
    """The results, the inputs afterwards, and their gradients."""
    inputs = cloned(inputs)
    results = tree_leaves(function(*inputs))
    tensors = [y for y in results if torch.is_tensor(y)]
    terms = [
        (y.conj() * torch.arange(y.numel()).reshape(y.shape).cos()).sum() for y in tensors if y.requires_grad
    ]
    if terms:
        sum(terms).real.backward()
    gradients = [x.grad for x in inputs if torch.is_tensor(x)]
    return results, inputs, gradients, [y.requires_grad for y in tensors]


def assert_as_eager(function, *calls, **options):
    ours = compiled(function, **options)
    for inputs in calls:
        torch.testing.assert_close(observe(ours, inputs), observe(function, inputs), equal_nan=True)


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def network():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3, bias=False),
        nn.BatchNorm2d(4),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(36, 3),
    )


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, seed):
        return -3 * seed


def partly_without_gradient(x):
    with torch.no_grad():
        scale = x.exp()
    return x * scale + x.detach(), scale


def writes_through_views(x):
    y = x * 2
    y[0] = 1.5
    y.t()[1:].mul_(x[:, 0])
    return y + torch.tensor([1.0, 2, float("-inf")]).clamp(min=-5)


def writes_to_input(x, counts):
    counts[1:] += 1
    return x * counts


def hooked(x):
    y = x * 2
    y.register_hook(lambda seed: seed * 10)
    return y * y


HOSTILE = torch.tensor([0.0, -0.0, float("inf"), float("-inf"), float("nan"), 1e-40, 3e38])
CASES = {
    "hostile values": (lambda x: (x.relu(), x.sigmoid(), x * -0.0, x.clamp(max=float("inf"))), HOSTILE),
    "no_grad": (partly_without_gradient, floats(3)),
    "writes through views": (writes_through_views, floats(2, 3)),
    "writes to an input": (writes_to_input, floats(3), torch.ones(3)),
    "an input that no gradient reaches": (lambda x, y: x * (y > 0), floats(3), floats(3)),
    "transposed input": (lambda x: x.t().view(-1).cumsum(0), floats(3, 4).t()),
    "integers": (lambda i: (i // 3, i.max(0), i.bool()), torch.tensor([-7, 0, 2**40])),
    "no elements": (lambda x: (x * 2, x.sum()), floats(0, 3)),
    "no results": (lambda x: x.add_(1).mul_(2), torch.ones(2)),
    "sizes from data": (lambda x: x[x > 0].square().sum() * (x > 0).sum().item(), floats(9)),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True),
        floats(1, 2, 5, 4),
        floats(1, 2, 5, 4).detach().flip(2).requires_grad_(),
    ),
    "complex": (
        lambda x, z: (torch.fft.rfft(x) * z.conj() * 2j, z.exp().abs()),
        floats(4),
        torch.tensor([1 + 2j, -1j, 3], requires_grad=True),
    ),
    "lists": (
        lambda *xs: (
            torch._foreach_norm(xs, 1),
            torch._foreach_maximum(xs, 0.5),
            torch._foreach_pow(2, xs),
            torch._foreach_addcdiv(xs, xs, xs, [2, 3]),
        ),
        floats(2),
        floats(3),
    ),
    "data": (lambda x: (x * 2).data.mul_(3) * x + x.clone().detach_(), floats(3)),
    "a hook": (hooked, floats(3)),
    "broadcast result": (lambda x: x.exp()[None].expand(2, 3), floats(3)),
    "branch": (lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), floats(4)),
    "loop": (
        lambda x: torch.while_loop(lambda y: y.abs().sum() < 50, lambda y: (y * 2,), (x,)),
        floats(4).detach(),
    ),
    "checkpoint": (
        lambda x: torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=False),
        floats(4),
    ),
    "a gradient of its own": (
        lambda x, w: F.conv2d(Reversal.apply(x), w, stride=2, padding=1, groups=2).tanh(),
        floats(2, 4, 6, 6),
        floats(6, 2, 3, 3),
    ),
    "a gradient of its own, unused": (lambda x: Reversal.apply(x) + 1, torch.ones(2)),
    "functorch": (lambda x: torch.vmap(torch.func.grad(lambda v: v.sin().sum()))(x), floats(2, 3).detach()),
}


@pytest.mark.parametrize("name", CASES)
def test_gives_eagers_results(name):
    function, *inputs = CASES[name]
    assert_as_eager(function, inputs)


def test_one_graph_serves_all_sizes_and_numbers():
    def function(x, count, scale):
        return F.layer_norm(x, [4]).reshape(x.size(0) * 2, 2)[1:] * scale + count, x.size(0) ** 2 + count

    counter = CompileCounterWithBackend("tracejit")
    calls = [(floats(rows, 4), rows + 10, rows / 4) for rows in (3, 5, 9)]
    assert_as_eager(function, *calls, dynamic=True, backend=counter)
    assert counter.frame_count == 1


def test_pictures_of_any_size():
    def function(x):
        return F.interpolate(F.pad(x, [1, 1, 1, 1], "reflect"), scale_factor=2.0)

    assert_as_eager(function, [floats(2, 3, 4, 5)], [floats(3, 3, 6, 4)], dynamic=True)


def test_results_share_memory_and_have_strides_as_in_eager():
    def function(x):
        y = x.t() + 1
        return x[1:], y, y[0]

    x = torch.zeros(3, 2)
    tail, y, row = compiled(function)(x)
    tail += 5
    row += 1
    assert x.tolist() == [[0, 0], [5, 5], [5, 5]]
    assert y.tolist() == [[2, 2, 2], [1, 1, 1]]
    assert y.stride() == function(x)[1].stride()


def test_a_write_reaches_a_strided_input_and_autograd():
    def scale(part, factor):
        return part.mul_(factor).sum()

    def outer(inner):
        def function(x, factor):
            y = x + 1
            return inner(y[:, ::2], factor) + y.square()

        return function

    inputs = floats(2, 4), floats(2)
    torch.testing.assert_close(observe(outer(compiled(scale)), inputs), observe(outer(scale), inputs))


@pytest.mark.parametrize(
    "views", [lambda x: (x[:2], x[::2]), lambda x: (x[::2], x[:2]), lambda x: (x[:2], x[1:3])]
)
def test_a_write_to_memory_that_inputs_share_is_refused(views):
    ours = compiled(lambda a, b: a.add_(1) * b)
    ours(*(views(torch.ones(4))[n] for n in range(2)))
    x = torch.ones(4)
    with pytest.raises(tracejit.Error, match="another"):
        ours(*views(x))
    assert x.tolist() == [1, 1, 1, 1]


def test_the_graph_may_change_the_grad_mode():
    def enables(x):
        with torch.enable_grad():
            return x.sin()

    def disables(x):
        torch.set_grad_enabled(False)
        return x.sin()

    x = floats(2)
    with torch.no_grad():
        y = compiled(enables)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], x.cos())
    with torch.enable_grad():
        assert not compiled(disables)(x).requires_grad and not torch.is_grad_enabled()


def test_float64_as_the_default():
    def function(x, i):
        return (
            x
            + torch.linspace(0, 0.1, 3)
            + i / 3
            + i.sqrt() * 0.1
            + torch.where(i > 1, 0.1, 0.7)
            + torch.tensor(0.1)
        )

    torch.set_default_dtype(torch.float64)
    try:
        inputs = torch.zeros(3), torch.arange(3)
        torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), rtol=1e-14, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_complex_numbers_under_another_default_dtype():
    def function(z, i):
        return z.abs(), z.angle(), i * 1j

    torch.set_default_dtype(torch.float64)
    try:
        inputs = torch.tensor([3 + 4j, -1j]), torch.tensor([2**24 + 1, 2])
        torch.testing.assert_close(compiled(function)(*inputs), function(*inputs), rtol=1e-14, atol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_autograd_notices_a_write_before_the_backward_pass():
    x, w = torch.ones(3), floats(3)
    y = x * w
    compiled(lambda t: t.add_(1).sum())(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_twenty_training_steps_give_eagers_losses(memory_format):
    def train(net, call):
        optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
        generator, losses = torch.Generator().manual_seed(1), []
        for step in range(20):
            x = torch.randn(8 if step < 10 else 5 + step % 3, 2, 8, 8, generator=generator)
            loss = F.cross_entropy(call(x.contiguous(memory_format=memory_format)), x[:, 0, 0, :3].argmax(1))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses, net.state_dict()

    net = network().to(memory_format=memory_format)
    twin = copy.deepcopy(net)
    torch.testing.assert_close(train(net, compiled(net)), train(twin, twin), rtol=1e-4, atol=1e-5)


def test_an_optimizer_compiles():
    def train(wrap):
        parameters = [floats(3), floats(2, 2)]
        step = wrap(torch.optim.AdamW(parameters, lr=0.1, amsgrad=True, foreach=True).step)
        for _ in range(3):
            for parameter in parameters:
                parameter.grad = parameter.detach().sin()
            step()
        return parameters

    torch.testing.assert_close(train(lambda step: compiled(step, fullgraph=False)), train(lambda step: step))


def test_dropout_follows_the_seed_and_has_one_mask_in_both_passes():
    drop = compiled(lambda x: F.dropout(x, 0.25))
    x = torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    first.sum().backward()
    assert torch.equal(x.grad, first) and not torch.equal(first, second)
    assert 0.22 < (first == 0).float().mean() < 0.28 and first.max().item() == pytest.approx(4 / 3)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first)


def step_optimizer(net):
    for parameter in net.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(net.parameters(), lr=0.1).step()


def swap_data_twice(net, ours, x):
    first = net[0].weight.data
    net[0].weight.data = first * 2
    ours(x)
    net[0].weight.data = first


def write_through_numpy(net, ours, x):
    array = net[5].weight.detach().numpy()
    ours(x)
    array[1, 2] = 7


CHANGES = {
    "optimizer": lambda net, *_: step_optimizer(net),
    "load_state_dict": lambda net, *_: net.load_state_dict(network().state_dict()),
    "one element of .data": lambda net, *_: net[0].weight.data.__setitem__((1, 1, 1, 1), 3.0),
    "a buffer": lambda net, *_: net[1].running_var.mul_(4),
    "swapped data": swap_data_twice,
    "an older NumPy view": write_through_numpy,
    "another graph sees it first": lambda net, ours, x: (
        net[5].weight.data.neg_(),
        ours(x.expand(2, -1, -1, -1)),
    ),
}


@pytest.mark.parametrize("training", [False, True])
def test_parameters_are_packed_once_and_every_change_is_noticed(training, monkeypatch):
    renewals = []
    renew = plan.Watch.renew
    monkeypatch.setattr(plan.Watch, "renew", lambda *arguments: renewals.append(renew(*arguments)))
    net, x = network().eval(), floats(1, 2, 8, 8)
    ours = compiled(net)
    with torch.set_grad_enabled(training):
        for name, change in CHANGES.items():
            for _ in range(12):
                ours(x)
            settled = len(renewals)
            ours(x)
            assert len(renewals) == settled, name
            change(net, ours, x)
            torch.testing.assert_close(observe(ours, [x]), observe(net, [x]), msg=name)


def test_a_buffer_that_keeps_changing_does_not_have_all_packed_again(monkeypatch):
    net, x = network().eval().requires_grad_(False), torch.randn(1, 2, 8, 8)
    ours, renewals = compiled(net), []
    renew = plan.Watch.renew
    monkeypatch.setattr(plan.Watch, "renew", lambda *arguments: renewals.append(renew(*arguments)))
    for _ in range(15):
        net[1].running_mean += 0.1
        torch.testing.assert_close(ours(x), net(x))
    assert len(renewals) <= 4


def test_eval_sees_the_statistics_that_compiled_training_wrote():
    net, x = network(), torch.randn(4, 2, 8, 8)
    ours = compiled(net)
    with torch.no_grad():
        for _ in range(2):
            ours.train()(x)
            torch.testing.assert_close(ours.eval()(x), net(x))


def test_an_unused_output_gives_no_gradient():
    x, w = floats(2), floats(3)
    compiled(lambda x, w: (x.sin(), x.sum() * w))(x, w)[0].sum().backward()
    assert w.grad is None
    torch.testing.assert_close(x.grad, x.cos())


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_unused_output_hides_its_infinite_slope(dynamic):
    def function(x, w):
        y = x * w
        return y.sqrt(), y.square(), y[y < 5].log(), (y > 0).sum()

    def gradients(call):
        x, w = torch.tensor([0.0, 1, 4], requires_grad=True), torch.full([3], 2.0, requires_grad=True)
        results = call(x, w)
        losses = [sum(results[n].sum() for n in used) for used in ([1], [0], [1, 2], [0, 1, 2], [1])]
        return [torch.autograd.grad(loss, (x, w), retain_graph=True) for loss in losses]

    torch.testing.assert_close(
        gradients(compiled(function, dynamic=dynamic)), gradients(function), equal_nan=True
    )


def test_nan_behind_an_unused_output_is_refused_where_pytorch_differentiates():
    ours = compiled(lambda x: (Reversal.apply(x), x.sqrt()))
    x = torch.tensor([1.0, 4], requires_grad=True)
    assert torch.autograd.grad(ours(x)[0].sum(), x)[0].tolist() == [-3, -3]
    with pytest.raises(tracejit.UnsupportedError, match="does not use"):
        ours(x - 1)[0].sum().backward()


@pytest.mark.parametrize("function", [lambda x: x**3, lambda x: Reversal.apply(x) ** 3])
def test_a_second_derivative_is_refused(function):
    x = floats(2)
    with pytest.raises(tracejit.UnsupportedError, match="second derivative"):
        torch.autograd.grad(compiled(function)(x).sum(), x, create_graph=True)


def test_forward_mode_is_refused():
    ours, x = compiled(lambda x: x.sin()), torch.ones(2)
    ours(x)
    with forward_ad.dual_level(), pytest.raises(tracejit.UnsupportedError, match="tangent"):
        ours(forward_ad.make_dual(x, x))


def test_a_seed_of_zeros_without_memory():
    x = floats(2)
    compiled(lambda x: x.sin())(x).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0]


@pytest.mark.parametrize(
    "exported", [lambda weight: weight, torch.Tensor.detach, lambda weight: weight.data[1]]
)
@pytest.mark.parametrize("calls_before", [0, 1])
def test_a_write_through_an_older_dlpack_tensor_is_noticed(exported, calls_before):
    layer, x = nn.Linear(8, 8).requires_grad_(False), torch.ones(2, 8)
    ours = compiled(layer)
    for _ in range(calls_before):
        ours(x)
    array = np.from_dlpack(exported(layer.weight))
    for value in (1, 2):
        ours(x)
        array[...] = value
        torch.testing.assert_close(ours(x), layer(x))


def raw_elements(tensor):
    return np.ctypeslib.as_array(
        ctypes.cast(tensor.data_ptr(), ctypes.POINTER(ctypes.c_float)), [tensor.numel()]
    )


@pytest.mark.parametrize("calls_before", [0, 1])
@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("weight", slice(None)),
        ("weight", slice(-1, None)),
        ("weight", slice(2400, 3000)),
        ("bias", slice(37, 38)),
    ],
)
def test_a_write_through_an_older_pointer_is_noticed_and_so_is_any_later_one(name, part, calls_before):
    layer, x = nn.Linear(64, 64).requires_grad_(False), torch.ones(2, 64)
    ours = compiled(layer)
    for _ in range(calls_before):
        ours(x)
    elements = raw_elements(getattr(layer, name))
    for written in (part, slice(50, 51), slice(51, 52)):
        ours(x)
        elements[written] += 1
        torch.testing.assert_close(ours(x), layer(x))


def test_asking_for_the_pointer_again_tells_of_a_narrow_write():
    layer, x = nn.Linear(64, 64).requires_grad_(False), torch.ones(2, 64)
    ours, elements = compiled(layer), raw_elements(layer.weight)
    ours(x)
    elements[50] += 1
    layer.weight.data_ptr()
    torch.testing.assert_close(ours(x), layer(x))


def one_step(optimizer, **options):
    def step(weight):
        weight.grad = torch.zeros_like(weight)
        weight.grad[0, 50] = 1
        optimizer([weight], lr=1.0, weight_decay=0, **options).step()

    return step


def load_one_element(weight):
    module, changed = nn.Module(), weight.detach().clone()
    module.weight, changed[0, 50] = weight, 3
    module.load_state_dict({"weight": changed})


def share_and_write_in_a_child(weight):
    weight.share_memory_()
    yield
    elements = raw_elements(weight)
    yield
    if not (child := os.fork()):
        elements[50] = 3
        os._exit(0)
    os.waitpid(child, 0)


def write_through(alias_of):
    def steps(weight):
        alias = alias_of(weight)
        yield
        alias[0, 50] = 3

    return steps


def take_from_numpy(weight):
    array = np.ones((64, 64), np.float32)
    weight.data = torch.from_numpy(array)
    yield
    array[0, 50] = 3


def write_to_storage(weight):
    storage = weight.untyped_storage()
    yield
    storage[50 * 4 + 3] = 64


# Each changes one element, which no sample has. A generator has the function called wherever it yields.
NARROW_WRITES = {
    "an older .data": write_through(lambda weight: weight.data),
    "NumPy": write_through(lambda weight: weight.detach().numpy()),
    "from_numpy": take_from_numpy,
    "the storage": write_to_storage,
    "fused SGD": one_step(torch.optim.SGD, fused=True),
    "fused AdamW": one_step(torch.optim.AdamW, fused=True),
    "fused Adagrad": one_step(torch.optim.Adagrad, fused=True),
    "foreach Adam": one_step(torch.optim.Adam, foreach=True),
    "load_state_dict": load_one_element,
    "another process": share_and_write_in_a_child,
}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", NARROW_WRITES)
def test_a_write_to_one_element_is_noticed(name):
    layer, x = nn.Linear(64, 64).requires_grad_(False), torch.ones(2, 64)
    ours = compiled(layer)
    first = ours(x)
    for _ in NARROW_WRITES[name](layer.weight) or ():
        first = ours(x)
    torch.testing.assert_close(ours(x), layer(x))
    assert not torch.allclose(first, layer(x))


def test_a_write_through_an_exported_parameter_is_noticed():
    layer, x = nn.Linear(8, 8), torch.ones(2, 8)
    ours, alias = compiled(layer), torch.from_dlpack(torch.utils.dlpack.to_dlpack(layer.weight))
    with torch.no_grad():
        ours(x)
        alias.fill_(1)
        torch.testing.assert_close(ours(x), layer(x))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_state_dict_and_a_spent_loss_do_not_keep_parameters_from_being_packed(mode, monkeypatch):
    net, x, packed = network().eval(), torch.ones(1, 2, 8, 8), []
    state, loss = net.state_dict(), net(x).sum()
    loss.backward()
    renew = plan.Watch.renew
    monkeypatch.setattr(plan.Watch, "renew", lambda *given: (packed.extend(given[1]), renew(*given)))
    with mode():
        compiled(net)(x)
    assert len(packed) == len(state) - 1  # all but the count of batches


def test_modules_of_one_class_keep_their_own_weights_and_are_freed():
    layers, x = [nn.Linear(8, 8), nn.Linear(8, 8)], torch.randn(2, 8)
    call = compiled(lambda layer, x: layer(x))
    with torch.inference_mode():
        for index in (0, 1, 0, 1):
            torch.testing.assert_close(call(layers[index], x), layers[index](x))
    weight = weakref.ref(layers.pop().weight)
    gc.collect()
    assert weight() is None


def test_autocast():
    layer, x = nn.Linear(8, 8), floats(3, 8)
    with torch.autocast("cpu", torch.bfloat16):
        ours, expected = observe(compiled(layer), [x]), observe(layer, [x])
    torch.testing.assert_close(ours, expected, rtol=2e-2, atol=2e-2)


def test_a_bad_index_is_named_with_its_op_and_line():
    with pytest.raises(tracejit.ArgumentError, match=r"(?s)aten.embedding.*out of range.*test_backend.py"):
        compiled(lambda i, table: F.embedding(i, table))(torch.tensor([5]), floats(2, 3))


def test_an_empty_result_can_be_resized():
    assert torch.neg(torch.ones(2), out=compiled(lambda x: x.new_empty(0))(torch.ones(1))).tolist() == [
        -1,
        -1,
    ]


def test_an_op_that_is_lacking_is_named_with_its_layer():
    @torch.library.custom_op("elsewhere::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    twice.register_fake(torch.empty_like)

    class Twice(nn.Module):
        def forward(self, x):
            return twice(x)

    net = nn.ModuleDict({"second": Twice()})
    with pytest.raises(
        torch._dynamo.exc.BackendCompilerFailed, match=r"Unsupported.*elsewhere.twice.*second"
    ):
        compiled(lambda x: net["second"](x + 1))(torch.ones(2))
