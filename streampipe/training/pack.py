"""Packs from Python: making one, and reading it as a random-access ``Dataset``."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import torch

from streampipe.errors import SourceError
from streampipe.frame import Batch
from streampipe.options.definition import Tag
from streampipe.options.keywords import TensorKeywords
from streampipe.options.signatures import documented
from streampipe.options.tensor import TensorOptions
from streampipe.pipeline import Pipeline
from streampipe.sources.packs import stored_picture
from streampipe.storage.pack_format import PackReader, PackWriter, check_free
from streampipe.training.labels import Catalogue, Labelling, labelled
from streampipe.training.single import Preprocess

STORED: dict[str, Any] = {"dtype": "uint8", "layout": "hwc", "batch_size": 8, "pin_memory": False}


def write_pack(pipe: Pipeline, batches: Iterable[Batch], folder: Path, catalogue: Catalogue) -> None:
    """``pipe`` has the ``STORED`` options.

    If a source is damaged, what could be read is kept, and then the error is raised.
    """
    check_free(folder)
    writer, failure = PackWriter(Path(os.path.abspath(folder))), None
    try:
        try:
            for batch in batches:
                for image, frame in zip(batch.tensor.numpy(), batch.frames, strict=True):
                    writer.add(frame.source, frame.index, frame.time_s, image, frame.size, catalogue.path_of(frame))
        except SourceError as error:
            failure = error
        if len(writer):
            writer.commit({"options": pipe.options.recorded_by(Tag.PACK)}, catalogue.labels, catalogue.classes)
        if failure or not len(writer):
            raise failure or SourceError(f"{folder}: no frames were chosen, so no pack was made")
    finally:
        writer.discard()


@documented(TensorKeywords, TensorOptions, size=None)
class Pack(torch.utils.data.Dataset[dict[str, Any]]):
    """``Pack(folder)[i]`` is a dict of ``image``, ``path``, ``source``, ``index``, ``time_s`` and any ``label``.

    ``labels`` is as in ``FrameDataset``, and takes the place of those that were packed. The options are
    ``Preprocess``'s, except that ``size`` defaults to the stored size.
    """

    def __init__(
        self, folder: str | os.PathLike[str], *, labels: Labelling = None, **options: Unpack[TensorKeywords]
    ) -> None:
        self._folder, self._options = Path(folder), options
        self._reader = PackReader(self._folder)
        self._files = labelled(self._reader.files, labels)
        self.classes = self._files.classes
        options.setdefault("size", None)
        self._preprocess = Preprocess(**options)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Pack, **self._options), (self._folder,), {"_files": self._files, "classes": self.classes}

    def __len__(self) -> int:
        return len(self._reader.rows)

    def __getitem__(self, number: int) -> dict[str, Any]:
        source, index, time_s, offset, shape, _, file = self._reader.rows[number].tolist()
        image = self._preprocess(stored_picture(self._reader.frame(offset, shape.tolist())))
        sample = {"image": image, "source": self._reader.manifest["sources"][source], "index": index, "time_s": time_s}
        paths, labels, _ = self._files
        return sample | {"path": paths[file]} | ({"label": labels[file]} if labels else {})
