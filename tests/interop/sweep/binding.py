"""libtracejit.so through ctypes, on PyTorch's tensors. TRACEJIT_LIBRARY may name the file."""

import ctypes
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import (
    POINTER,
    Structure,
    byref,
    c_bool,
    c_char,
    c_char_p,
    c_int,
    c_int64,
    c_size_t,
    c_void_p,
    sizeof,
)
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

ROOT = Path(__file__).resolve().parents[3]
LIBRARY = Path(os.environ.get("TRACEJIT_LIBRARY", ROOT / "build/libtracejit.so"))
INTERNAL_ERROR = 10
DEVICES = {"cpu": 1, "reference": 3}

# In the order of tj_dtype, from 1.
DTYPE_NAMES = "float32 float64 float16 bfloat16 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"
DTYPES = [getattr(torch, name) for name in DTYPE_NAMES.split()]


class Refusal(Exception):
    """An error of the library."""


class InternalError(Exception):
    """An error for which the library blames itself."""


class Error(Structure):
    _fields_ = [("status", c_int), ("message", c_char * 2044)]


class List(Structure):
    _fields_ = [("count", c_int), ("operands", c_void_p), ("integers", POINTER(c_int64))]


class Scope(Structure):
    _fields_ = [("context", c_void_p), ("mark", c_size_t)]


class ContextOptions(Structure):
    _fields_ = [("struct_size", c_size_t), ("device", c_int), ("threads", c_int)]


class ModuleOptions(Structure):
    _fields_ = [("struct_size", c_size_t), ("user", c_void_p), ("dtype", c_int), ("training", c_bool)]


class LoadOptions(Structure):
    _fields_ = [("struct_size", c_size_t), ("inputs", c_void_p)]


class WeightsOptions(Structure):
    _fields_ = [("struct_size", c_size_t), ("allow_missing", c_bool), ("allow_extra", c_bool)]


class GradientOptions(Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("seeds", c_bool),
        ("skip_inputs", c_bool),
        ("skip_parameters", c_bool),
    ]


# The result, then the parameters.
SIGNATURES: dict[str, list[Any]] = {
    "context_new_with": [c_void_p, c_void_p],
    "context_error": [POINTER(Error), c_void_p],
    "clear_error": [None, c_void_p],
    "scope_begin": [Scope, c_void_p],
    "scope_end": [c_void_p, Scope, c_void_p],
    "from_data_at": [c_void_p, c_char_p, c_void_p, c_int, List, c_void_p],
    "tuple_of": [c_void_p, c_void_p, c_int],
    "empty_tuple": [c_void_p, c_void_p],
    "count": [c_int, c_void_p],
    "item_at": [c_void_p, c_char_p, c_void_p, c_int],
    "name": [c_char_p, c_void_p],
    "named": [c_void_p, c_void_p, c_char_p],
    "set_weights_with": [c_bool, c_void_p, c_void_p, c_void_p],
    "dtype_of": [c_int, c_void_p],
    "rank": [c_int, c_void_p],
    "size_at": [c_int64, c_char_p, c_void_p, c_int],
    "data_at": [c_void_p, c_char_p, c_void_p],
    "module_new_with": [c_void_p, c_void_p, c_void_p],
    "module_free": [None, c_void_p],
    "trace_at": [c_void_p, c_char_p, c_void_p, c_void_p, c_void_p, c_void_p],
    "load_memory_with": [c_void_p, c_void_p, c_char_p, c_size_t, c_void_p],
    "gradient_with": [c_void_p, c_void_p, c_void_p],
    "call_at": [c_void_p, c_char_p, c_void_p, c_void_p],
    "function_module": [c_void_p, c_void_p],
    "load_weights_with": [c_bool, c_void_p, c_char_p, c_void_p],
    "function_free": [None, c_void_p],
}


def options(kind: Any, *values: object) -> Any:
    return byref(kind(sizeof(kind), *values))


