"""Holds whole scripted programs against PyTorch: torchvision's detectors, and Silero's voice detector.

    python tests/interop/applications.py FOLDER [NAME...] [--state-test PROGRAM]

A detector has random weights, and runs on small pictures in three forms: as it is, with a threshold that
no detection passes, and, if it has two stages, with one that no proposal passes. `silero` streams 200
frames at each rate through the test program script_state, and needs the pip package silero-vad.
"""

import argparse
import importlib.util
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from command import ROOT, tracejit
from torch import Tensor, nn
from torchvision.models import detection

UNTRAINED = {"weights": None, "weights_backbone": None, "num_classes": 5}
SMALL = {**UNTRAINED, "min_size": 96, "max_size": 128}
FEW = {"rpn_post_nms_top_n_test": 40, "box_detections_per_img": 6}

DETECTORS: dict[str, Callable[[], nn.Module]] = {
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(**UNTRAINED, detections_per_img=20),
    "ssd300": lambda: detection.ssd300_vgg16(**UNTRAINED, detections_per_img=20),
    "retinanet": lambda: detection.retinanet_resnet50_fpn(**SMALL, score_thresh=0.01, detections_per_img=20),
    "fcos": lambda: detection.fcos_resnet50_fpn(**SMALL, score_thresh=0.05, detections_per_img=20),
    "faster_rcnn": lambda: detection.fasterrcnn_mobilenet_v3_large_320_fpn(**SMALL, **FEW),
    "mask_rcnn": lambda: detection.maskrcnn_resnet50_fpn(**SMALL, **FEW),
    "keypoint_rcnn": lambda: detection.keypointrcnn_resnet50_fpn(**SMALL, **FEW),
}


def picture(height: int, width: int) -> Tensor:
    return nn.functional.interpolate(torch.rand(1, 3, 20, 20), size=(height, width), mode="bilinear")[0]


def calibrated(model: nn.Module) -> nn.Module:
    """With the statistics that they start with, all scores would be nearly equal."""
    model.eval()
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.train().momentum = 1.0
    model([picture(90, 110) for _ in range(3)])
    return model.eval()


def forms(model: nn.Module) -> Iterator[str]:
    """Changes the model, and names what it has become."""
    yield "some"
    has_proposals = hasattr(model, "rpn")
    vars(model.get_submodule("roi_heads" if has_proposals else "")).update(score_thresh=2.0)
    yield "no detections"
    if has_proposals:
        vars(model.get_submodule("rpn")).update(score_thresh=2.0)
        yield "no proposals"


def as_rows(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([x.reshape(len(x), -1) for x in arrays], axis=1)


def fault_of(ours: list[np.ndarray], theirs: list[np.ndarray], form: str) -> str | None:
    """Scores that nearly tie may come in either order."""
    if (len(theirs[0]) > 0) != (form == "some"):
        return f"PyTorch finds {len(theirs[0])}, so the case shows nothing"
    if [(x.dtype, x.shape) for x in ours] != [(x.dtype, x.shape) for x in theirs]:
        return f"shapes {[x.shape for x in ours]}, not {[x.shape for x in theirs]}"
    if form != "some":
        return None
    found = sum(np.isclose(as_rows(ours), row, rtol=1e-3, atol=1e-2).all(1).any() for row in as_rows(theirs))
    return None if found == len(theirs[0]) else f"only {found} of {len(theirs[0])} detections are found"


def check_detector(name: str, folder: Path) -> Iterator[tuple[str, str | None]]:
    model = calibrated(DETECTORS[name]())
    pictures = [picture(90, 110), picture(100, 70)]
    for index, image in enumerate(pictures):
        np.save(folder / f"{index}.npy", image.numpy())
    for form in forms(model):
        scripted = torch.jit.script(model)
        scripted.save(folder / "model.pt")
        shutil.rmtree(folder / "out", ignore_errors=True)
        tracejit(
            "run", folder / "model.pt", "-i", folder / "0.npy", "-i", folder / "1.npy", "-o", folder / "out"
        )
        files = sorted((folder / "out").iterdir(), key=lambda file: int(file.stem.split("_")[1]))
        ours = [np.load(file) for file in files]
        for index, result in enumerate(scripted(pictures)[1]):
            own = ours[index * len(result) : (index + 1) * len(result)]
            yield f"{form}, picture {index}", fault_of(own, [x.numpy() for x in result.values()], form)


def voiced_sound(rate: int, count: int) -> Tensor:
    """Syllables of a gliding vowel, with pauses and a little noise."""
    time = torch.arange(count, dtype=torch.float64) / rate
    pitch = 130 + 25 * torch.sin(5 * time)
    phase = 2 * torch.pi * pitch.cumsum(0) / rate
    formants = [650 + 200 * torch.sin(11 * time), 1500 + 500 * torch.sin(7 * time)]
    vowel = torch.zeros_like(time)
    for harmonic in range(1, 24):
        for formant in formants:
            vowel += torch.sin(harmonic * phase) / (1 + ((harmonic * pitch - formant) / 110) ** 2)
    loudness = torch.sin(13 * time).abs() * (torch.sin(2.5 * time) > -0.3)
    return (0.15 * vowel * loudness + 0.002 * torch.randn(count)).float()


def check_silero(folder: Path, program: Path) -> Iterator[tuple[str, str | None]]:
    package = importlib.util.find_spec("silero_vad")
    assert package and package.origin, "the pip package silero-vad is missing"
    shutil.copy(Path(package.origin).parent / "data/silero_vad.jit", folder / "model.pt")
    for rate, samples in ((16000, 512), (8000, 256)):
        model = torch.jit.load(folder / "model.pt")  # type: ignore[no-untyped-call, unused-ignore]
        sound = voiced_sound(rate, 200 * samples).view(200, 1, samples)
        speech = torch.cat([model(frame, rate) for frame in sound])
        assert speech.max() - speech.min() > 0.5, "the sound should be speech only in part"
        np.save(folder / f"sound_{rate}.npy", sound.numpy())
        np.save(folder / f"speech_{rate}.npy", speech.numpy())
    run = subprocess.run([program, folder], capture_output=True, text=True)
    yield "200 frames at each rate", run.stdout + run.stderr if run.returncode else None


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--state-test", type=Path, default=ROOT / "build/tests/script_state")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    failed = False
    for name in arguments.names or [*DETECTORS, "silero"]:
        folder = arguments.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(0)
        checks = (
            check_silero(folder, arguments.state_test) if name == "silero" else check_detector(name, folder)
        )
        for title, fault in checks:
            print(f"{name:14} {title:28} {fault or 'agrees'}", flush=True)
            failed |= fault is not None
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
