"""The application's own drawing: once for each frame and in order, however many outputs show it."""

import copy
import threading
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from streampipe.errors import OutputError
from streampipe.frame import Frame
from streampipe.inference.result import Result
from streampipe.picture import Picture
from streampipe.preprocess.arrays import from_array
from streampipe.runtime.text import name_of

Draw = Callable[[Any, Frame, Result], Any]


class Overlays:
    """Those that are not drawn yet. A frame that no output asks for is never drawn."""

    def __init__(self) -> None:
        self._waiting: deque[weakref.ref[Overlay]] = deque()
        self._turn = threading.RLock()  # Only threads that need a drawn picture wait for it.

    def add(self, overlay: "Overlay") -> None:
        if self._turn.acquire(blocking=False):
            try:
                while self._waiting and self._waiting[0]() is None:
                    self._waiting.popleft()
            finally:
                self._turn.release()
        self._waiting.append(weakref.ref(overlay))

    def draw_up_to(self, wanted: "Overlay") -> Picture | OutputError:
        with self._turn:
            while wanted.drawn is None:
                if earliest := self._waiting.popleft()():
                    earliest.draw()
        return wanted.drawn


class Overlay:
    def __init__(self, function: Draw, frame: Frame, result: Result, overlays: Overlays) -> None:
        self.drawn: Picture | OutputError | None = None
        self._function, self._frame, self._result, self._overlays = function, frame, result, overlays
        overlays.add(self)

    def picture(self) -> Picture:
        if isinstance(drawn := self.drawn or self._overlays.draw_up_to(self), OutputError):
            raise drawn
        return drawn

    def draw(self) -> None:
        try:
            image = self._frame.image()
            returned = self._function(image, self._frame, copy.deepcopy(self._result))
            self.drawn = from_array(_chosen(image, returned))
        except BaseException as error:
            self.drawn = OutputError(f"draw={name_of(self._function)} failed with {error!r}")
            self.drawn.__cause__ = error


def _chosen(image: Any, returned: Any) -> Any:
    """A picture that the function returns takes the place of the one that it was given."""
    if returned is image or not isinstance(returned, np.ndarray | Image.Image):
        return image
    returned = np.array(returned.convert("RGB") if isinstance(returned, Image.Image) else returned)
    if (returned.shape, returned.dtype) != (image.shape, image.dtype):
        raise ValueError(f"it returned {returned.dtype} {returned.shape} for an image of uint8 {image.shape}")
    return returned
