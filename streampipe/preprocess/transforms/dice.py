"""The draws of torchvision's random crops and flips, in the order in which torchvision makes them."""

import hashlib
import math
from typing import Any, Protocol

import torch

_ATTEMPTS = 10


class Dice(Protocol):
    def uniform(self, low: float, high: float) -> float: ...
    def below(self, count: int) -> int: ...


class KeyedDice:
    """They fall the same way for the same key. Seeding Python's or torch's generator would cost more than all draws."""

    def __init__(self, *key: object) -> None:
        self._state = int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=16).digest()) | 1

    def uniform(self, low: float, high: float) -> float:
        self._state = self._state * 0xDA942042E4DD58B5 % 2**128  # Lehmer's generator
        return low + (high - low) * (self._state >> 75) / 2**53

    def below(self, count: int) -> int:
        return min(int(self.uniform(0, count)), count - 1)


class TorchDice:
    """torch's global generator."""

    def uniform(self, low: float, high: float) -> float:
        return torch.empty(1).uniform_(low, high).item()

    def below(self, count: int) -> int:
        return int(torch.randint(count, (1,)))


def resized_crop(step: Any, height: int, width: int, dice: Dice) -> tuple[int, int, int, int]:
    """``RandomResizedCrop``'s top, left, height and width. If no attempt fits, it takes the centre."""
    for _ in range(_ATTEMPTS):
        area = height * width * dice.uniform(*step.scale)
        ratio = math.exp(dice.uniform(math.log(step.ratio[0]), math.log(step.ratio[1])))
        rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if 0 < rows <= height and 0 < columns <= width:
            return dice.below(height - rows + 1), dice.below(width - columns + 1), rows, columns
    rows = max(round(width / min(step.ratio)), 1) if width / height < min(step.ratio) else height
    columns = max(round(height * max(step.ratio)), 1) if width / height > max(step.ratio) else width
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def crop_starts(step: Any, spare: list[int], dice: Dice) -> list[int]:
    """``RandomCrop``'s top and left. v2 draws for each axis that has room, and v1 for both or neither."""
    is_v2 = ".v2." in type(step).__module__
    return [dice.below(room + 1) if (room if is_v2 else any(spare)) else 0 for room in spare]


def paddings(step: Any) -> list[tuple[int, int]]:
    """``RandomCrop``'s, before and after: of the rows, and of the columns."""
    padding = [step.padding or 0] if isinstance(step.padding, int | None) else list(step.padding)
    if ".v2." in type(step).__module__ and len(padding) == 4:  # It has put them in torch's order.
        left, right, top, bottom = padding
    else:
        left, top, right, bottom = padding * (4 // len(padding))
    return [(top, bottom), (left, right)]
