"""How saved grids look."""

from dataclasses import dataclass
from typing import Literal

from streampipe.options.checks import OneOf, positive, whole
from streampipe.options.definition import Checked, option
from streampipe.options.signatures import documented
from streampipe.options.tensor import MAX_SIDE

_FileFormat = Literal["jpg", "png", "webp"]


@documented()
@dataclass(frozen=True)
class Grid(Checked):
    """How saved grids look."""

    size: int | None = option(None, whole(1, 1024), "Tiles in a grid, across batches. By default, a batch.")
    columns: int | None = option(None, whole(1, 1024), "Tiles in a row. By default the grid is square.")
    padding: int = option(2, whole(0, 256), "Pixels between tiles.")
    format: _FileFormat = option("jpg", OneOf(_FileFormat, jpeg="jpg"), "The file format.")
    tile: int | None = option(None, whole(16, MAX_SIDE), "A tile's longer side, at most. By default, as in the tensor.")
    every_s: float | None = option(None, positive, "Make a grid for each source and each such span of video.")
