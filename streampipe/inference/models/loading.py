"""From the ``model`` option to a ``Model``, and to the options that the pipeline then runs with."""

import importlib
import os
import re
import sys
import zipfile
from collections.abc import Mapping
from typing import Any

import torch

from streampipe.errors import ConfigError, bad_choice
from streampipe.inference.models import hugging_face, modules, ultralytics
from streampipe.inference.models.base import Model, Setting
from streampipe.inference.models.onnx import OnnxModel
from streampipe.options.definition import from_mapping
from streampipe.options.pipeline import Options
from streampipe.preprocess.devices import resolve_device
from streampipe.runtime.cores import usable_cores
from streampipe.runtime.text import name_of


def _comes_from(model: Any, package: str) -> bool:
    return any(kind.__module__.startswith(f"{package}.") for kind in type(model).__mro__)


def _from_object(name: str, model: Any, setting: Setting) -> Model:
    if _comes_from(model, "ultralytics"):
        if isinstance(file := getattr(model, "model", None), str | os.PathLike) and str(file).lower().endswith(".onnx"):
            return OnnxModel(os.fspath(file), setting)
        return ultralytics.from_ultralytics(name, model, setting)
    if _comes_from(model, "transformers.pipelines"):
        return hugging_face.from_hugging_face(name, model.model, setting, model.image_processor)
    if not isinstance(model, torch.nn.Module):
        return Model(name, model, setting)
    if _comes_from(model, "transformers"):
        return hugging_face.from_hugging_face(name, model, setting)
    if hasattr(model, "pretrained_cfg"):
        return modules.from_timm(name, model, setting)
    if type(model).__module__.startswith("torchvision.models."):  # A subclass may do anything.
        return modules.from_torchvision(name, model, setting)
    return modules.ModuleModel(name, model, setting)


def _from_module(name: str, setting: Setting) -> Model:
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
    model = _from_object(name, function, setting)
    model.warms_up = True
    return model


def _is_torchscript(path: str) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _from_file(path: str, setting: Setting) -> Model:
    is_published = re.fullmatch(r"(yolo|rtdetr)[\w.-]*\.pt", path)  # Ultralytics downloads those.
    if not os.path.isfile(path) and not is_published:
        raise ConfigError(f"model {path!r}: no such file")
    if path.lower().endswith(".onnx"):
        return OnnxModel(path, setting)
    if _is_torchscript(path):
        raise ConfigError(f"model {path!r} is TorchScript, which torch no longer loads: export it to ONNX")
    return ultralytics.ultralytics_file(path, setting)


def load_model(given: Mapping[str, Any]) -> Model:
    """``given`` are the options that the user chose. The result may be another pipeline's ``model``."""
    options = from_mapping(Options, given)
    device = resolve_device(options.device) if "device" in given else None
    model, setting = (
        options.model,
        Setting(device, options.workers or usable_cores(), options.model_workers, options.threshold),
    )
    if isinstance(model, Model):
        return model
    if not isinstance(model, str):
        return _from_object(name_of(model), model, setting)
    name = os.path.expanduser(model)
    if re.fullmatch(r"[\w.]+:\w+", name):
        return _from_module(name, setting)
    if name.lower().endswith((".onnx", ".pt")):
        return _from_file(name, setting)
    if name.startswith("timm/") and not os.path.isdir(name):
        return modules.timm_by_name(name, setting)
    if "/" in name or os.path.isdir(name):
        return hugging_face.hugging_face_by_name(name, setting)
    return modules.torchvision_by_name(name, setting)


def options_with(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """The user's own win over the model's, and the user's ``size`` over a transform of the model's."""
    own = ({"size": given["tiles"]} if given.get("tiles") else {}) | model.options
    if "size" in given and (transform := own.pop("transform", None)):
        normalize = next((step for step in getattr(transform, "transforms", []) if hasattr(step, "std")), None)
        own = {"antialias": True, "normalize": (normalize.mean, normalize.std) if normalize else "unit"} | own
    return own | dict(given)
