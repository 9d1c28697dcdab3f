"""One source's fault is that source's alone, and many sources take bounded resources."""

import os

import numpy as np
import pytest
from PIL import Image

import streampipe
from tests.sources.file.test_damage import until_error
from tests.support import adds_up, numbers, our_threads
from tools.clips import numbered

ROI = (70, 50, 128, 96)


def test_a_camera_that_shrinks_past_its_roi_fails_alone(short):
    pushed, seen = streampipe.PushSource(), []
    pipe = streampipe.Pipeline({"file": short, "camera": streampipe.Source(pushed, roi=ROI)}, size=32)
    with pipe, pytest.raises(streampipe.SourceError, match=r"camera: roi .* outside a picture 64 wide"):
        pushed.push(numbered(0))
        for batch in pipe:
            seen.append(batch.frames[0].source)
            if seen[-1] == "camera":
                pushed.push(numbered(1, 48, 64))
    assert (seen.count("file"), seen.count("camera")) == (60, 1)
    assert adds_up(pipe.report())["camera"]["dropped"] == {"failed": 1}


def test_a_file_that_shrinks_past_its_roi_keeps_its_other_frames(clip, short, tmp_path):
    parts = clip("a.h264", 20), clip("b.h264", 5, (48, 64)), clip("c.h264", 7)
    (path := tmp_path / "all.h264").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames, message, _ = until_error([streampipe.Source(path, roi=ROI), short])
    assert numbers(frames) == [*range(20), *range(7), *range(60)]
    assert "all.h264: roi" in message and "5 of 32 frames lost" in message


def test_one_small_image_is_named_and_the_rest_are_read(tmp_path):
    for number, size in enumerate([(96, 128), (48, 64), (96, 128)]):
        Image.fromarray(numbered(number, *size)).save(tmp_path / f"{number}.png")
    frames, message, _ = until_error(streampipe.Source(tmp_path, roi=ROI))
    assert numbers(frames) == [0, 2]
    assert "1.png: roi" in message


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="reads /proc")
def test_many_paced_clips_all_play_on_a_bounded_number_of_threads_and_handles(clip, tmp_path):
    (folder := tmp_path / "clips").mkdir()
    for number in range(300):
        os.link(clip("a.mp4", 3) if not number else tmp_path / "a.mp4", folder / f"{number}.mp4")
    handles_before, used = len(os.listdir("/proc/self/fd")), []
    with streampipe.Pipeline(folder, size=32, realtime=True, workers=2, output=tmp_path / "out/a.mp4") as pipe:
        for batch in pipe:
            pipe.save(batch)
            used.append((len(our_threads()), len(os.listdir("/proc/self/fd")) - handles_before))
    assert [source["delivered"] for source in adds_up(pipe.report()).values()] == [3] * 300
    assert len(list(tmp_path.glob("out/*.mp4"))) == 300
    assert (np.max(used, axis=0) < 100).all()
