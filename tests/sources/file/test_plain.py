"""One plain decoder is the truth: files that a plan would misread, and plans that turn out wrong."""

import numpy as np
import pytest

from streampipe.decode.bitstream import EntryPoint
from streampipe.sources.file import planner, safety
from tests.sources.file.test_damage import OPTIONS
from tests.support import error, ffmpeg, ffmpeg_rgb, numbers, play


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("fps", "step"), [(None, 1), (10, 3)])
@pytest.mark.parametrize("doubted", [0, 4, 19])
def test_a_doubt_midway_loses_and_repeats_nothing(clip, monkeypatch, workers, fps, step, doubted):
    def check_gop(gop, *rest):
        if gop.shown[0].pts_s == pytest.approx(doubted / 3, abs=0.01):
            doubts.append(gop)
            raise safety.Doubt("planted")
        safety.check_gop(gop, *rest)

    doubts = []
    monkeypatch.setattr(planner, "check_gop", check_gop)
    frames, _ = play(clip(None, 200, options=OPTIONS), workers=workers, fps=fps)
    assert doubts and numbers(frames) == [frame.index for frame in frames] == list(range(0, 200, step))


@pytest.mark.parametrize("workers", [1, 3])
def test_a_frame_that_is_wrongly_taken_for_a_keyframe_costs_no_frames(clip, monkeypatch, workers):
    """The decoder's surprise, rather than the planner's doubt, is all that there is to go by."""
    from streampipe.decode import bitstream

    def classify(self, packet):
        info = truthful(self, packet)
        return info._replace(key=True, entry=EntryPoint.CLEAN) if packet.pts == 55 * 512 else info

    truthful = bitstream._NalUnits.classify
    monkeypatch.setattr(bitstream._NalUnits, "classify", classify)
    frames, _ = play(clip(None, 100, options=OPTIONS | {"bf": "0"}), workers=workers)
    assert numbers(frames) == [frame.index for frame in frames] == list(range(100))


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("packed.avi", ("-c:v", "libxvid", "-bf", 2, "-q:v", 2)),
        ("palette.avi", ("-c:v", "rawvideo", "-pix_fmt", "pal8")),
        ("bottom_up.avi", ("-c:v", "rawvideo", "-pix_fmt", "bgr24", "-flipped_raw_rgb", 1)),
        ("bottom_up_yuv.avi", ("-c:v", "amv", "-q:v", 2)),
        ("theora.mkv", ("-c:v", "libtheora", "-g", 100)),
        ("few_timestamps.vob", ("-c:v", "libx264", "-bf", 0)),
    ],
)
def test_odd_files_have_ffmpegs_frames(short, tmp_path, name, encoding):
    ffmpeg("-i", short, *encoding, path := tmp_path / name)
    frames, theirs = play(path, workers=3)[0], ffmpeg_rgb(path, (96, 128), frames=100)
    assert len(frames) == len(theirs) > 55
    assert max(error(frame.image(), picture) for frame, picture in zip(frames, theirs, strict=True)) < 3
    assert np.median(np.diff([frame.time_s for frame in frames])) == pytest.approx(1 / 30, abs=1e-3)


def test_repeated_timestamps_do_not_stretch_a_clip(clip, tmp_path):
    path = clip("a.mkv", 100, rate=25, options={"bf": "0"})
    ffmpeg("-i", path, "-c", "copy", "-bsf:v", "setts=ts=TS-mod(TS\\,80)", repeated := tmp_path / "b.mkv")
    frames, _ = play(repeated)
    assert numbers(frames) == list(range(100))
    assert [frame.time_s for frame in frames[::2]] == pytest.approx([0.08 * pair for pair in range(50)])


def test_prores_in_matroska_with_a_pause_is_healthy(clip):
    """FFmpeg's packets are longer than the blocks that they come from, which must not look like skipped bytes."""
    times_s = [number / 30 + (number > 9) for number in range(20)]
    assert len(play(clip("a.mkv", 20, codec="prores", pix_fmt="yuv422p10le", times_s=times_s))[0]) == 20


@pytest.mark.parametrize("count", [41, 42, 45])
def test_recordings_with_pauses_are_healthy_when_joined(clip, tmp_path, count):
    times_s = [(number + number // 3) / 30 for number in range(count)]
    data = clip("a.ts", count, options=OPTIONS, times_s=times_s).read_bytes()
    (path := tmp_path / "joined.ts").write_bytes(data * 2)
    assert numbers(play(path)[0]) == list(range(count)) * 2
