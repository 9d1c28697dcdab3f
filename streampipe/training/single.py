"""The pipeline's preprocessing for pictures that the caller already has."""

import itertools
from functools import partial
from typing import Any, Unpack

import torch

from streampipe.batch.making import preprocess_now
from streampipe.frame import Batch
from streampipe.options.definition import from_mapping
from streampipe.options.keywords import TensorKeywords
from streampipe.options.signatures import documented
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Picture
from streampipe.preprocess.arrays import from_any
from streampipe.preprocess.buffers import Preprocessor
from streampipe.preprocess.devices import make_preprocessor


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
        images = images if several else [images]
        pictures = [image if isinstance(image, Picture) else from_any(image) for image in images]
        return preprocess_now(self._preprocessor, pictures, self._count)
