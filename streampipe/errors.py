"""The errors that streampipe raises, always in the caller's thread."""

import difflib
from collections.abc import Iterable


class StreamPipeError(Exception):
    """The base of every expected failure."""


class ConfigError(StreamPipeError, ValueError):
    """An option or an argument is wrong."""


class SourceError(StreamPipeError):
    """A file or a camera could not be read, or was damaged."""


class OutputError(StreamPipeError):
    """An output could not be written."""


class BudgetExceeded(StreamPipeError):
    """A stage went over a budget whose action is ``fail``."""


def bad_choice(what: str, value: object, choices: Iterable[str]) -> ConfigError:
    """An error that lists the valid choices and suggests the nearest one."""
    names = list(choices)
    near = difflib.get_close_matches(str(value).lower(), names, n=1)
    hint = f" (did you mean {near[0]!r}?)" if near else ""
    return ConfigError(f"unknown {what} {value!r}{hint}; choose from {', '.join(names)}")


def described(error: BaseException) -> str:
    """Ours explain themselves. Others need their type."""
    return str(error) if isinstance(error, StreamPipeError) else f"{type(error).__name__}: {error}".removesuffix(": ")
