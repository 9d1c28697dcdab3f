"""HTTP cameras as cheap firmware makes them, and HLS."""

import itertools

import cv2
import pytest

import streampipe
from tests.cameras.server import Guard
from tests.cameras.streams import coded
from tests.cameras.watching import watch
from tests.cameras.web import WebCamera, answer, chunked
from tests.support import ffmpeg, numbers, play
from tests.web import serving
from tools.clips import numbered

MULTIPART = b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
FRAMINGS = {
    "by the book": lambda jpeg: b"--frame\r\n" + PART % len(jpeg) + jpeg + b"\r\n",
    "the boundary after": lambda jpeg: PART % len(jpeg) + jpeg + b"\r\n--frame\r\n",
    "another boundary": lambda jpeg: b"myboundary\r\n" + PART % len(jpeg) + jpeg,
    "no length": lambda jpeg: b"--frame\nContent-type: image/jpeg\n\n" + jpeg + b"\n",
    "a short length": lambda jpeg: b"--frame\r\n" + PART % 100 + jpeg + b"\r\n",
    "a long length": lambda jpeg: b"--frame\r\n" + PART % 99999 + jpeg + bytes(9),
    "no framing": lambda jpeg: jpeg,
    "no end marker": lambda jpeg: b"--frame\r\n" + PART % len(jpeg) + jpeg[:-2] + b"\r\n",
}


def picture(number, suffix=".jpg"):
    return cv2.imencode(suffix, numbered(number)[..., ::-1])[1].tobytes()


def once(steps):
    scripts = [steps]
    return lambda _path: scripts.pop() if scripts else []


@pytest.mark.parametrize("framing", FRAMINGS)
def test_mjpeg_with_any_framing(framing):
    with WebCamera(once([MULTIPART, *(FRAMINGS[framing](picture(number)) for number in range(20))])) as camera:
        seen = watch(camera.url())
    assert (seen.numbers, seen.source["dropped"], seen.source["mode"]) == (list(range(20)), {}, "live")


