"""torch modules: any, torchvision's and timm's."""

import itertools
import math
from typing import Any

import torch

from streampipe.errors import ConfigError, bad_choice
from streampipe.inference.models.base import (
    Extent,
    Model,
    Setting,
    as_classifier,
    loaded,
    needs_extra,
)
from streampipe.inference.outputs.head import Head
from streampipe.options.sizing import Sizing


class ModuleModel(Model):
    """It is put in evaluation mode, and on the chosen device. With none chosen, the tensors go where it is."""

    def __init__(self, name: str, network: Any, setting: Setting, head: Head | None = None, **options: Any) -> None:
        """With a ``head``, it is a known kind of network, which several threads may call at once."""
        super().__init__(name, network.eval().to(setting.device) if setting.device else network.eval(), setting)
        weights = [
            each for each in itertools.chain(network.parameters(), network.buffers()) if each.is_floating_point()
        ]
        device = weights[0].device if weights else setting.device or torch.device("cpu")
        dtype = weights[0].dtype if weights and weights[0].dtype in (torch.float16, torch.bfloat16) else torch.float32
        self.options = {"device": str(device), "dtype": dtype} | options | self.options
        if head:
            self.head, self.warms_up = head, True
            self.workers = setting.workers_for(sum(each.nbytes for each in weights), device)

    def head_for(self, output: Any) -> Head:
        return as_classifier(self.head, output)


class _ListDetector(ModuleModel):
    def __call__(self, tensor: torch.Tensor, extents: list[Extent]) -> Any:
        return self._network(list(tensor))


def torchvision_by_name(name: str, setting: Setting) -> Model:
    from torchvision import models

    detectors = models.list_models(models.detection)
    if name not in (*detectors, *models.list_models(models.segmentation), *models.list_models(models)):
        others = "a torchvision classifier", "an .onnx or .pt file", "a Hugging Face ID such as facebook/detr-resnet-50"
        raise bad_choice("model", name, [*detectors, *others, "module:function"])
    weights = models.get_model_weights(name).DEFAULT
    network = loaded(name, lambda: models.get_model(name, weights=weights, progress=False))
    return from_torchvision(name, network, setting, weights)


def _class_count(network: Any) -> int | None:
    layers = [each for each in network.modules() if isinstance(each, torch.nn.Linear | torch.nn.Conv2d)]
    if hasattr(network, "roi_heads"):
        layers = [getattr(network.roi_heads.box_predictor, "cls_score", layers[-1])]
    elif scorer := getattr(getattr(network, "head", None), "classification_head", None):
        return getattr(scorer, "num_classes", None) or getattr(scorer, "num_columns", None)
    return len(layers[-1].weight) if layers else None


def from_torchvision(name: str, network: Any, setting: Setting, weights: Any = None) -> Model:
    """A module does not say which weights it has. If the number of classes fits, it is taken to have the usual."""
    from torchvision import models

    if hasattr(network, "transform"):
        has_keypoints = getattr(getattr(network, "roi_heads", None), "keypoint_head", None) is not None
        task, detection = "detect", models.detection
        usual = detection.KeypointRCNN_ResNet50_FPN_Weights if has_keypoints else detection.SSD300_VGG16_Weights
    elif hasattr(network, "backbone"):
        task, usual = "semantic", models.segmentation.FCN_ResNet50_Weights
    else:
        task, usual = (
            "classify",
            models.Inception_V3_Weights if hasattr(network, "AuxLogits") else models.ResNet18_Weights,
        )
    names = (weights or usual.DEFAULT).meta["categories"]
    head = Head(dict(enumerate(names)) if weights or len(names) == _class_count(network) else None, task)
    if task == "detect":  # It normalizes and resizes for itself. Given the size that it would pick, its resize is idle.
        own = network.transform
        side = own.min_size[-1]
        fit = (
            Sizing("exact", own.fixed_size[::-1])
            if own.fixed_size
            else Sizing("shorter side", (side, side), own.max_size)
        )
        return _ListDetector(name, network, setting, head, size=fit.size, fit=fit)
    preset = (weights or usual.DEFAULT).transforms()
    crop = (preset.crop_size[0], preset.crop_size[-1]) if task == "classify" else None
    fit = Sizing("shorter side", (preset.resize_size[0],) * 2, crop=crop)
    options = {"interpolation": preset.interpolation.value, "antialias": True, "normalize": (preset.mean, preset.std)}
    size = getattr(network, "image_size", fit.nominal)
    return ModuleModel(name, network, setting, head, size=size, fit=fit, layout="channels_last", **options)


def timm_by_name(name: str, setting: Setting) -> Model:
    try:
        import timm
    except ImportError:
        raise needs_extra(name, "hf") from None
    return from_timm(name, loaded(name, lambda: timm.create_model(f"hf-hub:{name}", pretrained=True)), setting)


def from_timm(name: str, network: Any, setting: Setting) -> Model:
    import timm.data

    if not getattr(network, "num_classes", 0):
        raise ConfigError(
            f"the model {name} has no classifier: wrap it in a function that returns {{'extra': ...}} for each frame"
        )
    names = network.pretrained_cfg.get("label_names")
    if not names and (subset := timm.data.infer_imagenet_subset(network)):
        names = timm.data.ImageNetInfo(subset).label_descriptions()
    config = timm.data.resolve_model_data_config(network)
    channels, *crop = config["input_size"]
    height, width = (math.floor(side / config["crop_pct"]) for side in crop)
    rule: Any = {"squash": "exact", "border": "within"}.get(config["crop_mode"], "shorter side")
    fit = Sizing(rule, (height, width), crop=(crop[0], crop[1]))
    return ModuleModel(
        name,
        network,
        setting,
        Head(dict(enumerate(names)) if names and len(names) == network.num_classes else None, "classify"),
        size=getattr(getattr(network, "patch_embed", None), "img_size", None) or fit.crop,
        fit=fit,
        interpolation=config["interpolation"],
        antialias=True,
        normalize=(config["mean"][:channels], config["std"][:channels]),
        channels="grey" if channels == 1 else "rgb",
        layout="channels_last",
    )
