"""Checks published models against ONNX Runtime, each at several batch sizes and lengths from one load.

usage: onnx_published.py FOLDER [OPTION OF `tracejit test`...]

Needs build/tracejit, and the pip packages torch, transformers, onnx and onnxruntime. The models are
downloaded from Hugging Face, and take about 1 GB in FOLDER. Those that are already there are kept.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import huggingface_hub
import numpy as np
import torch
import transformers
from onnx_cases import Feed, record_answers, run_cases

RANDOM = np.random.default_rng(0)
BATCHES_AND_LENGTHS = ((1, 7), (3, 20), (2, 1), (4, 65))


def sentences(vocabulary: int) -> list[Feed]:
    """Token ids, with the second half of the last sentence of each batch masked as padding."""
    feeds: list[Feed] = []
    for batch, length in BATCHES_AND_LENGTHS:
        mask = np.ones((batch, length), np.int64)
        mask[-1, length // 2 + 1 :] = 0
        ids = RANDOM.integers(vocabulary, size=(batch, length))
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    return feeds


def signals(name: str, *shape: int) -> list[Feed]:
    return [{name: RANDOM.uniform(-1, 1, (batch, *shape)).astype(np.float32)} for batch in (1, 3, 2)]


def export(model: torch.nn.Module, example: Feed, open_axes: dict[str, dict[int, str]], path: Path) -> None:
    """Export the model's first output, as a function of the inputs that `open_axes` names."""

    def forward(*inputs: torch.Tensor) -> torch.Tensor:
        return model(**dict(zip(open_axes, inputs, strict=True)))[0]

    wrapper = torch.nn.ModuleDict({"model": model}).eval()
    wrapper.forward = forward
    inputs = tuple(torch.from_numpy(example[name]) for name in open_axes)
    torch.onnx.export(
        wrapper,
        inputs,
        path,
        input_names=list(open_axes),
        dynamic_axes=open_axes,
        opset_version=17,
        dynamo=False,
    )


def minilm(path: Path) -> list[Feed]:
    shutil.copyfile(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    return sentences(30522)


def distilgpt2(path: Path) -> list[Feed]:
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    feeds, axes = sentences(model.config.vocab_size), {0: "batch", 1: "length"}
    export(model, feeds[1], {"input_ids": axes, "attention_mask": axes}, path)
    return [{name: feed[name] for name in ("input_ids", "attention_mask")} for feed in feeds]


def vit(path: Path) -> list[Feed]:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    feeds = signals("pixel_values", 3, 224, 224)
    export(model, feeds[2], {"pixel_values": {0: "batch"}}, path)
    return feeds


def whisper_encoder(path: Path) -> list[Feed]:
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    feeds = signals("input_features", 80, 3000)
    export(model, feeds[2], {"input_features": {0: "batch"}}, path)
    return feeds


MODELS: tuple[Callable[[Path], list[Feed]], ...] = (minilm, distilgpt2, vit, whisper_encoder)


def main() -> int:
    if len(sys.argv) < 2:
        print(__doc__, file=sys.stderr)
        return 2
    folder = Path(sys.argv[1])
    for make in MODELS:
        case = folder / make.__name__
        if not (case / "test_data_set_2").exists():
            case.mkdir(parents=True, exist_ok=True)
            record_answers(case, make(case / "model.onnx"))
    return run_cases(folder, ["--tolerance", "1e-4", *sys.argv[2:]])


if __name__ == "__main__":
    sys.exit(main())
