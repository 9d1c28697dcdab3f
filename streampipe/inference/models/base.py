"""What the pipeline needs of a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from streampipe.errors import ConfigError
from streampipe.frame import Batch, Frame
from streampipe.inference.outputs.head import Head, Request
from streampipe.inference.outputs.reading import read_output
from streampipe.inference.result import Result
from streampipe.inference.wanted import Wanted
from streampipe.options.sizing import Sizing
from streampipe.runtime.cores import usable_cores
from streampipe.runtime.fallbacks import cause_of

Extent = tuple[int, int, int, int]

_MOST_WORKERS = 4
_LARGE_BYTES = 110 << 20  # of weights. A larger network keeps every core busy by itself, and answers sooner so.
IMAGENET_CLASSIFIER = {
    "size": 224,
    "fit": Sizing("shorter side", (256, 256), crop=(224, 224)),
    "antialias": True,
    "normalize": "imagenet",
}
DETR = {
    "size": 800,
    "fit": Sizing("shorter side", (800, 800), longest=1333),
    "antialias": True,
    "normalize": "imagenet",
}


@dataclasses.dataclass(frozen=True)
class Setting:
    """Where a model is to run."""

    device: torch.device | None = None  # None unless the user chose
    cores: int = dataclasses.field(default_factory=usable_cores)
    workers: int | None = None
    threshold: float = 0.5

    def workers_for(self, weight_bytes: int, device: torch.device) -> int:
        """One call on each core beats one call on all cores, as a small network's layers are too brief to share."""
        is_shared = device.type == "cpu" and weight_bytes < _LARGE_BYTES
        return self.workers or (min(self.cores, _MOST_WORKERS) if is_shared else 1)


class Model:
    """Any callable. The other kinds know more of themselves."""

    head = Head()
    fixed_batch: int | None = None
    sees_padding = False  # It is told which pixels are padding, and its boxes are relative to the rest.
    warms_up = False  # A user's own callable may keep state, so it is shown nothing but real frames.

    def __init__(self, name: str, network: Callable[..., Any], setting: Setting) -> None:
        self.__name__, self._network = name, network
        self.workers = setting.workers or 1
        own = getattr(network, "options", None)
        self.options: dict[str, Any] = dict(own) if isinstance(own, dict) else {}  # for the pipeline
        self.warm_up_s: float | None = None

    def __call__(self, tensor: torch.Tensor, extents: list[Extent]) -> Any:
        return self._network(tensor)

    def head_for(self, output: Any) -> Head:
        return self.head

    def find(self, batch: Batch, wanted: Wanted, *, are_tiles: bool = False) -> list[Result]:
        results, step = [], self.fixed_batch or len(batch)
        for start in range(0, len(batch), step):
            tensor = batch.tensor if step >= len(batch) else batch.tensor[start : start + step]
            frames = batch.frames[start : start + step]
            size = _size_of(frames[0], tensor)
            extents = [_content(frame, size) if self.sees_padding else (0, 0, size[1], size[0]) for frame in frames]
            with torch.inference_mode():
                output = self(tensor, extents)
            if tensor.is_cuda:  # or the model's time would be charged to whatever next waits for the GPU
                torch.cuda.current_stream(tensor.device).synchronize()
            request = Request(len(frames), size, extents, wanted)
            results += read_output(
                output, frames, self.head_for(output), request, model=self.__name__, are_tiles=are_tiles
            )
        return results


def _size_of(frame: Frame, tensor: torch.Tensor) -> tuple[int, int]:
    return (1, 1, *tensor.shape)[-2:] if isinstance(frame.placement, str) else frame.placement.size  # type: ignore[return-value]


def _content(frame: Frame, size: tuple[int, int]) -> Extent:
    if isinstance(frame.placement, str):
        return 0, 0, size[1], size[0]
    rows, columns = frame.placement
    return columns.padding, rows.padding, columns.padding + columns.visible, rows.padding + rows.visible


def pixel_mask(size: Any, extents: list[Extent]) -> torch.Tensor:
    """One for the picture, and zero for padding."""
    mask = torch.zeros((len(extents), *size), dtype=torch.int64)
    for each, (x1, y1, x2, y2) in zip(mask, extents, strict=True):
        each[y1:y2, x1:x2] = 1
    return mask


def as_classifier(head: Head, output: Any) -> Head:
    """A bare network's N x C output is taken for its classes."""
    if isinstance(output, dict):
        output = output["logits"] if "logits" in output else next(iter(output.values())) if len(output) == 1 else None
    is_table = head.task is None and len(getattr(output, "shape", ())) == 2
    return dataclasses.replace(head, task="classify") if is_table else head


def loaded(name: str, load: Callable[[], Any]) -> Any:
    try:
        return load()
    except Exception as error:  # Each library has errors of its own for a bad file or a missing download.
        raise ConfigError(f"model {name!r} could not be loaded: {cause_of(error)}") from None


def needs_extra(name: str, extra: str) -> ConfigError:
    return ConfigError(f"model {name!r} needs the {extra} extra: pip install '.[{extra}]' in streampipe's folder")
