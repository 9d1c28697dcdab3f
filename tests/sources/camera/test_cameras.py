"""Against a real server. Timing rules are tested on a fake clock in tests/budgets."""

import logging
import signal
import socket
import threading
import time
import traceback

import numpy as np
import pytest

import streampipe
from tests.support import RAW, adds_up, error, one_decoder, our_threads
from tools.cameras import free_port, wait_until
from tools.clips import number_in, numbered


class Watcher:
    """Reads a pipeline while a test does things to its cameras, checking every frame."""

    def __init__(self, pipe):
        self.pipe, self.events, self.frames = pipe, [], {}
        pipe.subscribe(self.events.append)

    def until(self, condition):
        for batch in self.pipe:
            for image, frame in zip(batch.tensor.numpy(), batch.frames, strict=True):
                number, earlier = number_in(image), self.frames.setdefault(frame.source, [])
                assert np.percentile(np.abs(image.astype(int) - numbered(number, *frame.size)), 97) < 25, (
                    "a damaged frame"
                )
                assert not earlier or (frame.time_s > earlier[-1][1].time_s and frame.index > earlier[-1][1].index)
                earlier.append((number, frame))
            if condition():
                return
        raise AssertionError("the pipeline ended")

    def take(self, name, count=20):
        wanted = len(self.frames.get(name, [])) + count
        self.until(lambda: len(self.frames.get(name, [])) >= wanted)

    def kinds(self, name):
        return [event.kind for event in self.events if event.source == name and event.kind in ("connected", "lost")]

    def gaps(self, name):
        return int((np.diff([number for number, _ in self.frames[name]]) % 300 != 1).sum())


LOSSLESS = {**RAW, "budgets": {"total": "5s"}, "duration": 60}


@pytest.mark.parametrize("way", ["tcp", "udp", "rtmp"])
def test_a_camera_gives_whole_consecutive_frames(server, camera_clip, way):
    server.publish("cam", camera_clip)
    url = f"rtmp://127.0.0.1:{server.rtmp_port}/cam" if way == "rtmp" else server.url("cam")
    with streampipe.Pipeline({"cam": url}, **LOSSLESS, transport="udp" if way == "udp" else "tcp") as pipe:
        (watcher := Watcher(pipe)).take("cam", 90)
    assert watcher.gaps("cam") == 0 and adds_up(pipe.report())["cam"]["mode"] == "live"
    assert np.diff([frame.time_s for _, frame in watcher.frames["cam"][2:]]) == pytest.approx(1 / 30, abs=0.002)


@pytest.mark.parametrize(
    "settings",
    [
        {"options": {"g": "15", "x264-params": "slices=4", "crf": "5"}},
        {"options": {"g": "15", "bf": "0", "x264-params": "slice-max-size=3000", "crf": "5"}},
        {"codec": "libx265", "options": {"x265-params": "keyint=15:crf=5", "preset": "ultrafast"}},
    ],
)
def test_slices_b_frames_and_hevc_arrive_exactly(server, clip, settings):
    reference = one_decoder(path := clip(None, 300, (240, 320), **settings))
    server.publish("cam", path)
    with streampipe.Pipeline({"cam": server.url("cam")}, **LOSSLESS) as pipe:
        (watcher := Watcher(pipe)).take("cam", 120)
    assert watcher.gaps("cam") == 0
    assert all(
        error(frame.picture.planes[0][..., 0], reference[number]) == 0 for number, frame in watcher.frames["cam"]
    )


def test_a_slow_caller_gets_the_newest_frames(server, camera_clip):
    server.publish("cam", camera_clip)
    with streampipe.Pipeline({"cam": server.url("cam")}, **RAW) as pipe:
        for _ in range(4):
            index = next(pipe).frames[0].index
            assert pipe.source_states[0].read - index < 10
            while pipe.source_states[0].read < index + 20:
                time.sleep(0.01)
    assert adds_up(pipe.report())["cam"]["dropped"]["stale"] > 50


def test_one_camera_dies_and_comes_back_changed_while_the_other_loses_nothing(server, camera_clip, clip):
    other = clip(None, 60, (120, 160), codec="libx265", options={"x265-params": "keyint=10:bframes=0"})
    server.publish("cam1", camera_clip)
    publisher = server.publish("cam2", camera_clip)
    with streampipe.Pipeline(
        {name: server.url(name) for name in ("cam1", "cam2", "cam3")}, **LOSSLESS, batch_size=2
    ) as pipe:
        (watcher := Watcher(pipe)).take("cam2")
        publisher.kill()
        watcher.until(lambda: "lost" in watcher.kinds("cam2"))
        server.publish("cam2", other, wait=False)
        watcher.until(lambda: watcher.frames["cam2"][-1][1].size == (120, 160))
    sources = adds_up(pipe.report())
    assert watcher.gaps("cam1") == 0 and watcher.kinds("cam2") == ["connected", "lost", "connected"]
    assert [sources[name]["reconnects"] for name in sources] == [0, 1, 0] and sources["cam3"]["read"] == 0


def test_cameras_come_back_after_the_server_restarts(server, camera_clip):
    server.publish("cam", camera_clip)
    with streampipe.Pipeline({"cam": server.url("cam")}, **LOSSLESS) as pipe:
        (watcher := Watcher(pipe)).take("cam")
        server.stop()
        server.start()
        server.publish("cam", camera_clip)
        watcher.until(lambda: watcher.kinds("cam").count("connected") == 2)
        watcher.take("cam")
    assert adds_up(pipe.report())["cam"]["reconnects"] == 1


