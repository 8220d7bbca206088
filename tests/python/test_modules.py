"""tracejit.trace and tracejit.check."""

import numpy as np
import pytest
import torch
import torchvision
from torch import nn
from transformers import BertConfig, BertModel

import tracejit


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def bert():
    config = BertConfig(
        vocab_size=50, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48
    )
    example = {
        "input_ids": torch.randint(50, (2, 7)),
        "attention_mask": (torch.arange(14) < 11).view(2, 7).long(),
    }
    return BertModel(config).eval(), example


class Drifts(nn.Module):
    """Gives a little more once it is exported."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x) * (1.05 if torch.compiler.is_exporting() else 1)


class Reversal(torch.autograd.Function):
    """An exported program keeps only the forward pass of this."""

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, seed):
        return -seed


class Reverses(nn.Module):
    def forward(self, x):
        return Reversal.apply(x)


def test_a_trace_has_its_own_weights_and_saves(tmp_path):
    net, x = nn.Sequential(nn.Linear(4, 3), nn.GELU()), torch.randn(5, 4)
    function = tracejit.trace(net, x[:2], dynamic_shapes=[{0: torch.export.Dim("batch")}])
    expected = net(x).detach().numpy()
    net[0].weight.data.zero_()
    function.save(tmp_path / "net.onnx")
    assert sorted(function.weights()) == ["0.bias", "0.weight"]
    for each in function, tracejit.load(tmp_path / "net.onnx"):
        np.testing.assert_allclose(each(x), expected, rtol=1e-5, atol=1e-6)


def test_tensors_with_flags_and_in_bfloat16():
    double = tracejit.load(b"def f(x):\n    return x * 2\n")
    assert double(torch._neg_view(torch.ones(1, requires_grad=True))).tolist() == [-2]
    y = double(torch.tensor([[1.5, 3], [5, 7]], dtype=torch.bfloat16).t())
    assert y.dtype.name == "bfloat16" and double(y).astype(float).tolist() == [[6, 20], [12, 28]]


def test_resnet18_passes():
    report = tracejit.check(torchvision.models.resnet18().eval(), torch.randn(1, 3, 64, 64))
    assert report and "gradients" in report.message, report.message


def test_bert_passes():
    report = tracejit.check(*bert())
    assert report, report.message


def test_a_weight_norm_passes():
    with pytest.warns(FutureWarning):
        layer = nn.utils.weight_norm(nn.Linear(3, 3))
    report = tracejit.check(layer, torch.randn(5, 3))
    assert report, report.message


def test_a_planted_fault_in_bert_is_named():
    model, example = bert()
    model.encoder.layer[1].intermediate.dense = Drifts(model.encoder.layer[1].intermediate.dense)
    report = tracejit.check(model, example)
    assert (report.passed, report.stage, report.layer) == (
        False,
        "output",
        "encoder.layer.1.intermediate.dense",
    )


def test_a_wrong_gradient_is_named():
    net = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Tanh(), Reverses()), nn.ReLU(True), nn.Linear(4, 2))
    x = torch.randn(3, 4)
    report = tracejit.check(net, x)
    assert (report.passed, report.stage, report.layer) == (False, "gradient", "1.1")
    assert 'layer "1.1" (Reverses)' in str(report)
    assert tracejit.check(net, x, gradients=False)


def test_a_large_mask_hides_no_fault():
    class Masks(nn.Module):
        def forward(self, x):
            return x.masked_fill(x > 1, -1e9)

    report = tracejit.check(nn.Sequential(Drifts(nn.Identity()), Masks()), torch.linspace(-1, 1.5, 20))
    assert (report.passed, report.layer) == (False, "0")


def test_a_check_changes_nothing_and_refuses_random_numbers():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)), torch.randn(6, 4)
    before = torch.get_rng_state()
    report = tracejit.check(net, x)
    assert report, report.message
    assert net[1].num_batches_tracked == 0 and net[0].weight.grad is None
    assert torch.equal(before, torch.get_rng_state())
    with pytest.raises(tracejit.ArgumentError, match="eval"):
        tracejit.check(nn.Dropout(), x)
