"""A source that the application feeds."""

import threading
from collections.abc import Callable
from typing import Any, Literal

from streampipe.errors import ConfigError
from streampipe.options.checks import OneOf

_Order = Literal["rgb", "bgr"]
PushedPicture = tuple[Any, float | None]  # a picture, and its time if the application gave one


class PushSource:
    """A live source of the application's own arrays: HW or HWC; uint8, uint16, or floats from 0 to 1.

    ``push`` never waits. As with a camera, the newest frames win.
    """

    def __init__(self, order: _Order = "rgb") -> None:
        self._order = OneOf(_Order)("order", order)
        self._lock = threading.Lock()
        self._closed = False
        self._receive: Callable[[PushedPicture | None], None] | None = None

    def push(self, array: Any, time_s: float | None = None) -> None:
        """The array is copied, so its memory may be used again at once."""
        import numpy as np

        from streampipe.preprocess.arrays import from_array

        picture = from_array(
            np.array(np.asarray(array.cpu() if hasattr(array, "cpu") else array), order="C"), self._order
        )
        with self._lock:
            if self._closed:
                raise ConfigError("this PushSource is closed")
            if self._receive is None:
                raise ConfigError("give this PushSource to a Pipeline before pushing to it")
            self._receive((picture, time_s))

    def close(self) -> None:
        """End the source, once what was pushed has been delivered."""
        with self._lock:
            self._closed = True
            if self._receive:
                self._receive(None)

    def connect(self, receive: Callable[[PushedPicture | None], None]) -> None:
        with self._lock:
            self._receive = receive
            if self._closed:
                receive(None)
