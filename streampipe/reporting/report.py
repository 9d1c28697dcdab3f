"""Where each millisecond and each frame went."""

import copy
import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streampipe.errors import ConfigError, SourceError
from streampipe.reporting.stored import check_stored
from streampipe.runtime.text import encodable, printable
from streampipe.storage import files

if TYPE_CHECKING:
    from streampipe.reporting.compare import Comparison

FORMATS = (".json", ".html")
_NUMBER_LIST = re.compile(r"\[\n[\s\d.,enul+-]+\]")


def check_report_path(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise ConfigError(f"a report's file name must end in .json or .html, unlike {str(path)!r}")


def save_as(path: Path, document: "Report | Comparison") -> None:
    check_report_path(path)
    text = document.to_json() if path.suffix.lower() == ".json" else document.to_html()
    files.replace(path, text.encode(errors="replace"))


class Report:
    """A snapshot: it does not change when the pipeline goes on."""

    def __init__(self, data: dict[str, Any]) -> None:
        self._data = data

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Report":
        try:
            return cls(check_stored(json.loads(Path(path).read_bytes())))
        except OSError as error:
            raise SourceError(f"{path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise SourceError(f"{path}: not a report that this version can read ({error})") from None

    @property
    def bottleneck(self) -> str | None:
        return self._data["bottleneck"]

    def to_dict(self) -> dict[str, Any]:
        return copy.deepcopy(self._data)

    def to_json(self) -> str:
        return _NUMBER_LIST.sub(lambda numbers: "".join(numbers[0].split()), json.dumps(self._data, indent=2)) + "\n"

    def to_html(self) -> str:
        from streampipe.reporting.page import render_page

        return render_page(self._data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """As JSON or as a page, by the file's extension."""
        save_as(Path(path), self)

    def _repr_html_(self) -> str:
        from streampipe.reporting.page import render_summary

        return encodable(render_summary(self._data))

    def __repr__(self) -> str:
        return f"<Report: {printable(self._data['verdict'])}>"

    def __rich__(self) -> Any:
        from streampipe.reporting.terminal import render

        return render(self._data)

    def __str__(self) -> str:
        from streampipe.reporting.terminal import as_text

        return as_text(self.__rich__())
