"""A file's packets, cut into GOPs and put in display order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from streampipe.decode.bitstream import EntryPoint, PacketInfo
from streampipe.decode.container import Demuxer

# A longer GOP is cut into pieces, so that memory does not grow with the keyframe gap.
_MOST_PACKETS = 1024
_MOST_BYTES = 64 << 20
_RESTART_S = 1.0  # Reordering never takes a timestamp back further.


@dataclass(slots=True, eq=False)
class GopPacket:
    """One packet, and the frame that it stands for."""

    packet: Any
    info: PacketInfo
    pts_s: float | None
    order: int = -1  # in display order; -1 if it shows no frame
    index: int = -1
    time_s: float = 0.0
    wanted: bool = False


@dataclass(eq=False)
class Gop:
    packets: list[GopPacket]
    preamble: bytes
    entry: EntryPoint
    packets_before: int
    nbytes: int = 0
    suspect: bool = False  # There are signs that packets were lost in it.
    after_loss: bool = False  # or just before it
    shown: list[GopPacket] = field(default_factory=list)  # the packets with a frame, in display order
    exact: bool = True  # False if the packets do not say which is shown when, so frames are matched by counting

    @property
    def leading(self) -> list[GopPacket]:
        return [coded for coded in self.packets if coded.info.leading]


def _sort(gop: Gop, video: Demuxer) -> Gop:
    """Fill in ``shown`` and ``exact``, and mark the leading frames."""
    key = gop.packets[0]
    shown = [coded for coded in gop.packets if coded.info.picture and not coded.packet.is_discard]
    stamps = [coded.packet.pts if coded.pts_s is not None else None for coded in shown]
    times_s = [coded.pts_s for coded in shown]
    stamped = None not in stamps and len(set(stamps)) == len(stamps)
    # Raw streams copied into a container get timestamps that rise in decoding order, B-frames or not.
    gop.exact = not video.reorder_depth or (stamped and stamps != sorted(stamps))  # type: ignore[type-var]
    if stamped and gop.exact:
        shown.sort(key=lambda coded: coded.packet.pts)
        if key.info.key and gop.entry is not EntryPoint.CLEAN and key.packet.pts is not None and video.codec != "hevc":
            for coded in shown:
                coded.info = coded.info._replace(leading=coded.packet.pts < key.packet.pts)
    elif not gop.exact:
        shown.sort(key=lambda coded: not coded.info.leading)
        for coded in shown:
            coded.info = coded.info._replace(droppable=False)
        if gop.entry is EntryPoint.OPEN and video.codec != "hevc":  # Only HEVC's headers say which frames lead.
            gop.entry = EntryPoint.NONE
    if None not in times_s:  # Some containers time packets, not frames: the nth frame shown has the nth time.
        for coded, time_s in zip(shown, sorted(times_s), strict=True):  # type: ignore[type-var]
            coded.pts_s = time_s
    gop.shown = shown
    return gop


def read_gops(video: Demuxer) -> Iterator[Gop]:
    gop: Gop | None = None
    latest_s, reconfigured, by_dts = float("-inf"), False, video.format in ("avi", "mpeg")
    video.bitstream.finds_gaps = video.format not in ("mov", "matroska")  # These show losses in other ways.
    for number, packet in enumerate(iter(video.read, None)):
        info = video.bitstream.classify(packet)
        pts_s = video.pts_s(packet.dts if packet.pts is None or by_dts else packet.pts)
        # Decoders are made with the first configuration, so after a second one only a running decoder will do.
        reconfigured = reconfigured or (video.format != "mpegts" and packet.has_sidedata("new_extradata"))
        is_latest = pts_s is None or pts_s > latest_s
        restarts = (
            pts_s is not None and video.has_joins and pts_s < latest_s - _RESTART_S - 16 * video.declared_interval_s
        )
        is_full = gop and (len(gop.packets) >= _MOST_PACKETS or gop.nbytes >= _MOST_BYTES)
        if gop is None or (info.picture and (info.key or restarts or (is_full and is_latest))):
            if gop:
                gop.suspect |= video.skipped_bytes
                yield _sort(gop, video)
            entry = EntryPoint.NONE if reconfigured or video.interlaced else info.entry
            gop = Gop([], video.bitstream.preamble(), entry, number, after_loss=video.skipped_bytes)
            latest_s, is_latest = float("-inf"), True
        gop.packets.append(GopPacket(packet, info, pts_s))
        gop.nbytes += packet.size
        gop.suspect |= packet.is_corrupt or info.missing > 0 or (video.skipped_bytes and len(gop.packets) > 1)
        video.skipped_bytes = False
        if is_latest and pts_s is not None:
            latest_s = pts_s
    if gop:
        yield _sort(gop, video)