def test_mjpeg_that_is_not_called_multipart():
    parts = [FRAMINGS["by the book"](picture(number)) for number in range(5)]
    with WebCamera(once([b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\n\r\n", *parts])) as camera:
        assert watch(camera.url()).numbers == list(range(5))


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9, 0.99])
def test_a_jpeg_that_is_cut_short_is_counted_and_not_shown(kept):
    jpegs = [picture(number) for number in range(9)]
    for number in 3, 8:
        jpegs[number] = jpegs[number][: int(len(jpegs[number]) * kept)]
    with WebCamera(once([MULTIPART, *map(FRAMINGS["by the book"], jpegs)])) as camera:
        seen = watch(camera.url())
    assert {0, 1, 2, 5, 6, 7} <= set(seen.numbers) <= {0, 1, 2, 4, 5, 6, 7}
    assert seen.source["dropped"] == {"corrupt": 2}


@pytest.mark.parametrize(("suffix", "scheme"), [(".jpg", "Basic"), (".jpg", "SHA-256"), (".png", "MD5")])
def test_a_snapshot_address_is_a_camera_if_it_is_live(suffix, scheme):
    count = itertools.count()
    with WebCamera(lambda _: answer(picture(next(count), suffix)), Guard(scheme, "p@ss")) as camera:
        seen = watch(camera.url("/now" + suffix, "admin:p@ss@"), frames=8, live=True, fps=50)
    assert (seen.numbers[:8], seen.kinds) == (list(range(8)), ["connected"])
    assert len(camera.requests) <= next(count) + 2  # It logs in once.


def test_a_snapshot_address_is_otherwise_one_image():
    with WebCamera(lambda _: answer(picture(7), "image/jpeg")) as camera:
        assert numbers(play(camera.url("/snapshot.cgi"))[0]) == [7]


def in_real_time(stream, rate):
    return [step for frame in stream.frames for step in (frame.ts_bytes, 1 / rate)]


def test_slow_mpeg_ts_is_a_camera():
    stream = coded(frames=12, gop=3, rate=3)
    with WebCamera(once([b"HTTP/1.0 200 OK\r\n\r\n", *in_real_time(stream, 3)])) as camera:
        seen = watch(camera.url("/cam.ts"))
    assert (seen.true_numbers(stream), seen.kinds) == (list(range(11)), ["connected", "lost"])


def test_a_recording_that_is_sent_in_real_time_ends():
    stream = coded(frames=45)
    with WebCamera(lambda _: chunked(in_real_time(stream, 30))) as camera:
        seen = watch(camera.url())
    assert (seen.true_numbers(stream), seen.kinds) == (list(range(45)), ["connected"])


def test_a_relay_that_finishes_its_answer_is_still_a_camera():
    streams = [coded(frames=45, slices=3), coded(frames=45)]
    with WebCamera(lambda _: chunked(in_real_time(streams.pop() if len(streams) > 1 else streams[0], 30))) as camera:
        seen = watch(camera.url())
    assert seen.kinds[:2] == ["connected", "lost"]


class Hls(WebCamera):
    """Twelve segments of five frames. The playlist grows by one whenever its last but two has been fetched."""

    def __init__(self, trouble=lambda path: None, **settings):
        self.stream, self._listed, self._trouble = coded(gop=5), 3, trouble
        super().__init__(self._answer, **settings)

    def _answer(self, path):
        if (steps := self._trouble(path)) is not None:
            return steps
        if path.endswith(".ts"):
            number = int(path[1:-3])
            self._listed = min(max(self._listed, number + 3), 12)
            return answer(b"".join(frame.ts_bytes for frame in self.stream.frames[5 * number : 5 * number + 5]))
        first = max(self._listed - 5, 0)
        text = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{first}\n"
        text += "".join(f"#EXTINF:0.167,\n{number}.ts\n" for number in range(first, self._listed))
        return answer((text + "#EXT-X-ENDLIST\n" * (self._listed == 12)).encode())


def test_live_hls_ends_when_its_playlist_says_so():
    with Hls() as camera:
        seen = watch(camera.url("/live.m3u8"))
    assert (seen.true_numbers(camera.stream), seen.kinds, seen.source["mode"]) == (
        list(range(60)),
        ["connected"],
        "live",
    )


@pytest.mark.parametrize("outage", [answer(b"", status="404 No"), answer(b"", status="503 No"), answer(b"<html>"), []])
def test_live_hls_goes_on_after_an_outage_and_repeats_nothing(outage):
    requests = itertools.count()
    with Hls(lambda _: outage if 10 <= next(requests) < 13 else None) as camera:
        seen = watch(camera.url("/live.m3u8"), endings=99)
    assert seen.true_numbers(camera.stream) == list(range(60))
    assert (seen.kinds[:2], seen.kinds[-1]) == (["connected", "lost"], "connected")


def test_live_hls_goes_on_past_a_missing_segment():
    with Hls(lambda path: answer(b"", status="404 No") if path == "/4.ts" else None) as camera:
        seen = watch(camera.url("/live.m3u8"), endings=99)
    assert seen.true_numbers(camera.stream) == [*range(20), *range(25, 60)]


@pytest.mark.parametrize(
    "manner",
    [
        "-hls_segment_type fmp4",
        "-hls_flags single_file",
        "-hls_segment_type fmp4 -hls_flags single_file",
        "-hls_key_info_file KEY",
        "-master_pl_name all.m3u8",
    ],
)
def test_every_manner_of_hls(short, tmp_path, manner):
    (tmp_path / "k").write_bytes(bytes(range(16)))
    (key := tmp_path / "key.txt").write_text(f"k\n{tmp_path / 'k'}\n")
    settings = [key if word == "KEY" else word for word in manner.split()]
    ffmpeg("-i", short, "-c", "copy", "-hls_time", 0.3, "-hls_playlist_type", "vod", *settings, tmp_path / "a.m3u8")
    with serving(tmp_path) as url:
        assert numbers(play(f"{url}/{'all' if 'all' in manner else 'a'}.m3u8")[0]) == list(range(60))


@pytest.mark.parametrize(
    "steps",
    [answer(b"#EXTM3U\n#EXTINF:1,\nPLACE\n#EXT-X-ENDLIST\n"), [b"HTTP/1.1 302 Go\r\nLocation: PLACE\r\n\r\n"]],
    ids=["a playlist", "a redirect"],
)
def test_a_server_cannot_have_a_local_file_read(clip, steps):
    head, _, body = steps[0].partition(b"\r\n\r\n")
    place = clip("a.ts").as_uri().encode()
    reply = answer(body.replace(b"PLACE", place)) if body else [head.replace(b"PLACE", place) + b"\r\n\r\n"]
    with WebCamera(lambda _: reply) as camera, pytest.raises(streampipe.SourceError):
        play(camera.url("/a.m3u8"), connect_timeout=0.5)
