"""Data that goes missing on the way is always reported, and a file that is still whole never is."""

import io
import os
from types import SimpleNamespace

import pytest

import streampipe
from tests.sources.file.test_damage import OPTIONS, until_error
from tests.support import adds_up, ffmpeg, numbers, play
from tests.web import serving


@pytest.fixture
def playlist(clip, tmp_path):
    """Four segments of 30 frames."""
    hls = "-f", "hls", "-hls_time", 1, "-hls_playlist_type", "vod"
    ffmpeg("-i", clip(None, 120, options=OPTIONS), "-c", "copy", *hls, path := tmp_path / "a.m3u8")
    return path


@pytest.mark.parametrize("segment", range(4))
@pytest.mark.parametrize("on_web", [False, True])
def test_a_missing_hls_segment_is_counted(playlist, tmp_path, segment, on_web):
    with serving(tmp_path) as url:
        source = f"{url}/a.m3u8" if on_web else playlist
        assert numbers(play(source)[0]) == list(range(120))
        (tmp_path / f"a{segment}.ts").unlink()
        frames, message, sources = until_error(source)
    assert numbers(frames) == [number for number in range(120) if number // 30 != segment]
    assert "a.m3u8" in message and "1 of its 4 segments" in message
    assert [source["read"] for source in sources.values()] == [120]


def test_a_pause_in_a_playlist_is_no_loss(clip, tmp_path):
    path = clip(None, 90, options=OPTIONS, times_s=[number / 30 + 2 * (number >= 45) for number in range(90)])
    ffmpeg("-i", path, "-c", "copy", "-f", "hls", "-hls_time", 1, "-hls_playlist_type", "vod", tmp_path / "a.m3u8")
    assert numbers(play(tmp_path / "a.m3u8")[0]) == list(range(90))


@pytest.mark.parametrize("manner", ["half", "chunked"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_transfer_that_breaks_gives_what_came_and_then_says_so(clip, tmp_path, manner, name):
    clip(name, 250, options=OPTIONS | {"bf": "0"}, muxer={"movflags": "faststart"} if name == "a.mp4" else None)
    with serving(tmp_path) as url:
        frames, message, _ = until_error(f"{url}/{manner}/{name}")
    assert numbers(frames[:80]) == list(range(80)) and len(frames) < 250
    assert name.replace("a.ts", "***.ts") in message  # The name of an MPEG-TS stream is often its key.
    assert "IncompleteRead" not in message


def test_an_image_whose_transfer_breaks_is_named(tmp_path):
    ffmpeg("-f", "lavfi", "-i", "mandelbrot", "-frames:v", 1, tmp_path / "a.png")
    with serving(tmp_path) as url, pytest.raises(streampipe.SourceError, match=r"a\.png") as raised:
        play(f"{url}/half/a.png")
    assert "IncompleteRead" not in str(raised.value)


@pytest.mark.parametrize("order", ["ab", "aba"])
def test_a_join_in_a_pipe_is_reported_but_a_second_programme_is_not(short, tmp_path, order):
    def piped(*names):
        return SimpleNamespace(read=io.BytesIO(b"".join((tmp_path / f"{n}.ts").read_bytes() for n in names)).read)

    ffmpeg("-i", short, "-c", "copy", tmp_path / "a.ts")
    ffmpeg("-i", short, "-c", "copy", "-mpegts_start_pid", 300, tmp_path / "b.ts")
    ffmpeg("-i", short, "-map", 0, "-map", 0, "-c", "copy", tmp_path / "both.ts")
    frames, message, sources = until_error(piped(*order))
    assert numbers(frames) == list(range(60)) * order.count("a") and "is joined on" in message
    assert [source["dropped"] for source in sources.values()] == [{"corrupt": 60}]
    assert len(play(piped("both"))[0]) == 60 and len(play(piped("a", "a"))[0]) == 120


def read_while(path, change):
    """The numbers of the frames, and the error if any. The file is long enough that it is still being read."""
    seen, message = [], None
    with streampipe.Pipeline(path, size=32, workers=2) as pipe:
        try:
            for batch in pipe:
                if not seen:
                    change()
                seen += numbers(batch.frames)
        except streampipe.SourceError as error:
            message = str(error)
    adds_up(pipe.report())
    return seen, message


@pytest.fixture(scope="module")
def long_bytes(short, tmp_path_factory):
    ffmpeg("-stream_loop", 99, "-i", short, "-c", "copy", path := tmp_path_factory.mktemp("long") / "long.mp4")
    return path.read_bytes()


@pytest.mark.parametrize("change", ["renamed", "replaced", "deleted"])
def test_a_file_that_stays_whole_is_read_whole(long_bytes, clip, tmp_path, change):
    (path := tmp_path / "a.mp4").write_bytes(long_bytes)
    changes = {
        "renamed": lambda: path.rename(tmp_path / "b.mp4"),
        "replaced": lambda: os.replace(clip(), path),
        "deleted": path.unlink,
    }
    assert read_while(path, changes[change]) == (list(range(60)) * 100, None)


def test_a_file_that_is_overwritten_gives_none_of_the_new_frames(long_bytes, clip, tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(long_bytes)
    other = clip(None, 200).read_bytes() * 20
    seen, message = read_while(path, lambda: path.write_bytes(other))
    assert seen == (list(range(60)) * 100)[: len(seen)] and len(seen) < 6000
    assert f"{path}: was changed while it was read" in message
