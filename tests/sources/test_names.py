import os
import shutil

import pytest

import streampipe
from tests.support import play


@pytest.mark.parametrize(
    "name",
    [
        "a b.MP4",
        "видео 影片.mp4",
        "100%d.mp4",
        "12:30:00.mp4",
        "[1] a*.mp4",
        "http:a.mp4",
        "0",
        "-x",
        os.fsdecode(b"\xe9.mp4"),
    ],
)
def test_a_path_that_exists_is_just_a_path(short, tmp_path, monkeypatch, name):
    shutil.copy(short, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    frames, report = play(name)
    assert len(frames) == 60 and list(report["sources"]) == [name]


def test_sources_of_the_same_name_stay_apart_and_play_in_list_order(short, tmp_path):
    for folder in "east/day1", "west/day1":
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(short, tmp_path / folder / "cam.mp4")
    frames, report = play([tmp_path / "west/day1/cam.mp4", short, tmp_path / "east/day1/cam.mp4", short], batch_size=7)
    names = ["west/day1/cam.mp4", "short.mp4", "east/day1/cam.mp4", "short.mp4 (2)"]
    assert list(report["sources"]) == names
    assert [(frame.source, frame.index) for frame in frames] == [(name, i) for name in names for i in range(60)]


def test_a_dict_names_its_sources_and_may_set_each_apart(short):
    _, report = play(
        {"door": short, "yard": {"location": short, "fps": 5}, "gate": streampipe.Source(short, fps=1)}, fps=10
    )
    assert {name: source["delivered"] for name, source in report["sources"].items()} == {
        "door": 20,
        "yard": 10,
        "gate": 2,
    }


def test_files_in_a_long_list_are_opened_as_their_turn_comes(short):
    with streampipe.Pipeline([short] * 2000, size=32) as pipe:
        next(pipe)
    assert sum(source["read"] > 0 for source in pipe.report().to_dict()["sources"].values()) < 20
