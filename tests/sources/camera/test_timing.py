"""Rules of pace and delay, on the fake clock."""

import errno
import types
from datetime import UTC, datetime

import av
import pytest

import streampipe
from streampipe.decode.container import Demuxer, Origin, open_container
from streampipe.sources.camera.decoding import decoder_threads
from streampipe.sources.camera.rtsp.sdp import Track
from streampipe.sources.camera.rtsp.stream import RtpReceiver
from streampipe.sources.pipes import looks_live
from tests.cameras.rtsp import RtspCamera, paced
from tests.cameras.streams import coded, rtp_packets
from tests.cameras.watching import watch
from tests.support import FakeClock
from tools.clips import numbered


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("slices", [1, 3])
def test_a_frame_leaves_with_its_last_packet(codec, slices):
    receiver, packets = RtpReceiver(Track(96, True, codec=codec), FakeClock()), rtp_packets(coded(codec, slices=slices))
    counts = [len(receiver.take([(False, bytes(packet))])) for packet in packets]
    later = [(count, packet.marker) for count, packet in zip(counts, packets, strict=True) if packet.frame > 1]
    assert all(count == is_marked for count, is_marked in later)


class Arriving:
    """A stream whose packet ``n`` arrives at ``arrival_s(n)``."""

    origin, size, format, feed = Origin(""), 0, "mpegts", None
    container = types.SimpleNamespace(duration=None)

    def __init__(self, fps, arrival_s, count=3000):
        self.clock, self._fps, self._arrival_s, self._numbers = FakeClock(), fps, arrival_s, iter(range(count))

    def read(self):
        if (number := next(self._numbers, None)) is not None:
            self.clock.time_s = max(self.clock.time_s, 100 + self._arrival_s(number))
            return types.SimpleNamespace(size=1000, dts=number)

    def pts_s(self, stamp):
        return stamp / self._fps

    def unread(self, packets):
        pass


@pytest.mark.parametrize("fps", [0.2, 1, 3, 30, 120])
@pytest.mark.parametrize("habit", ["steady", "a backlog first", "jitter", "in fives"])
def test_a_stream_that_keeps_real_time_is_a_camera(fps, habit):
    arrival_s = {
        "steady": lambda n: n / fps,
        "a backlog first": lambda n: (n - 50) / fps,
        "jitter": lambda n: n / fps + n * 7 % 5 / 100,
        "in fives": lambda n: n // 5 * 5 / fps,
    }[habit]
    video = Arriving(fps, arrival_s)
    assert looks_live(video, video.clock)


@pytest.mark.parametrize("fps", [1, 30])
@pytest.mark.parametrize("speed", [0.3, 0.75, 1.25, 4, 1e6])
def test_a_stream_at_another_speed_is_a_file(fps, speed):
    video = Arriving(fps, lambda n: n / fps / speed)
    assert not looks_live(video, video.clock)


def test_frame_threads_follow_the_pixels_that_come_each_second():
    cases = [(1080, 30), (1080, 120), (2160, 30), (2160, 2)]
    assert [decoder_threads(height * height * 16 // 9, 1 / fps, 8) for height, fps in cases] == [1, 4, 4, 1]


def test_age_includes_the_delay_of_frame_threads(monkeypatch):
    """On four threads a frame comes out three frames late, so no frame can be younger than that."""
    monkeypatch.setattr("streampipe.sources.camera.decoding._ONE_CORE_PIXELS_A_SECOND", 144 * 192 * 5)
    stream = coded(rate=20)
    with RtspCamera(stream, paced(rtp_packets(stream, 20), 20)) as camera:
        seen = watch(camera.url(), frames=12, workers=4)
    assert sorted(frame.age_ms for frame in seen.frames)[6] > 2.5 * 50


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_the_first_frame_already_has_the_streams_own_rate(codec):
    stream = coded(codec, rate=4)
    with RtspCamera(stream, rtp_packets(stream, 4, [0])) as camera:
        assert watch(camera.url(), frames=1).source["fps"] == 4


def test_a_device_that_has_no_frame_ready_is_asked_again(short):
    """AVFoundation answers EAGAIN between frames."""
    video, pauses = Demuxer(container := open_container(str(short)), Origin("camera 0")), []
    packets = container.demux(video.stream)

    def demux(_stream):
        if (packet := next(packets, None)) is not None:
            yield packet
            raise av.error.BlockingIOError(errno.EAGAIN, "not yet")

    video.container, video.pause = types.SimpleNamespace(demux=demux), pauses.append
    assert len(list(iter(video.read, None))) == 60
    assert video.read_error is None and len(pauses) >= 60
    container.close()


def test_pushed_frames_are_stamped_when_they_are_pushed():
    source, before = streampipe.PushSource(), datetime.now(UTC)
    with streampipe.Pipeline(source, size=16) as pipe:
        source.push(numbered(0))
        assert before <= next(pipe).frames[0].timestamp <= datetime.now(UTC)
