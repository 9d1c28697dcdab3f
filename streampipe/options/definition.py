"""How an option is defined: its default, its check, its meaning, and where it applies."""

import dataclasses
import enum
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from streampipe.errors import bad_choice

Check = Callable[[str, Any], Any]  # takes the option's name and what the user gave, and returns the value to keep


class Tag(enum.Flag):
    """What the rest of the program needs to know about an option."""

    NONE = 0

    # The commands that have a flag for it.
    RUN = enum.auto()
    PACK = enum.auto()
    MAP = enum.auto()
    CAPACITY = enum.auto()
    PROBE = enum.auto()

    # What it changes. A pack and a `map` job record those of their flags that have one of these tags.
    FRAMES = enum.auto()  # which frames come, or their resized pixels, so it is part of the cache's key
    VALUES = enum.auto()  # only how those pixels become a tensor

    PATH = enum.auto()  # In a config file, a relative path starts at that file's folder.
    NOT_IN_CONFIG = enum.auto()
    NOT_IN_DATASET = enum.auto()
    NOT_IN_FLEET = enum.auto()
    NOT_IN_REPORT = enum.auto()


class Flag(NamedTuple):
    """How the command line spells an option, where that is not ``--its-name TEXT``."""

    type: Any = str
    metavar: str | None = None
    name: str | None = None


class Definition(NamedTuple):
    default: Any
    check: Check
    meaning: str
    tags: Tag
    flag: Flag


def option(default: Any, check: Check, meaning: str, tags: Tag = Tag.NONE, flag: Flag | None = None) -> Any:
    """A dataclass field with its definition. ``None`` is valid where it is the default."""
    definition = Definition(default, check, meaning, tags, flag or Flag())
    return dataclasses.field(default=default, repr=Tag.NOT_IN_REPORT not in tags, metadata={"option": definition})


def definitions(holder: Any, tagged: Tag | None = None) -> dict[str, Definition]:
    """A dataclass's options by name: all of them, or those with any of the given tags."""
    found = {field.name: field.metadata["option"] for field in dataclasses.fields(holder) if field.metadata}
    return {name: each for name, each in found.items() if tagged is None or each.tags & tagged}


class Checked:
    """A frozen dataclass whose options are checked when it is made."""

    def __post_init__(self) -> None:
        for name, definition in definitions(self).items():
            value = getattr(self, name)
            if not (value is None and definition.default is None):
                object.__setattr__(self, name, definition.check(name, value))


def from_mapping[T](holder: type[T], values: Mapping[str, Any], what: str = "option") -> T:
    """``holder(**values)``, with a suggestion for a misspelt name."""
    names = [field.name for field in dataclasses.fields(holder)]  # type: ignore[arg-type]
    for name in values:
        if name not in names:
            raise bad_choice(what, name, names)
    return holder(**values)
