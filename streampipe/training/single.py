"""The pipeline's preprocessing for pictures that the caller already has."""

import itertools
from functools import partial
from typing import Any, Unpack

import numpy as np
import torch
from PIL import Image

from streampipe.errors import ConfigError
from streampipe.frame import Batch
from streampipe.options.definition import from_mapping
from streampipe.options.keywords import TensorKeywords
from streampipe.options.signatures import documented
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Picture
from streampipe.preprocess.arrays import from_array, from_planar
from streampipe.preprocess.buffers import Preprocessor
from streampipe.preprocess.devices import make_preprocessor
from streampipe.runtime.state import Item, SourceState

_TRACK = SourceState("image")


def _as_array(image: Any) -> Any:
    if isinstance(image, Image.Image):
        if image.mode == "I":  # how Pillow holds some 16-bit files
            return np.asarray(image).clip(0, 65535).astype(np.uint16)
        plain = image.mode in ("L", "LA", "RGB", "RGBA", "F") or image.mode.startswith("I;16")
        return np.asarray(image if plain else image.convert("RGBA" if image.has_transparency_data else "RGB"))
    if isinstance(image, torch.Tensor):
        image = image.detach().cpu()
        return (image.float() if image.is_floating_point() else image).numpy()
    if not isinstance(image, np.ndarray):
        raise ConfigError(f"pass a PIL image, an array, a tensor or a list of them, not {type(image).__name__}")
    return image


def _picture(image: Any) -> Picture:
    if isinstance(image, Picture):
        return image
    array = _as_array(image)
    if array.ndim == 3 and not isinstance(image, Image.Image):
        first, last = array.shape[0] <= 4, array.shape[2] <= 4
        if first == last:
            raise ConfigError(
                f"a shape of {array.shape} is ambiguous: pass HW, HWC or CHW with 1 to 4 channels and larger sides, "
                "a batch as NHWC (N x H x W x 1 for grey), or a PIL image"
            )
        if first:
            return from_planar(array)
    return from_array(array)


@documented(TensorKeywords, TensorOptions)
class Preprocess:
    """A callable with the pipeline's options and kernels, and no threads. Channels are in RGB order.

    One picture gives one tensor; a batch or a list gives a batch.
    """

    def __init__(self, **options: Unpack[TensorKeywords]) -> None:
        self.options = from_mapping(TensorOptions, options)
        self._given = options
        self._preprocessor: Preprocessor = make_preprocessor(self.options, None)
        self._count = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Preprocess, **self._given), ()

    def __call__(self, image: Any) -> torch.Tensor:
        tensor = self.batch(image).tensor
        return tensor if isinstance(image, list | tuple) or getattr(image, "ndim", 0) == 4 else tensor[0]

    def batch(self, images: Any) -> Batch:
        """As a pipeline would deliver it, with frames that can map boxes back.

        The frames share the pictures' memory.
        """
        several = isinstance(images, list | tuple) or getattr(images, "ndim", 0) == 4
        pictures = [_picture(image) for image in (images if several else [images])]
        items = [Item(_TRACK, next(self._count), 0.0, 0.0, 0.0, picture) for picture in pictures]
        shapes, slots = {self._preprocessor.shape(item) for item in items}, list(range(len(items)))
        if len(shapes) == 1:
            buffer = self._preprocessor.new_buffer(shapes.pop(), len(items))
            for slot, item in enumerate(items):
                buffer.prepare(slot, item)()
            if buffer.finish(slots) == [slots]:
                return buffer.batch(slots, [0.0] * len(slots))
        raise ConfigError(
            "a batch needs at least one picture, and all must come out in one size: set size, or pass them singly"
        )
