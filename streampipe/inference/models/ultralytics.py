"""Ultralytics' networks. It is under the AGPL, so it is imported only to open a user's own ``.pt`` file."""

import contextlib
import copy
import os
import queue
from collections.abc import Iterator, Mapping
from typing import Any

import cv2
import numpy as np
import torch

from streampipe.errors import ConfigError
from streampipe.inference.models.base import Extent, Model, Setting, loaded
from streampipe.inference.models.modules import ModuleModel
from streampipe.inference.outputs.head import Head
from streampipe.options.sizing import Sizing

_RT_DETR = "RTDETRDecoder"


def described(facts: Mapping[str, Any]) -> tuple[Head, dict[str, Any]]:
    """From the facts that Ultralytics writes into an export, under its names for them."""
    task, size = facts.get("task"), facts.get("imgsz") or 640
    size = (size, size) if isinstance(size, int) else (size[0], size[-1])
    names = dict(enumerate(names)) if isinstance(names := facts.get("names"), list) else names
    keypoint_shape = tuple(facts["kpt_shape"]) if facts.get("kpt_shape") else None
    options: dict[str, Any] = {"size": size, "channels": "grey" if facts.get("channels") == 1 else "rgb"}
    if task == "classify":
        options |= {"fit": Sizing("shorter side", (max(size),) * 2, crop=size), "antialias": True}
    elif facts.get("head") == _RT_DETR:
        options["fit"] = "stretch"
    else:
        options["pad_multiple"] = max(int(facts.get("stride", 32)), 32)
    return Head(names, task, keypoint_shape, facts.get("head") == _RT_DETR), options


def _task_of(last_layer: Any) -> str:
    name = type(last_layer).__name__.lower()
    return next(
        (task for task in ("semantic", "segment", "pose", "obb", "classify", "depth") if task in name), "detect"
    )


class _Yolo(ModuleModel):
    """It works on copies. A network keeps the anchors of its last input's size, so each call needs one to itself."""

    def __init__(self, name: str, network: Any, size: Any, setting: Setting) -> None:
        last_layer = network.model[-1]
        facts = {"names": network.names, "task": _task_of(last_layer), "head": type(last_layer).__name__, "imgsz": size}
        facts |= {"stride": network.stride.max(), "kpt_shape": getattr(last_layer, "kpt_shape", None)}
        head, options = described(facts | {"channels": network.yaml.get("channels")})
        fused = copy.deepcopy(network).eval().fuse(verbose=False).to(memory_format=torch.channels_last)
        super().__init__(name, fused.requires_grad_(False), setting, head, layout="channels_last", **options)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.workers):
            self._idle.put(copy.deepcopy(fused))

    def __call__(self, tensor: torch.Tensor, extents: list[Extent]) -> Any:
        network = self._idle.get()
        try:
            output = network(tensor)
        finally:
            self._idle.put(network)
        return output[0] if isinstance(output, tuple) else output  # The rest is for training.


def from_ultralytics(name: str, model: Any, setting: Setting) -> Model:
    """``model`` is a ``YOLO`` or the like, or the network inside one."""
    if not hasattr(model, "predictor"):
        arguments = getattr(model, "args", {})
        return _Yolo(name, model, (arguments if isinstance(arguments, dict) else vars(arguments)).get("imgsz"), setting)
    if isinstance(model.model, torch.nn.Module):
        return _Yolo(name, model.model, model.overrides.get("imgsz"), setting)
    # An export for another runtime, such as OpenVINO or TensorRT, which only Ultralytics can call.
    wrapped = Model(name, lambda tensor: model.predict(tensor, conf=setting.threshold, verbose=False), setting)
    wrapped.warms_up = True
    return wrapped


@contextlib.contextmanager
def _settings_kept() -> Iterator[None]:
    """Importing Ultralytics sets thread counts and print formats for the whole process."""
    environment, threads = dict(os.environ), cv2.getNumThreads()
    torch_printing = vars(torch._tensor_str.PRINT_OPTS).copy()
    torch.get_num_threads()  # torch reads OMP_NUM_THREADS at its first use.
    try:
        with np.printoptions():
            yield
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        cv2.setNumThreads(threads)
        torch.set_printoptions(**torch_printing)


def ultralytics_file(path: str, setting: Setting) -> Model:
    with _settings_kept():
        try:
            import ultralytics
        except ImportError:
            raise ConfigError(
                f"model {path!r} needs Ultralytics (AGPL): pip install ultralytics, or use an ONNX export"
            ) from None
        return from_ultralytics(path, loaded(path, lambda: ultralytics.YOLO(path)), setting)
