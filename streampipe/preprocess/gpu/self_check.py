"""Trying each way to the card on a small picture, before a run relies on it."""

import importlib.util
from functools import lru_cache

import numpy as np
import torch

from streampipe.errors import ConfigError
from streampipe.options.style import Style
from streampipe.picture import Color, Format, Picture
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import place
from streampipe.preprocess.gpu.converter import Converter
from streampipe.preprocess.plan import make_plan
from streampipe.runtime.fallbacks import Fallbacks, cause_of

_MOST_LEVELS = 1.01  # from the CPU kernel's, beyond what the tensor's type rounds by


def why_not_pinned() -> str | None:
    """This starts CUDA, which takes a second and fails on a card that is full."""
    try:
        torch.empty(1, pin_memory=True)
    except RuntimeError as error:
        return cause_of(error)
    return None


def _test_card(style: Style) -> Picture:
    """YUV, unless ``normalize`` shows that the pictures will have another number of channels."""
    count = max(map(len, style.mean_std))
    if style.channels == "stored" and count in (2, 4):
        form = Format(48, 64, Color("rgb" if count == 4 else "grey"), (count,))
    else:
        form = Format(48, 64, Color("yuv", 255, "bt709", False), (1, 2), (2, 2))
    noise = np.random.default_rng(0)
    return Picture(tuple(noise.integers(0, 256, shape, np.uint8) for shape in form.shapes), form)


def _why_wrong(converter: Converter, style: Style) -> str | None:
    picture = _test_card(style)
    placement = place(picture.format.size, (40, 40), "letterbox")
    plan = make_plan(picture.format, placement, style)
    expected = render(picture, placement, style._replace(dtype="float32"))
    try:
        made = converter.convert([(converter.stage(picture), plan)])[0][0].cpu()
    except Exception as error:  # Triton's errors are of many kinds, as when it finds no C compiler.
        return cause_of(error)
    rounding = torch.finfo(made.dtype).eps * np.abs(expected) if made.is_floating_point() else 0.5
    levels = np.max(np.abs(made.float().numpy() - expected) - rounding) * 255 / plan.levels[:, 0].max()
    return None if levels <= _MOST_LEVELS else f"its test picture differs from the CPU's by {levels:.0f} levels"


@lru_cache(maxsize=64)
def _best(device: torch.device, style: Style) -> tuple[Converter, list[tuple[str, str, str]]]:
    steps_down = []
    if unpinned := why_not_pinned():
        steps_down.append(("pinned memory", "ordinary memory", unpinned))
    converter = Converter(device, triton=True, pins=not unpinned)
    if why := _why_wrong(converter, style) if importlib.util.find_spec("triton") else "Triton is not installed":
        steps_down.append(("the Triton kernel", "plain torch", why))
        converter = converter._replace(triton=False)
        if why := _why_wrong(converter, style):
            raise ConfigError(f"device '{device}' does not work: {why}; choose cpu")
    return converter, steps_down


def checked_converter(device: torch.device, style: Style, fallbacks: Fallbacks) -> Converter:
    """The fastest that gives what the CPU gives. Its kernel is then compiled too."""
    converter, steps_down = _best(device, style)
    for step in steps_down:
        fallbacks.note(*step)
    return converter
