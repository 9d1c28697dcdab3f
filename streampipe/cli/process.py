"""Habits of the interpreter and the allocator that would cost a pipeline time."""

import contextlib
import gc
import sys
from collections.abc import Iterator
from functools import cache, lru_cache

_JUST_UNDER_32_MB = 31 << 20


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Around heavy imports, which make no garbage but would set the collector off over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def collect_garbage() -> None:
    """Importing torch leaves a full collection due, which would stop every thread for 0.1 s early in the run."""
    _collect_once(len(sys.modules))


@lru_cache(maxsize=1)
def _collect_once(_modules: int) -> None:
    gc.collect()


@cache
def keep_freed_memory() -> None:
    """glibc hands a freed picture's pages back to the system, and the next picture pays to fault them in again.

    It stops once it has seen a large block freed: see "dynamic mmap threshold" in mallopt(3).
    For images only: video decoders keep their own pools, and with this their heaps creep up from file to file.
    """
    bytes(_JUST_UNDER_32_MB)
