"""Measures tracejit alone: cold starts, memory, batches, long graphs, and many shapes."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from cases import bench, case_folder, input_flags, tracejit
from huggingface_hub import hf_hub_download
from shapes import TEXT, build_server, dynamic_model, serve

from models import bert


def start_and_memory(scratch: Path) -> None:
    print("| model | empty cache | weights | peak memory | with `--exact` | a call | with `--exact` |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in ("resnet50", "bert"):
        folder, saved = case_folder(name), scratch / f"{name}.tjm"
        cold = bench(
            folder / "model.onnx", *input_flags(folder), "--seconds", 0.01, cache=str(scratch / name)
        )
        tracejit("export", folder / "model.onnx", "-o", saved)
        # The first of each pair warms the cache.
        usual, exact = (
            [bench(saved, *input_flags(folder), *flags) for _ in range(2)][1] for flags in ([], ["--exact"])
        )
        print(
            f"| {name} | {cold['first_result_ms']:.0f} ms | {saved.stat().st_size / 2**20:.0f} MB "
            f"| {usual['peak_rss_mb']:.0f} MB | {exact['peak_rss_mb']:.0f} MB "
            f"| {usual['median_ms']:.1f} ms | {exact['median_ms']:.1f} ms |"
        )


def batches() -> None:
    """The two sizes take turns, and the ratio is the median over pairs, since the machine's speed drifts."""
    print("\n| model | ms an item, batch 1 | batch 32 | ratio |\n|---|--:|--:|--:|")
    for name in ("mnist", "alexnet", "resnet18", "resnet50"):
        pairs = [
            [bench(name, "--batch-size", size, "--seconds", 0.5)["median_ms"] / size for size in (1, 32)]
            for _ in range(5)
        ]
        single, batched = (statistics.median(column) for column in zip(*pairs, strict=True))
        ratio = statistics.median(many / one for one, many in pairs)
        print(f"| {name} | {single:.3g} | {batched:.3g} | {ratio:.2f} |", flush=True)


def chains(scratch: Path) -> None:
    print("\n| nodes | first result, empty cache | peak memory |\n|--:|--:|--:|")
    steps = (
        "matmul(%v{0}, %w)",
        "add(%v{0}, %v0)",
        "tanh(%v{0})",
        "mul(%v{0}, %v0)",
        "softmax(%v{0}) {{axis = 1}}",
    )
    for count in (1_000, 10_000, 100_000):
        body = "".join(f"%v{i + 1} = {steps[i % len(steps)].format(i)}\n" for i in range(count))
        path = scratch / "chain.tjir"
        path.write_text(
            f"tjir 1\ngraph chain(%v0: f32[8, 16], %w: f32[16, 16]) {{\n{body}return %v{count}\n}}\n"
        )
        figures = bench(path, "--seconds", 0.01, cache=str(scratch / f"chain{count}"))
        print(f"| {count:,} | {figures['first_result_ms']:.0f} ms | {figures['peak_rss_mb']:.0f} MB |")


def lengths(scratch: Path) -> None:
    print("\n| lengths so far | kernels compiled | peak memory |\n|--:|--:|--:|", flush=True)
    model = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    reports = serve(model, [f"1x{length}" for length in range(8, 108)], scratch / "lengths", seconds=0)
    for count in (1, 2, 100):
        report = reports[count - 1]
        print(f"| {count} | {report['kernels_compiled']} | {report['peak_mb']} MB |")


def second_shape(scratch: Path) -> None:
    print("\n| cache | shape | first call | steady call | peak memory |\n|---|---|--:|--:|--:|", flush=True)
    model = dynamic_model("large_bert", partial(bert, width=768, layers=15), TEXT)
    for cache in ("empty", "warm"):
        for report in serve(model, ["1x32", "1x1"], scratch / "second_shape", seconds=1):
            print(
                f"| {cache} | {report['shape']} | {report['first_ms']:.1f} ms | {report['steady_ms']:.1f} ms "
                f"| {report['peak_mb']} MB |"
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        start_and_memory(Path(scratch))
        batches()
        chains(Path(scratch))
        build_server()
        lengths(Path(scratch))
        second_shape(Path(scratch))


if __name__ == "__main__":
    main()
