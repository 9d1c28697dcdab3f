"""Geometry and colour, worked out once per picture format. Every kernel reads this one description."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from streampipe.options.style import Style
from streampipe.picture import Format
from streampipe.preprocess.color import ToneMap, channel_matrix, tone_map
from streampipe.preprocess.geometry import Axis, Placement, Span
from streampipe.preprocess.kernel.taps import FILTERS, Sampling, Taps, composed, make_taps


@dataclass(frozen=True, eq=False)
class Plan:
    format: Format
    placement: Placement
    rows: tuple[Taps, Taps]  # over the stored rows: luma, chroma
    columns: tuple[Taps, Taps]
    transposed: bool  # stored rows become the tensor's columns
    matrix: NDArray[np.float32]
    tone: ToneMap | None
    levels: NDArray[np.float32]  # per channel: scale, shift
    style: Style
    shape: tuple[int, ...]

    @property
    def grey(self) -> NDArray[np.float32]:
        """Each channel's padding, normalized."""
        if self.style.padding is None:
            return np.zeros(len(self.levels), np.float32)
        return np.float32(self.style.padding) * self.levels[:, 0] + self.levels[:, 1]

    @property
    def content(self) -> tuple[int, int, int, int]:
        """Top, left, height and width of what is not padding."""
        rows, columns = self.placement
        return rows.padding, columns.padding, rows.visible, columns.visible


def tensor_shape(form: Format, placement: Placement, style: Style) -> tuple[int, ...]:
    channels = {"grey": 1, "stored": form.components}.get(style.channels, 3)
    return (channels, *placement.size) if style.layout == "chw" else (*placement.size, channels)


@lru_cache(maxsize=64)
def _levels(style: Style, channels: int) -> NDArray[np.float32]:
    mean, std = style.mean_std
    style.check_channels(channels)
    levels = np.empty((channels, 2), np.float32)
    levels[:, 0], levels[:, 1] = np.divide(1, std), -np.divide(mean, std)
    return levels


@lru_cache(maxsize=1024)
def samplings(form: Format, style: Style) -> tuple[Sampling, Sampling]:
    """Of the stored rows, and of the stored columns."""
    displayed = list(zip(form.size, form.orientation[1:], strict=True))
    rows, columns = (
        Sampling(
            length,
            stored,
            bool(flip),
            subsampling,
            form.smooth_chroma,
            FILTERS[style.interpolation],
            style.antialias,
            form.reduction > 1,
        )
        for (length, flip), stored, subsampling in zip(
            displayed[::-1] if form.orientation.transpose else displayed,
            (form.height, form.width),
            form.subsampling,
            strict=True,
        )
    )
    return rows, columns


def unflipped(axis: Axis, sampling: Sampling) -> tuple[Span, Sampling]:
    """For compiled code. A mirrored window is another window of the mirrored picture."""
    if not axis.flip:
        return axis.span, sampling
    start = sampling.displayed - axis.window_start - axis.window
    return (start, *axis.span[1:]), sampling._replace(flip=not sampling.flip)


def _taps(axis: Axis, sampling: Sampling) -> tuple[Taps, Taps]:
    if axis.via is None:
        return make_taps(*unflipped(axis, sampling))
    length = axis.via[2]
    luma, chroma = make_taps((*axis.via, 0, length, 0), sampling)
    then, _ = make_taps(*unflipped(axis, Sampling(length, length, False, 1, False, sampling.kind, sampling.antialias)))
    return composed(luma, then), composed(chroma, then)


def make_plan(form: Format, placement: Placement, style: Style) -> Plan:
    transposed = form.orientation.transpose
    axes = placement[::-1] if transposed else placement
    rows, columns = (_taps(axis, each) for axis, each in zip(axes, samplings(form, style), strict=True))
    tone = tone_map(form.color) if form.color.transfer != "sdr" else None
    matrix = channel_matrix(form.color, form.components, style.channels)
    return Plan(
        form,
        placement,
        rows,
        columns,
        transposed,
        matrix,
        tone,
        _levels(style, len(matrix)),
        style,
        tensor_shape(form, placement, style),
    )
