"""What every source is plugged into."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from streampipe.clock import Clock
from streampipe.config import Options
from streampipe.picture import Picture
from streampipe.runtime.assembler import Assembler
from streampipe.runtime.item import Track
from streampipe.runtime.meter import Meter
from streampipe.runtime.supervisor import Supervisor
from streampipe.sources.container import CodecTemplate
from streampipe.sources.decoder import Decoder


class Decoders:
    """Makes decoders on the CPU. A subclass adds a GPU's."""

    def __init__(self, options: Options, clock: Clock, cores: int) -> None:
        self._options, self._clock = options, clock
        self.workers = cores  # the threads that share out files

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        """``worker`` numbers the threads that share out files; a camera or a paced file has none."""
        return Decoder(template, threads, self._options.color_matrix, self._clock, strict=strict)


@dataclass(frozen=True)
class Rig:
    options: Options
    cores: int
    supervisor: Supervisor
    meter: Meter
    assembler: Assembler
    decoders: Decoders
    foresee: Callable[[Picture, Track], object]  # has the preprocessor plan for a picture now
    cache: Any = None  # see cache.py
