"""Noticing that parameters have changed, without reading them.

A version counter misses writes through `.data`. So a watched tensor's storage is marked copy-on-write, with
no other owner. PyTorch then clears the mark, and copies nothing, when asked for a pointer to write through.
"""

import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import compress

import torch
from torch import Tensor

from tracejit.pytorch.sharing import can_watch

_is_marked = torch._C._is_cow_tensor
_storage_address = torch._C._data_address
_address: Callable[[Tensor], int] = Tensor.const_data_ptr
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_lock = threading.Lock()


class Watch:
    def __init__(self) -> None:
        self._addresses: list[int | None] = []  # None for a tensor that is known to have changed
        self._storages: list[int] = []

    def changed(self, tensors: Sequence[Tensor]) -> list[int]:
        """The places of those that may have changed since the last renewal."""
        if all(map(_is_marked, tensors)) and list(map(_address, tensors)) == self._addresses:
            return []
        pairs = enumerate(zip(tensors, self._addresses, strict=True))
        return [n for n, (tensor, address) in pairs if not _is_marked(tensor) or _address(tensor) != address]

    def renew(self, tensors: Sequence[Tensor], take: Callable[[], None]) -> None:
        """Calls `take`, which may clear the marks, and counts from then on."""
        with _lock:
            # Marking them again would hide the change from other watches.
            changed = {_storage_address(tensor) for tensor in tensors if not _is_marked(tensor)}
            for watch in _watches:
                for place, storage in enumerate(watch._storages):
                    if storage in changed:
                        watch._addresses[place] = None
            self._addresses = [None] * len(tensors)
            take()
            for tensor in compress(tensors, can_watch(tensors)):
                torch._lazy_clone(tensor.detach())
            self._storages = list(map(_storage_address, tensors))
            self._addresses = list(map(_address, tensors))
            _watches.add(self)
