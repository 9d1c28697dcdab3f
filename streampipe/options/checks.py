"""Checks for option values. Each takes the option's name and what the user gave, and returns the value to keep."""

import math
import numbers
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

from streampipe.errors import ConfigError, bad_choice
from streampipe.options.definition import Check


class OneOf:
    """One of the values of a ``Literal`` type, in any case. ``aliases`` are other spellings."""

    def __init__(self, literal: Any, **aliases: str) -> None:
        self.choices: tuple[str, ...] = get_args(literal)
        self._aliases = aliases

    def __call__(self, name: str, value: Any) -> str:
        text = str(value).lower().removeprefix("torch.")
        if (choice := self._aliases.get(text, text)) not in self.choices:
            raise bad_choice(name, value, self.choices)
        return choice


def text(_name: str, value: Any) -> str:
    return str(value)


def boolean(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise ConfigError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def whole(low: int, high: int) -> Check:
    def check(name: str, value: Any) -> int:
        if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
            raise ConfigError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
        return int(value)

    return check


def not_negative(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)) or not 0 <= float(value) < math.inf:
        raise ConfigError(f"{name} must be a number, zero or above, not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ConfigError(f"{name} must be a number above zero, not {value!r}")
    return float(value)


def share(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ConfigError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def sensitivity(name: str, value: Any) -> bool | float:
    if not isinstance(value, bool) and not (isinstance(value, numbers.Real) and 0 <= float(value) <= 100):
        raise ConfigError(f"{name} must be true, false, or a sensitivity from 0 to 100, where true is 1, not {value!r}")
    return value if isinstance(value, bool) else float(value)


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ConfigError(f"{name} must be a path, not {value!r}")
    return Path(value).expanduser()


def function(name: str, value: Any) -> Callable[..., Any]:
    if not callable(value):
        raise ConfigError(f"{name} must be callable, not {value!r}")
    return value


def region(name: str, value: Any) -> tuple[int, int, int, int]:
    if isinstance(value, tuple | list) and len(value) == 4:
        x1, y1, x2, y2 = (whole(0, 10**6)(name, edge) for edge in value)
        if x1 < x2 and y1 < y2:
            return x1, y1, x2, y2
    raise ConfigError(f"{name} must be (x1, y1, x2, y2) in picture pixels, with x1 < x2 and y1 < y2, not {value!r}")
