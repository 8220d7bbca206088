"""Races the library against PyTorch on a GPU, in milliseconds a call. Needs torch and torchvision.

Every engine runs the same weights, with inputs and outputs on the GPU, and allows TF32 in convolutions only.
The error is that of tracejit's output from eager PyTorch's, relative to its largest element; the exit status
is 1 if one is too large, or if tracejit fails. A rival that fails gets no time.
"""

import argparse
import ctypes
import io
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

SAMPLE_SECONDS = 0.3
# Both sides round each layer's products to 11 bits, and half precision rounds its results too.
TOLERANCES = {torch.float32: 5e-3, torch.float16: 2e-2}

Run = Callable[[], object]


# ---- The library, as include/tracejit/ declares it. Options may stop after any member.

DTYPES = {torch.float32: 1, torch.float16: 3, torch.int64: 8}
DEVICES = {"cpu": 1, "cuda": 2}
MAX_RANK = 12


class Array(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * MAX_RANK),
        ("device", ctypes.c_int),
        ("owner", ctypes.c_void_p),
    )


class Error(ctypes.Structure):
    _fields_ = (("status", ctypes.c_int), ("message", ctypes.c_char * 2044))


class ContextOptions(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("device", ctypes.c_int), ("threads", ctypes.c_int))


class RunOptions(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("error", ctypes.POINTER(Error)))


def array_of(tensor: Tensor) -> Array:
    device = DEVICES["cuda"] if tensor.is_cuda else 0
    return Array(tensor.data_ptr(), DTYPES[tensor.dtype], tensor.dim(), tuple(tensor.shape), device)


class Library:
    def __init__(self, path: str, device: str) -> None:
        self.c = ctypes.CDLL(path)
        self.c.tj_context_new_with.restype = self.c.tj_load_memory_with.restype = ctypes.c_void_p
        self.c.tj_context_error.restype = ctypes.POINTER(Error)
        options = ContextOptions(ctypes.sizeof(ContextOptions), DEVICES[device])
        self.context = ctypes.c_void_p(self.c.tj_context_new_with(ctypes.byref(options)))

    def load(self, module: torch.jit.ScriptModule) -> ctypes.c_void_p:
        file = io.BytesIO()
        torch.jit.save(module, file)
        function = self.c.tj_load_memory_with(
            self.context, file.getvalue(), ctypes.c_size_t(file.tell()), None
        )
        if not function:
            raise RuntimeError(self.c.tj_context_error(self.context).contents.message.decode())
        return ctypes.c_void_p(function)

    def bind(self, function: ctypes.c_void_p, x: Tensor, y: Tensor) -> Run:
        """A call that reads x and writes y, on the default stream, as PyTorch's calls are."""
        error = Error()
        options = RunOptions(ctypes.sizeof(RunOptions), ctypes.pointer(error))
        arguments = (
            function,
            ctypes.pointer(array_of(x)),
            1,
            ctypes.pointer(array_of(y)),
            1,
            ctypes.pointer(options),
        )

        def run() -> tuple[Tensor, Tensor]:
            if self.c.tj_run_with(*arguments):
                raise RuntimeError(error.message.decode())
            return x, y

        return run


# ---- The models

WIDTH, HEADS, VOCABULARY = 768, 12, 30528


