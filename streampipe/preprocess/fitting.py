"""What the fused pass is to do with each picture."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from streampipe.errors import ConfigError
from streampipe.options.style import Style
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Format, Picture
from streampipe.preprocess.cpu import bind_once, kernel_for
from streampipe.preprocess.geometry import Placement, Region, place
from streampipe.preprocess.plan import tensor_shape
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
        return picture.fitted, *_padding_alone(self.placement, self.style)


@lru_cache(maxsize=256)
def _padding_alone(placement: Placement, style: Style) -> tuple[Placement, Style]:
    return placement.of_content(), style._replace(interpolation="nearest", channels="stored")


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
