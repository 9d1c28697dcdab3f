"""Checks for option values. Each takes the option's name and what the user gave, and returns the value to keep."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from streampipe.errors import ConfigError, bad_choice

Check = Callable[[str, Any], Any]
T = TypeVar("T")


def option(default: Any, check: Check) -> Any:
    """A dataclass field with its check. ``None`` is valid where it is the default."""
    return dataclasses.field(default=default, metadata={"check": check})


class Checked:
    """A frozen dataclass whose ``option`` fields are checked when it is made."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if "check" in field.metadata and not (value is None and field.default is None):
                object.__setattr__(self, field.name, field.metadata["check"](field.name, value))


def from_mapping(kind: type[T], values: Mapping[str, Any], what: str = "option") -> T:
    """``kind(**values)``, with a suggestion for a misspelt name."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    for name in values:
        if name not in names:
            raise bad_choice(what, name, names)
    return kind(**values)


def one_of(*choices: str, **aliases: str) -> Check:
    def check(name: str, value: Any) -> str:
        text = str(value).lower().removeprefix("torch.")
        if (choice := aliases.get(text, text)) not in choices:
            raise bad_choice(name, value, choices)
        return choice

    return check


def flag(name: str, value: Any) -> bool:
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
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ConfigError(f"{name} must be a number, zero or above, not {value!r}")
    return float(value)


def positive(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise ConfigError(f"{name} must be a number above zero, not {value!r}")
    return float(value)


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
