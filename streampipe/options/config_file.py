"""Sources and options from a TOML file."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streampipe.errors import ConfigError, bad_choice
from streampipe.options import urls
from streampipe.options.definition import Tag, definitions, from_mapping
from streampipe.options.pipeline import Options
from streampipe.options.source import Source

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_COMMAND_KEYS = ("report",)  # for ``streampipe run``; Python passes over it
_OPTIONS = [name for name, option in definitions(Options).items() if Tag.NOT_IN_CONFIG not in option.tags]
_KEYS = ["sources", *_OPTIONS, *_COMMAND_KEYS]
_PATH_KEYS = [*definitions(Options, Tag.PATH), "report"]


def _expanded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_expanded(each) for each in value]
    if not isinstance(value, str):
        return value
    if re.search(r"[\x00-\x1f]", value):
        raise ConfigError(
            "a value holds a control character: put a Windows path in single quotes, as in 'C:\\new\\test.mp4'"
        )

    def look_up(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ConfigError(f"the environment variable {match[1]} is not set")
        is_credential = urls.scheme_of(value) and "@" in value[match.end() :]
        return urls.escape(os.environ[match[1]]) if is_credential else os.environ[match[1]]

    return _VARIABLE.sub(look_up, value)


def _beside(folder: Path, value: Any) -> Any:
    """A relative path is taken from the file's own folder."""
    if isinstance(value, list):
        return [_beside(folder, each) for each in value]
    value = urls.unwrapped(value) if isinstance(value, str) else value
    if not isinstance(value, str) or not value or value == "-" or value.isdecimal() or urls.scheme_of(value):
        return value
    value = value if os.path.exists(folder / value) else value.replace("\\", "/")
    return str(folder / os.path.expanduser(value)) + "/" * value.endswith("/")


def _is_model_file(model: str, folder: Path) -> bool:
    """Otherwise it is a name."""
    return model.lower().endswith((".onnx", ".pt")) or os.path.isfile(folder / model / "config.json")


def _sources(stored: Any, folder: Path) -> list[Source]:
    """A table from name to source, or a list. Each source is a location or a table."""
    named = (
        stored.items()
        if isinstance(stored, Mapping)
        else [(None, each) for each in (stored if isinstance(stored, list) else [stored])]
    )
    sources: list[Source] = []
    for name, value in named:
        settings = {"name": name, **(value if isinstance(value, Mapping) else {"location": value})}
        source = from_mapping(Source, settings | {"location": _beside(folder, settings.get("location"))}, "source key")
        if source.location is None:
            raise ConfigError(f"source {source.name or len(sources) + 1} has no location")
        sources.append(source)
    return sources


def read_config(path: str | os.PathLike[str]) -> tuple[list[Source], dict[str, Any], dict[str, Any]]:
    """The sources, the pipeline's options, and the command's own."""
    path = Path(path)
    try:
        stored = _expanded(tomllib.loads(path.read_text("utf-8-sig")))
        for key in stored.keys() - set(_KEYS):
            raise (
                ConfigError(f"unknown key {key!r} (did you mean 'sources'?)")
                if key.startswith("camera")
                else bad_choice("key", key, _KEYS)
            )
        stored |= {key: _beside(path.parent, stored[key]) for key in _PATH_KEYS if key in stored}
        if isinstance(model := stored.get("model"), str) and _is_model_file(model, path.parent):
            stored["model"] = _beside(path.parent, model)
        sources = _sources(stored.pop("sources", []), path.parent)
        own = {key: stored.pop(key) for key in _COMMAND_KEYS if key in stored}
        from_mapping(Options, stored)
        return sources, stored, own
    except OSError as error:
        cause = str(error.strerror).lower()
    except UnicodeDecodeError:
        cause = "not UTF-8 text: save it as UTF-8, which TOML requires"
    except tomllib.TOMLDecodeError as error:
        escapes = "\\" in str(error) or "hex value" in str(error)
        cause = f"not valid TOML: {error}" + ("; put a Windows path in single quotes" if escapes else "")
    except ConfigError as error:
        cause = str(error)
    raise ConfigError(f"{path}: {cause}")  # out here, as the errors above hold the file's text, passwords and all
