"""Between what callers pass or expect, and what the extension takes and gives."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit._native import Array
from tracejit.errors import ArgumentError, UnsupportedError

_NUMPY_DTYPES = frozenset(np.dtype(code).name for code in "?bhilBHILefdFD")
_ML_DTYPES_NAMES = {"float8_e8m0": "float8_e8m0fnu", "float4_e2m1": "float4_e2m1fn"}
_OWN_NAMES = {theirs: ours for ours, theirs in _ML_DTYPES_NAMES.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    """NumPy has the narrow dtypes, such as bfloat16, only through the package ml_dtypes."""
    if name in _NUMPY_DTYPES:
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise UnsupportedError(f"NumPy has {name} only if the package ml_dtypes is installed") from None
    return np.dtype(getattr(ml_dtypes, _ML_DTYPES_NAMES.get(name, name)))


def _from_numpy(array: NDArray[Any]) -> object:
    dtype = array.dtype
    if dtype.isbuiltin == 1 and dtype.kind in "biufc":
        return array
    if dtype.type.__module__ == "ml_dtypes":
        return array.view(f"u{dtype.itemsize}"), _OWN_NAMES.get(dtype.name, dtype.name)
    if dtype.name not in _NUMPY_DTYPES:
        raise UnsupportedError(f"there is no dtype for NumPy's {dtype}")
    return array.astype(dtype.newbyteorder("="), copy=False)


def _from_python(value: object, dtype: str | None) -> NDArray[Any]:
    try:
        array = np.asarray(value)
        if not dtype or not array.size:
            return array.astype(numpy_dtype(dtype)) if dtype else array
        if array.dtype.kind not in "biufc":
            raise TypeError("it does not hold numbers")
        converted = np.asarray(value, numpy_dtype(dtype))
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"a {type(value).__name__} cannot be made an array: {error}") from None
    if converted.dtype.kind in "biu" and not np.array_equal(converted, array):
        raise ArgumentError(f"the numbers that were given do not fit {dtype}")
    return converted


def as_argument(value: Any, dtype: str | None = None) -> object:
    """Arrays keep their dtype. Python's numbers and lists take `dtype`, if it is given."""
    if isinstance(value, (np.ndarray, np.generic)):
        return _from_numpy(np.asarray(value))
    if not hasattr(value, "__dlpack__"):
        return _from_numpy(_from_python(value, dtype))
    # PyTorch keeps these as flags beside the elements, and DLPack carries neither.
    if hasattr(value, "resolve_neg"):
        return value.detach().resolve_conj().resolve_neg()
    return value


def as_result(output: Array) -> NDArray[Any] | Array:
    if output.is_on_gpu:
        return output
    array, dtype = np.asarray(output), output.dtype
    return array if dtype in _NUMPY_DTYPES else array.view(numpy_dtype(dtype))


def named_arrays(copies: list[tuple[str, str, tuple[int, ...], bytearray]]) -> dict[str, NDArray[Any]]:
    return {
        name: np.frombuffer(content, numpy_dtype(dtype)).reshape(shape)
        for name, dtype, shape, content in copies
    }
