"""A file's packets, cut into GOPs and put in display order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from streampipe.decode.bitstream import EntryPoint, PacketInfo
from streampipe.decode.container import CodecTemplate, Demuxer

# A longer GOP is cut into pieces, so that memory does not grow with the keyframe gap.
_MOST_PACKETS = 1024
_MOST_BYTES = 64 << 20
HIDDEN = -1  # the index of a packet that shows no frame, as when an edit list hides it
_RESTART_S = 1.0  # A DTS that goes back further is another recording's.


@dataclass(slots=True, eq=False)
class GopPacket:
    """One packet, and the frame that it stands for."""

    packet: Any  # Its own pts is overwritten when it is decoded, to know its frame by.
    info: PacketInfo
    pts_s: float | None  # or its DTS, where it has no PTS
    is_ours: bool = True  # False in another process's share
    # The planner's prediction:
    index: int = HIDDEN
    time_s: float = 0.0
    wanted: bool = False


@dataclass(eq=False)
class Gop:
    packets: list[GopPacket]  # in decoding order
    template: CodecTemplate
    preamble: bytes  # the parameter sets that a decoder needs to begin here
    entry: EntryPoint
    nbytes: int = 0
    opens_file: bool = False
    jumped_to: tuple[int, float] | None = None  # its first frame's index and the timeline's offset, after a jump
    suspect: bool = False  # There are signs that packets were lost in it.
    after_loss: bool = False  # or just before it
    shown: list[GopPacket] = field(default_factory=list)  # the packets with a frame, in display order
    exact: bool = True  # False if the packets do not say which is shown when, so frames are matched by counting

    @property
    def leading(self) -> list[GopPacket]:
        return [coded for coded in self.packets if coded.info.leading]

    @property
    def can_decode_again(self) -> bool:
        """Whether a new decoder's frames can be told apart. Counting them takes a start at which none is missing."""
        return self.exact or self.entry is EntryPoint.CLEAN

    def labelled(self, coded: GopPacket) -> Any:
        """Its packet, whose frame will carry its index. Where frames are counted, only a clean keyframe's is sure."""
        is_sure = self.exact or coded.info.entry is EntryPoint.CLEAN or coded.index == HIDDEN
        coded.packet.pts, coded.packet.dts = coded.index if is_sure else None, None
        return coded.packet


def _times_by_dts(shown: list[GopPacket], video: Demuxer) -> list[float | None]:
    """MPEG-PS gives only some packets a PTS. Frames are shown at the packets' DTS, late by the reorder depth."""
    times_s = [video.pts_s(coded.packet.dts) for coded in shown]
    first_s, last_s = times_s[0], times_s[-1]
    if first_s is None or last_s is None or None in times_s:
        return [coded.pts_s for coded in shown]
    step_s, depth = (last_s - first_s) / (len(shown) - 1), video.reorder_depth
    return [*times_s, *(last_s + step_s * (later + 1) for later in range(depth))][depth:]


def _sort(gop: Gop, video: Demuxer) -> Gop:
    """Fill in ``shown`` and ``exact``."""
    video.check_unchanged()
    shown = [coded for coded in gop.packets if coded.info.picture and not coded.packet.is_discard]
    stamps: list[Any] = [coded.packet.pts for coded in shown] if video.has_pts else [None]
    if None in stamps:
        gop.exact = not (video.reorder_depth or video.bitstream.may_reorder)
    else:  # Raw streams copied into a container get timestamps that rise in decoding order, B-frames or not.
        gop.exact = not video.reorder_depth or (len(set(stamps)) == len(stamps) and stamps != sorted(stamps))
    if gop.exact and None not in stamps:
        shown.sort(key=lambda coded: coded.packet.pts)
    elif not gop.exact:
        times_s: list[Any] = [coded.pts_s for coded in shown]
        if None in stamps and any(stamp is not None for stamp in stamps):
            times_s = _times_by_dts(shown, video)
        shown.sort(key=lambda coded: not coded.info.leading)
        for coded in shown:
            coded.info = coded.info._replace(droppable=False)
        if None not in times_s:  # The nth frame that is shown has the nth time.
            for coded, time_s in zip(shown, sorted(times_s), strict=True):
                coded.pts_s = time_s
    gop.shown = shown
    return gop


def read_gops(video: Demuxer) -> Iterator[Gop]:
    """From where the demuxer stands to the file's end, through any recordings that are joined on."""
    yield from _read_stream(video)
    while video.go_to_joined():
        yield from _read_stream(video)


def _read_stream(video: Demuxer) -> Iterator[Gop]:
    gop: Gop | None = None
    latest_s, last_dts_s, reconfigured = float("-inf"), None, False
    video.bitstream.finds_gaps = video.format not in ("mov", "matroska")  # These show losses in other ways.
    for packet in iter(video.read, None):
        info = video.bitstream.classify(packet)
        pts_s = video.pts_s(packet.dts if packet.pts is None else packet.pts)
        # Decoders are made with the first configuration, so after a second one only a running decoder will do.
        reconfigured = reconfigured or (video.format != "mpegts" and packet.has_sidedata("new_extradata"))
        is_latest = pts_s is None or pts_s > latest_s
        dts_s = video.pts_s(packet.dts)
        restarts = video.has_joins and dts_s is not None and last_dts_s is not None and dts_s < last_dts_s - _RESTART_S
        last_dts_s = dts_s
        is_full = gop and (len(gop.packets) >= _MOST_PACKETS or gop.nbytes >= _MOST_BYTES)
        if gop is None or (info.picture and (info.key or restarts or (is_full and is_latest))):
            if gop:
                gop.suspect |= video.skipped_bytes
                yield _sort(gop, video)
            entry = EntryPoint.NONE if reconfigured or video.interlaced else info.entry
            gop = Gop([], video.template, video.bitstream.preamble(), entry, after_loss=video.skipped_bytes)
            latest_s, is_latest = float("-inf"), True
        gop.packets.append(GopPacket(packet, info, pts_s))
        gop.nbytes += packet.size
        gop.suspect |= packet.is_corrupt or info.missing > 0 or (video.skipped_bytes and len(gop.packets) > 1)
        video.skipped_bytes = False
        if is_latest and pts_s is not None:
            latest_s = pts_s
    if gop:
        yield _sort(gop, video)
