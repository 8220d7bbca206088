"""Whether all writes to a tensor go through PyTorch, which alone leaves a sign of them."""

import gc
import weakref
from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from tracejit.pytorch.recorder import storage_of

# Those that the last search found, such as a state dict's. A search takes long.
_aliases: list[weakref.ref[Tensor]] = []
_written_raw: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()


def note_raw_write(tensor: Tensor) -> None:
    """Whoever has the pointer may next write where no sample lies."""
    _written_raw.add(tensor.untyped_storage())


def _is_held(tensor: Tensor) -> bool:
    """By C++, as DLPack holds what it exports. The node that sums a leaf's gradient does not count."""
    if tensor._use_count() != 2 or not (tensor.requires_grad and tensor.is_leaf) or tensor.is_inference():
        return tensor._use_count() > 1
    with torch.inference_mode(False):
        _made_if_missing = torch.autograd.graph.get_gradient_edge(tensor).node
    return tensor._use_count() > 2


def _is_private(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    is_pytorchs = storage.resizable() and not storage.is_shared() and storage not in _written_raw
    return tensor.numel() > 0 and is_pytorchs and not _is_held(tensor)


def _with_unknown_aliases(tensors: Sequence[Tensor]) -> set[int]:
    """The storages that some other tensor uses which is not Python's alone."""
    own = {id(tensor): tensor for tensor in tensors}
    idle = {id(x): x for alias in _aliases if (x := alias()) is not None and x._use_count() == 1}
    known = Counter(map(storage_of, (idle | own).values()))
    # One more use is the storage's Python object.
    return {s for s in map(storage_of, tensors) if torch._C._storage_Use_Count(s) > known[s] + 1}


def _search_for_aliases() -> None:
    plain = [x for x in gc.get_objects() if type(x) in (Tensor, torch.nn.Parameter)]
    dense = [
        x
        for x in plain
        if torch._C._has_storage(x) and not torch._C._functorch.is_functorch_wrapped_tensor(x)
    ]
    counts = Counter(map(storage_of, dense))
    _aliases[:] = [weakref.ref(x) for x in dense if counts[storage_of(x)] > 1]


def can_watch(tensors: Sequence[Tensor]) -> list[bool]:
    """Not if NumPy, a mapped file, another process, a raw pointer or perhaps DLPack shares the memory."""
    private = [tensor for tensor in tensors if _is_private(tensor)]
    if shared := _with_unknown_aliases(private):
        _search_for_aliases()
        shared = _with_unknown_aliases(private)
    watchable = {id(tensor) for tensor in private if storage_of(tensor) not in shared}
    return [id(tensor) in watchable for tensor in tensors]
