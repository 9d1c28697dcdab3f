import errno
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

import streampipe
from streampipe.saving.drawing import color_of
from streampipe.saving.lettering import text_mask
from tests.support import SAMPLE, adds_up, error, needs_program
from tools.cameras import wait_until
from tools.clips import number_in, numbered


def save_all(source, boxes=lambda batch: (), **options):
    with streampipe.Pipeline(source, **options) as pipe:
        for batch in pipe:
            pipe.save(batch, *boxes(batch))
    return pipe.report().to_dict()


def opened(path):
    return np.asarray(Image.open(path).convert("RGB"))


def test_a_grid_for_each_batch_through_save_image_without_bars_or_normalization(short, tmp_path, monkeypatch):
    calls, save_image = [], torchvision.utils.save_image
    monkeypatch.setattr(torchvision.utils, "save_image", lambda *a, **k: calls.append(save_image(*a, **k)))
    report = save_all(short, size=128, batch_size=4, normalize="imagenet", output=tmp_path)
    paths = sorted(tmp_path.iterdir())
    assert [path.name for path in paths] == [f"short-{i:06d}.jpg" for i in range(0, 60, 4)] and len(calls) >= 15
    assert report["saves"] == {"saved": 60, "skipped": 0, "files": 15}
    grid = opened(paths[1])
    assert grid.shape == (2 * 98 + 2, 2 * 130 + 2, 3)
    for i, (top, left) in enumerate([(2, 2), (2, 132), (100, 2), (100, 132)]):
        tile = grid[top : top + 96, left : left + 128]
        assert (
            number_in(tile) == 4 + i
            and error(tile[30:70], numbered(4 + i)[30:70]) < 8
            and error(tile[82:], numbered(4 + i)[82:]) > 30
        )


def test_grid_size_columns_padding_and_format(short, tmp_path):
    save_all(
        short, size=64, batch_size=4, output=tmp_path, grid={"size": 25, "columns": 10, "padding": 5, "format": "png"}
    )
    assert [opened(path).shape[:2] for path in sorted(tmp_path.glob("*.png"))] == [(3 * 53 + 5, 10 * 69 + 5)] * 2 + [
        (53 + 5, 10 * 69 + 5)
    ]


def test_a_second_run_overwrites_nothing(short, tmp_path):
    outputs = [tmp_path / name for name in ("", "a.mp4", "a.jsonl", "a.jpg")]
    save_all(short, size=32, end=0.1, output=outputs)
    first = {path: path.read_bytes() for path in tmp_path.iterdir()}
    save_all(short, size=64, end=0.1, output=outputs)
    assert (
        all(path.read_bytes() == data for path, data in first.items())
        and len(list(tmp_path.iterdir())) == 2 * len(first) == 16
    )


def test_boxes_land_on_the_picture_in_every_output(clip, tmp_path):
    path = clip(
        None, [np.full((240, 320, 3), 90, np.uint8)] * 3, prepare=lambda stream: stream.set_display_rotation(90)
    )
    outputs = [tmp_path / "out" / name for name in ("a.png", "a.mp4", "a.jsonl")]
    save_all(path, lambda _: ([torch.tensor([[40.0, 50, 100, 120]])], [["cat"]], [[0.9]]), size=160, output=outputs)
    lines = [json.loads(line) for line in outputs[2].read_text().splitlines()]
    assert lines[1] == {
        "source": path.name,
        "index": 1,
        "time_s": 0.033333,
        "boxes": [[40, 100, 160, 240]],
        "labels": ["cat"],
        "scores": [0.9],
    }
    with av.open(str(outputs[1])) as video:
        from_video = next(video.decode()).to_ndarray(format="rgb24")
    for picture, slack in (opened(tmp_path / f"out/a-{path.stem}-000000.png"), 1), (from_video, 45):
        assert picture.shape == (320, 240, 3) and error(picture[170, 100], [90] * 3) < 3
        assert all(error(picture[y, x], color_of("cat")) < slack for y, x in [(170, 40), (170, 160), (240, 100)])


