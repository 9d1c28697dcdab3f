"""How a picture is turned into numbers, wherever it is placed."""

from typing import NamedTuple

from streampipe.errors import ConfigError

MeanStd = tuple[tuple[float, ...], tuple[float, ...]]

NORMALIZATIONS: dict[str, MeanStd] = {
    "unit": ((0.0,), (1.0,)),
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "symmetric": ((0.5,), (0.5,)),
    "none": ((0.0,), (1 / 255,)),
}


class Style(NamedTuple):
    """The defaults make a plain 8-bit RGB image."""

    interpolation: str = "bilinear"
    antialias: bool = False
    channels: str = "rgb"
    mean_std: MeanStd = NORMALIZATIONS["none"]
    dtype: str = "uint8"
    layout: str = "hwc"  # The kernels write ``channels_last`` as they do this.
    padding: float | None = 114 / 255  # before normalizing; None is zero after it

    def check_channels(self, count: int) -> None:
        if wrong := {len(values) for values in self.mean_std} - {1, count}:
            raise ConfigError(f"normalize has values for {wrong.pop()} channels, but the tensor has {count}")
