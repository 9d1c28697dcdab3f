"""What a kind of source is. To add one, subclass ``ResolvedSource`` and list it in ``resolve.KINDS``.

A kind's module is imported when a pipeline is made, so it imports PyAV, OpenCV and NumPy only where it uses them.
"""

import dataclasses
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from streampipe.errors import ConfigError, SourceError
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.runtime.state import SourceState
from streampipe.sources.chosen import Chosen

if TYPE_CHECKING:
    from streampipe.sources.context import SourceContext
    from streampipe.sources.file.playlist import Turn


@dataclass(frozen=True)
class ResolvedSource:
    """One source as the report knows it, with its settings filled in. Nothing is open yet."""

    name: str
    settings: Source
    shard: Any = field(default=None, kw_only=True)  # one process's share of it; see file/shards.py
    # Frames that can come in any order are shuffled by it.
    shuffle_seed: int | None = field(default=None, kw_only=True)
    # Called when its turn comes, for a share that only the open file can settle. It returns the source to read.
    plan: "Callable[[ResolvedSource, SourceState], ResolvedSource] | None" = field(default=None, kw_only=True)

    is_stored: ClassVar[bool] = True  # It ends and can be read again, as datasets and archives need.
    is_camera: ClassVar[bool] = False  # It is known, before it is opened, never to end.
    is_cacheable: ClassVar[bool] = False

    @classmethod
    def recognise(cls, settings: Source) -> Sequence["ResolvedSource"]:
        """The sources at ``settings.location``; none if it is not of this kind."""
        return []

    def reserve(self, load_pipeline: Callable[[], object]) -> None:
        """A pipeline was given this source, and will call ``attach`` when it has loaded its libraries."""

    def attach(self, context: "SourceContext", state: SourceState) -> None:
        """Called before the pipeline starts, for a source that must be ready then."""

    def start(self, context: "SourceContext", state: SourceState) -> None:
        """By default it waits for its turn in a playlist. A live source starts its own threads."""
        context.registry.enqueue(state, self._take_turn, apart=bool(self.settings.loop))

    def _take_turn(self, turn: "Turn") -> None:
        source, cache = self.plan(self, turn.state) if self.plan else self, turn.context.cache
        return cache.read(source, turn) if cache else source.read(turn)

    def read(self, turn: "Turn") -> None:
        """Submit tasks that decode its frames, in order. Raises SourceError for what is wrong with it."""
        raise NotImplementedError

    def probe(self, options: Options) -> dict[str, Any]:
        """The facts that ``streampipe probe`` shows."""
        raise NotImplementedError

    def check_options(self, options: Options) -> None:
        """Raise ConfigError for options that make no sense with it."""
        if self.settings.loop and (options.start or options.end):
            raise self._cannot_loop()

    def _cannot_loop(self) -> ConfigError:
        return ConfigError(f"{self.label}: loop plays a whole video or folder of images, with no start or end")

    @property
    def location(self) -> Any:
        return self.settings.location

    @property
    def label(self) -> str:
        """For messages: the user's own words, less any secret."""
        place = shown(self.location)
        if self.name.startswith(place):  # with what tells it from others on its host
            return self.name
        return place if place.endswith(self.name) else f"{self.name} ({place})"

    @property
    def complaint(self) -> str | None:
        """What is known to be wrong with it already."""
        return None

    def check_found(self) -> None:
        if self.complaint:
            raise SourceError(self.complaint)

    # For a source that ``is_cacheable``. A cached frame has only its resized picture.

    def picture_at(self, index: int, options: Options) -> Picture:
        """One frame's full-size picture."""
        raise NotImplementedError

    def path_of(self, index: int) -> Path | None:
        """A still image's own file."""
        return None

    # For a stored source that several processes share out.

    @property
    def files(self) -> tuple[Any, ...]:
        """Those whose contents are its frames."""
        return (self.location,)

    @property
    def identity(self) -> tuple[str, int]:
        """What a ``map`` folder knows it by. It may hold a secret."""
        return str(self.location), 0

    def chosen(self, options: Options) -> Chosen:
        """Raises SourceError if it cannot be read."""
        raise NotImplementedError

    def in_order[T](self, items: Sequence[T]) -> list[T]:
        """Its images or its rows, in the order to read them in."""
        ordered = list(items)
        if self.shuffle_seed is not None:
            random.Random(self.shuffle_seed).shuffle(ordered)
        return ordered

    @property
    def wanted(self) -> frozenset[int] | None:
        """The indices of its share, if that was chosen frame by frame."""
        return frozenset(self.shard.wanted) if hasattr(self.shard, "wanted") else None

    def whole_bytes(self) -> int | None:
        """Its weight, for dealing whole sources out among a dataset's workers. None if all should share it."""
        return 0

    def cut(self, options: Options, sizes: list[int], is_enough: Callable[[int, int], bool]) -> list[Any]:
        """Shards that each reach ``is_enough(frames, bytes)``, given its files' sizes. With none, it stays whole."""
        return []

    def with_locations(self, change: Callable[[Any], Any]) -> Self:
        return dataclasses.replace(self, settings=dataclasses.replace(self.settings, location=change(self.location)))


@dataclass(frozen=True)
class MissingSource(ResolvedSource):
    """It fails in its turn, so that the other sources are still read."""

    problem: str

    @property
    def complaint(self) -> str:
        return f"{self.label}: {self.problem}"

    def read(self, turn: "Turn") -> None:
        self.check_found()

    def probe(self, options: Options) -> dict[str, Any]:
        raise SourceError(self.complaint)
