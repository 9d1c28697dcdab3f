import os
import shutil
from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampipe
from streampipe.options import urls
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


@given(st.text("aB3@#%?/:&= ", min_size=1).map("zq{}".format))
def test_any_password_reaches_the_camera_and_nothing_else(password):
    url = f"rtsp://admin:{password}@camera.invalid:554/live?channel=1"
    assert urls.redacted(url) == "rtsp://camera.invalid:554/live"
    sent = urlsplit(urls.for_ffmpeg(url))
    assert sent.hostname == "camera.invalid" and unquote(sent.password) in (password, unquote(password))


@pytest.mark.parametrize(
    "url",
    [
        "https://host/a.m3u8?token=SECRET",
        "https://host/a.m3u8?user=a@b.example&password=SECRET",
        "rtsp://host/user=admin_password=SECRET_channel=1.sdp",
        "rtmp://host/live/SECRET4f9a2c77d01b3e",
        "rtsp://SECRET@host/a",
    ],
)
def test_tokens_are_hidden(url):
    assert "SECRET" not in urls.redacted(url) + repr(streampipe.Source(url)) and "://host/" in urls.redacted(url)
