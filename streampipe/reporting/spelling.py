"""Options as the reader of a report would type them: keywords in Python, and flags for the command."""

from typing import Any

_as_flags = False


def spell_as_flags() -> None:
    """For the rest of the process, which is the command's."""
    global _as_flags
    _as_flags = True


def spelt(name: str, value: Any = None) -> str:
    """Without a value, only the option's name."""
    if not _as_flags:
        return name if value is None else f'{name}="{value}"' if isinstance(value, str) else f"{name}={value}"
    words = name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return f"--no-{words}" if value is False else f"--{words}"
    return f"--{words} {value}"


def spelt_budget(stage: str, ms: float, action: str = "warn") -> str:
    text = f"{ms:g}ms" + f":{action}" * (action != "warn")
    return f"--budget {stage}={text}" if _as_flags else f'budgets={{"{stage}": "{text}"}}'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: list[str]) -> str:
    """A few of them, for a sentence."""
    *first, last = names if len(names) <= 3 else [*names[:2], f"{len(names) - 2:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
