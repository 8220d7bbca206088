"""Holds `tracejit run --generate` against transformers' greedy tokens, on published weights.

usage: generation.py FOLDER [llama|gpt2|tiny ...]     keeps the exported file and the tokens in FOLDER

`tiny` has the zoo's seeded weights, and prints the tokens that tests/cli/test_generate.c expects.

Downloads HuggingFaceTB/SmolLM2-135M-Instruct and distilbert/distilgpt2 (620 MB) from Hugging Face.
Needs: pip install torch transformers onnx numpy
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from command import ROOT, tracejit
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, LlamaConfig, LlamaForCausalLM

NAMES = {"llama": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "distilbert/distilgpt2"}
PROMPT = "The three laws of motion, which Isaac Newton published in 1687, say that"
COUNT = 32


class WithCache(nn.Module):
    """The network with each layer's keys and values as inputs and outputs."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        cache = DynamicCache(list(zip(past[::2], past[1::2], strict=True)))
        logits = self.net(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(net: nn.Module, path: Path) -> None:
    config: Any = net.config
    caches = [f"{layer}.{kind}" for layer in range(config.n_layer) for kind in ("key", "value")]
    pasts, presents = ([f"{stem}.{cache}" for cache in caches] for stem in ("past_key_values", "present"))
    axes = {name: {0: "batch", 1: "length"} for name in ("input_ids", "position_ids", "logits")}
    axes |= {name: {0: "batch", 2: "past"} for name in pasts}
    axes |= {name: {0: "batch", 2: "total"} for name in presents}
    past = [torch.zeros(2, config.n_head, 3, config.n_embd // config.n_head) for _ in caches]
    torch.onnx.export(
        WithCache(net).eval(),
        (torch.ones(2, 5).long(), torch.ones(2, 8).long(), torch.arange(3, 8).repeat(2, 1), *past),
        path,
        dynamo=False,
        input_names=["input_ids", "attention_mask", "position_ids", *pasts],
        output_names=["logits", *presents],
        dynamic_axes=axes | {"attention_mask": {0: "batch", 1: "total"}},
    )


def published(kind: str, folder: Path) -> tuple[Any, Tensor, list[object]]:
    """The network, a prompt, and how the command is given the same model."""
    name = NAMES[kind]
    net = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    ids = AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt").input_ids
    if kind == "gpt2":
        export(net, folder / "model.onnx")
        return net, ids, [folder / "model.onnx"]
    config, weights = (hf_hub_download(name, file) for file in ("config.json", "model.safetensors"))
    return net, ids, ["llama", "--config", config, "--weights", weights]


def tiny(folder: Path) -> tuple[Any, Tensor, list[object]]:
    config = ROOT / "tests/models/llama3.json"
    tracejit("export", "llama", "--config", config, "-o", folder / "model.safetensors")
    weights = load_file(folder / "model.safetensors")
    net = LlamaForCausalLM(LlamaConfig.from_json_file(config)).float().eval()
    net.load_state_dict(weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
    return net, torch.arange(20).reshape(2, 10), ["llama", "--config", config]


def agrees(kind: str, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    net, ids, model = tiny(folder) if kind == "tiny" else published(kind, folder)
    settings = {"max_new_tokens": COUNT, "do_sample": False, "eos_token_id": None}
    expected = net.generate(ids, attention_mask=torch.ones_like(ids), **settings)[:, -COUNT:].numpy()
    np.save(folder / "ids.npy", ids.numpy())
    tracejit("run", *model, "-i", folder / "ids.npy", "--generate", COUNT, "-o", folder)
    same = np.array_equal(np.load(folder / "tokens.npy"), expected)
    print(f"{kind:8} {'ok' if same else 'WRONG'}  {expected.tolist()}", flush=True)
    return same


@torch.no_grad()
def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    verdicts = [agrees(kind, Path(sys.argv[1], kind)) for kind in sys.argv[2:] or [*NAMES, "tiny"]]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
