"""The folder that ``map`` writes: a Parquet file for each part, whose presence is the job's only record of progress."""

import hashlib
import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from streampipe.errors import ConfigError
from streampipe.options import urls
from streampipe.options.definition import Tag
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown
from streampipe.ray.storage import state_of
from streampipe.runtime.text import encodable
from streampipe.saving.annotations import AnnotatedFrame
from streampipe.saving.lines import fields_of, place_of
from streampipe.sources.base import ResolvedSource
from streampipe.storage import files

VERSION = 1
_JOB = "_job.json"  # Parquet readers pass over names that begin so.
_PART = re.compile(r"(\w{16})-(\w{8})-(\d+)of(\d+)(-damaged)?\.parquet")
SCHEMA = pyarrow.schema(
    {
        "source": pyarrow.string(),
        "path": pyarrow.string(),
        "index": pyarrow.int64(),
        "time_s": pyarrow.float64(),
        "boxes": pyarrow.list_(pyarrow.list_(pyarrow.float32())),
        "labels": pyarrow.list_(pyarrow.string()),
        "scores": pyarrow.list_(pyarrow.float32()),
        "class_ids": pyarrow.list_(pyarrow.int64()),
        "track_ids": pyarrow.list_(pyarrow.string()),
        "keypoints": pyarrow.list_(pyarrow.list_(pyarrow.list_(pyarrow.float32()))),
        "masks": pyarrow.list_(pyarrow.struct({"size": pyarrow.list_(pyarrow.int32()), "counts": pyarrow.string()})),
        "extra": pyarrow.string(),  # JSON
        "carried": pyarrow.bool_(),
    }
)


def row_of(annotated: AnnotatedFrame, source: ResolvedSource) -> dict[str, Any]:
    row: dict[str, Any] = {"path": shown(source.location), "scores": [], "carried": False}
    row |= place_of(annotated.frame) | fields_of(annotated.result)
    return row | {
        "source": encodable(row["source"]),
        "path": encodable(row["path"]),
        "labels": [encodable(label) for label in annotated.result.labels or []],
        "track_ids": list(map(encodable, row["track_ids"])) if "track_ids" in row else None,
        "extra": json.dumps(row["extra"], default=str) if "extra" in row else None,
    }


def to_parquet(rows: list[dict[str, Any]], error: str | None) -> bytes:
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(rows, SCHEMA.with_metadata({"error": encodable(error)} if error else {})), sink
    )
    return sink.getvalue().to_pybytes()


def _digest(value: object, length: int) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:length]


def _place_key(place: str) -> str:
    """What a part's name is a digest of. It leaves out what changes when a URL is signed again.

    This is part of the folder's format, and is not fit to be shown.
    """
    if not urls.scheme_of(place):
        return re.sub(r"[^/\\]*:[^/\\]*@(?=[\w.-]+[:/])", "", place)
    parts, path = urls.split(place), urls.path_of(place)
    path = re.sub(r"(?i)(pass|pwd|token|key|secret|auth|sig)(\w*[=:])[^/]*", r"\1\2***", path)
    path = re.sub(r"(?=[\w-]*[A-Za-z])(?=[\w-]*\d)[\w-]{16,}(?![\w-]*\.\w{2,4}$)", "***", path)
    return f"{parts.scheme}://{parts.host}" + f"/{path}" * bool(path)


class MapFolder:
    def __init__(self, folder: Path, settings: dict[str, Any]) -> None:
        self._folder = folder
        files.make_folder(folder)
        if (folder / _JOB).exists():
            self._check_same(json.loads(json.dumps(settings)))
        elif any(not path.name.startswith(".") for path in folder.iterdir()):
            raise ConfigError(f"{folder} holds other files; map needs an empty folder, or one of its own")
        else:
            files.replace(folder / _JOB, json.dumps({"version": VERSION, "settings": settings}, indent=2).encode())
        self._written: dict[str, list[re.Match[str]]] = defaultdict(list)
        for path in folder.iterdir():
            if match := _PART.fullmatch(path.name):
                self._written[match[1]].append(match)

    def _check_same(self, settings: dict[str, Any]) -> None:
        try:
            stored = json.loads((self._folder / _JOB).read_bytes())
            before = stored["settings"] if stored["version"] == VERSION else None
        except (OSError, ValueError, KeyError, TypeError):
            before = None
        if before is None:
            raise ConfigError(f"{self._folder / _JOB} is damaged, or from a newer streampipe")
        before = Options().recorded_by(Tag.MAP) | before  # An option that is newer than the folder had its default.
        if changed := [
            f"{name} was {before.get(name)!r} and is now {value!r}"
            for name, value in settings.items()
            if before.get(name) != value
        ]:
            raise ConfigError(
                f"{self._folder} was begun with other options ({'; '.join(changed)}); use those, or another folder"
            )

    @staticmethod
    def _names(source: ResolvedSource) -> tuple[str, str]:
        """Of the source, and of the state that it is in."""
        place, number = source.identity
        return _digest((_place_key(place), number), 16), _digest(state_of(source), 8)

    def done(self, source: ResolvedSource) -> tuple[set[int], int | None]:
        """The parts that are written, and how many there are in all if that is known."""
        name, state = self._names(source)
        written = self._written[name]
        if any(match[2] != state for match in written):
            raise ConfigError(
                f"{source.label} has changed since its rows were written; "
                f"remove {self._folder / name}-*.parquet to do it again"
            )
        return {int(match[3]) for match in written}, int(written[0][4]) if written else None

    def forget(self, source: ResolvedSource) -> None:
        """Remove its parts, to do them again."""
        for match in self._written.pop(self._names(source)[0]):
            with files.writing(self._folder / match[0]):
                (self._folder / match[0]).unlink()

    def earlier_errors(self, source: ResolvedSource) -> list[str]:
        damaged = [self._folder / match[0] for match in self._written[self._names(source)[0]] if match[5]]
        return [pyarrow.parquet.read_schema(path).metadata[b"error"].decode() for path in damaged]

    def write(self, source: ResolvedSource, number: int, count: int, data: bytes, *, damaged: bool) -> None:
        name, state = self._names(source)
        files.replace(self._folder / f"{name}-{state}-{number:05d}of{count:05d}{'-damaged' * damaged}.parquet", data)
