"""An exception for each kind of the library's errors. Each is also the built-in one that fits."""


class Error(Exception):
    """Any error of tracejit's."""


class ArgumentError(Error, ValueError):
    """A wrong shape, dtype, name, index or option."""


class FormatError(Error, ValueError):
    """A damaged or foreign file, or text that does not parse."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class OutOfMemoryError(Error, MemoryError):
    """The allocator or the device refused."""


class LimitError(Error, ValueError):
    """Past a stated limit of size or nesting."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but not something that tracejit does."""


class GuardError(Error, ValueError):
    """A call broke an assumption that was recorded with the graph."""


class BackendError(Error, RuntimeError):
    """LLVM, NVRTC or the driver is missing, or failed."""


class InternalError(Error, RuntimeError):
    """A fault in tracejit."""


_BY_STATUS: dict[int, type[Error]] = {
    1: ArgumentError,
    2: FormatError,
    3: FileError,
    4: OutOfMemoryError,
    5: LimitError,
    6: UnsupportedError,
    7: GuardError,
    8: BackendError,
    10: InternalError,
}


def from_status(status: int, message: str) -> Error:
    """The exception for a `tj_status`."""
    return _BY_STATUS.get(status, Error)(message)
