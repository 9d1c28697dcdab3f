"""Keeps a CUDA tensor's memory from later batches until no stream can still be reading it.

torch uses freed memory again at once, unless it was told of every stream that reads it, and we cannot know the
caller's. So while a pipeline runs, each tensor's storage is held here. Now and then those that nobody else holds are
let go together, after a wait for all that is queued on the card.
"""

import weakref

import torch

from streampipe.runtime.locks import new_lock

_MOST_BYTES, _MOST_SHARE = 1 << 30, 1 / 32  # lent between two waits; the second is of the card's memory
_LEAST_COUNTED_BYTES = 1 << 20

_lock = new_lock()
_still_out: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()  # also from runs that are over
_of_running: weakref.WeakValueDictionary[torch.device, "Loans"] = weakref.WeakValueDictionary()


def lent(tensor: torch.Tensor) -> torch.Tensor:
    """For a tensor that is finished."""
    if tensor.is_cuda:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
        storage = tensor.untyped_storage()
        with _lock:
            _still_out.add(storage)
            if loans := _of_running.get(tensor.device):
                loans.hold(storage)
    return tensor


def finished(tensor: torch.Tensor) -> torch.Tensor:
    """For one that this thread's stream may still be writing."""
    if tensor.is_cuda:
        torch.cuda.current_stream(tensor.device).synchronize()
    return lent(tensor)


class Loans:
    """One card's. The pipelines that run there share it, and it goes with the last of them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._most_bytes = min(_MOST_BYTES, torch.cuda.get_device_properties(device).total_memory * _MOST_SHARE)
        self._held = {storage for storage in _still_out if storage.device == device}
        self._new_bytes = 0

    def hold(self, storage: torch.UntypedStorage) -> None:
        self._held.add(storage)
        self._new_bytes += max(storage.nbytes(), _LEAST_COUNTED_BYTES)

    def collect_if_due(self) -> None:
        """On the caller's thread: on any other, the wait would spoil a CUDA graph that the caller is capturing."""
        if self._new_bytes >= self._most_bytes:
            with _lock:
                unused = {storage for storage in self._held if torch._C._storage_Use_Count(storage._cdata) == 1}
                self._held, self._new_bytes = self._held - unused, 0
            torch.cuda.synchronize(self._device)


def loans_on(device: torch.device) -> Loans:
    """Keep it for as long as the run lasts."""
    with _lock:
        loans = _of_running[device] = _of_running.get(device) or Loans(device)
    torch.cuda.synchronize(device)  # for what was freed while no run held it, and for a model's weights
    return loans
