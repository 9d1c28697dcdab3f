"""Clips from files, against the ffmpeg program's decoding of both."""

import io
import os
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampipe
from streampipe.recording import reel
from tests.inference.support import picture_with
from tests.support import checksums, command, ffmpeg, lines_in, play, times_s
from tools.cameras import wait_until
from tools.clips import write_clip
from tools.soak import full_disk

GOP_10 = {"g": "10", "sc_threshold": "0", "keyint_min": "10"}


def record(source, folder, requests, **options):
    """``requests`` maps a frame's index to its before and after. Gives their paths, and the events."""
    events, paths = [], []
    with streampipe.Pipeline(source, size=16, record=folder, on_event=events.append, **options) as pipe:
        for batch in pipe:
            paths += [pipe.record(frame, *requests[frame.index]) for frame in batch.frames if frame.index in requests]
    return paths, [event for event in events if event.kind.endswith("recorded")]


def span_of(clip, source):
    """The clip must be a run of the source's frames, bit for bit."""
    ours, theirs = checksums(clip), checksums(source)
    first = theirs.index(ours[0])
    assert ours == theirs[first : first + len(ours)]
    return first, first + len(ours) - 1


@pytest.fixture(scope="module")
def long(tmp_path_factory):
    """Fifty seconds at 10 fps, with B-frames and a keyframe each second."""
    return write_clip(tmp_path_factory.mktemp("clips") / "long.mp4", 500, (48, 64), rate=10, options=GOP_10)


KINDS = {
    "a.mp4": {},
    "a.mkv": {},
    "a.ts": {},
    "a.flv": {},
    "a.avi": {},
    "a.h264": {},
    "open.mp4": {"options": {"x264-params": "open-gop=1:keyint=10:min-keyint=10:scenecut=0"}},
    "hevc.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=10:min-keyint=10:scenecut=0"}},
    "hevc.ts": {"codec": "libx265", "options": {"x265-params": "keyint=10:min-keyint=10:scenecut=0"}},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "vp8.webm": {"codec": "libvpx"},
    "av1.mkv": {"codec": "libsvtav1"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"g": "10", "bf": "2"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": {}},
    "prores.mov": {"codec": "prores", "pix_fmt": "yuv422p10le", "options": {}},
    "raw.y4m": {"codec": "rawvideo", "options": {}},
}


@pytest.mark.parametrize("name", KINDS)
def test_a_clip_has_every_frame_of_its_stretch_from_the_keyframe_before(clip, tmp_path, name):
    source = clip(name, 90, **{"options": GOP_10} | KINDS[name])
    (path,), (event,) = record(source, tmp_path / "clips", {45: (0.4, 0.5)}, fps=2)
    first, last = span_of(path, source)
    assert 23 < first <= 33 and 60 <= last <= 72
    assert (event.kind, event.path) == ("recorded", str(path))
    assert np.array(times_s(path)) == pytest.approx(np.arange(last + 1 - first) / 30, abs=2e-3)
    assert [(line["index"], round(line["clip_s"] * 30)) for line in lines_in(path.with_suffix(".jsonl"))] == [
        (index, index - first) for index in (30, 45, 60) if index >= first
    ]


@settings(max_examples=15)
@given(st.dictionaries(st.integers(0, 499), st.tuples(st.floats(0, 10), st.floats(0, 30)), min_size=1, max_size=4))
def test_each_request_is_whole_in_the_file_that_it_was_given(long, tmp_path_factory, requests):
    paths, events = record(long, tmp_path_factory.mktemp("clips"), requests, batch_size=7)
    assert sorted(event.path for event in events) == sorted(map(str, set(paths)))
    for path, (index, (before, after)) in zip(paths, sorted(requests.items()), strict=True):
        first, last = span_of(path, long)
        assert first <= max(index - int(10 * before), 0) and last >= min(index + int(10 * after), 499)
        assert [line["index"] for line in lines_in(path.with_suffix(".jsonl"))] == list(range(first, last + 1))


def test_requests_that_overlap_extend_one_clip_up_to_the_longest(long, tmp_path, monkeypatch):
    monkeypatch.setattr(reel, "LONGEST_CLIP_S", 10)
    paths, _ = record(long, tmp_path, dict.fromkeys([100, 135, 160, 190, 400], (2, 2)))
    assert paths[0] == paths[1] == paths[2] and len(set(paths)) == 3
    assert [span_of(path, long)[0] for path in paths[2:]] == [80, 170, 380]


def test_the_event_comes_while_the_run_goes_on(long, tmp_path):
    events = []
    with streampipe.Pipeline(long, size=16, record=tmp_path, on_event=events.append) as pipe:
        frames = [next(pipe).frames[0] for _ in range(50)]
        path = pipe.record(frames[15], 1, 1)
        wait_until(lambda: events, "the clip")
        assert span_of(path, long)[0] == 0 and events[0].path == str(path)


def test_old_frames_can_be_recorded_in_any_order_and_after_the_end(long, tmp_path):
    with streampipe.Pipeline(long, size=16, record=tmp_path, start=10, end=45) as pipe:
        frames = {frame.index: frame for batch in pipe for frame in batch.frames}
        paths = [pipe.record(frames[index], 3, 7) for index in (440, 105)]
    paths.append(pipe.record(frames[250], 0, 1))
    assert [span_of(path, long)[0] for path in paths] == [410, 70, 250]
    assert span_of(paths[0], long)[1] == 499


