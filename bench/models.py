"""The raced models, in PyTorch. Each entry builds a module and its inputs."""

from collections.abc import Callable

import torch
import torchvision
from torch import Tensor, nn

Case = tuple[nn.Module, tuple[Tensor, ...]]


def empty() -> Case:
    """Next to no work: its time is what a call from Python costs."""
    return nn.ReLU(), (torch.ones(1),)


def mnist() -> Case:
    net = nn.Sequential(
        nn.Conv2d(1, 10, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(10, 20, 5),
        nn.Dropout2d(),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(320, 50),
        nn.ReLU(),
        nn.Dropout(),
        nn.Linear(50, 10),
        nn.LogSoftmax(1),
    )
    return net, (torch.rand(5, 1, 28, 28),)


def dcgan_generator(latent: int = 100, width: int = 64, batch: int = 5) -> Case:
    layers: list[nn.Module] = []
    channels = latent
    for stage, scale in enumerate((8, 4, 2, 1)):
        stride, pad = (1, 0) if stage == 0 else (2, 1)
        up = nn.ConvTranspose2d(channels, width * scale, 4, stride, pad, bias=False)
        channels = width * scale
        layers += [up, nn.BatchNorm2d(channels), nn.ReLU(True)]
    layers += [nn.ConvTranspose2d(channels, 3, 4, 2, 1, bias=False), nn.Tanh()]
    return nn.Sequential(*layers), (torch.randn(batch, latent, 1, 1),)


def dcgan_discriminator(width: int = 64, batch: int = 5) -> Case:
    layers: list[nn.Module] = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, True)]
    for scale in (1, 2, 4):
        down = nn.Conv2d(width * scale, width * scale * 2, 4, 2, 1, bias=False)
        layers += [down, nn.BatchNorm2d(width * scale * 2), nn.LeakyReLU(0.2, True)]
    layers += [nn.Conv2d(width * 8, 1, 4, bias=False), nn.Sigmoid(), nn.Flatten(0)]
    return nn.Sequential(*layers), (torch.rand(batch, 3, 64, 64),)


class Skip(nn.Module):
    def __init__(self, *body: nn.Module) -> None:
        super().__init__()
        self.body = nn.Sequential(*body)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + x


def style_transfer() -> Case:
    def conv(cin: int, cout: int, size: int, stride: int = 1) -> list[nn.Module]:
        return [nn.ReflectionPad2d(size // 2), nn.Conv2d(cin, cout, size, stride)]

    def normed(cin: int, cout: int, size: int, stride: int = 1) -> list[nn.Module]:
        return [*conv(cin, cout, size, stride), nn.InstanceNorm2d(cout, affine=True)]

    net = nn.Sequential(
        *normed(3, 32, 9),
        nn.ReLU(),
        *normed(32, 64, 3, 2),
        nn.ReLU(),
        *normed(64, 128, 3, 2),
        nn.ReLU(),
        *[Skip(*normed(128, 128, 3), nn.ReLU(), *normed(128, 128, 3)) for _ in range(5)],
        nn.Upsample(scale_factor=2.0),
        *normed(128, 64, 3),
        nn.ReLU(),
        nn.Upsample(scale_factor=2.0),
        *normed(64, 32, 3),
        nn.ReLU(),
        *conv(32, 3, 9),
    )
    return net, (torch.rand(1, 3, 128, 128),)


def policy() -> Case:
    net = nn.Sequential(nn.Linear(4, 128), nn.ReLU(), nn.Linear(128, 2), nn.Softmax(1))
    return net, (torch.rand(1, 4),)


class Snli(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(100, 100)
        self.project = nn.Linear(100, 300)
        self.lstm = nn.LSTM(300, 30, num_layers=2, bidirectional=True)
        hidden = [layer for _ in range(3) for layer in (nn.Linear(120, 120), nn.ReLU())]
        self.head = nn.Sequential(*hidden, nn.Linear(120, 300))

    def sentence(self, tokens: Tensor) -> Tensor:
        last = self.lstm(self.project(self.words(tokens).detach()).relu())[1][0]
        return last[-2:].transpose(0, 1).reshape(tokens.size(1), -1)

    def forward(self, premise: Tensor, hypothesis: Tensor) -> Tensor:
        return self.head(torch.cat([self.sentence(premise), self.sentence(hypothesis)], 1))


def snli() -> Case:
    return Snli(), (torch.randint(100, (48, 64)), torch.randint(100, (24, 64)))


def super_resolution() -> Case:
    net = nn.Sequential(
        nn.Conv2d(1, 64, 5, padding=2),
        nn.ReLU(),
        nn.Conv2d(64, 64, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(64, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 16, 3, padding=1),
        nn.PixelShuffle(4),
    )
    return net, (torch.rand(5, 1, 32, 32),)


class Forecaster(nn.Module):
    """Reads every column of the series, then feeds itself for two more steps."""

    def __init__(self) -> None:
        super().__init__()
        self.lower = nn.LSTMCell(1, 51)
        self.upper = nn.LSTMCell(51, 51)
        self.read = nn.Linear(51, 1)

    def forward(self, series: Tensor) -> Tensor:
        zero = series.new_zeros([series.size(0), 51])
        low, high = (zero, zero), (zero, zero)
        steps: list[Tensor] = []
        for t in range(series.size(1) + 2):
            step = series[:, t : t + 1] if t < series.size(1) else steps[-1]
            low = self.lower(step, low)
            high = self.upper(low[0], high)
            steps.append(self.read(high[0]))
        return torch.cat(steps, 1)


def time_sequence() -> Case:
    return Forecaster(), (torch.rand(3, 4),)


class Vae(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = nn.Sequential(nn.Flatten(), nn.Linear(784, 400), nn.ReLU())
        self.mean = nn.Linear(400, 20)
        self.log_variance = nn.Linear(400, 20)
        self.decode = nn.Sequential(nn.Linear(20, 400), nn.ReLU(), nn.Linear(400, 784), nn.Sigmoid())

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        hidden = self.trunk(image)
        mean, spread = self.mean(hidden), self.log_variance(hidden)
        code = mean + torch.randn_like(mean) * (spread / 2).exp() if self.training else mean
        return self.decode(code), mean, spread


def vae() -> Case:
    return Vae(), (torch.rand(128, 1, 28, 28),)


class LastHidden(nn.Module):
    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state


def bert(width: int = 384, layers: int = 6) -> Case:
    """A BERT encoder, by default of MiniLM-L6's size, on 128 tokens of which 100 are real."""
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=width,
        num_hidden_layers=layers,
        num_attention_heads=12,
        intermediate_size=4 * width,
        attn_implementation="eager",
    )
    mask = (torch.arange(128) < 100).long()[None]
    return LastHidden(BertModel(config, add_pooling_layer=False)), (torch.randint(30000, (1, 128)), mask)


def vision(name: str, **options: object) -> Callable[[], Case]:
    return lambda: (torchvision.models.get_model(name, **options), (torch.randn(1, 3, 224, 224),))


MODELS: dict[str, Callable[[], Case]] = {
    **{
        build.__name__: build
        for build in (
            empty,
            policy,
            time_sequence,
            mnist,
            vae,
            snli,
            super_resolution,
            style_transfer,
            dcgan_generator,
            dcgan_discriminator,
            bert,
        )
    },
    **{name: vision(name) for name in ("alexnet", "resnet18", "resnet50", "mobilenet_v2")},
    **{
        name: vision(name)
        for name in (
            "densenet121",
            "efficientnet_b0",
            "shufflenet_v2_x1_0",
            "convnext_tiny",
            "regnet_y_400mf",
            "vit_b_32",
        )
    },
}
