"""``threshold`` and ``classes``: what is kept of all that a model finds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampipe.errors import ConfigError, bad_choice
from streampipe.inference.result import Result

Names = Mapping[int, str]
_MOST_NAMES_SHOWN = 100


def _synonyms(name: str) -> list[str]:
    """ImageNet's names are lists, such as "tabby, tabby cat". So is ``--classes person,car``."""
    return [part.strip().casefold() for part in name.split(",")]


def _numbers_of(given: str, names: Names) -> list[int]:
    if whole := [number for number, name in names.items() if name.casefold() == given.casefold()]:
        return whole
    numbers = []
    for part in _synonyms(given):
        found = [number for number, name in names.items() if part == name.casefold()]
        found = found or [number for number, name in names.items() if part in (*_synonyms(name), str(number))]
        if not found:
            error = bad_choice("class", part, dict.fromkeys(names.values()))
            raise ConfigError(str(error).partition("; choose from")[0]) if len(names) > _MOST_NAMES_SHOWN else error
        numbers += found
    return numbers


class Wanted:
    def __init__(self, threshold: float, classes: tuple[str, ...] | None, names: Names | None) -> None:
        """``names`` are the model's own, if it has any."""
        self.threshold, self._classes = threshold, classes
        self._words = {word for given in classes or () for word in (given.casefold(), *_synonyms(given))}
        if names:
            self._numbers = [number for given in classes or () for number in _numbers_of(given, names)]
        else:
            self._numbers = [int(word) for word in self._words if word.isdecimal()]

    def keeps(self, scores: NDArray[Any], class_ids: NDArray[Any]) -> NDArray[np.bool_]:
        """For a network's numbered classes."""
        is_kept = scores >= self.threshold
        if self._classes is None:
            return is_kept
        if not self._numbers:
            raise self._cannot_tell()
        return is_kept & np.isin(class_ids, self._numbers)

    def part_of(self, result: Result) -> Result:
        """What has no score passes any threshold."""
        is_kept = np.ones(result.count, bool) if result.scores is None else result.scores >= self.threshold
        if self._classes is not None and result.count:
            unknown: list[Any] = [None] * result.count
            numbers = result.class_ids or unknown
            labels = result.labels or numbers
            has_names = any(isinstance(label, str) for label in labels)
            if not has_names and not (self._numbers and any(label is not None for label in labels)):
                raise self._cannot_tell()
            is_kept &= [
                str(label).casefold() in self._words or label in self._numbers or number in self._numbers
                for label, number in zip(labels, numbers, strict=True)
            ]
        return result if is_kept.all() else result[is_kept]

    def _cannot_tell(self) -> ConfigError:
        return ConfigError(
            f"classes has {', '.join(self._classes or ())}, but the model does not name what it finds: "
            "give class numbers, or have it return labels"
        )