@pytest.mark.parametrize("way", ["pipe", "file object", "cache"])
def test_other_ways_to_read_a_file(clip, tmp_path, way):
    source = given_as = clip("a.mkv", 90, options=GOP_10)
    options = {"cache": tmp_path / "cache"} if way == "cache" else {"live": False}
    play(source, size=16, **options)
    if way == "pipe":
        os.mkfifo(given_as := tmp_path / "fifo")
        threading.Thread(target=given_as.write_bytes, args=[source.read_bytes()]).start()
    elif way == "file object":
        given_as = io.BytesIO(source.read_bytes())
    (path,), _ = record(given_as, tmp_path / "clips", {45: (0.4, 0.5)}, **options)
    assert span_of(path, source)[0] == 30


def test_rotation_pixel_aspect_and_a_trim_are_kept(short, tmp_path):
    ffmpeg(
        "-ss",
        0.2,
        "-i",
        short,
        "-c",
        "copy",
        "-aspect",
        "2:1",
        "-metadata:s:v",
        "rotate=90",
        source := tmp_path / "a.mp4",
    )
    (path,), _ = record(source, tmp_path, {3: (1, 5)})
    ours, theirs = play(path)[0], play(source)[0]
    assert np.array_equal(ours[-54].image(), theirs[0].image())
    assert times_s(path)[-54] == 0  # Those that the trim hides come before.


def test_the_lines_hold_the_models_results_or_what_was_saved(short, tmp_path):
    def model(tensor):
        return [streampipe.Result(boxes=[[1, 2, 3, 4]], labels=["seen"])] * len(tensor)

    with streampipe.Pipeline(short, size=16, model=model, record=tmp_path) as pipe:
        for batch in pipe:
            batch.results[0].labels[0] = "changed"
            if (frame := batch.frames[0]).index % 2:
                pipe.save(batch)
            if frame.index == 50:
                path = pipe.record(frame)
    assert [line["labels"] for line in lines_in(path.with_suffix(".jsonl"))] == [["seen"], ["changed"]] * 30


def test_mistakes_are_named(short, tmp_path):
    for source, options, arguments, words in [
        (short, {}, (), "give the Pipeline a folder"),
        (short, {"record": tmp_path, "pre_roll": 2}, (3,), r"before \(3 s\) is longer than pre_roll \(2 s\)"),
        (short, {"record": tmp_path}, (1, -1), "after must be a number"),
        (short, {"record": tmp_path}, (1, 1e6), "at most 600 s"),
        (iter([np.zeros((8, 8, 3), np.uint8)]), {"record": tmp_path}, (), "no compressed video"),
    ]:
        with streampipe.Pipeline(source, **options) as pipe, pytest.raises(streampipe.ConfigError, match=words):
            pipe.record(next(pipe).frames[0], *arguments)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_names_the_clip_and_spares_the_earlier_ones(long, tmp_path):
    events = []
    with pytest.raises(streampipe.OutputError, match=r"long-000300.mp4: cannot write"):  # noqa: SIM117
        with streampipe.Pipeline(long, size=16, record=tmp_path, on_event=events.append) as pipe:
            frames = [next(pipe).frames[0] for _ in range(301)]
            path = pipe.record(frames[20], 0, 1)
            wait_until(lambda: events, "the first clip")
            with full_disk():
                pipe.record(frames[300])
                pipe.close()
    assert span_of(path, long)[0] == 20


@pytest.mark.slow
@pytest.mark.parametrize("has_model", [False, True])
def test_the_command_records_while_something_happens(clip, tmp_path, has_model):
    """A figure walks through from 20 to 22 s, of 40."""
    pictures = [
        picture_with((96, 128), [(5 * (i - 200), 20, 5 * (i - 200) + 20, 60)] * (200 <= i < 220)) for i in range(400)
    ]
    source = clip("door.mp4", pictures, rate=10, options=GOP_10 | {"bf": "0"})
    flags = ["--model", "tests.inference.support:find_white"] * has_model
    done = command("run", source, "--record", tmp_path / "clips", "--pre-roll", 2, "--output", "-", *flags)
    assert (done.returncode, done.stdout.count("\n")) == (0, 400), done.stderr
    (path,) = (tmp_path / "clips").glob("*.mp4")
    assert f"in {path}" in done.stderr
    assert path.name == "door-000200.mp4" and len(checksums(path)) == pytest.approx(90, abs=2)


def test_a_clip_plays_in_a_browser(long, tmp_path, browser):
    (path,), _ = record(long, tmp_path / "clips", {205: (1, 2)})
    (tmp_path / "page.html").write_text(f"<video muted src='clips/{path.name}'></video>")
    page = browser.new_page()
    page.goto((tmp_path / "page.html").as_uri())
    page.evaluate("video = document.querySelector('video'); video.playbackRate = 4; video.play()")
    page.wait_for_function("video.ended", timeout=20_000)
    assert page.evaluate("[video.videoWidth, video.currentTime]") == pytest.approx(
        [64, len(checksums(path)) / 10], abs=0.5
    )
