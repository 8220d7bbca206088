"""Fine-tunes a published ResNet-18 on 2,000 PNG pictures, and holds the result against ONNX Runtime.

usage: fine_tuning.py FOLDER [--fashion DIR] [--prepare] [OPTION OF TRAIN...]

FOLDER gets the pictures and the models, and keeps them for later runs. --prepare stops once they are there.
The pictures are the first 200 of each class of Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research),
from Debian's dataset-fashion-mnist. timm/resnet18.a1_in1k (47 MB) is downloaded from Hugging Face.
Needs: pip install torch torchvision onnx onnxruntime huggingface_hub safetensors numpy pillow
"""

import argparse
import gzip
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torchvision
from command import agrees, load, tracejit
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms

CLASSES = [
    "T-shirt",
    "trousers",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle boot",
]
PICTURES_OF_A_CLASS = 200
SIDE = 112  # a quarter of the work of 224, and four times the side of these pictures
LEAST_ACCURACY = 0.85
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
NORMALIZING = ["--mean", ",".join(map(str, MEAN)), "--std", ",".join(map(str, STD))]


def write_pictures(fashion: Path, folder: Path) -> None:
    def elements(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((fashion / name).read_bytes()), np.uint8, offset=header)

    pictures = elements("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
    labels = elements("train-labels-idx1-ubyte.gz", 8)
    for label, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for index in np.flatnonzero(labels == label)[:PICTURES_OF_A_CLASS]:
            Image.fromarray(pictures[index]).save(folder / name / f"{index:05}.png")


def export_model(path: Path) -> None:
    """The exporter folds the batch norms into the convolutions. The size is left for --resize to choose."""
    net = torchvision.models.resnet18().eval()
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    torch.onnx.export(
        net,
        (torch.zeros(1, 3, 224, 224),),
        path,
        input_names=["picture"],
        output_names=["logits"],
        dynamic_axes={"picture": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}},
        dynamo=False,
    )


def runtime_logits(model: Path, pictures: list[Path]) -> torch.Tensor:
    """Pillow and torchvision prepare the pictures, so nothing here is tracejit's but the file."""
    session = onnxruntime.InferenceSession(model)
    steps = [transforms.Resize(session.get_inputs()[0].shape[-1]), transforms.ToTensor()]
    prepare = transforms.Compose([*steps, transforms.Normalize(MEAN, STD)])
    batches = (prepare(Image.open(path).convert("RGB"))[None].numpy() for path in pictures)
    return torch.from_numpy(np.concatenate([session.run(None, {"picture": x})[0] for x in batches])).double()


def main() -> int:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--prepare", action="store_true")
    arguments, options = parser.parse_known_args()
    folder: Path = arguments.folder
    data, model, tuned = folder / "pictures", folder / "resnet18.onnx", folder / "tuned.onnx"
    if not data.exists():
        write_pictures(arguments.fashion, data)
    if not model.exists():
        export_model(model)
    if arguments.prepare:
        return 0

    options = ["--resize", str(SIDE), *options]
    report = json.loads(
        tracejit("train", model, "--data", data, "-o", tuned, *NORMALIZING, *options, "--json")
    )
    held_out = [Path(path) for path in report["held_out"]]
    names = json.loads(Path(report["labels"]).read_text())["id2label"]
    logits = runtime_logits(tuned, held_out)
    answers = [names[str(index)] for index in logits.argmax(1).tolist()]
    accuracy = np.mean([answer == path.parent.name for answer, path in zip(answers, held_out, strict=True)])
    print(f"of {len(held_out)} held out, train gets {report['test_accuracy']}, ONNX Runtime {accuracy}")

    run = ["run", tuned, "-i", held_out[0], *NORMALIZING, "--labels", report["labels"], "--json"]
    likeliest = json.loads(tracejit(*run, "-o", folder))["top"][0][0]["label"]
    passed = [
        agrees("logits of run and of ONNX Runtime", load(folder, "output")[0], logits[:1]),
        likeliest == answers[0],
        # Rounding may tip one picture that lies between two classes.
        abs(accuracy - report["test_accuracy"]) * len(held_out) < 1.5,
        min(accuracy, report["test_accuracy"]) >= LEAST_ACCURACY,
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
