"""The PyTorch models that check_torchscript.py saves. Each entry builds (module, two sets of inputs).

The first set is the one that is traced. The second has other free extents, so it shows whether they
stayed symbolic.
"""

from collections.abc import Callable

import torch
import torchvision
from torch import Tensor, nn

Inputs = tuple[Tensor, ...]
Case = tuple[nn.Module, Inputs, Inputs]
Build = Callable[[], Case]


def pictures(side: int) -> tuple[Inputs, Inputs]:
    return (torch.randn(1, 3, side, side),), (torch.randn(2, 3, side, side),)


def enlivened(model: nn.Module, side: int, damping: float) -> nn.Module:
    """Fresh weights often give outputs of zero, which would agree with anything.

    Calibrated batch norms cure that, but in the deepest networks they amplify rounding until PyTorch's own
    float32 misses its float64 result. `damping` scales their variances up to prevent it.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
        if isinstance(module, nn.Linear | nn.Conv2d) and module.weight.std() < 0.02:
            nn.init.kaiming_normal_(module.weight)
    with torch.no_grad():
        model.train()(torch.randn(4, 3, side, side))
    for name, buffer in model.named_buffers():
        if name.endswith("running_var"):
            buffer *= damping
    return model


def vision(name: str, side: int = 64, damping: float = 1, **options: object) -> Build:
    def build() -> Case:
        model = torchvision.models.get_model(name, num_classes=10, **options)
        return enlivened(model, side, damping), *pictures(side)

    return build


def layer(make: Callable[[], nn.Module], *shapes: tuple[int, ...], batch_axis: int = 0) -> Build:
    def inputs(extra: int) -> Inputs:
        return tuple(
            torch.randn([extent + extra * (axis == batch_axis) for axis, extent in enumerate(shape)])
            for shape in shapes
        )

    return lambda: (make(), inputs(0), inputs(1))


class PaddedEncoder(nn.Module):
    """With frozen weights it takes PyTorch's path over nested tensors, whatever the mode of gradients."""

    def __init__(self) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        padding = torch.arange(x.size(1)) > x[:, :3, 0].argmax(1, keepdim=True)
        y: Tensor = self.encoder(x, src_key_padding_mask=padding)
        return y.masked_fill(padding.unsqueeze(-1), 0.0)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.model(input_ids=ids, attention_mask=mask)[0]


def language(family: str, head: str, **sizes: int) -> Build:
    def tokens(batch: int) -> Inputs:
        return torch.randint(3, 99, (batch, 7)), (torch.arange(7) < 5).long().repeat(batch, 1)

    def build() -> Case:
        import transformers

        config = transformers.AutoConfig.for_model(family, vocab_size=99, use_cache=False, **sizes)
        return FirstOutput(getattr(transformers, head).from_config(config)), tokens(2), tokens(3)

    return build


