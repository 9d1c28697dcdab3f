"""Setting a session up with cameras of every habit."""

import contextlib
import json
import socket
import threading
import time
from datetime import UTC, datetime

import pytest

import streampipe
from streampipe.decode.network import Network
from streampipe.runtime.clock import Clock
from streampipe.sources.camera.rtsp.stream import RtspStream
from tests.cameras.rtsp import HANG_UP, Rtcp, RtspCamera, describe, interleaved, paced
from tests.cameras.server import Guard
from tests.cameras.streams import FIRST_TIMESTAMP, coded, rtp_packets, sender_report
from tests.cameras.watching import watch
from tests.support import command, our_threads, play
from tools.cameras import wait_until

ALL = list(range(60))


@pytest.fixture
def stream():
    return coded()


def read(camera, stream, url=None, reader="streampipe", **options):
    with camera:
        seen = watch(url or camera.url(), **options)
    assert seen.source["reader"] == reader
    return seen.true_numbers(stream)


@pytest.mark.parametrize(("scheme", "qop"), [("Basic", 0), ("MD5", 0), ("MD5", 1), ("SHA-256", 0), ("SHA-256", 1)])
def test_logging_in(stream, scheme, qop):
    camera = RtspCamera(stream, guard=Guard(scheme, "p@ss/#wö", qop))
    assert read(camera, stream, camera.url("admin:p@ss/#wö@")) == ALL
    assert not any("p@ss" in uri or "admin" in uri for _, uri, _ in camera.requests)


def test_a_camera_that_offers_sha_256_and_accepts_only_md5(stream):
    class Boastful(Guard):
        def challenge(self):
            return Guard("SHA-256", "").challenge() + super().challenge()

    camera = RtspCamera(stream, guard=Boastful("MD5", "secret"))
    assert read(camera, stream, camera.url("admin:secret@")) == ALL


def test_a_wrong_password_is_tried_once(stream):
    with (
        RtspCamera(stream, guard=Guard("MD5", "secret")) as camera,
        pytest.raises(streampipe.SourceError, match="wrong password"),
    ):
        play(camera.url("admin:other@"), connect_timeout=1)
    assert sum("authorization" in headers for _, _, headers in camera.requests) == 1


@pytest.mark.parametrize(
    ("path", "base", "control", "expected"),
    [
        ("/cam", None, "track1", "/cam/track1"),
        ("/cam", "rtsp://HOST/other/", "track1", "/other/track1"),
        ("/cam", "/other", "track1", "/other/track1"),
        ("/cam?channel=1", None, "trackID=0", "/cam?channel=1/trackID=0"),
        ("/cam", None, "?track=1", "/cam?track=1"),
        ("/cam", None, "*", "/cam"),
        ("/cam", None, "rtsp://HOST/absolute", "/absolute"),
        ("/my cam", None, "a b", "/my%20cam/a%20b"),
    ],
)
def test_control_urls(stream, path, base, control, expected):
    def answer(method, *_):
        return (
            f"200 OK\r\nContent-Base: {base.replace('HOST', camera.address)}\r\n"
            if base and method == "DESCRIBE"
            else None
        )

    camera = RtspCamera(stream, answer=answer)
    camera.sdp = describe(stream, control.replace("HOST", camera.address))
    assert read(camera, stream, camera.url(path=path)) == ALL
    assert next(uri for method, uri, _ in camera.requests if method == "SETUP") == camera.url(path=expected)


def test_a_sloppy_camera(stream):
    """Bare line feeds, lower case, no OPTIONS, other channels, stray bytes, and a request of its own."""
    answers = {"OPTIONS": "501 What\r\n", "SETUP": "200 OK\r\nsession:5\r\nTransport: RTP/AVP/TCP;interleaved=4-5\r\n"}
    script = [interleaved(packet, 4) + b"\0$" * (packet.sequence % 7 == 0) for packet in rtp_packets(stream)]
    script.insert(99, b"SET_PARAMETER * RTSP/1.0\r\nCSeq: 1\r\nContent-Length: 2\r\n\r\n$$")
    sdp = describe(stream).replace("\r\n", " \n").replace("H264", "h264").replace("=,", ",") + "\0"
    camera = RtspCamera(stream, [*script, 0.2, HANG_UP], sdp=sdp, answer=lambda method, *_: answers.get(method))
    assert read(camera, stream) == ALL


def test_a_redirect_is_followed(stream):
    camera = RtspCamera(stream, guard=Guard("MD5", "secret"))
    with RtspCamera(stream, answer=lambda *_: f"302 Moved\r\nLocation: {camera.url()}\r\n") as first:
        assert read(camera, stream, first.url("admin:secret@")) == ALL


def test_a_redirect_to_another_host_is_not_given_the_password(stream):
    with RtspCamera(stream, guard=Guard("Basic", "secret")) as other:
        elsewhere = other.url().replace("127.0.0.1", "localhost")
        with RtspCamera(stream, answer=lambda *_: f"302 Moved\r\nLocation: {elsewhere}\r\n") as first:
            assert "wrong password" in watch(first.url("admin:secret@")).events[0].message
    assert not any("authorization" in headers for _, _, headers in other.requests)


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_a_session_is_kept_alive_through_a_new_nonce_and_a_refused_method(stream, transport):
    guard = Guard("MD5", "secret")

    def answer(method, uri, headers):
        guard.nonce = "n2" if method == "GET_PARAMETER" else guard.nonce
        return "405 No\r\n" if method == "GET_PARAMETER" and guard.admits(method, uri, headers) else None

    camera = RtspCamera(stream, [*paced(rtp_packets(stream), 40), HANG_UP], guard=guard, answer=answer, timeout_s=1)
    assert read(camera, stream, camera.url("admin:secret@"), transport=transport) == ALL
    assert camera.methods()[5:9] == ["GET_PARAMETER", "GET_PARAMETER", "OPTIONS", "OPTIONS"]


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_frames_that_wait_unread_when_the_camera_hangs_up_are_kept(stream, transport):
    all_sent = threading.Event()

    def script():
        yield from (packet for packet in rtp_packets(stream) if packet.frame < 5)
        all_sent.set()
        yield HANG_UP

    with RtspCamera(stream, script()) as camera:
        settings = streampipe.Source(camera.url(), transport=transport)
        reader = RtspStream("cam", settings, Network(timeout_s=10), Clock())
        assert all_sent.wait(10)
    with contextlib.closing(reader):
        assert [arrival.packet.is_corrupt for arrival in reader.arrivals()] == [False] * 5
    assert reader.read_error


