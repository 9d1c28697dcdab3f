"""Detectors, segmenters and classifiers of the transformers library."""

import contextlib
import inspect
import json
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from streampipe.errors import ConfigError
from streampipe.inference.models.base import (
    DETR,
    IMAGENET_CLASSIFIER,
    Extent,
    Model,
    Setting,
    loaded,
    needs_extra,
    pixel_mask,
)
from streampipe.inference.models.modules import ModuleModel
from streampipe.inference.models.processor import class_names, processor_options
from streampipe.inference.outputs.head import Head
from streampipe.options.tensor import TensorOptions
from streampipe.picture import Format, Picture
from streampipe.preprocess.cpu import render
from streampipe.preprocess.geometry import place
from streampipe.runtime.events import log

_KINDS = "ForObjectDetection", "Segmentation", "ForImageClassification"
_MOST_ROUNDING = 32  # pixels: some processors round sides down to whole patches
_MOST_ERROR = 0.01  # of the values' range


class _Transformer(ModuleModel):
    def __init__(self, name: str, network: Any, setting: Setting, **options: Any) -> None:
        config = network.config
        is_multi_label = getattr(config, "problem_type", None) == "multi_label_classification"
        super().__init__(
            name, network, setting, Head(class_names(config.to_dict()), uses_sigmoid=is_multi_label or None), **options
        )
        # RT-DETR and its kin take a mask, but do nothing with it.
        self.sees_padding = "pixel_mask" in inspect.signature(network.forward).parameters and not hasattr(
            config, "feat_strides"
        )

    def __call__(self, tensor: torch.Tensor, extents: list[Extent]) -> Any:
        mask = {"pixel_mask": pixel_mask(tensor.shape[2:], extents).to(tensor.device)} if self.sees_padding else {}
        return self._network(pixel_values=tensor, return_dict=True, **mask)


@contextlib.contextmanager
def _quiet(logging: Any) -> Iterator[None]:
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()


def hugging_face_by_name(name: str, setting: Setting) -> Model:
    try:
        import transformers
    except ImportError:
        raise needs_extra(name, "hf") from None
    with _quiet(transformers.logging):
        config = loaded(name, lambda: transformers.AutoConfig.from_pretrained(name))
        architecture = (config.architectures or ["AutoModelForObjectDetection"])[0]
        if not any(kind in architecture for kind in _KINDS):
            raise ConfigError(f"model {name!r} is a {architecture}, not a detector, a segmenter or a classifier")
        processor = loaded(name, lambda: transformers.AutoImageProcessor.from_pretrained(name))
        network = loaded(name, lambda: getattr(transformers, architecture).from_pretrained(name))
    return from_hugging_face(name, network, setting, processor)


def from_hugging_face(name: str, network: Any, setting: Setting, processor: Any = None) -> Model:
    import transformers

    is_classifier = "Classification" in type(network).__name__
    if processor is None and network.config.name_or_path:
        with _quiet(transformers.logging), contextlib.suppress(OSError, ValueError):
            processor = transformers.AutoImageProcessor.from_pretrained(network.config.name_or_path)
    if processor is None:
        log.warning("%s has no image processor, so check that size, fit and normalize suit it", name)
        return _Transformer(name, network, setting, **IMAGENET_CLASSIFIER if is_classifier else DETR)
    options = processor_options(json.loads(processor.to_json_string()))
    if _gives_the_same(processor, TensorOptions(**options)):
        return _Transformer(name, network, setting, **options)
    if not is_classifier:
        raise ConfigError(
            f"model {name!r}: its {type(processor).__name__} does something that boxes cannot be mapped back through. "
            "Wrap the model in a function, and set size, fit and normalize yourself"
        )
    return _Transformer(name, network, setting, transform=lambda image: _processed(processor, image))


def _processed(processor: Any, image: Image.Image) -> torch.Tensor:
    return processor(image, return_tensors="pt")["pixel_values"][0]


def _gives_the_same(processor: Any, options: TensorOptions) -> bool:
    """Any processor may have steps of its own, so the fused pass is tried against it."""
    rows, columns = np.mgrid[:300, :500]
    image = np.dstack([columns / 2, rows * 0.8, 127 + 120 * np.sin(columns / 40) * np.cos(rows / 30)]).astype(np.uint8)
    theirs = _processed(processor, Image.fromarray(image)).float().permute(1, 2, 0).numpy()
    style = options.style._replace(layout="hwc")
    ours = render(Picture((image,), Format(300, 500)), place((300, 500), options.size, options.fit), style)
    if np.abs(np.subtract(ours.shape, theirs.shape)).max() >= _MOST_ROUNDING or ours.shape[2] != theirs.shape[2]:
        return False
    return bool(np.abs(cv2.resize(ours, theirs.shape[1::-1]) - theirs).mean() < _MOST_ERROR * np.ptp(theirs))