class NamedInputs(nn.Module):
    def __init__(self, model: nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def transformer(family: str, inputs: dict[str, tuple[int, ...]], **sizes: object) -> Build:
    """`inputs` has the shape of each, without the batch."""

    def batch_of(count: int) -> Inputs:
        return tuple(
            torch.randint(3, 99, (count, *shape)) if name.endswith("ids") else torch.randn(count, *shape)
            for name, shape in inputs.items()
        )

    def build() -> Case:
        import transformers

        config = transformers.AutoConfig.for_model(family, vocab_size=99, use_cache=False, **sizes)
        return (
            NamedInputs(transformers.AutoModel.from_config(config), tuple(inputs)),
            batch_of(2),
            batch_of(3),
        )

    return build


CLASSIFIERS = {
    **{
        name: vision(name)
        for name in (
            "alexnet",
            "convnext_tiny",
            "densenet121",
            "efficientnet_b0",
            "mnasnet0_5",
            "mobilenet_v2",
            "mobilenet_v3_small",
            "regnet_y_400mf",
            "resnet18",
            "resnext50_32x4d",
            "shufflenet_v2_x0_5",
            "squeezenet1_1",
            "swin_t",
            "swin_v2_t",
            "vgg11",
        )
    },
    "efficientnet_v2_s": vision("efficientnet_v2_s", damping=1.2),
    "wide_resnet50_2": vision("wide_resnet50_2", damping=1.3),
    "googlenet": vision("googlenet", init_weights=False),
    "inception_v3": vision("inception_v3", 107, 1.2, init_weights=False, aux_logits=False),
    "maxvit_t": vision("maxvit_t", 224),
    "vit_b_32": vision("vit_b_32", image_size=64),
}

SEGMENTERS = {
    name: vision(name, damping=1.3 if "resnet" in name else 1, weights_backbone=None)
    for name in ("lraspp_mobilenet_v3_large", "deeplabv3_mobilenet_v3_large", "fcn_resnet50")
}

LAYERS = {
    "rnn": layer(lambda: nn.RNN(5, 6, 2, nonlinearity="relu"), (4, 2, 5), batch_axis=1),
    "gru": layer(lambda: nn.GRU(5, 6, 2, batch_first=True, bidirectional=True), (2, 4, 5)),
    "lstm": layer(lambda: nn.LSTM(5, 6, 2, bidirectional=True, proj_size=3), (4, 2, 5), batch_axis=1),
    "rnn_cell": layer(lambda: nn.RNNCell(5, 6), (2, 5)),
    "gru_cell": layer(lambda: nn.GRUCell(5, 6), (2, 5)),
    "lstm_cell": layer(lambda: nn.LSTMCell(5, 6), (2, 5)),
    "attention": layer(
        lambda: nn.MultiheadAttention(8, 2, batch_first=True), (2, 4, 8), (2, 5, 8), (2, 5, 8)
    ),
    "encoder": layer(
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2), (2, 4, 8)
    ),
    "padded_encoder": layer(PaddedEncoder, (2, 4, 8)),
    "transformer": layer(lambda: nn.Transformer(8, 2, 1, 1, 16), (4, 2, 8), (3, 2, 8), batch_axis=1),
}

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
ENCODER, DECODER = "AutoModel", "AutoModelForCausalLM"

WHISPER = {
    **{f"{part}_layers": 1 for part in ("encoder", "decoder")},
    **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
    **{f"{part}_ffn_dim": 24 for part in ("encoder", "decoder")},
    **{f"{token}_token_id": 1 for token in ("pad", "bos", "eos", "decoder_start")},
    "d_model": 16,
    "num_mel_bins": 8,
    "max_source_positions": 10,
    "init_std": 0.3,
}

# Hugging Face's code is outside the script subset, so these are not scripted.
LANGUAGE = {
    "bert": language("bert", ENCODER, **SMALL),
    "roberta": language("roberta", ENCODER, **SMALL),
    "distilbert": language("distilbert", ENCODER, dim=16, n_layers=2, n_heads=2, hidden_dim=24),
    "t5_encoder": language(
        "t5", "AutoModelForTextEncoding", d_model=16, d_kv=8, d_ff=24, num_layers=2, num_heads=2
    ),
    "gpt2": language("gpt2", DECODER, n_embd=16, n_layer=2, n_head=2, bos_token_id=1, eos_token_id=2),
    "llama": language("llama", DECODER, num_key_value_heads=1, **SMALL),
    "qwen2": language("qwen2", DECODER, num_key_value_heads=1, **SMALL),
    "vit": transformer("vit", {"pixel_values": (3, 16, 16)}, image_size=16, patch_size=4, **SMALL),
    "t5": transformer(
        "t5",
        {"input_ids": (7,), "decoder_input_ids": (4,)},
        d_model=16,
        d_kv=8,
        d_ff=24,
        num_layers=1,
        num_heads=2,
    ),
    "whisper": transformer("whisper", {"input_features": (8, 20), "decoder_input_ids": (4,)}, **WHISPER),
}

MODELS: dict[str, Build] = {**LAYERS, **LANGUAGE, **CLASSIFIERS, **SEGMENTERS}
