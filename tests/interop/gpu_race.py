"""Times the command against PyTorch on a GPU, in milliseconds a call. Needs torch and torchvision.

Both sides go from host memory to host memory, and both allow TF32 in convolutions only.
"""

import json
import statistics
import time
from collections.abc import Callable

import torch
import torchvision
from command import tracejit
from torch import Tensor

MODELS = ("alexnet", "resnet18", "resnet50")
BATCHES = (1, 32)
SECONDS = 0.5

Forward = Callable[[Tensor], Tensor]


def median_ms(forward: Forward, image: Tensor) -> float:
    def once() -> float:
        start = time.perf_counter()
        forward(image).cpu()
        return time.perf_counter() - start

    for _ in range(10):
        once()
    times = [once()]
    while sum(times) < SECONDS:
        times.append(once())
    return 1e3 * statistics.median(times)


def from_host(model: Forward) -> Forward:
    return lambda image: model(image.cuda())


def as_cuda_graph(model: Forward, image: Tensor) -> Forward:
    graph, fixed_input = torch.cuda.CUDAGraph(), image.cuda()
    with torch.cuda.graph(graph):
        fixed_output = model(fixed_input)

    def replay(x: Tensor) -> Tensor:
        fixed_input.copy_(x)
        graph.replay()
        return fixed_output

    return replay


def race(name: str, batch: int) -> list[float]:
    report = tracejit(
        "bench", name, "--device", "cuda", "--batch-size", batch, "--seconds", SECONDS, "--json"
    )
    model, image = torchvision.models.get_model(name).eval().cuda(), torch.randn(batch, 3, 224, 224)
    scripted = torch.jit.freeze(torch.jit.trace(model, image.cuda()))
    times = [json.loads(report)["median_ms"], *(median_ms(from_host(m), image) for m in (model, scripted))]
    return [*times, median_ms(as_cuda_graph(model, image), image)]


def main() -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'model':10} batch", *(f"{x:>12}" for x in ("tracejit", "eager", "TorchScript", "CUDA graph")))
    for name in MODELS:
        for batch in BATCHES:
            print(f"{name:10} {batch:5}", *(f"{ms:12.3f}" for ms in race(name, batch)), flush=True)


if __name__ == "__main__":
    main()
