"""Batches made by a user's transform: the folded steps in the fused pass, the rest as written."""

import contextlib
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from streampipe.budgets.meter import Meter
from streampipe.errors import ConfigError
from streampipe.options.style import Style
from streampipe.options.tensor import check_batch_bytes
from streampipe.picture import Picture
from streampipe.preprocess.buffers import BatchBuffer, Preprocessor
from streampipe.preprocess.cpu import Kernel
from streampipe.preprocess.geometry import Placement
from streampipe.preprocess.pool import Pool
from streampipe.preprocess.stacks import Stacks
from streampipe.preprocess.transforms.fitting import ChainFitter
from streampipe.preprocess.transforms.folding import Transform, own_name
from streampipe.preprocess.transforms.seeding import OwnGenerator
from streampipe.runtime.state import Item
from streampipe.runtime.text import name_of

_KEEP_PIXELS_IN_PLACE = frozenset(
    [
        "ColorJitter",
        "ConvertImageDtype",
        "GaussianBlur",
        "GaussianNoise",
        "Grayscale",
        "Identity",
        "JPEG",
        "Normalize",
        "PILToTensor",
        "RGB",
        "RandomAdjustSharpness",
        "RandomAutocontrast",
        "RandomChannelPermutation",
        "RandomEqualize",
        "RandomErasing",
        "RandomGrayscale",
        "RandomInvert",
        "RandomPhotometricDistort",
        "RandomPosterize",
        "RandomSolarize",
        "ToDtype",
        "ToImage",
        "ToPILImage",
        "ToPureTensor",
        "ToTensor",
    ]
)


def _leaves(step: Any) -> list[Transform]:
    """With the steps inside ``RandomApply`` and its kind."""
    inner = getattr(step, "transforms", None) if own_name(step) else None
    return [step] if inner is None else [leaf for each in inner for leaf in _leaves(each)]


def _is_v1_chooser(step: Transform) -> bool:
    """Those draw from Python's own generator."""
    return own_name(step) in ("RandomChoice", "RandomOrder") and ".v2." not in type(step).__module__


def _is_pure(step: Transform) -> bool:
    """Whether it has no state, and draws from torch alone."""
    is_known = own_name(step) not in (None, "Lambda") and not _is_v1_chooser(step)
    return is_known and all(map(_is_pure, getattr(step, "transforms", ())))


class TransformPreprocessor(Preprocessor):
    """A chain that folds whole is left to ``fused``."""

    fitter: ChainFitter

    def __init__(self, fitter: ChainFitter, fused: Preprocessor, meter: Meter | None) -> None:
        """Without a ``meter`` the caller's own thread runs the steps, and without a seed they then draw as usual."""
        super().__init__(fitter, fused.fallbacks)
        self.fused, self.meter, self.device = fused, meter, fused.device
        self.pinned = fused.pinned
        self.scratch, self.pool = Pool(pinned=False), Pool(pinned=self.pinned)
        rest = fitter.steps[fitter.usual.count :]
        if rest:
            self.workers_per_core, self.chunk, self.serial = 1, 1, not all(map(_is_pure, rest))
        else:
            self.stages, self.takes_gpu_frames = fused.stages, fused.takes_gpu_frames
            self.can_make_early = fused.can_make_early
        if fitter.seed is None and meter and (rest or fitter.is_random):
            fitter.seed = int(torch.randint(2**62, ()))  # as a DataLoader does, so that torch.manual_seed holds

    def check_for_clips(self) -> None:
        for step in self.fitter.steps:
            if _is_v1_chooser(step):
                raise ConfigError(f"v1's {name_of(step)} cannot draw once for a whole clip: use that of transforms.v2")

    def shape(self, item: Item) -> Hashable:
        folded = self.fitter.fold_of(item).count
        return self.fused.shape(item) if folded == len(self.fitter.steps) else None

    def plan_ahead(self, picture: Picture, placement: Placement, style: Style) -> None:
        self.fused.plan_ahead(picture, placement, style)

    def get_ready_to_render(self, style: Style) -> None:
        self.fused.get_ready_to_render(style)

    def render(self, picture: Picture, kernel: Kernel) -> Any:
        return self.fused.render(picture, kernel)

    def free_memory(self) -> None:
        self.fused.free_memory()
        self.scratch.clear()
        self.pool.clear()

    def new_buffer(self, shape: Any, capacity: int) -> BatchBuffer:
        return self.fused.new_buffer(shape, capacity) if shape else _TransformBuffer(self, capacity)

    def describe(self) -> dict[str, Any]:
        steps = [
            {"name": name_of(step), "folded": i < self.fitter.usual.count} for i, step in enumerate(self.fitter.steps)
        ]
        return self.fused.describe() | {"transform": steps}