class Layer(nn.Module):
    """A layer of BERT-base or, if causal, of GPT-2. With a past, its tokens also see so many earlier ones."""

    def __init__(self, causal: bool, past: int) -> None:
        super().__init__()
        self.causal = causal
        self.project, self.merge = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.feed = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.past = nn.Parameter(torch.randn(2, 1, HEADS, past, WIDTH // HEADS)) if past else None

    def attend(self, x: Tensor) -> Tensor:
        q, k, v = self.project(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        if self.past is not None:
            k, v = torch.cat([self.past[0], k], 2), torch.cat([self.past[1], v], 2)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal and self.past is None)
        return self.merge(y.transpose(1, 2).flatten(2))

    def forward(self, x: Tensor) -> Tensor:
        if self.causal:
            x = x + self.attend(self.first(x))
            return x + self.feed(self.second(x))
        x = self.first(x + self.attend(x))
        return self.second(x + self.feed(x))


class Transformer(nn.Module):
    """An encoder gives each token's state, and a decoder the logits of the next token."""

    def __init__(self, layers: int, length: int, causal: bool, past: int = 0) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, WIDTH), nn.Parameter(torch.randn(length, WIDTH))
        self.layers = nn.Sequential(*(Layer(causal, past) for _ in range(layers)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY)) if causal else None

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.layers(self.words(tokens) + self.places)
        return x if self.head is None else self.head(x[:, -1])


@dataclass(frozen=True)
class Case:
    name: str
    dtype: torch.dtype
    make: Callable[[], nn.Module]
    shape: tuple[int, ...]  # of pictures, or of tokens

    def __str__(self) -> str:
        return f"{self.name:14} {str(self.dtype).removeprefix('torch.'):8} {self.shape[0]:5}"

    def build(self, device: str) -> tuple[nn.Module, Tensor]:
        torch.manual_seed(0)
        with torch.device(device):
            is_text = len(self.shape) == 2
            x = (
                torch.randint(VOCABULARY, self.shape)
                if is_text
                else torch.randn(self.shape, dtype=self.dtype)
            )
            return self.make().eval().to(self.dtype), x


def cases(layers: int) -> Iterator[Case]:
    """The most telling first."""
    for batch in (1, 32):
        for dtype in (torch.float32, torch.float16):
            yield Case("resnet18", dtype, torchvision.models.resnet18, (batch, 3, 224, 224))
            yield Case("bert", dtype, partial(Transformer, layers, 128, causal=False), (batch, 128))
    yield Case("decoder prompt", torch.float16, partial(Transformer, layers, 512, causal=True), (1, 512))
    yield Case("decoder token", torch.float16, partial(Transformer, layers, 1, causal=True, past=512), (1, 1))
    for batch in (1, 32):
        yield Case("resnet50", torch.float16, torchvision.models.resnet50, (batch, 3, 224, 224))


# ---- The race


def median_ms(run: Run, device: str) -> float:
    """Each call is waited for, as a caller who wants its answer would."""

    def once() -> float:
        start = time.perf_counter()
        run()
        getattr(torch, device).synchronize()
        return time.perf_counter() - start

    for _ in range(5):
        once()
    times = [once()]
    while sum(times) < SAMPLE_SECONDS:
        times.append(once())
    return 1e3 * statistics.median(times)


def as_cuda_graph(model: nn.Module, x: Tensor) -> Run:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        model(x)
    return graph.replay


def rival_ms(name: str, prepare: Callable[[], Run], device: str) -> float:
    """A rival compiles with the machine's own tools, and their failure must not end the race."""
    try:
        return median_ms(prepare(), device)
    except Exception as error:
        print(f"{name} fails: {error}")
        return torch.nan


def race(library: Library, case: Case, device: str) -> bool:
    model, x = case.build(device)
    expected, traced = model(x), torch.jit.trace(model, x, check_trace=False)
    function, y = library.load(traced), torch.full_like(expected, torch.nan)
    try:
        # The archive is imported at its first call, which needs the input on the host.
        library.bind(function, x.cpu(), y)()
        y.fill_(torch.nan)
        times = [median_ms(run, device) for run in (library.bind(function, x, y), partial(model, x))]
    finally:
        library.c.tj_function_free(function)
    times.append(rival_ms("TorchScript", lambda: partial(torch.jit.freeze(traced), x), device))
    times.append(rival_ms("CUDA graph", partial(as_cuda_graph, model, x), device) if x.is_cuda else torch.nan)
    error = float((y.double() - expected.double()).abs().max() / expected.abs().max())
    agrees = error <= TOLERANCES[case.dtype]
    print(case, *(f"{ms:12.3f}" for ms in times), f"{error:8.1e}", "" if agrees else "WRONG")
    return agrees


def survives_race(library: Library, case: Case, device: str) -> bool:
    try:
        return race(library, case, device)
    except RuntimeError as error:
        print(case, "FAILED:", error)
        return False


def time_torch_compile(case: Case, device: str) -> bool:
    model, x = case.build(device)
    torch.compiler.reset()
    ms = rival_ms("torch.compile", lambda: partial(torch.compile(model, mode="reduce-overhead"), x), device)
    print(case, f"{ms:12.3f}")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--library", default="build/libtracejit.so")
    parser.add_argument("--seconds", type=float, default=3600, help="after which no case is begun")
    parser.add_argument("--only", default="", help="the start of the rows to run, such as 'bert float16'")
    parser.add_argument("--layers", type=int, default=12, help="of the transformers")
    parser.add_argument("--device", choices=DEVICES, default="cuda", help="cpu is for trying this script")
    parser.add_argument("--torch-compile", action="store_true", help="time that alone, with its CUDA graphs")
    options = parser.parse_args()
    deadline, words = time.monotonic() + options.seconds, options.only.split()
    chosen = [case for case in cases(options.layers) if str(case).split()[: len(words)] == words]
    if not chosen:
        parser.error(f"no row starts with '{options.only}'")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name() if options.device == "cuda" else "CPU", "PyTorch", torch.__version__)
    heading = f"{'model':14} {'dtype':8} batch"
    if options.torch_compile:
        print(heading, "torch.compile")
        run_row: Callable[[Case, str], bool] = time_torch_compile
    else:
        engines = ("tracejit", "eager", "TorchScript", "CUDA graph")
        print(heading, *(f"{name:>12}" for name in engines), "   error")
        run_row = partial(survives_race, Library(options.library, options.device))
    agreed = True
    for case in chosen:
        if time.monotonic() < deadline:
            agreed &= run_row(case, options.device)
        else:
            print(case, "not run, for lack of time")
    return 0 if agreed else 1


if __name__ == "__main__":
    sys.exit(main())
