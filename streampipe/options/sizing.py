"""How a model was trained to see pictures, where the plain ``fit`` choices cannot say it."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Literal

Size = tuple[int, int]


@dataclass(frozen=True)
class Sizing:
    """Resize, cut the centre, and pad below and to the right. It stands in the ``fit`` option.

    ``size`` is the model's own. Another value of the ``size`` option scales every length here with it.
    """

    rule: Literal["shorter side", "within", "exact"]  # what ``size`` says of the resized picture
    size: Size
    longest: int | None = None  # the limit on the longer side
    multiple: int = 1  # Resized sides are rounded up to this.
    crop: Size | None = None
    pad: Size | None = None
    crop_rounds_down: bool = False  # where the centre lies between two pixels; torchvision rounds to even

    @property
    def nominal(self) -> Size:
        """What a user would call the model's size."""
        return self.crop or self.size

    def scaled_to(self, size: Size) -> "Sizing":
        if size == self.nominal:
            return self
        if not self.crop and size[0] != size[1] and self.rule != "exact":
            return Sizing("within", size, multiple=self.multiple, pad=self.pad and size)
        factors = [new / old for new, old in zip(size, self.nominal, strict=True)]
        if self.rule != "exact":  # The aspect ratio is kept.
            factors = [max(factors) if self.crop else size[0] / max(self.size)] * 2

        def scaled(lengths: Size) -> Size:
            return max(round(lengths[0] * factors[0]), 1), max(round(lengths[1] * factors[1]), 1)

        return dataclasses.replace(
            self,
            size=scaled(self.size),
            longest=self.longest and round(self.longest * factors[0]),
            crop=self.crop and size,
            pad=self.pad and scaled(self.pad),
        )

    def resized(self, height: int, width: int) -> Size:
        """Rounded as Hugging Face's processors round."""
        if self.rule == "exact":
            sides = self.size
        elif self.rule == "within":
            scale = min(self.size[0] / height, self.size[1] / width)
            sides = int(height * scale), int(width * scale)
        else:
            short, long = sorted((height, width))
            is_capped = self.longest is not None and long / short * self.size[0] > self.longest
            wanted = self.longest * short / long if self.longest and is_capped else self.size[0]
            sides = (short, long) if round(wanted) == short else (round(wanted), int(wanted * long / short))
            sides = sides[::-1] if width <= height else sides
        height, width = (math.ceil(max(side, 1) / self.multiple) * self.multiple for side in sides)
        return height, width

    def __str__(self) -> str:
        return f"the model's own ({self.rule})"
