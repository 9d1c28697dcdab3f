"""Tuning of the whole process, which the commands may do and the library may not."""

import contextlib
import gc
from collections.abc import Iterator

from streampipe.sources.base import ResolvedSource
from streampipe.sources.images import ImageSource

_JUST_UNDER_32_MB = 31 << 20


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Around heavy imports, which make no garbage but would set the collector off over and over.

    What they made is then left out of later collections, each of which would stop every thread for 0.1 s.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def keep_freed_memory(sources: list[ResolvedSource]) -> None:
    """glibc hands a freed picture's pages back to the system, and the next picture pays to fault them in again.

    It stops once it has seen a large block freed: see "dynamic mmap threshold" in mallopt(3).
    For images only: video decoders keep their own pools, and with this their heaps creep up from file to file.
    """
    if any(isinstance(source, ImageSource) for source in sources):
        bytes(_JUST_UNDER_32_MB)