@pytest.mark.parametrize("transport", ["tcp", "udp"])
def test_closing_says_goodbye_and_leaves_no_thread_behind_a_silent_camera(stream, transport):
    with RtspCamera(stream, rtp_packets(stream)) as camera:
        watch(camera.url(), frames=60, transport=transport)
        assert not our_threads()
        wait_until(lambda: camera.methods()[-1] == "TEARDOWN", "TEARDOWN")


def test_a_removed_camera_is_hung_up_on(stream):
    with RtspCamera(stream, rtp_packets(stream)) as camera, streampipe.Pipeline({"cam": camera.url()}, size=16) as pipe:
        next(pipe)
        pipe.remove("cam")
        assert wait_until(lambda: camera.methods()[-1] == "TEARDOWN", "TEARDOWN", 3)


def test_datagrams_from_another_address_are_ignored(stream):
    def answer(method, _uri, headers):
        if method == "SETUP":
            ports.append(int(headers["transport"].split("=")[1].split("-")[0]))
        if method == "PLAY":
            for packet in rtp_packets(coded(size=(64, 64)))[:50]:
                stranger.sendto(bytes(packet), ("127.0.0.1", ports[0]))

    ports = []
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        try:
            stranger.bind(("127.0.0.2", 0))
        except OSError:
            pytest.skip("needs a second loopback address")
        assert read(RtspCamera(stream, answer=answer), stream, transport="udp") == ALL


@pytest.mark.parametrize("why", ["the option", "a failed SETUP", "another profile"])
def test_ffmpeg_takes_over_and_the_report_says_so(stream, why):
    def answer(method, _uri, headers):
        return (
            "500 No\r\n" if (why, method, headers["user-agent"]) == ("a failed SETUP", "SETUP", "streampipe") else None
        )

    sdp = describe(stream) + "a=fmtp:96 sprop-max-don-diff=2\r\n" * (why == "another profile")
    camera = RtspCamera(stream, [*paced(rtp_packets(stream), 200), 0.2, HANG_UP], answer=answer, sdp=sdp)
    options = {"rtsp_client": "ffmpeg"} if why == "the option" else {}
    assert read(camera, stream, reader="ffmpeg", **options)[:58] == ALL[:58]


@pytest.mark.parametrize(
    ("frames", "cause"),
    [([], "answered, but sent no video"), (range(1, 10), "no keyframe")],
    ids=["silent", "no keyframe"],
)
def test_a_camera_that_gives_no_picture_is_reported_like_a_dead_one(stream, frames, cause):
    with (
        RtspCamera(stream, rtp_packets(stream, frames=frames)) as camera,
        pytest.raises(streampipe.SourceError, match=cause),
    ):
        play(camera.url(), duration=1)


def test_video_that_cannot_be_decoded_is_named_as_the_cause(stream):
    noise = [frame._replace(units=[b"\x65\x88" + bytes(range(3, 200))]) for frame in stream.frames]
    script = rtp_packets(stream._replace(frames=noise))
    with RtspCamera(stream, script, script) as camera:
        seen = watch(camera.url())
    assert (seen.kinds, seen.frames) == (["unreachable"], [])
    assert "cannot be decoded" in seen.events[0].message


@pytest.mark.parametrize(("clock_error_s", "expected_s"), [(-0.6, -0.6), (3600, 0), (-1e9, 0)])
def test_timestamps_follow_the_cameras_clock_only_if_it_agrees_with_ours(stream, tmp_path, clock_error_s, expected_s):
    def script():
        began.append(time.time())
        yield Rtcp(sender_report(began[0] + clock_error_s, FIRST_TIMESTAMP))
        yield from paced(rtp_packets(stream, 100), 100)

    began, output = [], tmp_path / "a.jsonl"
    with RtspCamera(stream, script()) as camera, streampipe.Pipeline(camera.url(), size=16, output=output) as pipe:
        pipe.save(batch := next(pipe))
    frame = batch.frames[0]
    assert frame.timestamp.tzinfo is UTC
    captured_s = began[0] + expected_s + frame.index / 100
    assert frame.timestamp.timestamp() == pytest.approx(captured_s, abs=0.001 if expected_s else 0.4)
    assert datetime.fromisoformat(json.loads(output.read_text())["timestamp"]) == frame.timestamp


def test_a_files_frames_have_no_timestamp(short):
    assert {frame.timestamp for frame in play(short)[0]} == {None}


def test_probe_reads_a_camera_as_a_run_does():
    stream = coded("hevc", rate=4)
    with RtspCamera(stream, [*rtp_packets(stream, 4), HANG_UP], guard=Guard("SHA-256", "secret")) as camera:
        facts = json.loads(command("probe", camera.url("admin:secret@"), "--json").stdout)
    expected = {"codec": "hevc", "height": 144, "width": 192, "fps": 4, "reader": "streampipe", "live": True}
    assert facts.items() >= (expected | {"keyframe_gap": {"frames": 10, "seconds": 2.5}}).items()
