"""``--model NAME``: a detector together with the preprocessing that it needs."""

import importlib
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image

from streampipe.batch.making import preprocess_now
from streampipe.errors import ConfigError, bad_choice
from streampipe.frame import Batch
from streampipe.options.definition import definitions
from streampipe.options.tensor import TensorOptions
from streampipe.preprocess.arrays import from_array
from streampipe.preprocess.devices import make_preprocessor, resolve_device

if TYPE_CHECKING:
    from streampipe.pipeline import Pipeline

THRESHOLD = 0.5


@dataclass(frozen=True)
class Model:
    """``detect`` takes a batch tensor and returns what ``Pipeline.save`` takes as its boxes, or None."""

    detect: Callable[[torch.Tensor], Any]
    options: dict[str, Any]  # for the pipeline

    def __call__(self, tensor: torch.Tensor) -> Any:
        with torch.inference_mode():
            found = self.detect(tensor)
        if tensor.is_cuda:  # or the model's time would be charged to whatever next waits for the GPU
            torch.cuda.current_stream(tensor.device).synchronize()
        return found

    def warm_up(self, options: dict[str, Any]) -> None:
        """A model's first call is far slower than the rest."""
        own = TensorOptions(**{name: value for name, value in options.items() if name in definitions(TensorOptions)})
        pictures = [from_array(np.zeros((1080, 1920, 3), np.uint8))] * options.get("batch_size", 1)
        self(preprocess_now(make_preprocessor(own, None), pictures, itertools.count()).tensor)


def _named(found: list[dict[str, Any]], names: Any, threshold: float) -> list[dict[str, Any]]:
    kept = [{key: each[key][each["scores"] >= threshold] for key in ("boxes", "scores", "labels")} for each in found]
    return [each | {"labels": [names[label] for label in each["labels"].tolist()]} for each in kept]


def _fetched(name: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except (OSError, ValueError) as error:
        raise ConfigError(f"model {name!r} could not be loaded: {str(error).strip().splitlines()[0]}") from None


def _torchvision(name: str, device: torch.device, threshold: float) -> Model:
    from torchvision import models
    from torchvision.transforms import v2

    detectors = models.list_models(models.detection)
    if name not in detectors:
        raise bad_choice(
            "model", name, [*detectors, "a Hugging Face ID such as facebook/detr-resnet-50", "module:function"]
        )
    weights = models.get_model_weights(name).DEFAULT
    network = _fetched(name, lambda: models.get_model(name, weights=weights, progress=False)).eval().to(device)
    # It normalizes and resizes for itself. Given the size that it would pick, its resize has nothing to do.
    own = network.transform
    size = {"size": own.fixed_size[::-1]} if own.fixed_size else {"size": own.min_size[-1], "max_size": own.max_size}
    chain = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize(**size, antialias=False)])
    return Model(
        lambda tensor: _named(network(list(tensor)), weights.meta["categories"], threshold), {"transform": chain}
    )


def _hugging_face(name: str, device: torch.device, threshold: float) -> Model:
    try:
        import transformers
    except ImportError:
        raise ConfigError(f"model {name!r} needs the hf extra: pip install '.[hf]' in streampipe's folder") from None
    from torchvision.transforms import v2

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = _fetched(name, lambda: transformers.AutoImageProcessor.from_pretrained(name))
    network = _fetched(name, lambda: transformers.AutoModelForObjectDetection.from_pretrained(name)).eval().to(device)
    size = processor.size
    if size.get("shortest_edge"):
        longest = size.get("longest_edge")
        resize = (
            v2.Resize(size["shortest_edge"], max_size=longest)
            if longest != size["shortest_edge"]
            else v2.Resize(None, max_size=longest)
        )
        resize.size_for = lambda height, width: tuple(
            processor(Image.new("RGB", (width, height)), return_tensors="pt")["pixel_values"].shape[2:]
        )
    else:
        resize = (
            v2.Resize((size["height"], size["width"]))
            if size.get("height")
            else v2.Resize(None, max_size=size["max_height"])
        )
    steps = [resize, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    steps += [v2.Normalize(processor.image_mean, processor.image_std)] if processor.do_normalize else []

    def detect(tensor: torch.Tensor) -> list[dict[str, Any]]:
        sizes = [tuple(tensor.shape[2:])] * len(tensor)
        found = processor.post_process_object_detection(
            network(pixel_values=tensor), threshold=threshold, target_sizes=sizes
        )
        return _named(found, network.config.id2label, threshold)

    return Model(detect, {"transform": v2.Compose(steps)})


def _function(name: str) -> Model:
    module_name, _, attribute = name.partition(":")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        module = importlib.import_module(module_name.removesuffix(".py"))
    except ModuleNotFoundError as error:
        raise ConfigError(f"model {name!r}: {error}") from None
    if not callable(function := getattr(module, attribute, None)):
        raise bad_choice(
            f"function in {module_name}", attribute, [key for key, value in vars(module).items() if callable(value)]
        )
    options = getattr(function, "options", {})
    return Model(function, dict(options) if isinstance(options, dict) else {})


def load_model(name: str, device: str = "cpu", threshold: float = THRESHOLD) -> Model:
    if re.fullmatch(r"[\w.]+:\w+", name):
        return _function(name)
    load = _hugging_face if "/" in name or os.path.isdir(name) else _torchvision
    return load(name, resolve_device(device), threshold)


def prepare(name: str | None, threshold: float | None, options: dict[str, Any]) -> tuple[Model | None, dict[str, Any]]:
    """The warmed-up model, if one is named, and the options with its preprocessing. A size of the user's own wins."""
    if name is None:
        return None, options
    model = load_model(name, options.get("device", "cpu"), THRESHOLD if threshold is None else threshold)
    options = model.options | options
    if "size" in options and "transform" in model.options:
        normalize = next(
            (step for step in getattr(model.options["transform"], "transforms", []) if hasattr(step, "std")), None
        )
        options = (
            {"antialias": True, "normalize": (normalize.mean, normalize.std) if normalize else "unit"}
            | options
            | {"transform": None}
        )
    model.warm_up(options)
    return model, options


def consume(pipe: "Pipeline", batches: Iterable[Batch], model: Model | None) -> None:
    """The whole of an application: detect, and save if there is anywhere to."""
    for batch in batches:
        found = model(batch.tensor) if model else None
        if pipe.options.output or pipe.options.serve:
            pipe.save(batch, found)
