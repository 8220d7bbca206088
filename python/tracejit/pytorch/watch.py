"""Noticing that parameters have changed, without reading all of them.

A version counter misses writes through `.data`. So a watched tensor's storage is marked copy-on-write, with
no other owner. PyTorch then clears the mark, and copies nothing, when asked for a pointer to write through.
A pointer that was handed out earlier leaves no sign, so a sample of each tensor's bytes is compared too.
"""

import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import compress

import torch
from torch import Tensor

from tracejit import _native
from tracejit.pytorch.sharing import can_watch, note_raw_write

_is_marked = torch._C._is_cow_tensor
_storage_address = torch._C._data_address
_address: Callable[[Tensor], int] = Tensor.const_data_ptr
_watches: "weakref.WeakSet[Watch]" = weakref.WeakSet()
_lock = threading.Lock()


def _span(tensor: Tensor) -> bytes:
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    # A storage may have been shrunk under the tensor, as sharded training does.
    room = tensor.untyped_storage().nbytes() - int(tensor.storage_offset()) * tensor.element_size()
    return struct.pack("QQ", _address(tensor), size if size <= room else 0)


class Watch:
    def __init__(self) -> None:
        self._addresses: list[int | None] = []  # None for a tensor that is known to have changed
        self._storages: list[int] = []
        self._samples = b"", b""  # the spans, and what they held

    def changed(self, tensors: Sequence[Tensor]) -> list[int]:
        """The places of those that may have changed since the last renewal."""
        if all(map(_is_marked, tensors)) and list(map(_address, tensors)) == self._addresses:
            written = _native.changed_samples(*self._samples)
            for place in written:
                note_raw_write(tensors[place])
            return written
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
            spans = b"".join(map(_span, tensors))
            self._samples = spans, _native.take_samples(spans)
            self._addresses = list(map(_address, tensors))
            _watches.add(self)
