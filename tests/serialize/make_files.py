"""Writes the files in data/ that other libraries make, so that our readers are held to theirs.

Needs: pip install numpy pillow safetensors torch torchvision
"""

import gzip
import struct
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file
from torchvision import transforms

DATA = Path(__file__).parent / "data"


def write_arrays() -> None:
    counting = np.arange(24).reshape(2, 3, 4)
    for name, array, version in [
        ("plain", counting.astype("<f4"), (1, 0)),
        ("big_endian", counting.astype(">i2"), (2, 0)),
        ("fortran", np.asfortranarray(counting.astype(">f8")), (3, 0)),
    ]:
        with (DATA / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array(file, array, version)
    idx = struct.pack(">4B3I", 0, 0, 0x0C, 3, *counting.shape) + counting.astype(">i4").tobytes()
    (DATA / "counting.idx").write_bytes(idx)
    (DATA / "counting.idx.gz").write_bytes(gzip.compress(idx, mtime=0))


def write_weights() -> None:
    weights = {
        "fc.weight": torch.arange(6.0).reshape(2, 3),
        'caf\u00e9 "\U0001f600"\n': torch.tensor([1.5, -2], dtype=torch.bfloat16),
        "steps": torch.tensor(2**53 + 1),
        "mask": torch.tensor([True, False, True]),
        "empty": torch.zeros(0, 4),
    }
    save_file(weights, DATA / "weights.safetensors", metadata={"format": "pt"})


def write_pictures() -> None:
    noise = np.random.default_rng(0).integers(0, 256, (23, 37, 4), dtype=np.uint8)
    Image.fromarray(noise).save(DATA / "noise.png")
    rgb = Image.open(DATA / "noise.png").convert("RGB")
    bicubic = transforms.InterpolationMode.BICUBIC
    normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    steps = {
        "shrunk": [transforms.Resize(10), transforms.CenterCrop((7, 9)), transforms.ToTensor(), normalize],
        "stretched": [transforms.Resize((31, 8), bicubic), transforms.PILToTensor()],
        "grey": [transforms.Grayscale(), transforms.CenterCrop((4, 6)), transforms.PILToTensor()],
    }
    expected = {name: transforms.Compose(each)(rgb)[None].contiguous() for name, each in steps.items()}

    rows, columns = np.mgrid[0:20, 0:27]
    ramps = np.stack([rows * 12, columns * 9, 255 - rows * 5 - columns * 5], axis=2).astype(np.uint8)
    kinds: list[tuple[str, str, dict[str, int]]] = [
        ("ramps.jpg", "RGB", {}),
        ("progressive.jpg", "L", {"progressive": True}),
        ("inks.jpg", "CMYK", {}),
        ("palette.png", "P", {"transparency": 0}),
        ("bits.png", "1", {}),
    ]
    for name, mode, options in kinds:
        Image.fromarray(ramps).convert(mode).save(DATA / name, **options)
        expected[name] = torch.tensor(np.array(Image.open(DATA / name).convert("RGB")))[None]

    for orientation in range(1, 9):
        small = Image.fromarray(noise[:2, :3, :3])
        exif = small.getexif()
        exif[0x10F] = "maker"
        exif[0x112] = orientation
        exif.endian = "<>"[orientation // 2 % 2]
        name = f"turned{orientation}.{'png' if orientation % 3 == 2 else 'jpg'}"
        small.save(DATA / name, exif=exif)
        expected[name] = torch.tensor(np.array(ImageOps.exif_transpose(Image.open(DATA / name))))[None]
    save_file(expected, DATA / "pictures.safetensors")


if __name__ == "__main__":
    write_arrays()
    write_weights()
    write_pictures()
