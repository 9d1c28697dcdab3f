"""What every source is plugged into."""

from dataclasses import dataclass
from typing import Protocol

from streampipe.config import Options
from streampipe.runtime.assembler import Assembler
from streampipe.runtime.meter import Meter
from streampipe.runtime.supervisor import Supervisor
from streampipe.sources.container import CodecTemplate
from streampipe.sources.decoder import Decoder


class Decoders(Protocol):
    """Makes decoders, on the CPU or elsewhere."""

    extra_workers: int  # decoders that take no core

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        """``worker`` numbers the threads that share out files; a camera or a paced file has none."""


@dataclass(frozen=True)
class CpuDecoders:
    options: Options
    meter: Meter
    extra_workers: int = 0

    def make(self, template: CodecTemplate, threads: int, worker: int | None, *, strict: bool = False) -> Decoder:
        return Decoder(template, threads, self.options.color_matrix, self.meter.clock, strict=strict)


@dataclass(frozen=True)
class Rig:
    options: Options
    cores: int
    supervisor: Supervisor
    meter: Meter
    assembler: Assembler
    decoders: Decoders


def make_decoders(options: Options, meter: Meter) -> Decoders:
    return CpuDecoders(options, meter)
