"""Runs the zoo's resnet18 and bert on published weights, and holds the results against PyTorch's.

usage: published.py PHOTO     such as skimage/data/chelsea.png, a cat, from Debian's python3-skimage

Downloads timm/resnet18.a1_in1k and google-bert/bert-base-uncased (490 MB) from Hugging Face.
Needs: pip install torch torchvision transformers safetensors numpy pillow
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torchvision
from command import agrees, load, tracejit
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoTokenizer, BertForPreTraining


def resnet18(photo: str, folder: Path) -> list[bool]:
    weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    imagenet = torchvision.models.ResNet18_Weights.DEFAULT
    labels = folder / "classes.txt"
    labels.write_text("\n".join(imagenet.meta["categories"]))
    options = ["--weights", weights, "--labels", labels, "-o", folder, "--save-inputs"]
    print(tracejit("run", "resnet18", "-i", photo, *options), end="")

    net = torchvision.models.resnet18().eval()
    net.load_state_dict(load_file(weights))
    (image,), (logits,) = load(folder, "input"), load(folder, "output")
    # Decoders of JPEG differ in their last bits, so the pictures themselves are compared by class alone.
    theirs = net.double()(imagenet.transforms()(Image.open(photo).convert("RGB"))[None].double())
    print("likeliest with torchvision's preprocessing:", imagenet.meta["categories"][theirs.argmax()])
    return [agrees("resnet18, logits", logits, net(image)), bool(theirs.argmax() == logits.argmax())]


def bert(folder: Path) -> list[bool]:
    name = "google-bert/bert-base-uncased"
    sentences = ["The capital of France is [MASK].", "This sentence is longer, so the other one is padded."]
    tokens = AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    options: list[object] = ["--config", hf_hub_download(name, "config.json"), "-o", folder]
    for key, value in tokens.items():
        np.save(folder / f"{key}.npy", value.numpy())
        options += ["-i", f"{key}={folder / key}.npy"]
    tracejit("run", "bert", "--weights", hf_hub_download(name, "model.safetensors"), *options)

    theirs = BertForPreTraining.from_pretrained(name).double().eval()(**tokens, output_hidden_states=True)
    hidden, _, words, is_next = load(folder, "output")
    return [
        agrees("bert, last hidden state", hidden, theirs.hidden_states[-1]),
        agrees("bert, logits of words", words, theirs.prediction_logits),
        agrees("bert, logits of the next sentence", is_next, theirs.seq_relationship_logits),
    ]


@torch.no_grad()
def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        return 0 if all(resnet18(sys.argv[1], Path(first)) + bert(Path(second))) else 1


if __name__ == "__main__":
    sys.exit(main())
