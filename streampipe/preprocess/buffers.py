"""What a preprocessor is, and the one that runs the fused CPU kernel."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import torch

from streampipe.errors import ConfigError, SourceError
from streampipe.options.style import Style
from streampipe.options.tensor import check_batch_bytes, tensor_bytes
from streampipe.picture import Picture
from streampipe.preprocess.cpu import Kernel, kernel_for
from streampipe.preprocess.fitting import Fitter
from streampipe.preprocess.geometry import Placement
from streampipe.preprocess.pool import Pool
from streampipe.runtime.fallbacks import Fallbacks
from streampipe.runtime.state import Item


class BatchBuffer:
    """One batch while it is made. Each frame has a slot in it."""

    nbytes = 0
    device_s: float | None = None  # how long ``finish`` took by a GPU's own clock

    def __init__(self) -> None:
        self.placements: dict[int, Placement | str] = {}  # by slot; see ``Frame.placement``

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        """The call that preprocesses one frame into its slot. Several may run at once."""
        raise NotImplementedError

    def copy_row(self, slot: int, source: Any, source_slot: int) -> None:
        """In place of ``prepare``, from another buffer of the same kind and shape."""
        raise NotImplementedError

    def row(self, slot: int) -> torch.Tensor:
        """A view, whatever the other slots hold."""
        raise NotImplementedError

    def finish(self, slots: list[int]) -> list[list[int]]:
        """Bring these slots to the device, and say which of them can share a tensor."""
        return [slots]

    def tensor(self, slots: list[int]) -> torch.Tensor:
        raise NotImplementedError


def as_delivered(tensor: torch.Tensor, style: Style) -> torch.Tensor:
    return tensor.permute(0, 3, 1, 2) if style.layout == "channels_last" else tensor


def without_holes(tensor: torch.Tensor, slots: list[int]) -> torch.Tensor:
    """Move these slots to the front, where frames between them were dropped."""
    for position, slot in enumerate(slots):
        if position != slot:
            tensor[position] = tensor[slot]
    return tensor if len(slots) == tensor.shape[0] else tensor[: len(slots)]


class Preprocessor:
    workers_per_core = 0.34  # The fused pass takes a fraction of the time that decoding does.
    # The most frames of a file that a worker takes at once. The kernel evicts the interpreter from the CPU's cache,
    # so the bookkeeping for several frames together costs far less than for each between two kernel calls.
    chunk = 8
    serial = False  # one frame at a time, in order
    stages = "preprocess", "transfer"  # what the report calls the work on each frame, and the work on each batch
    device = torch.device("cpu")
    destination: torch.device | None = None  # where a finished tensor is moved, by the thread that reads it
    takes_gpu_frames = False
    can_make_early = False  # See ``batch/early.py``.
    pinned = False

    def __init__(self, fitter: Fitter, fallbacks: Fallbacks) -> None:
        self.fitter, self.fallbacks = fitter, fallbacks

    def moved(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to(self.destination) if self.destination else tensor

    def shape(self, item: Item) -> Hashable:
        """Frames of different shapes cannot share a buffer."""
        return self.fitter.fit_of(item)[1:3]

    def accept(self, item: Item) -> None:
        """A frame filter. A picture that the options do not fit, as with a ``roi`` outside it, is its source's fault.

        It also makes a new format's plan on the decoder's thread, where that holds up no batch.
        """
        picture, state = item.picture, item.state
        if picture.format != state.planned_format:
            try:
                fit = self.fitter.fit_of(item)
                if self.fitter.is_planned_singly(item):
                    fit.style.check_channels(fit.shape[0 if fit.style.layout == "chw" else -1])
                else:
                    self.plan_ahead(*fit.kernel_input(picture))
            except ConfigError as error:
                raise SourceError(f"{picture.path or state.name}: {error}") from None
            state.planned_format = picture.format

    def plan_ahead(self, picture: Picture, placement: Placement, style: Style) -> None:
        """Make the plan that ``prepare`` would otherwise make."""

    def get_ready_to_render(self, style: Style) -> None:
        """Compile what ``render`` needs, beyond the CPU kernel."""

    def render(self, picture: Picture, kernel: Kernel) -> Any:
        """A small array of the picture, made where its planes are."""
        out = np.empty(kernel.plan.shape, kernel.plan.style.dtype)
        kernel.bind(picture, out)()
        return out

    def check_for_clips(self) -> None:
        """Raise ConfigError if the frames of a clip cannot be treated alike."""

    def free_memory(self) -> None:
        """The run is over."""

    def new_buffer(self, shape: Any, capacity: int) -> BatchBuffer:
        raise NotImplementedError

    def fill_now(self, items: list[Item]) -> BatchBuffer | None:
        """A slot for each, filled on the calling thread. None unless they make one tensor."""
        shapes, slots = {self.shape(item) for item in items}, list(range(len(items)))
        if len(shapes) != 1:
            return None
        buffer = self.new_buffer(shapes.pop(), len(items))
        for call in [buffer.prepare(slot, item) for slot, item in enumerate(items)]:
            call()
        return buffer if buffer.finish(slots) == [slots] else None

    def describe(self) -> dict[str, Any]:
        """For the report."""
        raise NotImplementedError


class CpuPreprocessor(Preprocessor):
    can_make_early = True

    def __init__(self, fitter: Fitter, fallbacks: Fallbacks, *, pinned: bool) -> None:
        super().__init__(fitter, fallbacks)
        self.pinned, self.pool = pinned, Pool(pinned=pinned)

    def plan_ahead(self, picture: Picture, placement: Placement, style: Style) -> None:
        kernel_for(picture.format, placement, style)

    def free_memory(self) -> None:
        self.pool.clear()

    def new_buffer(self, shape: tuple[Style, tuple[int, ...]], capacity: int) -> BatchBuffer:
        check_batch_bytes(capacity, tensor_bytes(shape[1], shape[0].dtype))
        return _CpuBuffer(self.fitter, shape[0], *self.pool.take((capacity, *shape[1]), shape[0].dtype))

    def describe(self) -> dict[str, Any]:
        return {"path": "fused kernel on cpu"}


class _CpuBuffer(BatchBuffer):
    def __init__(self, fitter: Fitter, style: Style, tensor: torch.Tensor, array: Any) -> None:
        super().__init__()
        self._style = style
        self._fitter, self._tensor, self._array, self.nbytes = fitter, tensor, array, array.nbytes

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        fit = self._fitter.fit_of(item)
        self.placements[slot] = fit.placement
        return self._fitter.bind(item, fit, self._array[slot])

    def copy_row(self, slot: int, source: "_CpuBuffer", source_slot: int) -> None:
        self.placements[slot], self._array[slot] = source.placements[source_slot], source._array[source_slot]

    def row(self, slot: int) -> torch.Tensor:
        return as_delivered(self._tensor, self._style)[slot]

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return as_delivered(without_holes(self._tensor, slots), self._style)
