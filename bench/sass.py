"""Counts the instructions in the main loops of the CUDA kernels, from their machine code for sm_90.

    python3 bench/sass.py [--show CASE]

It needs no GPU: only the command (TRACEJIT), NVRTC (TRACEJIT_NVRTC) and nvdisasm (NVDISASM). A warp's
32 `mma` take at least 64 clocks, in which it can issue 64 instructions, so a loop with many more is held up
by issuing them. The exit status is 1 if a loop is over its limit or a kernel spills registers.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ARCHITECTURE = 90
KERNEL_START = '\nextern "C"'
COMMAND = os.environ.get("TRACEJIT", str(Path(__file__).resolve().parents[1] / "build" / "tracejit"))


@dataclass(frozen=True)
class Case:
    name: str
    limit: int  # of instructions for 32 mma
    inputs: str
    body: str


def matmul(name: str, dtype: str) -> Case:
    inputs = f"%a: {dtype}[4096, 1024], %b: {dtype}[1024, 4096]"
    return Case(name, 110, inputs, "%y = matmul(%a, %b)")


def convolution(name: str, dtype: str) -> Case:
    """A 3 by 3 layer of a ResNet, whose input is channels last as it is there."""
    inputs = f"%x: {dtype}[32, 28, 28, 128], %w: {dtype}[128, 128, 3, 3], %bias: {dtype}[128]"
    body = """%image = transpose(%x) {axes = [0, 3, 1, 2]}
        %sums = conv(%image, %w, %bias) {padding = [1, 1, 1, 1]}
        %features = relu(%sums)
        %y = transpose(%features) {axes = [0, 2, 3, 1]}"""
    return Case(name, 160, inputs, body)


def attention(name: str, width: int, causal: bool) -> Case:
    inputs = ", ".join(f"%{operand}: f16[8, 12, 1024, {width}]" for operand in "qkv")
    attributes = f"alpha = {width**-0.5}, causal = {str(causal).lower()}"
    return Case(name, 300, inputs, f"%y = attention(%q, %k, %v) {{{attributes}}}")


CASES = (
    matmul("fp16 matmul", "f16"),
    convolution("fp16 convolution", "f16"),
    convolution("TF32 convolution", "f32"),
    attention("fp16 attention", 64, causal=False),
    attention("fp16 attention, causal", 64, causal=True),
    attention("fp16 attention, 128 wide", 128, causal=False),
)


@dataclass(frozen=True)
class Instruction:
    address: int
    text: str

    @property
    def opcode(self) -> str:
        return re.sub(r"^@\S+\s+", "", self.text).split()[0].split(".")[0]


def source_of(case: Case, folder: Path) -> str:
    """The prelude, and the one kernel that uses the tensor cores."""
    path = folder / "case.tjir"
    path.write_text(f"tjir 1\ngraph forward({case.inputs}) {{\n{case.body}\nreturn %y\n}}\n")
    options = ["--device", "cuda", "--emit", "cuda", "--sm", str(ARCHITECTURE)]
    listing = subprocess.check_output([COMMAND, "print", path, *options], text=True)
    prelude, *kernels = listing.split(KERNEL_START)
    (kernel,) = (kernel for kernel in kernels if "Tensor" in kernel)
    return prelude + KERNEL_START + kernel


def open_nvrtc() -> ctypes.CDLL:
    path = Path(os.environ.get("TRACEJIT_NVRTC", "libnvrtc.so.13"))
    for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(path))


def cubin_of(nvrtc: ctypes.CDLL, source: str) -> bytes:
    """With the library's own options."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = (f"--gpu-architecture=sm_{ARCHITECTURE}".encode(), b"--std=c++17", b"--fmad=true")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    failed = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    product = "ProgramLog" if failed else "CUBIN"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{product}")(program, buffer)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    if failed:
        sys.exit(buffer.value.decode())
    return buffer.raw


def disassemble(cubin: bytes, folder: Path) -> str:
    path = folder / "kernel.cubin"
    path.write_bytes(cubin)
    return subprocess.check_output([os.environ.get("NVDISASM", "nvdisasm"), "--print-code", path], text=True)


def parse(sass: str) -> tuple[list[Instruction], list[list[Instruction]]]:
    """All instructions, and those of each loop, which runs from a label to a branch back to it."""
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    loops = []
    for line in sass.splitlines():
        if label := re.match(r"(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif found := re.match(r"\s*/\*([0-9a-f]+)\*/\s+(.*?)\s*;", line):
            instructions.append(Instruction(int(found[1], 16), found[2]))
            target = re.search(r"\bBRA\b.*`\((\.L\w+)\)", found[2])
            if target and target[1] in labels:
                loops.append(instructions[labels[target[1]] :])
    return instructions, loops


def count(instructions: list[Instruction], *opcodes: str) -> int:
    return sum(instruction.opcode in opcodes for instruction in instructions)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--show", choices=[case.name for case in CASES], help="print this case's main loop")
    shown = parser.parse_args().show
    nvrtc, failed = open_nvrtc(), False
    print(f"{'main loop':26} {'instructions':>12} {'mma':>4} {'for 32 mma':>10} {'limit':>5} {'spills':>6}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for case in (case for case in CASES if shown in (None, case.name)):
            instructions, loops = parse(disassemble(cubin_of(nvrtc, source_of(case, folder)), folder))
            loop = min((loop for loop in loops if count(loop, "HMMA")), key=len)
            products, spills = count(loop, "HMMA"), count(instructions, "STL", "LDL")
            rate = 32 * len(loop) / products
            print(
                f"{case.name:26} {len(loop):12} {products:4} {rate:10.0f} {case.limit:5} {spills:6}",
                flush=True,
            )
            failed |= rate > case.limit or spills > 0
            for instruction in loop if shown else ():
                print(f"{instruction.address:04x}  {instruction.text}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
