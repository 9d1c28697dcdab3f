"""A Hugging Face image processor's settings, as pipeline options."""

from collections.abc import Mapping
from typing import Any

from streampipe.options.sizing import Size, Sizing

_FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area"}  # Pillow's numbers
_CONVNEXT_UNCROPPED = 384


def _sides(size: Any) -> Size | None:
    if isinstance(size, int):
        return size, size
    return (size["height"], size["width"]) if size and size.get("height") else None


def _sizing(settings: Mapping[str, Any]) -> Sizing | None:
    size = settings.get("size")
    if not settings.get("do_resize", True) or not size:
        return None
    if isinstance(size, int):  # as early releases wrote it
        keeps_shape = settings.get("max_size") or settings.get("crop_pct")
        size = (
            {"shortest_edge": size, "longest_edge": settings.get("max_size")}
            if keeps_shape
            else {"height": size, "width": size}
        )
    after: dict[str, Any] = {
        "multiple": settings.get("size_divisor") or 1,
        "crop": _sides(settings.get("crop_size")) if settings.get("do_center_crop") else None,
        "crop_rounds_down": True,
        "pad": _sides(settings.get("pad_size")) if settings.get("do_pad", True) else None,
    }
    if (side := size.get("shortest_edge")) and settings.get("crop_pct"):
        if side >= _CONVNEXT_UNCROPPED:
            return Sizing("exact", (side, side))
        return Sizing("shorter side", (int(side / settings["crop_pct"]),) * 2, crop=(side, side), crop_rounds_down=True)
    if side:
        return Sizing("shorter side", (side, side), size.get("longest_edge"), **after)
    if exact := _sides(size):
        return Sizing("exact", exact, **after)
    return Sizing(
        "within",
        (size.get("max_height") or size["longest_edge"], size.get("max_width") or size["longest_edge"]),
        **after,
    )


def processor_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """``settings`` is what ``preprocessor_config.json`` holds."""
    mean: Any = [0.0]
    std: Any = [1.0]
    if settings.get("do_normalize"):
        mean, std = (
            values if isinstance(values, list | tuple) else [values]
            for values in (settings["image_mean"], settings["image_std"])
        )
    peak = 255 * settings.get("rescale_factor", 1 / 255) if settings.get("do_rescale", True) else 255
    sizing = _sizing(settings)
    return {
        **({"size": sizing.nominal, "fit": sizing} if sizing else {"size": None}),
        "interpolation": _FILTERS.get(int(settings.get("resample", 2)), "bilinear"),
        "antialias": True,
        "normalize": ([value / peak for value in mean], [value / peak for value in std]),
        "channels": "bgr" if settings.get("do_flip_channel_order") else "rgb",
    }


def class_names(config: Mapping[str, Any]) -> dict[int, str] | None:
    """From what ``config.json`` holds."""
    return {int(number): str(name) for number, name in (config.get("id2label") or {}).items()} or None
