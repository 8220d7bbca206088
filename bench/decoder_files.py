"""The raced decoder's files, written on first use: Hugging Face's for tracejit, and GGUF for llama.cpp."""

import ctypes
import os
from pathlib import Path

import gguf
import llama_cpp as llama
import numpy as np
import torch
import transformers
from cases import ROOT
from llama_cpp._logger import set_verbose

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT_TOKENS = 128


def with_adjacent_pairs(weight: np.ndarray, head_size: int) -> np.ndarray:
    """transformers rotates each row in a head's first half with one in its second; llama.cpp, neighbours."""
    rows = np.arange(len(weight)).reshape(-1, 2, head_size // 2)
    return weight[rows.transpose(0, 2, 1).ravel()]


def write_gguf(net: transformers.LlamaForCausalLM, path: Path) -> None:
    config, writer = net.config, gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in net.named_parameters():
        weight = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = with_adjacent_pairs(weight, config.head_dim)
        writer.add_tensor(names.get_name(name, [".weight"]), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@torch.no_grad()
def decoder_folder() -> Path:
    """Holds config.json, model.safetensors and F32.gguf in float32, ids.npy, and transformers' logits.npy."""
    folder = Path(os.environ["BENCH_HOME"], "cases", NAME.split("/")[-1])
    if not (folder / "logits.npy").exists():
        net = transformers.LlamaForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        net.save_pretrained(folder)
        write_gguf(net, folder / "F32.gguf")
        prose = " ".join((ROOT / "LICENSE").read_text().split())
        ids = transformers.AutoTokenizer.from_pretrained(NAME)(prose).input_ids[:PROMPT_TOKENS]
        np.save(folder / "ids.npy", np.array([ids], np.int64))
        np.save(folder / "logits.npy", net(torch.tensor([ids])).logits[0].numpy())
    return folder


def gguf_file(folder: Path, kind: str) -> Path:
    """As llama.cpp's own quantizer writes it."""
    path, draft = folder / f"{kind}.gguf", folder / "draft.gguf"
    if not path.exists():
        set_verbose(False)
        settings = llama.llama_model_quantize_default_params()
        settings.ftype = gguf.LlamaFileType[f"MOSTLY_{kind}"]
        if llama.llama_model_quantize(bytes(folder / "F32.gguf"), bytes(draft), ctypes.pointer(settings)):
            raise SystemExit(f"llama.cpp cannot write {kind}")
        draft.rename(path)
    return path
