"""Which of a file's video streams is read."""

import pytest

import streampipe
from tests.support import command, ffmpeg, play

LARGE, SMALL = (96, 128), (48, 64)


def sizes(source, **options):
    frames, _ = play(source, **options)
    return len(frames), {frame.image().shape[:2] for frame in frames}


def together(path, first, second, *flags):
    ffmpeg("-i", first, "-i", second, "-map", 0, "-map", 1, "-c", "copy", *flags, path)
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_thumbnail_is_passed_over(clip, short, tmp_path, name):
    thumbnail = clip("thumbnail.mov", 1, SMALL, codec="mjpeg", pix_fmt="yuvj420p")
    assert sizes(together(tmp_path / name, thumbnail, short)) == (60, {LARGE})


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize(("marks", "size"), [(("0", "default"), LARGE), (("default", "default"), SMALL)])
def test_the_first_default_track_is_read(clip, short, tmp_path, name, marks, size):
    flags = "-disposition:0", marks[0], "-disposition:1", marks[1]
    assert sizes(together(tmp_path / name, clip(None, 60, SMALL), short, *flags)) == (60, {size})


def test_a_playlists_best_variant_is_read(clip, short, tmp_path):
    hls = "-f", "hls", "-hls_playlist_type", "vod", "-var_stream_map", "v:0 v:1", "-master_pl_name", "all.m3u8"
    together(tmp_path / "v%v.m3u8", clip(None, 60, SMALL), short, *hls)
    assert sizes(tmp_path / "all.m3u8") == (60, {LARGE})
    assert sizes(tmp_path / "all.m3u8", video_stream=0) == (60, {SMALL})


def test_another_stream_can_be_chosen(clip, short, tmp_path):
    path = together(tmp_path / "a.mp4", short, clip(None, 20, SMALL))
    assert sizes(path, video_stream=1) == sizes(streampipe.Source(path, video_stream=1)) == (20, {SMALL})
    for _ in range(2):
        assert sizes(path, cache=tmp_path / "cache") == (60, {LARGE})
        assert sizes(path, cache=tmp_path / "cache", video_stream=1) == (20, {SMALL})
    with pytest.raises(streampipe.SourceError, match=r"a\.mp4: has no video_stream 2; they go from 0 to 1"):
        play(path, video_stream=2)
    assert "has no video_stream 2" in command("run", path, "--video-stream", 2, cwd=tmp_path).stderr