def test_annotations_are_taken_as_they_come_and_copied_at_once(short, tmp_path):
    box = [[0, 8, 32, 32]]
    detections = SimpleNamespace(
        xyxy=np.array(box),
        confidence=np.array([0.5]),
        class_id=np.array([3]),
        tracker_id=np.array([7]),
        data={"class_name": np.array(["dog"])},
    )
    tensor = torch.tensor(box, dtype=torch.bfloat16, requires_grad=True)
    with streampipe.Pipeline(short, size=64, batch_size=6, end=0.19, output=tmp_path / "a.jsonl") as pipe:
        found = {"boxes": torch.tensor(box), "labels": torch.tensor([2]), "scores": torch.tensor([0.25])}
        pipe.save(batch := next(pipe), [tensor, np.array(box), box, found, detections, None])
        tensor.data.zero_(), found["labels"].zero_()
        with pytest.raises(streampipe.ConfigError, match="one entry of boxes for each frame"):
            pipe.save(batch, [box])
        with pytest.raises(streampipe.ConfigError, match="1 boxes but 2 labels"):
            pipe.save(batch, [box] * 6, [["a", "b"]] * 6)
    lines = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [line["boxes"] for line in lines] == [[[0, 0, 64, 48]]] * 5 + [[]]
    assert (lines[3]["labels"], lines[3]["scores"], lines[4]["labels"], lines[4]["track_ids"]) == (
        [2],
        [0.25],
        ["dog"],
        [7],
    )


@pytest.mark.parametrize("size", [4, 64])
def test_odd_boxes_and_labels_never_raise(short, tmp_path, size):
    nan, inf = float("nan"), float("inf")
    boxes = [
        [9, 9, 9, 9],
        [50, 50, 10, 10],
        [-99, -99, 999, 999],
        [500, 500, 600, 600],
        [nan, 0, 9, 9],
        [-inf, 0, inf, 1e300],
    ]
    labels = ["", "人物 Привет شخص 🚗", "a\0b\n", "x" * 9999, None, "\udce9"]
    outputs = [tmp_path / name for name in ("", "a.mp4", "a.jsonl", "a.jpg")]
    report = save_all(
        short, lambda _: ([boxes], [labels], [[nan, inf, 0, 1, -1, 1e30]]), size=size, end=0.05, output=outputs
    )
    assert report["saves"]["saved"] == 8
    assert json.loads(outputs[2].read_text().splitlines()[0], parse_constant=pytest.fail)["labels"] == labels


def test_letters_differ_and_text_grows_with_its_size():
    assert (
        not np.array_equal(text_mask("при", "", 16), text_mask("вет", "", 16))
        and text_mask("person", "", 40).sum() > 4 * text_mask("person", "", 12).sum()
    )


def test_a_name_cannot_lead_out_of_the_folder(short, tmp_path):
    save_all({"../../x/<b>:é": short}, size=32, end=0.01, output=tmp_path / "a/b")
    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.jpg")] == ["a/b/x_b_é-000000.jpg"]


def test_a_video_for_each_source_plays_at_the_right_speed_despite_drops(clip, tmp_path):
    times_s = np.cumsum(np.resize([0.02, 0.1, 0.04], 30)) - 0.02
    sources = {"even": clip(None, 30, (97, 131), pix_fmt="yuv444p"), "uneven": clip(None, 30, times_s=times_s)}
    with streampipe.Pipeline(sources, size=32, output=tmp_path / "out/a.mp4") as pipe:
        for batch in pipe:
            if batch.frames[0].index % 4 != 3:
                pipe.save(batch)
    kept = [i for i in range(30) if i % 4 != 3]
    for name, expected_s in ("even", np.arange(30) / 30), ("uneven", times_s):
        with av.open(str(tmp_path / f"out/a-{name}.mp4")) as video:
            assert (video.streams[0].codec_context.name, video.streams[0].pix_fmt) == ("h264", "yuv420p")
            frames = list(video.decode())
        assert [number_in(frame.to_ndarray(format="rgb24")) for frame in frames] == kept
        assert [frame.time for frame in frames] == pytest.approx(expected_s[kept], abs=0.002)


