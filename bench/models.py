"""The raced networks. Most are those of the zoo, at the sizes of PyTorch's examples, and for inference."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

Case = tuple[nn.Module, tuple[Tensor, ...]]
MODELS: dict[str, Callable[[], Case]] = {}
CLASSIFIERS = (
    "alexnet resnet18 resnet50 mobilenet_v2 densenet121 efficientnet_b0 shufflenet_v2_x1_0 convnext_tiny "
    "regnet_y_400mf vit_b_32"
)


def raced(build: Callable[..., Case]) -> Callable[..., Case]:
    MODELS[build.__name__] = build
    return build


class Wired(nn.Module):
    """A function, and the layers that it closes over."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        return self.function(*inputs)


def perceptron(*widths: int) -> nn.Sequential:
    """With a ReLU between each two layers."""
    return nn.Sequential(*[m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU())][:-1])


@raced
def empty() -> Case:
    """For timing a peer's way in from Python."""
    return nn.Tanh(), (torch.rand(1),)


@raced
def policy() -> Case:
    return perceptron(4, 128, 2).append(nn.Softmax(-1)), (torch.rand(1, 4),)


@raced
def time_sequence(units: int = 51, predicted: int = 2) -> Case:
    first, second, head = nn.LSTMCell(1, units), nn.LSTMCell(units, units), nn.Linear(units, 1)

    def continued(known: Tensor) -> Tensor:
        below = above = None
        results: list[Tensor] = []
        for column in (*known.split(1, 1), *[None] * predicted):
            below = first(results[-1] if column is None else column, below)
            above = second(below[0], above)
            results.append(head(above[0]))
        return torch.hstack(results)

    return Wired(continued, first, second, head), (torch.rand(3, 4),)


@raced
def mnist() -> Case:
    net = nn.Sequential()
    for channels, filters in pairwise((1, 10, 20)):
        net.extend([nn.Conv2d(channels, filters, 5), nn.MaxPool2d(2), nn.ReLU()])
    return net.extend([nn.Flatten(), perceptron(320, 50, 10), nn.LogSoftmax(-1)]), (torch.rand(5, 1, 28, 28),)


@raced
def vae(pixels: int = 28 * 28, hidden: int = 400, latent: int = 20) -> Case:
    encoder, decoder = nn.Linear(pixels, hidden), perceptron(latent, hidden, pixels)
    heads = [nn.Linear(hidden, latent) for _ in range(2)]

    def reconstructed(digits: Tensor) -> tuple[Tensor, ...]:
        features = encoder(digits.flatten(1)).relu()
        centre, log_variance = (head(features) for head in heads)
        return decoder(centre).sigmoid(), centre, log_variance

    return Wired(reconstructed, encoder, decoder, *heads), (torch.rand(128, 1, 28, 28),)


@raced
def snli(vocabulary: int = 100, batch: int = 64) -> Case:
    embedding = nn.Sequential(
        nn.Embedding(vocabulary, 100).requires_grad_(False), nn.Linear(100, 300), nn.ReLU()
    )
    reader, judge = nn.LSTM(300, 30, 2, bidirectional=True), perceptron(120, 120, 120, 120, 300)

    def judged(*sentences: Tensor) -> Tensor:
        finals = [reader(embedding(words))[1][0] for words in sentences]
        return judge(torch.hstack([final[direction] for final in finals for direction in (-2, -1)]))

    sentences = tuple(torch.randint(vocabulary, (length, batch)) for length in (48, 24))
    return Wired(judged, embedding, reader, judge), sentences


@raced
def super_resolution(factor: int = 4) -> Case:
    net = nn.Sequential()
    for window, pair in zip((5, 3, 3, 3), pairwise((1, 64, 64, 32, factor**2)), strict=True):
        net.extend([nn.Conv2d(*pair, window, padding=window // 2), nn.ReLU()])
    return net[:-1].append(nn.PixelShuffle(factor)), (torch.rand(5, 1, 32, 32),)


@raced
def style_transfer() -> Case:
    def stage(channels: int, filters: int, window: int = 3, stride: int = 1) -> nn.Sequential:
        mirrored = nn.Conv2d(channels, filters, window, stride, window // 2, padding_mode="reflect")
        return nn.Sequential(mirrored, nn.InstanceNorm2d(filters, affine=True), nn.ReLU())

    def residual() -> nn.Module:
        branch = stage(128, 128) + stage(128, 128)[:-1]
        return Wired(lambda x: x + branch(x), branch)

    net = nn.Sequential(stage(3, 32, 9), stage(32, 64, stride=2), stage(64, 128, stride=2))
    net.extend(residual() for _ in range(5))
    for pair in pairwise((128, 64, 32)):
        net.extend([nn.UpsamplingNearest2d(scale_factor=2), stage(*pair)])
    return net.append(stage(32, 3, 9)[0]), (torch.rand(1, 3, 128, 128),)


@raced
def dcgan_generator() -> Case:
    net = nn.Sequential()
    for depth, (channels, filters) in enumerate(pairwise((100, 512, 256, 128, 64, 3))):
        doubling = min(depth, 1)  # the first layer makes 4 by 4 pixels of one
        net.append(nn.ConvTranspose2d(channels, filters, 4, 1 + doubling, doubling, bias=False))
        net.extend([nn.BatchNorm2d(filters), nn.ReLU()])
    return net[:-2].append(nn.Tanh()), (torch.randn(5, 100, 1, 1),)


@raced
def dcgan_discriminator() -> Case:
    net = nn.Sequential()
    for channels, filters in pairwise((3, 64, 128, 256, 512)):
        norm = nn.BatchNorm2d(filters) if net else nn.Identity()
        net.extend([nn.Conv2d(channels, filters, 4, 2, 1, bias=False), norm, nn.LeakyReLU(0.2)])
    verdict = nn.Conv2d(512, 1, 4, bias=False)
    return net.extend([verdict, nn.Flatten(0), nn.Sigmoid()]), (torch.rand(5, 3, 64, 64),)


@raced
def bert(width: int = 384, layers: int = 6) -> Case:
    """By default as large as MiniLM-L6. The last 28 of its 128 tokens are padding."""
    import transformers

    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    encoder = transformers.BertModel(transformers.BertConfig(**sizes, attn_implementation="eager"), False)
    words = torch.randint(encoder.config.vocab_size, (1, 128))
    present = torch.ones_like(words)
    present[:, -28:] = 0
    return Wired(lambda ids, mask: encoder(ids, mask)[0], encoder), (words, present)


def classifier(name: str) -> Case:
    return torchvision.models.get_model(name), (torch.randn(1, 3, 224, 224),)


MODELS |= {name: partial(classifier, name) for name in CLASSIFIERS.split()}