class _TransformBuffer(BatchBuffer):
    def __init__(self, owner: TransformPreprocessor, capacity: int) -> None:
        super().__init__()
        self._owner, self._capacity = owner, capacity
        self._results: dict[int, torch.Tensor] = {}
        self._stacks = Stacks(owner.device)

    def prepare(self, slot: int, item: Item) -> Callable[[], object]:
        return partial(self._transform, slot, item)

    def _transform(self, slot: int, item: Item) -> None:
        owner = self._owner
        fold = owner.fitter.fold_of(item)
        rest = owner.fitter.steps[fold.count :]
        value = self._timed(item, "folded steps", partial(self._folded, fold.carrier), item)
        generator = None if owner.fitter.seed is None else OwnGenerator(owner.fitter.seed, *item.draw_key)
        with generator or contextlib.nullcontext():
            for number, step in enumerate(rest, fold.count + 1):
                if isinstance(value, torch.Tensor) and value.device != owner.device:
                    value = value.to(owner.device)
                value = self._timed(item, f"{number} {name_of(step)}", partial(_apply, step), value)
        item.has_drawn |= bool(generator and generator.has_drawn)
        self._results[slot] = _as_tensor(value, rest[-1])
        check_batch_bytes(self._capacity, self._results[slot].nbytes)
        movers = [leaf for step in rest for leaf in _leaves(step) if own_name(leaf) not in _KEEP_PIXELS_IN_PLACE]
        self.placements[slot] = f"the transform {name_of(movers[0])}" if movers else fold.placement

    def _folded(self, carrier: str, item: Item) -> Any:
        fit = self._owner.fitter.fit_of(item)
        tensor, array = self._owner.scratch.take(fit.shape, fit.style.dtype)
        self._owner.fitter.bind(item, fit, array)()
        if carrier == "pil":
            image = Image.fromarray(array[:, :, 0] if array.shape[2] == 1 else array)
            return image.copy() if image.readonly else image  # It may share the pool's memory.
        return tv_tensors.Image(tensor) if carrier == "image" else tensor

    def _timed(self, item: Item, name: str, step: Transform, value: Any) -> Any:
        if not (meter := self._owner.meter):
            return step(value)
        started_s = meter.clock.now()
        value = step(value)
        meter.note(f"preprocess:{name}", item.state, item.index, started_s, meter.clock.now() - started_s)
        return value

    def finish(self, slots: list[int]) -> list[list[int]]:
        results, self._results = self._results, {}
        return self._stacks.fill(
            slots, results, lambda group: self._owner.pool.stacked([results[slot] for slot in group])
        )

    def tensor(self, slots: list[int]) -> torch.Tensor:
        return self._stacks.rows(slots)


def _apply(step: Transform, value: Any) -> Any:
    try:
        return step(value)
    except StopIteration as error:  # Passed on as it is, it would end the caller's loop in silence.
        raise RuntimeError(f"the transform {name_of(step)} raised StopIteration") from error


def _as_tensor(value: Any, last: Transform) -> torch.Tensor:
    if isinstance(value, Image.Image):
        return torch.from_numpy(np.atleast_3d(np.array(value))).permute(2, 0, 1)
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.array(value))
    if not isinstance(value, torch.Tensor):
        raise ConfigError(
            f"the transform {name_of(last)} returned a {type(value).__name__}, not a tensor, an array or a PIL image"
        )
    return value.as_subclass(torch.Tensor)
