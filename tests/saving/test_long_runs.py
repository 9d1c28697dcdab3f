"""Outputs of a camera that runs for long, on a clock that the tests move."""

import os
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampipe
from streampipe.runtime.clock import Clock
from streampipe.saving import rolling
from streampipe.storage.quota import Quota
from tests.support import checksums, lines_in, times_s
from tools.cameras import wait_until


class Later(Clock):
    ahead_s = 0.0

    def now(self):
        return super().now() + self.ahead_s


def push(steps_s, **options):
    """A noisy frame after each step of the clock."""
    clock, camera, noise = Later(), streampipe.PushSource(), np.random.default_rng(0)
    with streampipe.Pipeline({"cam": camera}, clock=clock, size=32, **options) as pipe:
        for step_s in steps_s:
            while any(len(queue) > 30 for queue in pipe._graph.saver._queues.values()):  # so that none is skipped
                time.sleep(0.01)
            clock.ahead_s += step_s
            camera.push(noise.integers(0, 256, (48, 64, 3), np.uint8))
            pipe.save(next(pipe))
    assert pipe.report().to_dict()["saves"]["skipped"] == 0


def test_video_and_lines_roll_over_every_hour_and_pictures_move_on(tmp_path):
    push([9] * 1000, output=[tmp_path / name for name in ("a.mp4", "a.jsonl", "stills/a.jpg")])
    assert [len(times_s(tmp_path / "a.mp4")), len(list(tmp_path.glob("stills/*.jpg")))] == pytest.approx(
        [400] * 2, abs=9
    )
    videos = sorted(len(checksums(path)) for path in tmp_path.glob("*.mp4"))
    assert videos == pytest.approx([200, 400, 400], abs=3) and sum(videos) == 1000
    parts = sorted([line["index"] for line in lines_in(path)] for path in tmp_path.glob("*.jsonl"))
    assert len(parts) == 3 and [index for part in parts for index in part] == list(range(1000))
    assert (len(list(tmp_path.glob("stills/*/*"))), len(list(tmp_path.rglob("*.jpg")))) == (2, 1000)


def test_no_folder_gets_more_than_so_many_grids(tmp_path, monkeypatch):
    monkeypatch.setattr(rolling, "_MOST_PICTURES", 10)
    push([0.1] * 35, output=tmp_path)
    assert sorted(len(names) for _, _, names in os.walk(tmp_path) if names) == [5, 10, 10, 10]


def test_a_camera_that_returns_after_eight_hours_is_not_squashed(tmp_path):
    push([0.1] * 30 + [8 * 3600] + [0.1] * 59, output=tmp_path / "a.mp4")
    parts = sorted(map(times_s, tmp_path.glob("*.mp4")), key=len)
    assert list(map(len, parts)) == [30, 60] and min(np.diff(part).min() for part in parts) >= 0.1


def test_a_long_file_stays_in_one_piece(clip, tmp_path):
    source = clip("lapse.mkv", 20, times_s=[600 * number for number in range(20)])
    with streampipe.Pipeline(source, size=32, output=[tmp_path / "out/a.mp4", tmp_path / "out/a.jsonl"]) as pipe:
        for batch in pipe:
            pipe.save(batch)
    assert sorted(os.listdir(tmp_path / "out")) == ["a.jsonl", "a.mp4"]


def test_a_removed_cameras_video_is_closed_and_one_added_again_gets_another(camera_clip, tmp_path):
    def is_open():
        return any(str(tmp_path) in os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))

    camera = {"door": streampipe.Source(camera_clip, loop=True)}
    with streampipe.Pipeline(camera, size=32, output=tmp_path / "a.mp4") as pipe:
        for _ in range(2):
            for _ in range(20):
                pipe.save(next(pipe))
            wait_until(is_open, "the file")
            pipe.remove("door")
            wait_until(lambda: not is_open(), "the file to be closed")
            pipe.add(camera)
    parts = list(map(times_s, tmp_path.glob("*.mp4")))
    assert list(map(len, parts)) == [20, 20] and min(np.diff(part).min() for part in parts) > 0.03


@pytest.mark.parametrize("name", ["a.mp4", "a.jsonl", "a.png"])
def test_output_gb_removes_the_runs_own_oldest_files(tmp_path, name):
    (theirs := tmp_path / name).write_bytes(bytes(500_000))
    most_bytes = 30_000 if name == "a.jsonl" else 200_000
    push([30] * 600, output=tmp_path / name, output_gb=most_bytes / 1e9)
    assert theirs.read_bytes() == bytes(500_000)
    theirs.unlink()
    kept = list(tmp_path.rglob("*.*"))
    assert 0.6 * most_bytes < sum(path.stat().st_size for path in kept) <= most_bytes
    if name == "a.jsonl":
        indices = sorted(line["index"] for path in kept for line in lines_in(path))
        assert indices == list(range(indices[0], 600))
    assert all(any(folder.iterdir()) for folder in tmp_path.glob("*/*"))
    assert all(checksums(path) for path in tmp_path.glob("*.mp4"))


def test_output_gb_covers_clips(clip, tmp_path):
    source = clip("a.mp4", 900, options={"g": "10"})
    most_bytes = source.stat().st_size // 3
    with streampipe.Pipeline(source, size=16, record=tmp_path / "clips", output_gb=most_bytes / 1e9) as pipe:
        for batch in pipe:
            pipe.record(batch.frames[0], 0.1, 0.1)
    assert 0 < sum(path.stat().st_size for path in tmp_path.glob("clips/*")) <= most_bytes
    assert checksums(source)[-1] in [checksums(path)[-1] for path in tmp_path.glob("clips/*.mp4")]


@given(st.lists(st.integers(0, 400), min_size=1, max_size=30))
def test_the_newest_files_that_fit_are_kept(tmp_path_factory, sizes):
    folder, quota = tmp_path_factory.mktemp("quota"), Quota(1000.5e-9)
    for number, size in enumerate(sizes):
        (folder / str(number)).write_bytes(bytes(size))
        quota.note_finished(folder / str(number))
    expected = [number for number in range(len(sizes)) if sum(sizes[number:]) <= 1000]
    assert sorted(int(path.name) for path in folder.iterdir()) == expected


def test_a_file_that_someone_else_has_put_in_place_of_ours_stays(tmp_path):
    quota = Quota(1e-6)
    for name in "abc":
        (tmp_path / name).write_bytes(bytes(900))
        quota.note_finished(tmp_path / name)
        (tmp_path / "a").write_text("mine")
    assert sorted(os.listdir(tmp_path)) == ["a", "c"]
