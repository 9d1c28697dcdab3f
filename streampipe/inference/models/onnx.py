"""An ``.onnx`` file on ONNX Runtime. What it needs is read from it, and from Hugging Face's JSON files beside it."""

import ast
import contextlib
import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch

from streampipe.errors import ConfigError
from streampipe.inference.models.base import (
    DETR,
    IMAGENET_CLASSIFIER,
    Extent,
    Model,
    Setting,
    as_classifier,
    loaded,
    needs_extra,
    pixel_mask,
)
from streampipe.inference.models.processor import class_names, processor_options
from streampipe.inference.models.ultralytics import described
from streampipe.inference.outputs.head import Head, Outputs
from streampipe.inference.outputs.queries import has_no_object_class, query_outputs
from streampipe.options.sizing import Sizing
from streampipe.runtime.events import log

_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}
_MASK_TYPES = {"tensor(int64)": np.int64, "tensor(bool)": np.bool_, "tensor(float)": np.float32}
_PROVIDERS = {"cuda": "CUDAExecutionProvider", "mps": "CoreMLExecutionProvider"}
_CPU = "CPUExecutionProvider"


def _open(path: str, device: torch.device, threads: int) -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise needs_extra(path, "onnx") from None
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.inter_op_num_threads, settings.log_severity_level = threads, 1, 3
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The decoders need the time.
    provider = _PROVIDERS.get(device.type)
    chosen = [(provider, {"device_id": device.index} if device.type == "cuda" else {})]
    providers = [*chosen * (provider in onnxruntime.get_available_providers()), _CPU]
    session = loaded(path, lambda: onnxruntime.InferenceSession(path, settings, providers=providers))
    if provider and provider not in session.get_providers():
        hint = ": install onnxruntime-gpu in place of onnxruntime" * (device.type == "cuda")
        log.warning("%s runs on the CPU, as ONNX Runtime has no working %s%s", path, provider, hint)
    return session


def _metadata(session: Any) -> dict[str, Any]:
    """Values are written as Python literals, or as plain words."""
    facts = dict(session.get_modelmeta().custom_metadata_map)
    for key, text in facts.items():
        with contextlib.suppress(ValueError, SyntaxError):
            facts[key] = ast.literal_eval(text)
    if not isinstance(facts.get("names"), dict | list):
        facts.pop("names", None)
    elif isinstance(facts["names"], dict):
        facts["names"] = class_names({"id2label": facts["names"]})
    return facts


def _beside(path: str, name: str) -> dict[str, Any]:
    """The Hub keeps exports in a folder named onnx, below their settings."""
    folder = Path(path).absolute().parent
    for file in folder / name, *[folder.parent / name] * (folder.name == "onnx"):
        if file.is_file():
            settings = loaded(str(file), lambda: json.loads(file.read_bytes()))  # noqa: B023
            return settings if isinstance(settings, dict) else {}
    return {}


def _fixed(length: Any) -> int | None:
    return length if isinstance(length, int) and length > 0 else None


