"""The video tracks in a session description (RFC 8866), with the fields of RFCs 6184 and 7798."""

import base64
import contextlib
import re
from dataclasses import dataclass, field

from streampipe.options import urls
from streampipe.sources.camera.rtsp.messages import number

START_CODE = b"\x00\x00\x00\x01"
_CODECS = {"H264": "h264", "H265": "hevc", "HEVC": "hevc"}
_SETS = ("sprop-parameter-sets", "sprop-vps", "sprop-sps", "sprop-pps")


@dataclass
class Track:
    payload_type: int
    is_plain_rtp: bool
    control: str = ""
    codec: str | None = None  # None if it is neither H.264 nor HEVC
    clock_rate: int = 90000
    fields: dict[str, str] = field(default_factory=dict)  # of its fmtp line

    @property
    def is_supported(self) -> bool:
        """Not in the modes that send units out of order, which cameras do not use."""
        is_reordered = self.fields.get("packetization-mode") == "2" or number(self.fields.get("sprop-max-don-diff", ""))
        return self.codec is not None and self.is_plain_rtp and not is_reordered

    @property
    def parameter_sets(self) -> bytes:
        """With start codes. Some cameras put those in already, or leave out the padding."""
        units = []
        for text in ",".join(self.fields.get(name, "") for name in _SETS).split(","):
            with contextlib.suppress(ValueError):
                units += [unit.rstrip(b"\x00") for unit in base64.b64decode(text + "==").split(START_CODE[1:])]
        return b"".join(START_CODE + unit for unit in units if len(unit) > 2)


def video_tracks(description: bytes) -> tuple[list[Track], str]:
    """And the whole session's control URL."""
    tracks, track, control, has_media = [], None, "", False
    for line in (line.decode("latin-1").strip(" \t\x00") for line in description.splitlines()):
        name, _, value = line.partition(":")
        if line.startswith("m="):
            kind, _, protocol, first_type, *_ = [*line[2:].split(), "", "", "", ""]
            track, has_media = Track(number(first_type), "SAVP" not in protocol) if kind == "video" else None, True
            tracks += [track] if track else []
        elif name == "a=control" and not has_media:
            control = value.strip()
        elif track and name == "a=control":
            track.control = value.strip()
        elif track and name == "a=rtpmap" and (found := re.match(r"\s*([0-9]{1,3})\s+([\w-]+)/?(.*)", value)):
            if int(found[1]) == track.payload_type:
                track.codec, track.clock_rate = _CODECS.get(found[2].upper()), number(found[3]) or 90000
        elif track and name == "a=fmtp" and number(value) == track.payload_type:
            pairs = (pair.partition("=") for pair in value.strip().partition(" ")[2].split(";"))
            track.fields = {key.strip().lower(): text.strip() for key, _, text in pairs}
    return tracks, control


def control_url(base: str, control: str) -> str:
    """Servers expect a relative one to be appended, even after a query, rather than resolved as the RFC says."""
    if urls.scheme_of(control):
        return control
    if control in ("", "*"):
        return base
    return base + control if base.endswith("/") or control[0] in "/?" else f"{base}/{control}"
