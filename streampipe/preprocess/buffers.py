"""What a preprocessor is, and the one that runs the fused CPU kernel."""

import math
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from streampipe.errors import ConfigError, SourceError
from streampipe.options.style import Style
from streampipe.options.tensor import SAMPLE_BYTES, TensorOptions, check_batch_bytes
from streampipe.picture import Format, Picture
from streampipe.preprocess.cpu import Kernel, bind_once, kernel_for
from streampipe.preprocess.geometry import Placement, Region, place
from streampipe.preprocess.plan import tensor_shape
from streampipe.preprocess.pool import Pool
from streampipe.runtime.fallbacks import Fallbacks
from streampipe.runtime.state import Item, SourceState

_SMALLEST_TO_REDUCE = 400  # pixels
_LEAST_SHRINK_LEFT = {"bilinear": 1.4, "bicubic": 2.0, "lanczos": 2.0}  # for the filter, after the decoder's


class TensorFit(NamedTuple):
    """What the fused pass does with pictures of one format."""

    placement: Placement
    style: Style
    shape: tuple[int, ...]
    on_fitted: Placement | None = None  # for a picture from the cache, if random steps come after what that has

    def kernel_input(self, picture: Picture) -> tuple[Picture, Placement, Style]:
        """A picture from the cache is resized already, and mostly needs only padding and normalizing."""
        if reduced := picture.reduced:  # Its last samples reach past the picture's edge, which a flip makes its first.
            spare = (more - side for more, side in zip(reduced.format.size, picture.format.size, strict=True))
            shifts = zip(self.placement, spare, reduced.format.orientation[1:], strict=True)
            return reduced, Placement(*(axis.shifted(pixels * flip) for axis, pixels, flip in shifts)), self.style
        if picture.fitted is None:
            return picture, self.placement, self.style
        if self.on_fitted:
            return picture.fitted, self.on_fitted, self.style._replace(channels="stored")
        return (
            picture.fitted,
            self.placement.of_content(),
            self.style._replace(interpolation="nearest", channels="stored"),
        )


class Fitter:
    """Works out each picture format's ``TensorFit`` from the plain options."""

    is_random = False

    def __init__(self, options: TensorOptions) -> None:
        self._options = options
        self.fit = lru_cache(maxsize=256)(self._fit)  # as far as it is the same for every frame
        self.style = options.style  # that of most pictures
        self.key = ""  # what decides the resized pixels, beyond the options themselves
        self.plans_singly = False  # Its pictures seldom share a plan.

    def fit_of(self, item: Item) -> TensorFit:
        return self.fit(item.picture.format, item.state.roi)

    def _fit(self, form: Format, region: Region | None) -> TensorFit:
        placement, style = self._place(form.size, region)
        return TensorFit(placement, style, tensor_shape(form, placement, style))

    def _place(self, size: tuple[int, int], region: Region | None) -> tuple[Placement, Style]:
        options = self._options
        return place(size, options.size, options.fit, region, options.pad_multiple), options.style

    def _place_frame(self, state: SourceState, index: int, size: tuple[int, int]) -> tuple[Placement, Style]:
        return self._place(size, state.roi)

    def reduction_for(self, state: SourceState, index: int, size: tuple[int, int]) -> int:
        """By how much a JPEG may be decoded smaller: 1, 2, 4 or 8. Only a filter that averages anyway allows it."""
        if not self.style.antialias or min(size) < _SMALLEST_TO_REDUCE:
            return 1
        try:
            placement, style = self._place_frame(state, index, size)
        except ConfigError:  # ``accept`` will say so.
            return 1
        shrink = min(axis.via[1] / axis.via[2] if axis.via else axis.window / axis.resized for axis in placement)
        least = _LEAST_SHRINK_LEFT.get(style.interpolation, math.inf) if style.antialias else math.inf
        return next((factor for factor in (8, 4, 2) if shrink >= factor * least), 1)

    def bind(self, item: Item, fit: TensorFit, out: Any) -> Callable[[], object]:
        """The call that runs the CPU kernel."""
        picture, placement, style = fit.kernel_input(item.picture)
        if self.is_planned_singly(item):
            return bind_once(picture, placement, style, out)
        return kernel_for(picture.format, placement, style).bind(picture, out)

    def is_planned_singly(self, item: Item) -> bool:
        return self.is_random or (self.plans_singly and item.picture.path is not None)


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
    def __init__(self, fitter: Fitter, fallbacks: Fallbacks, *, pinned: bool) -> None:
        super().__init__(fitter, fallbacks)
        self.pinned, self.pool = pinned, Pool(pinned=pinned)

    def plan_ahead(self, picture: Picture, placement: Placement, style: Style) -> None:
        kernel_for(picture.format, placement, style)

    def free_memory(self) -> None:
        self.pool.clear()

    def new_buffer(self, shape: tuple[Style, tuple[int, ...]], capacity: int) -> BatchBuffer:
        check_batch_bytes(capacity, math.prod(shape[1]) * SAMPLE_BYTES[shape[0].dtype])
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

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return as_delivered(without_holes(self._tensor, slots), self._style)
