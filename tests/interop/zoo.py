"""Holds the zoo's traced models against the same networks in PyTorch, on the same weights and inputs.

usage: zoo.py [NAME...]     compares whole outputs, on weights in which no bias is zero and no scale is one
       zoo.py --record      writes tests/models/pytorch.json: PyTorch's results on the zoo's seeded weights

Needs: pip install torch torchvision transformers safetensors numpy
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision
from command import ROOT, agrees, load, tracejit
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import BertConfig, BertForPreTraining, DynamicCache, LlamaConfig, LlamaForCausalLM

Weights = dict[str, Tensor]
Network = Callable[[Weights, list[Tensor]], list[Tensor]]


def affine(w: Weights, name: str) -> tuple[Tensor, Tensor]:
    return w[f"{name}.weight"], w[f"{name}.bias"]


def with_weights(module: nn.Module, w: Weights, prefix: str = "") -> nn.Module:
    module.double().load_state_dict({k.removeprefix(prefix): v for k, v in w.items() if k.startswith(prefix)})
    return module.eval()


def vision(name: str) -> Network:
    return lambda w, x: [with_weights(torchvision.models.get_model(name), w)(*x)]


def mnist(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    x = inputs[0]
    for name in ("conv1", "conv2"):
        x = F.max_pool2d(F.conv2d(x, *affine(w, name)), 2).relu()
    x = F.linear(x.flatten(1), *affine(w, "fc1")).relu()
    return [F.linear(x, *affine(w, "fc2")).log_softmax(1)]


def dcgan_generator(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    layers: list[nn.Module] = []
    for narrow, wide, stride in ((6, 72, 1), (72, 36, 2), (36, 18, 2), (18, 9, 2)):
        up = nn.ConvTranspose2d(narrow, wide, 4, stride, stride - 1, bias=False)
        layers += [up, nn.BatchNorm2d(wide), nn.ReLU()]
    net = nn.Sequential(*layers, nn.ConvTranspose2d(9, 3, 4, 2, 1, bias=False), nn.Tanh())
    return [with_weights(net, w, "main.")(*inputs)]


def dcgan_discriminator(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    layers: list[nn.Module] = [nn.Conv2d(3, 10, 4, 2, 1, bias=False), nn.LeakyReLU(0.2)]
    for width in (10, 20, 40):
        down = nn.Conv2d(width, 2 * width, 4, 2, 1, bias=False)
        layers += [down, nn.BatchNorm2d(2 * width), nn.LeakyReLU(0.2)]
    net = nn.Sequential(*layers, nn.Conv2d(80, 1, 4, bias=False), nn.Sigmoid(), nn.Flatten(0))
    return [with_weights(net, w, "main.")(*inputs)]


def policy(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    hidden = F.linear(inputs[0], *affine(w, "affine1")).relu()
    return [F.linear(hidden, *affine(w, "affine2")).softmax(1)]


def super_resolution(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    x = inputs[0]
    for name in ("conv1", "conv2", "conv3"):
        x = F.conv2d(x, *affine(w, name), padding="same").relu()
    return [F.pixel_shuffle(F.conv2d(x, *affine(w, "conv4"), padding="same"), 4)]


def style_transfer(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    def conv(x: Tensor, name: str, stride: int = 1) -> Tensor:
        weight, bias = affine(w, f"{name}.conv2d")
        return F.conv2d(F.pad(x, [weight.size(-1) // 2] * 4, "reflect"), weight, bias, stride)

    def norm(x: Tensor, name: str) -> Tensor:
        return F.instance_norm(x, None, None, *affine(w, name))

    x = inputs[0]
    for i, stride in ((1, 1), (2, 2), (3, 2)):
        x = norm(conv(x, f"conv{i}", stride), f"in{i}").relu()
    for i in range(1, 6):
        y = norm(conv(x, f"res{i}.conv1"), f"res{i}.in1").relu()
        x = x + norm(conv(y, f"res{i}.conv2"), f"res{i}.in2")
    for i in (1, 2):
        x = norm(conv(F.interpolate(x, scale_factor=2), f"deconv{i}"), f"in{i + 3}").relu()
    return [conv(x, "deconv3")]


def vae(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    hidden = F.linear(inputs[0].flatten(1), *affine(w, "fc1")).relu()
    mean, log_variance = F.linear(hidden, *affine(w, "fc21")), F.linear(hidden, *affine(w, "fc22"))
    pixels = F.linear(F.linear(mean, *affine(w, "fc3")).relu(), *affine(w, "fc4")).sigmoid()
    return [pixels, mean, log_variance]


def snli(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    lstm = with_weights(nn.LSTM(300, 30, num_layers=2, bidirectional=True), w, "encoder.rnn.")
    halves = []
    for words in inputs:
        last = lstm(F.linear(w["embed.weight"][words], *affine(w, "projection")).relu())[1][0]
        halves += [last[-2], last[-1]]
    x = torch.cat(halves, 1)
    for i in (0, 3, 6):
        x = F.linear(x, *affine(w, f"out.{i}")).relu()
    return [F.linear(x, *affine(w, "out.9"))]


def bert(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    sizes = {"hidden_size": 32, "num_hidden_layers": 5, "num_attention_heads": 4, "intermediate_size": 37}
    tied = {
        "cls.predictions.decoder.weight": w["bert.embeddings.word_embeddings.weight"],
        "cls.predictions.decoder.bias": w["cls.predictions.bias"],
    }
    net = with_weights(BertForPreTraining(BertConfig(vocab_size=99, **sizes)), w | tied)
    words, mask, segments, labels, is_not_next = inputs
    given = {"input_ids": words, "attention_mask": mask, "token_type_ids": segments}
    states, heads = net.bert(**given), net(**given, labels=labels, next_sentence_label=is_not_next)
    logits = [heads.prediction_logits, heads.seq_relationship_logits]
    return [states.last_hidden_state, states.pooler_output, *logits, heads.loss]


def llama(w: Weights, inputs: list[Tensor]) -> list[Tensor]:
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
    net = with_weights(LlamaForCausalLM(LlamaConfig(vocab_size=99, num_key_value_heads=2, **sizes)), w)
    cache = DynamicCache(list(zip(inputs[1::2], inputs[2::2], strict=True)))
    logits = net(inputs[0], past_key_values=cache).logits
    return [logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))]


NETWORKS: dict[str, Network] = {
    **{name: vision(name) for name in ("alexnet", "resnet18", "resnet50")},
    **{network.__name__: network for network in (bert, dcgan_discriminator, dcgan_generator, mnist, policy)},
    **{network.__name__: network for network in (llama, snli, style_transfer, super_resolution, vae)},
}


def run_both(name: str, vary_constants: bool) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs of tracejit, and those of PyTorch in float64."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.safetensors")
        tracejit("export", name, "-o", path)
        weights = {key: weight.clone() for key, weight in load_file(path).items()}
        for weight in weights.values():
            if vary_constants and weight.is_floating_point() and weight.min() == weight.max():
                weight += torch.empty_like(weight).uniform_(-0.1, 0.1)
        save_file(weights, path)
        tracejit("run", name, "--weights", path, "-o", folder, "--save-inputs")
        exact = {key: w.double() if w.is_floating_point() else w for key, w in weights.items()}
        return load(Path(folder), "output"), NETWORKS[name](exact, load(Path(folder), "input"))


def record() -> None:
    def summary(x: Tensor) -> dict[str, object]:
        figures = {"min": x.min(), "mean": x.mean(), "max": x.max(), "first": x.flatten()[:4]}
        return {"shape": list(x.shape), **{key: figure.tolist() for key, figure in figures.items()}}

    rows = (f'"{name}": {json.dumps([summary(x) for x in run_both(name, False)[1]])}' for name in NETWORKS)
    (ROOT / "tests/models/pytorch.json").write_text("{\n" + ",\n".join(rows) + "\n}\n")


@torch.no_grad()
def main() -> int:
    torch.manual_seed(0)
    if sys.argv[1:] == ["--record"]:
        record()
        return 0
    verdicts = [
        agrees(f"{name}, output {index}", got, expected)
        for name in sys.argv[1:] or NETWORKS
        for index, (got, expected) in enumerate(zip(*run_both(name, True), strict=True))
    ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
