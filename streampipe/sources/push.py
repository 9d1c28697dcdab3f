"""A source that the application feeds."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from streampipe.errors import ConfigError
from streampipe.options.checks import OneOf
from streampipe.options.source import Source
from streampipe.picture import Picture
from streampipe.runtime.locks import new_lock
from streampipe.runtime.state import SourceState
from streampipe.sources.base import ResolvedSource
from streampipe.sources.context import SourceContext

if TYPE_CHECKING:
    from streampipe.sources.camera.feed import LiveFeed

_Order = Literal["rgb", "bgr"]


class PushSource:
    """A live source of the application's own arrays: HW or HWC; uint8, uint16, or floats from 0 to 1.

    ``push`` never waits. As with a camera, the newest frames win.
    """

    def __init__(self, order: _Order = "rgb") -> None:
        self._order = OneOf(_Order)("order", order)
        self._lock = new_lock()
        self._closed = False
        self._load_pipeline: Callable[[], object] | None = None
        self._feed: LiveFeed | None = None

    def push(self, array: Any, time_s: float | None = None) -> None:
        """The array is copied, so its memory may be used again at once."""
        import numpy as np

        from streampipe.preprocess.arrays import from_array

        picture = from_array(
            np.array(np.asarray(array.cpu() if hasattr(array, "cpu") else array), order="C"), self._order
        )
        if self._feed is None and self._load_pipeline:
            self._load_pipeline()
        if self._feed is None:
            raise ConfigError("give this PushSource to a Pipeline before pushing to it")
        self._feed.supervisor.call(self._offer, self._feed, picture, time_s)

    def close(self) -> None:
        """End the source, once what was pushed has been delivered."""
        self._closed = True
        if self._feed:
            self._feed.supervisor.call(self._end, self._feed)

    def _offer(self, feed: "LiveFeed", picture: Picture, time_s: float | None) -> None:
        with self._lock:
            if self._closed:
                raise ConfigError("this PushSource is closed")
            feed.offer_now(picture, time_s)

    def _end(self, feed: "LiveFeed") -> None:
        with self._lock:
            feed.close()


class PushedSource(ResolvedSource):
    """A ``PushSource`` as a pipeline sees it. The application's thread does the work, which is little."""

    is_stored = False

    @classmethod
    def recognise(cls, settings: Source) -> Sequence[ResolvedSource]:
        return [cls("push", settings)] if isinstance(settings.location, PushSource) else []

    @property
    def label(self) -> str:
        return self.name

    def reserve(self, load_pipeline: Callable[[], object]) -> None:
        self.location._load_pipeline, self.location._feed = load_pipeline, None

    def attach(self, context: SourceContext, state: SourceState) -> None:
        """The application may push before it asks for the first batch."""
        from streampipe.sources.camera.feed import LiveFeed

        self.location._feed = feed = LiveFeed(context, self.settings, state, grace=0)
        state.connected = True
        if self.location._closed:
            feed.close()

    def start(self, context: SourceContext, state: SourceState) -> None:
        """It has no thread."""
