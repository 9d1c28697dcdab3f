"""Which of a container's video streams is read."""

from typing import Any

import av.stream

from streampipe.errors import SourceError

_PICTURE_CODECS = ("mjpeg", "png", "bmp", "webp")


def _pixels(stream: Any) -> int:
    return stream.codec_context.height * stream.codec_context.width if stream.codec_context else 0


def _is_picture_codec(stream: Any) -> bool:
    return stream.codec_context is not None and stream.codec_context.name in _PICTURE_CODECS


def _is_thumbnail_of(stream: Any, other: Any) -> bool:
    """Matroska and MPEG-TS give no frame counts, so there the codec is the sign."""
    if stream.frames and other.frames:
        is_smaller = _pixels(stream) < _pixels(other)
        return stream.frames == 1 < other.frames or (is_smaller and 10 * stream.frames <= other.frames)
    return _is_picture_codec(stream) and not _is_picture_codec(other)


def _quality(stream: Any) -> tuple[int, int]:
    return _pixels(stream), int(stream.metadata.get("variant_bitrate", 0))


def choose_stream(container: Any, label: str, number: int | None) -> Any:
    """The one that a player would show, unless ``number`` picks one of the video streams, from 0."""
    marks, every = av.stream.Disposition, list(container.streams.video)
    if number is not None and every:
        if number >= len(every):
            raise SourceError(f"{label}: has no video_stream {number}; they go from 0 to {len(every) - 1}")
        return every[number]
    streams = [stream for stream in every if not stream.disposition & marks.attached_pic]
    if not streams:
        raise SourceError(f"{label}: has no video stream" + (", only audio" if container.streams.audio else ""))
    if container.format.name in ("hls", "dash"):
        return max(streams, key=_quality)

    def rank(stream: Any) -> tuple[bool, ...]:
        is_thumbnail = any(_is_thumbnail_of(stream, other) for other in streams)
        return stream.codec_context is None, is_thumbnail, not stream.disposition & marks.default

    return min(streams, key=rank)
