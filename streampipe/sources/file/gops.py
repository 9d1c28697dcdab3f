"""A file's packets, cut into keyframe groups and put in display order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from streampipe.decode.bitstream import EntryPoint, Kind
from streampipe.decode.container import Video

# A longer group is cut into pieces, so that memory does not grow with the keyframe gap.
_MOST_PACKETS = 1024
_MOST_BYTES = 64 << 20
_RESTART_S = 1.0  # Reordering never takes a timestamp back further.


@dataclass(slots=True, eq=False)
class Step:
    """One packet, and the frame that it stands for."""

    packet: Any
    kind: Kind
    stamp_s: float | None
    order: int = -1  # in display order; -1 if it shows no frame
    index: int = -1
    time_s: float = 0.0
    wanted: bool = False


@dataclass(eq=False)
class Group:
    steps: list[Step]
    preamble: bytes
    entry: EntryPoint
    packets_before: int
    nbytes: int = 0
    suspect: bool = False  # There are signs that packets were lost in it.
    after_loss: bool = False  # or just before it
    shown: list[Step] = field(default_factory=list)  # the steps with a frame, in display order
    exact: bool = True  # False if the packets do not say which is shown when, so frames are matched by counting

    @property
    def leading(self) -> list[Step]:
        return [step for step in self.steps if step.kind.leading]


def _sort(group: Group, video: Video) -> Group:
    """Fill in ``shown`` and ``exact``, and mark the leading frames."""
    key = group.steps[0]
    shown = [step for step in group.steps if step.kind.picture and not step.packet.is_discard]
    stamps = [step.packet.pts if step.stamp_s is not None else None for step in shown]
    times_s = [step.stamp_s for step in shown]
    stamped = None not in stamps and len(set(stamps)) == len(stamps)
    # Raw streams copied into a container get timestamps that rise in decoding order, B-frames or not.
    group.exact = not video.reorder_depth or (stamped and stamps != sorted(stamps))  # type: ignore[type-var]
    if stamped and group.exact:
        shown.sort(key=lambda step: step.packet.pts)
        if (
            key.kind.key
            and group.entry is not EntryPoint.CLEAN
            and key.packet.pts is not None
            and video.codec != "hevc"
        ):
            for step in shown:
                step.kind = step.kind._replace(leading=step.packet.pts < key.packet.pts)
    elif not group.exact:
        shown.sort(key=lambda step: not step.kind.leading)
        for step in shown:
            step.kind = step.kind._replace(droppable=False)
        if group.entry is EntryPoint.OPEN and video.codec != "hevc":  # Only HEVC's headers say which frames lead.
            group.entry = EntryPoint.NONE
    if None not in times_s:  # Some containers time packets, not frames: the nth frame shown has the nth time.
        for step, time_s in zip(shown, sorted(times_s), strict=True):  # type: ignore[type-var]
            step.stamp_s = time_s
    group.shown = shown
    return group


def read_groups(video: Video) -> Iterator[Group]:
    group: Group | None = None
    latest_s, reconfigured, by_dts = float("-inf"), False, video.format in ("avi", "mpeg")
    video.bitstream.finds_gaps = video.format not in ("mov", "matroska")  # These show losses in other ways.
    for number, packet in enumerate(iter(video.read, None)):
        kind = video.bitstream.classify(packet)
        stamp_s = video.stamp_s(packet.dts if packet.pts is None or by_dts else packet.pts)
        # Decoders are made with the first configuration, so after a second one only a running decoder will do.
        reconfigured = reconfigured or (video.format != "mpegts" and packet.has_sidedata("new_extradata"))
        is_latest = stamp_s is None or stamp_s > latest_s
        restarts = (
            stamp_s is not None and video.has_joins and stamp_s < latest_s - _RESTART_S - 16 * video.declared_interval_s
        )
        is_full = group and (len(group.steps) >= _MOST_PACKETS or group.nbytes >= _MOST_BYTES)
        if group is None or (kind.picture and (kind.key or restarts or (is_full and is_latest))):
            if group:
                group.suspect |= video.skipped_bytes
                yield _sort(group, video)
            entry = EntryPoint.NONE if reconfigured or video.interlaced else kind.entry
            group = Group([], video.bitstream.preamble(), entry, number, after_loss=video.skipped_bytes)
            latest_s, is_latest = float("-inf"), True
        group.steps.append(Step(packet, kind, stamp_s))
        group.nbytes += packet.size
        group.suspect |= packet.is_corrupt or kind.missing > 0 or (video.skipped_bytes and len(group.steps) > 1)
        video.skipped_bytes = False
        if is_latest and stamp_s is not None:
            latest_s = stamp_s
    if group:
        yield _sort(group, video)
