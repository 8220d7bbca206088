"""Noticing that parameters have changed, without reading them.

A version counter misses writes through `.data`. So a watched tensor's storage is marked copy-on-write, with
no other owner. PyTorch then clears the mark, and copies nothing, when asked for a pointer to write through.
"""

import threading
import weakref
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_is_marked = torch._C._is_cow_tensor
_storage_address = torch._C._data_address
_address: Callable[[Tensor], int] = Tensor.const_data_ptr
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_lock = threading.Lock()


def can_watch(tensor: Tensor) -> bool:
    """Not if NumPy, a mapped file or another process shares its memory, since their writes leave no sign."""
    storage = tensor.untyped_storage()
    return tensor.numel() > 0 and storage.resizable() and not storage.is_shared()


class Watch:
    def __init__(self) -> None:
        self._addresses: tuple[int, ...] | None = None
        self._storages: frozenset[int] = frozenset()

    def is_unchanged(self, tensors: Sequence[Tensor]) -> bool:
        return all(map(_is_marked, tensors)) and tuple(map(_address, tensors)) == self._addresses

    def renew(self, tensors: Sequence[Tensor], take: Callable[[], None]) -> None:
        """Calls `take`, which may clear the marks, and counts from then on."""
        with _lock:
            # Marking them again would hide the change from other watches.
            changed = {_storage_address(tensor) for tensor in tensors if not _is_marked(tensor)}
            for watch in _watches:
                if not changed.isdisjoint(watch._storages):
                    watch._addresses = None
            self._addresses = None
            take()
            for tensor in tensors:
                torch._lazy_clone(tensor.detach())
            self._storages = frozenset(map(_storage_address, tensors))
            self._addresses = tuple(map(_address, tensors))
            _watches.add(self)
