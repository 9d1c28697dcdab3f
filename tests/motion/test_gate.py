"""The motion gate, on made-up 1080p scenes at 10 frames a second."""

import cv2
import numpy as np
import pytest

import streampipe
from streampipe.reporting.stored import frames_lost
from tests.inference.support import find_white, picture_with
from tests.support import adds_up, command, ffmpeg
from tools.clips import write_clip

RANDOM = np.random.default_rng(0)
SCENE = cv2.resize(RANDOM.integers(40, 170, (45, 80), np.uint8), (1920, 1080), interpolation=cv2.INTER_CUBIC)
NOISE = RANDOM.normal(0, 1, (1080, 2600)).astype(np.float32)
HEARTBEAT = [0, 40]


def passed(pictures, roi=None, motion=True):
    """The numbers of the frames that get through."""
    source = streampipe.Source(iter(pictures), fps=10, roi=roi, motion=motion)
    with streampipe.Pipeline(source, size=8) as pipe:
        indices = [batch.frames[0].index for batch in pipe]
    (counts,) = adds_up(report := pipe.report().to_dict()).values()
    assert set(counts["dropped"]) <= {"still"}
    assert frames_lost(report) == 0
    return indices


def noisy(picture, i, sigma=6):
    return cv2.add(picture, NOISE[:, 13 * i : 13 * i + 1920] * sigma, dtype=cv2.CV_8U)


def with_figure(x, y, contrast=45):
    picture = SCENE.copy()
    picture[y : y + 24, x : x + 8] += contrast
    return picture


def with_text(text, origin, scale=1.4):
    return cv2.putText(SCENE.copy(), text, origin, cv2.FONT_HERSHEY_SIMPLEX, scale, 255, 3)


@pytest.mark.parametrize("sigma", [3, 10])
def test_noise_is_no_motion_but_a_frame_passes_every_four_seconds(sigma):
    assert passed(noisy(SCENE, i, sigma) for i in range(50)) == HEARTBEAT


@pytest.mark.parametrize("light", [lambda i: 1 - i / 400, lambda i: 1 + i / 500 * np.linspace(-1, 1, 1920)])
def test_slow_changes_of_light_are_no_motion(light):
    assert passed((SCENE * np.float32(light(i))).astype(np.uint8) for i in range(50)) == HEARTBEAT


def test_a_lamp_that_is_switched_on_is():
    assert passed([SCENE] * 3 + [SCENE + 60] * 3) == [0, 3]


def test_pulses_at_keyframes_are_no_motion(tmp_path):
    cv2.imwrite(str(photo := tmp_path / "a.png"), noisy(SCENE, 0))
    encoding = "-preset", "ultrafast", "-g", 10, "-crf", 34, "-pix_fmt", "yuv420p"
    ffmpeg(
        "-loop",
        1,
        "-r",
        10,
        "-i",
        photo,
        "-vf",
        "noise=alls=12:allf=t",
        "-frames:v",
        35,
        *encoding,
        clip := tmp_path / "a.mp4",
    )
    assert [batch.frames[0].index for batch in streampipe.Pipeline(clip, size=8, motion=True)] == [0]


@pytest.mark.parametrize("origin", [(40, 70), (1200, 1040)])
@pytest.mark.parametrize("fraction", ["", ".{tenth}"])
def test_a_burnt_in_clock_is_no_motion_once_it_has_ticked_twice(origin, fraction):
    texts = [("2027-01-04 12:59:{second:02d}" + fraction).format(second=17 + i // 10, tenth=i % 10) for i in range(50)]
    pictures = [with_text(text, origin) for text in texts]
    pictures[45][500:524, 700:708] += 45
    assert [index for index in passed(pictures) if index > 10] == [45, 46]


@pytest.mark.parametrize(("x", "y"), [(800, 496), (804, 500), (3, 1050), (1001, 30)])
def test_a_figure_24_pixels_tall_is_seen_at_once(x, y):
    assert passed(noisy(SCENE if i < 5 else with_figure(x, y), i) for i in range(9)) == [0, 5]


@pytest.mark.parametrize("y", [500, 60])
def test_a_small_figure_that_walks_or_creeps_keeps_being_seen(y):
    assert max(np.diff([*passed(with_figure(300 + 2 * i, y) for i in range(39)), 39])) <= 2
    assert len(passed(with_figure(300 + i // 3, y) for i in range(39))) >= 4


def test_only_the_roi_counts():
    pictures = [SCENE, with_figure(100, 500), with_figure(1500, 500), with_figure(1500, 500)]
    assert passed(pictures, roi=(960, 0, 1920, 1080)) == [0, 2]


def test_a_higher_sensitivity_sees_fainter_things():
    assert [passed([SCENE, with_figure(800, 496, 7)], motion=motion) for motion in (True, 2)] == [[0], [0, 1]]


def test_with_a_model_a_still_frame_has_the_last_result_again():
    places, calls = [10] * 4 + [40] * 3, []
    pictures = (picture_with((90, 160), [(x, 30, x + 20, 60)]) for x in places)
    with streampipe.Pipeline(
        pictures, size=160, batch_size=3, motion=True, model=lambda t: calls.append(len(t)) or find_white(t)
    ) as pipe:
        results = [result for batch in pipe for result in batch.results]
    assert [result.boxes[0, 0] for result in results] == places
    assert [not result.carried for result in results] == [1, 0, 0, 0, 1, 0, 0]
    (source,) = adds_up(pipe.report()).values()
    assert (sum(calls), source["model"]["calls"], source["model"]["still"], source["dropped"]) == (2, 2, 5, {})


def test_the_command_counts_still_frames(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", [picture_with((48, 64), [])] * 30)
    result = command("run", clip, "--motion")
    assert "29 still" in result.stdout
    assert result.returncode == 0