class Context:
    """A tj_context with one thread. Functions are addresses, which last until `scope` ends."""

    def __init__(self, device: str = "cpu") -> None:
        self.library = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
        for name, (result, *parameters) in SIGNATURES.items():
            function = getattr(self.library, f"tj_{name}")
            function.restype, function.argtypes = result, parameters
        self.handle = self.library.tj_context_new_with(options(ContextOptions, DEVICES[device], 1))
        self.functions: list[int] = []

    @contextmanager
    def scope(self) -> Iterator[None]:
        mark = self.library.tj_scope_begin(self.handle)
        try:
            yield
        finally:
            while self.functions:
                self.library.tj_function_free(self.functions.pop())
            self.library.tj_scope_end(mark, None)

    def load(self, file: bytes, examples: Sequence[Tensor]) -> int:
        """A script, an archive or an ONNX model."""
        given = options(LoadOptions, self._tuple(examples))
        return self._kept(self.library.tj_load_memory_with(self.handle, file, len(file), given))

    def trace(
        self,
        forward: Any,
        examples: Sequence[Tensor],
        dtype: torch.dtype,
        weights: dict[str, Tensor],
        training: bool,
    ) -> int:
        """A tj_forward, on a new module of that dtype whose layers find these weights."""
        module = self.library.tj_module_new_with(
            self.handle, options(ModuleOptions, None, DTYPES.index(dtype) + 1, training)
        )
        if weights:
            named = [self.library.tj_named(self._tensor(x), name.encode()) for name, x in weights.items()]
            self.library.tj_set_weights_with(
                module, self._joined(named), options(WeightsOptions, True, False)
            )
        function = self.library.tj_trace_at(None, module, forward, self._tuple(examples), None)
        self.library.tj_module_free(module)
        return self._kept(function)

    def set_weights(self, function: int, weights: dict[str, Tensor]) -> None:
        """None may be missing or extra."""
        named = [self.library.tj_named(self._tensor(x), name.encode()) for name, x in weights.items()]
        module = self.library.tj_function_module(function)
        self._checked(self.library.tj_set_weights_with(module, self._joined(named), None))

    def load_weights(self, function: int, content: bytes) -> None:
        module = self.library.tj_function_module(function)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            self._checked(self.library.tj_load_weights_with(module, os.fsencode(file.name), None))

    def gradient(self, function: int) -> int:
        """It takes the inputs and a seed for each float output, and gives the outputs and the gradients."""
        return self._kept(
            self.library.tj_gradient_with(function, options(GradientOptions, True, False, False))
        )

    def call(self, function: int, inputs: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        """The outputs, with their names."""
        results = self._checked(self.library.tj_call_at(None, function, self._tuple(inputs)))
        items = [self.library.tj_item_at(None, results, i) for i in range(self.library.tj_count(results))]
        return [((self.library.tj_name(item) or b"").decode(), self._read(item)) for item in items]

    def _checked(self, handle: int) -> int:
        error = self.library.tj_context_error(self.handle)
        if not error:
            return handle
        status, message = error.contents.status, error.contents.message.decode(errors="replace")
        self.library.tj_clear_error(self.handle)
        raise (InternalError if status == INTERNAL_ERROR else Refusal)(message.strip().splitlines()[-1])

    def _kept(self, function: int) -> int:
        self.functions.append(self._checked(function))
        return function

    def _tensor(self, x: Tensor) -> int:
        dense = x.detach().contiguous()
        shape = List(x.dim(), None, (c_int64 * x.dim())(*x.shape))
        return self.library.tj_from_data_at(
            None, self.handle, DTYPES.index(x.dtype) + 1, shape, dense.data_ptr()
        )

    def _tuple(self, tensors: Sequence[Tensor]) -> int:
        return self._joined([self._tensor(x) for x in tensors])

    def _joined(self, handles: Sequence[int]) -> int:
        if not handles:
            return self.library.tj_empty_tuple(self.handle)
        return self.library.tj_tuple_of((c_void_p * len(handles))(*handles), len(handles))

    def _read(self, handle: int) -> Tensor:
        shape = [self.library.tj_size_at(None, handle, axis) for axis in range(self.library.tj_rank(handle))]
        x = torch.empty(shape, dtype=DTYPES[self.library.tj_dtype_of(handle) - 1])
        ctypes.memmove(x.data_ptr(), self._checked(self.library.tj_data_at(None, handle)), x.nbytes)
        return x
