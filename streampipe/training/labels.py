"""Which file each frame of a dataset comes from, and that file's label."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from streampipe.errors import ConfigError, SourceError, bad_choice
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown
from streampipe.options.source import Source
from streampipe.sources.base import MissingSource, ResolvedSource
from streampipe.sources.packs import PackSource
from streampipe.sources.resolve import collection, listed, resolve
from streampipe.storage.pack_format import PackedFiles
from streampipe.storage.pack_manifest import MANIFEST

if TYPE_CHECKING:
    from streampipe.frame import Frame

Labelling = Literal["folder"] | Mapping[Any, Any] | Callable[[Path], Any] | None


def _text(file: Any) -> str:
    return str(file) if isinstance(file, os.PathLike) else shown(file)


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith("."))


def _from_mapping(labels: Mapping[Any, Any]) -> Callable[[Path], Any]:
    """A key is a file's path, any end of that, its name without the suffix, or its folder's name."""
    known = {Path(key).as_posix() if isinstance(key, os.PathLike) else str(key): value for key, value in labels.items()}

    def label_of(path: Path) -> Any:
        parts = Path(os.path.abspath(path)).parts
        ends = ["/".join(parts[first:]) for first in range(1, len(parts))]
        for key in str(path), os.path.abspath(path), *ends, path.stem, *parts[-2:-1]:
            if key in known:
                return known[key]
        raise ConfigError(f"{path}: labels has no entry for its path, its name or its folder")

    return label_of


def labelled(files: PackedFiles, labels: Labelling, class_of: Mapping[str, str] | None = None) -> PackedFiles:
    """With these labels, in place of any that they have. ``class_of`` has the class folders that are known."""
    if labels is None or (labels == "folder" and files.classes):
        return files
    if labels == "folder":
        names = [(class_of or {}).get(path) or Path(os.path.abspath(path)).parent.name for path in files.paths]
        numbers = {name: number for number, name in enumerate(sorted(set(names)))}
        return PackedFiles(files.paths, [numbers[name] for name in names], list(numbers))
    if isinstance(labels, str) or not (isinstance(labels, Mapping) or callable(labels)):
        raise bad_choice("labels", labels, ["folder", "a dict", "a function of the path"])
    label_of = _from_mapping(labels) if isinstance(labels, Mapping) else labels
    return PackedFiles(files.paths, [label_of(Path(path)) for path in files.paths])


class Catalogue:
    """A dataset's sources, with every file's label. All is worked out at once, so that a mistake shows at once."""

    def __init__(self, given: Any, options: Options, labels: Labelling) -> None:
        self._class_of: dict[str, str] = {}
        expand = self._class_folders if labels == "folder" else lambda _: None
        self.sources = resolve(listed(given), options, expand=expand)
        self._own_paths: dict[str, str | dict[int, str]] = {}  # by source; a pack's by index too
        if labels is not None:
            for source in self.sources:
                source.check_found()
        files = labelled(self._files(), labels, self._class_of)
        only = self.sources[0].location if len(self.sources) == 1 and not self._is_all_packed() else None
        if labels == "folder" and not self._class_of and isinstance(only, Path) and only.is_dir():
            raise SourceError(f"{only}: labels='folder' needs a folder for each class, and this has none")
        self.classes, self._class_of = files.classes, {}
        self.labels = dict(zip(files.paths, files.labels, strict=True)) if files.labels else None

    def path_of(self, frame: "Frame") -> str:
        """As text, which a DataLoader can collate."""
        if frame.path is not None:
            return str(frame.path)
        own = self._own_paths[frame.source]
        return own if isinstance(own, str) else own[frame.index]

    def _is_all_packed(self) -> bool:
        return all(isinstance(source, PackSource) for source in self.sources)

    def _files(self) -> PackedFiles:
        """With the labels that packs bring, if all sources have some."""
        paths, packs = list[str](), dict[Any, PackedFiles]()
        for source in self.sources:
            if isinstance(source, PackSource):
                reader, numbers = source.origins()
                packed = packs[source.location] = packs.get(source.location) or reader.files
                self._own_paths[source.name] = {index: packed.paths[number] for index, number in numbers.items()}
            else:
                paths += map(_text, source.files)
                self._own_paths[source.name] = paths[-1]
        stored = list(packs.values())
        paths += [path for each in stored for path in each.paths]
        if not self._is_all_packed() or not all(each.labels for each in stored):
            return PackedFiles(paths)
        if not all(each.classes for each in stored):
            return PackedFiles(paths, [label for each in stored for label in each.labels or ()])
        names = (each.classes[label] for each in stored for label in each.labels)  # type: ignore[index, union-attr]
        return labelled(PackedFiles(paths), "folder", dict(zip(paths, names, strict=True)))

    def _class_folders(self, settings: Source) -> list[ResolvedSource] | None:
        """As ``ImageFolder`` reads them: a class for each subfolder, with the files at any depth below it."""
        if not isinstance(settings.location, str | os.PathLike):
            return None
        root = Path(os.path.expanduser(settings.location))
        if not os.path.isdir(root) or (root / MANIFEST).exists():
            return None
        sources: list[ResolvedSource] = []
        for name in _visible([entry.name for entry in os.scandir(root) if entry.is_dir()]):
            own = _below(root / name, settings)
            if not own:
                raise SourceError(f"{root / name}: this class folder has no images or videos; fill it or remove it")
            self._class_of |= {str(file): name for source in own for file in source.files}
            sources += own
        return sources or None


def _below(top: Path, settings: Source) -> list[ResolvedSource]:
    sources: list[ResolvedSource] = []
    for text, folders, names in os.walk(top, followlinks=True):
        folders[:], folder = _visible(folders), Path(text)
        own = dataclasses.replace(settings, location=folder)
        sources += collection(own, folder.name, [folder / name for name in names], "")
    return [source for source in sources if not isinstance(source, MissingSource)]
