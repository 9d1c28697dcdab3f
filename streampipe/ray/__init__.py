"""Archives and camera fleets on a Ray cluster."""

import importlib.util
from typing import TYPE_CHECKING, Any, Unpack

from streampipe.errors import ConfigError
from streampipe.options.keywords import DatasetKeywords
from streampipe.options.source import Sources

if TYPE_CHECKING:
    import ray.data

__all__ = ["read_video"]


def require_ray() -> None:
    if not (importlib.util.find_spec("ray") and importlib.util.find_spec("pyarrow")):
        raise ConfigError("this needs the ray extra: pip install '.[ray]' in streampipe's folder")


def read_video(sources: Sources, *, filesystem: Any = None, **options: Unpack[DatasetKeywords]) -> "ray.data.Dataset":
    """A Ray Dataset of ``image``, ``source``, ``index`` and ``time_s``, with the rows of a local ``Pipeline``.

    Paths may be anything that PyArrow's file systems read, by URI or through ``filesystem``.
    """
    require_ray()
    from streampipe.ray.reading import read

    return read(sources, filesystem, dict(options))