class OnnxModel(Model):
    warms_up = True

    def __init__(self, path: str, setting: Setting) -> None:
        device = setting.device or torch.device("cpu")
        workers = setting.workers_for(Path(path).stat().st_size, device)
        # Each caller works too, and they share the session's other threads.
        self._session = _open(path, device, max(setting.cores - workers + 1, 1))
        super().__init__(path, self._session.run, setting)
        self.workers = workers
        inputs = {each.name: each for each in self._session.get_inputs()}
        self._mask = inputs.pop("pixel_mask", None)
        picture: Any = next(iter(inputs.values()), None)
        if picture is None or len(inputs) > 1 or len(picture.shape) != 4 or picture.type not in _TYPES:
            shown = ", ".join(f"{each.name} {each.type} {each.shape}" for each in inputs.values())
            raise ConfigError(
                f"model {path!r} takes {shown}, not one batch of pictures: wrap its session in a function"
            )
        self._input = picture
        self._is_hwc = picture.shape[3] in (1, 3) and picture.shape[1] not in (1, 3)
        batch, self._channels, *sides = (
            _fixed(picture.shape[axis]) for axis in ((0, 3, 1, 2) if self._is_hwc else range(4))
        )
        self.fixed_batch, self._size = batch, (sides[0], sides[1]) if sides[0] and sides[1] else None
        self._output_names = [each.name for each in self._session.get_outputs()]
        self.sees_padding = self._mask is not None and not _fixed(self._mask.shape[-1])
        self.head, options = self._trained_with(path)
        self.options = options | self._input_options(options)

    def _trained_with(self, path: str) -> tuple[Head, dict[str, Any]]:
        facts, processor = _metadata(self._session), _beside(path, "preprocessor_config.json")
        head, yolo_options = described(facts)
        if "stride" in facts:
            return head, yolo_options
        head = Head(head.names or class_names(_beside(path, "config.json")))
        if processor:
            return head, processor_options(processor)
        return self._guessed(head, yolo_options)

    def _guessed(self, head: Head, yolo_options: dict[str, Any]) -> tuple[Head, dict[str, Any]]:
        """What is usual for a network with such outputs."""
        if len(self._session.get_outputs()[0].shape) == 2 and len(self._output_names) == 1:
            return head, IMAGENET_CLASSIFIER
        size = self._size or (640, 640)
        shape = (*size, self._channels or 3) if self._is_hwc else (self._channels or 3, *size)
        blank = torch.zeros((1, *shape), dtype=getattr(torch, _TYPES[self._input.type]))
        outputs = Outputs(loaded(self.__name__, lambda: self(blank, [(0, 0, size[1], size[0])])))
        if names := query_outputs(outputs):
            is_detr = has_no_object_class(outputs[names[0]], head)
            rt_detr = {"size": 640, "fit": "stretch", "antialias": True}
            return dataclasses.replace(head, uses_sigmoid=not is_detr), DETR if is_detr else rt_detr
        if {"out", "logits"} & set(outputs.with_axes(4)):
            return head, {"size": 512, "fit": "stretch", "antialias": True, "normalize": "imagenet"}
        return head, yolo_options

    def _input_options(self, trained: dict[str, Any]) -> dict[str, Any]:
        """What the input's own shape and type leave no choice about."""
        options: dict[str, Any] = {"dtype": _TYPES[self._input.type], "layout": "hwc" if self._is_hwc else "chw"}
        options |= {"normalize": "none"} if options["dtype"] == "uint8" else {}
        if self._channels == 1:
            options |= {"channels": "grey"} | ({"normalize": "unit"} if trained.get("normalize") == "imagenet" else {})
        options |= {"batch_size": self.fixed_batch} if self.fixed_batch else {}
        if self._size:
            options |= {"size": self._size, "pad_multiple": None}
            if isinstance(fit := trained.get("fit"), Sizing) and not fit.crop:
                is_padded = fit.pad == self._size and fit.rule == "within"
                options |= {"size": fit.nominal} if is_padded else {"fit": Sizing("exact", self._size)}
        return options

    def head_for(self, output: Any) -> Head:
        return as_classifier(self.head, output)

    def __call__(self, tensor: torch.Tensor, extents: list[Extent]) -> Any:
        size, count = tuple(tensor.shape[1:3] if self._is_hwc else tensor.shape[2:]), len(tensor)
        if self._size not in (None, size) or str(tensor.dtype) != f"torch.{_TYPES[self._input.type]}":
            raise ConfigError(
                f"model {self.__name__!r} takes only {self._input.type} {self._input.shape}, not {tensor.dtype} "
                f"{list(tensor.shape)}: leave out size, fit, dtype and layout, or export it again"
            )
        if spare := (self.fixed_batch or count) - count:
            tensor, extents = (
                torch.cat([tensor, tensor.new_zeros((spare, *tensor.shape[1:]))]),
                extents + extents[:1] * spare,
            )
        feed = {self._input.name: np.ascontiguousarray(tensor.cpu().numpy())}
        if self._mask is not None:
            mask = (
                pixel_mask(size, extents).numpy()
                if self.sees_padding
                else np.ones((len(tensor), *self._mask.shape[1:]))
            )
            feed[self._mask.name] = mask.astype(_MASK_TYPES.get(self._mask.type, np.int64), copy=False)
        arrays = self._session.run(None, feed)
        return {name: each[:count] if spare else each for name, each in zip(self._output_names, arrays, strict=True)}