@pytest.mark.parametrize("paused", ["publisher", "server"])
def test_a_pause_and_a_burst_lose_no_frame_and_show_in_the_age(server, camera_clip, paused):
    publisher = server.publish("cam", camera_clip)
    process = publisher if paused == "publisher" else server.process
    with streampipe.Pipeline({"cam": server.url("cam")}, **LOSSLESS) as pipe:
        (watcher := Watcher(pipe)).take("cam", 70)
        process.send_signal(signal.SIGSTOP)
        threading.Timer(0.6, process.send_signal, [signal.SIGCONT]).start()
        watcher.take("cam", 40)
    assert watcher.gaps("cam") == 0 and watcher.kinds("cam") == ["connected"]
    assert max(frame.age_ms for _, frame in watcher.frames["cam"]) > 450


def test_a_stalled_camera_is_declared_lost_and_taken_up_again(server, camera_clip):
    server.publish("cam", camera_clip)
    with streampipe.Pipeline({"cam": server.url("cam")}, **LOSSLESS) as pipe:
        (watcher := Watcher(pipe)).take("cam")
        server.process.send_signal(signal.SIGSTOP)
        pipe.subscribe(lambda event: event.kind == "lost" and server.process.send_signal(signal.SIGCONT))
        watcher.until(lambda: watcher.kinds("cam") == ["connected", "lost", "connected"])


def test_closing_does_not_wait_for_a_silent_camera(server, camera_clip):
    server.publish("cam", camera_clip)
    with streampipe.Pipeline(server.url("cam"), **RAW) as pipe:
        next(pipe)
        server.process.send_signal(signal.SIGSTOP)
    # FFmpeg 9 waits half a second for an answer to TEARDOWN. A read's own timeout would take four.
    wait_until(lambda: not our_threads(), "the camera's threads to end", 2)


def test_a_password_with_odd_characters_works_and_shows_nowhere(server, camera_clip, tmp_path, caplog):
    server.publish("private", camera_clip)
    url = server.url("private", "admin:p@ss#w0rd@")
    with (
        caplog.at_level(logging.INFO),
        streampipe.Pipeline(url, size=32, output=tmp_path / "out", trace=tmp_path / "t.json") as pipe,
    ):
        pipe.save(batch := next(pipe))
    shown = [
        caplog.text,
        pipe.report().to_json(),
        repr(batch),
        repr(vars(pipe)),
        (tmp_path / "t.json").read_text(),
        *map(str, tmp_path.glob("out/*")),
    ]
    assert "connected to rtsp://127.0.0.1" in caplog.text and "w0rd" not in "".join(shown)


@pytest.mark.parametrize("cause", ["refused", "timed out", "wrong password", "no such stream"])
def test_never_connecting_fails_with_the_cause_and_without_the_password(server, camera_clip, cause):
    server.publish("private", camera_clip)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = {
            "refused": f"rtsp://admin:w0rd@127.0.0.1:{free_port()}/cam",
            "timed out": f"rtsp://admin:w0rd@127.0.0.1:{silent.getsockname()[1]}/cam",
            "wrong password": server.url("private", "admin:w0rd@"),
            "no such stream": server.url("cam?token=w0rd"),
        }[cause]
        with pytest.raises(streampipe.SourceError, match=cause) as raised:
            list(
                streampipe.Pipeline(url, duration=None if cause == "refused" else 5.5 if cause == "timed out" else 4.5)
            )
    assert raised.value.__context__ is None and "w0rd" not in "".join(traceback.format_exception_only(raised.value))


def test_a_local_camera_that_is_not_there_says_so():
    with pytest.raises(streampipe.SourceError, match=r"97.*no such"):
        list(streampipe.Pipeline(97, connect_timeout=0.5))


def test_loop_plays_a_file_as_an_endless_camera(clip):
    with streampipe.Pipeline({"cam": clip(None, 20)}, loop=True, **LOSSLESS) as pipe:
        (watcher := Watcher(pipe)).take("cam", 50)
    assert [number for number, _ in watcher.frames["cam"]] == [i % 20 for i in range(50)]
    assert [frame.time_s for _, frame in watcher.frames["cam"]] == pytest.approx(np.arange(50) / 30, abs=0.001)
    assert adds_up(pipe.report())["cam"]["mode"] == "live"


def test_degrade_sheds_the_lowest_priority_first_and_keeps_tensor_shapes(camera_clip):
    sources = {
        name: streampipe.Source(camera_clip, loop=True, priority=priority)
        for name, priority in [("top", 1), ("low", 0)]
    }
    with streampipe.Pipeline(sources, **RAW, budgets={"total": "0.001us:degrade"}, duration=60) as pipe:
        (watcher := Watcher(pipe)).until(
            lambda: any(e.kind == "degraded" and e.source == "top" for e in watcher.events)
        )
    report = pipe.report().to_dict()
    assert [event["source"] for event in report["events"] if event["kind"] == "degraded"][:5] == ["low"] * 4 + ["top"]
    assert adds_up(report)["low"]["dropped"]["degraded"] > 10
