"""Reading a scripted camera to the end of its script."""

import threading
from typing import NamedTuple

import numpy as np

import streampipe
from tests.support import adds_up, luma
from tools.cameras import wait_until
from tools.clips import number_in

EVERY_FRAME = {"size": 16, "budgets": {"total": "60s"}}


class Seen(NamedTuple):
    frames: list
    events: list  # of the connection
    source: dict  # from the report

    @property
    def kinds(self):
        return [event.kind for event in self.events]

    @property
    def numbers(self):
        return [number_in(frame.image()) for frame in self.frames]

    def true_numbers(self, stream):
        """Each picture must be exactly one of the stream's."""
        known = {np.ascontiguousarray(picture).tobytes(): number for number, picture in enumerate(stream.truth)}
        found = [known.get(np.ascontiguousarray(luma(frame)).tobytes()) for frame in self.frames]
        assert None not in found, f"a wrong picture: {found}"
        return found


def watch(url, endings=1, frames=None, **options):
    """Until so many connections have ended or so many frames have come, or else until the source ends."""
    seen, events, failures = [], [], []
    pipe = streampipe.Pipeline({"cam": url}, **EVERY_FRAME | options)
    pipe.subscribe(lambda event: event.kind in ("connected", "lost", "unreachable") and events.append(event))

    def read():
        try:
            seen.extend(frame for batch in pipe for frame in batch.frames)
        except streampipe.SourceError as error:
            failures.append(error)

    def is_done():
        if frames is not None:
            return len(seen) >= frames
        return sum(event.kind != "connected" for event in events) >= endings and not pipe.source_states[0].in_flight

    (reader := threading.Thread(target=read)).start()
    try:
        wait_until(lambda: is_done() or not reader.is_alive(), "the camera", 40)
    finally:
        pipe.close()
        reader.join()
    if failures:
        raise failures[0]
    return Seen(seen, events, adds_up(pipe.report())["cam"])