@pytest.mark.parametrize("rotated", [False, True])
def test_a_saved_video_keeps_its_colours(clip, tmp_path, rotated):
    def prepare(stream):
        stream.codec_context.colorspace = 1
        stream.set_display_rotation(180 * rotated)

    path = clip(
        None, [np.full((64, 64, 3), (30, 200, 60), np.uint8)] * 2, prepare=prepare, color={"dst_colorspace": "ITU709"}
    )
    save_all(path, output=tmp_path / "out.mp4")
    assert error(next(iter(streampipe.Pipeline(tmp_path / "out.mp4"))).frames[0].image()[9, 9], (30, 200, 60)) < 3


def test_a_video_plays_after_the_process_is_killed(camera_clip, tmp_path):
    needs_program("ffmpeg")
    out = tmp_path / "a.mp4"
    with subprocess.Popen(
        [sys.executable, "-m", "streampipe", "run", camera_clip, "--loop", "--output", out]
    ) as process:
        wait_until(lambda: out.exists() and out.read_bytes().count(b"moof") > 2, "three fragments", 90)
        process.send_signal(signal.SIGKILL)
    with av.open(str(out)) as video:
        assert sum(1 for _ in video.decode()) >= 30


@pytest.fixture
def blocked_disk(monkeypatch):
    free, write_bytes = threading.Event(), Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", lambda path, data: free.wait() and write_bytes(path, data))
    yield free
    free.set()


def test_behind_a_slow_disk_a_file_waits(tmp_path, blocked_disk):
    with streampipe.Pipeline(SAMPLE, size=64, output=tmp_path) as pipe:
        threading.Timer(1.5, blocked_disk.set).start()
        before_the_disk_moved = [pipe.save(batch) or not blocked_disk.is_set() for batch in pipe]
    assert sum(before_the_disk_moved) < 50 and len(list(tmp_path.iterdir())) == 150


def test_behind_a_slow_disk_a_live_source_skips_and_counts(tmp_path, blocked_disk):
    source = streampipe.PushSource()
    with streampipe.Pipeline(source, size=64, output=tmp_path) as pipe:
        for number in range(200):
            source.push(numbered(number))
            pipe.save(next(pipe))
        blocked_disk.set()
    saves = pipe.report().to_dict()["saves"]
    assert saves["saved"] + saves["skipped"] == 200 and len(list(tmp_path.iterdir())) == saves["saved"] < 70


def test_a_full_disk_is_a_clear_error_and_leaves_no_half_file(short, tmp_path, monkeypatch):
    write_bytes = Path.write_bytes

    def fill_up(path, data):
        if len(list(tmp_path.iterdir())) < 3:
            return write_bytes(path, data)
        write_bytes(path, data[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    pipe = streampipe.Pipeline(short, size=64, output=tmp_path)
    with pytest.raises(streampipe.OutputError, match=r"000003\.jpg: cannot write: no space left"), pipe:
        for batch in pipe:
            pipe.save(batch)
    assert [opened(path).shape for path in tmp_path.iterdir()] == [(48, 64, 3)] * 3 and adds_up(pipe.report())


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("name", ["a.mp4", "a.jsonl"])
def test_a_full_disk_is_a_clear_error_for_streamed_files(short, tmp_path, monkeypatch, name):
    monkeypatch.setattr("streampipe.storage.files.create", lambda _: open("/dev/full", "wb", buffering=0))  # noqa: SIM115
    with pytest.raises(streampipe.OutputError, match="no space left"):
        save_all(short, size=32, output=tmp_path / name)


def test_save_without_an_output_says_so(short):
    with pytest.raises(streampipe.ConfigError, match="output"):
        save_all(short, size=32)


def test_batches_can_be_saved_after_the_loop(short, tmp_path):
    with streampipe.Pipeline(short, size=32, batch_size=20, output=tmp_path) as pipe:
        for batch in list(pipe):
            pipe.save(batch)
    assert len(list(tmp_path.iterdir())) == 3
