"""``rtsp://``, ``rtmp://`` and ``-`` as outputs."""

import json
import socket
import threading

import pytest

import streampipe
from streampipe.options.outputs import Folder, StreamAddress, check_outputs
from tests.support import error
from tools.cameras import free_port, wait_until
from tools.clips import number_in, numbered

BOX = streampipe.Result(boxes=[[100, 100, 200, 200]])


def publish_until(pipe, condition):
    for batch in pipe:
        pipe.save(batch, [BOX] * len(batch))
        if condition():
            return
    raise TimeoutError


def kinds(events):
    return [event.kind for event in events if event.kind.endswith("published")]


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_a_viewer_sees_the_annotated_frames_also_after_the_server_restarts(server, camera_clip, tmp_path, scheme):
    url = f"{scheme}://127.0.0.1:{server.port if scheme == 'rtsp' else server.rtmp_port}/cam/live"
    events = []
    with streampipe.Pipeline(camera_clip, size=16, loop=True, duration=30, output=url, on_event=events.append) as pipe:
        for count in 1, 3:
            publish_until(pipe, lambda: len(kinds(events)) >= count and kinds(events)[-1] == "published")  # noqa: B023
            seen = []
            with streampipe.Pipeline(server.url("cam/live"), size=16) as viewer:
                pump = threading.Thread(target=publish_until, args=(pipe, lambda: len(seen) >= 10))  # noqa: B023
                pump.start()
                while len(seen) < 10:
                    seen.append(next(viewer).frames[0].image())
                pump.join()
            numbers = list(map(number_in, seen))
            truth = numbered(numbers[-1], 240, 320)
            assert len(set(numbers)) == 10 and error(seen[-1], truth) < 8 < 40 < error(
                seen[-1][100, 100:200], truth[100, 100:200]
            )
            server.stop()
            server.start()
    assert kinds(events)[:2] == ["published", "unpublished"]


def test_each_source_gets_a_stream_of_its_own(server, camera_clip):
    events = []
    cameras = {"door": camera_clip, "back yard": camera_clip}
    with streampipe.Pipeline(cameras, loop=True, duration=20, output=server.url("cam"), on_event=events.append) as pipe:
        publish_until(pipe, lambda: kinds(events) == ["published"] * 2)
        for name in "cam-door", "cam-back_yard":
            wait_until(lambda: f"is publishing to path '{name}'" in server._log.read_text(), name, 5)  # noqa: B023
    assert StreamAddress("rtmp://u:p@h/app/key/?a=b").for_source("x/y").url == "rtmp://u:p@h/app/key-x_y?a=b"


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_a_server_that_never_answers_holds_up_neither_a_file_nor_the_close(camera_clip, scheme):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"{scheme}://127.0.0.1:{mute.getsockname()[1]}/app/live"
        with streampipe.Pipeline(camera_clip, size=16, output=url) as pipe:
            for batch in pipe:
                pipe.save(batch)
            assert pipe.report().to_dict()["event_counts"] == {}  # It is still waiting.
    saves = pipe.report().to_dict()["saves"]
    assert saves.pop("unpublished") > 200 and saves == {"saved": 0, "skipped": 300, "files": 0}


def test_an_unreachable_server_is_an_event_without_the_password(camera_clip, caplog):
    events, url = [], f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/live/s3cr3tkey"
    with streampipe.Pipeline(camera_clip, loop=True, duration=20, output=url, on_event=events.append) as pipe:
        publish_until(pipe, lambda: kinds(events))
    shown = pipe.report().to_json() + caplog.text + repr(pipe.options)
    assert "/live/***: connection refused" in shown and "hunter2" not in shown and "s3cr3tkey" not in shown


def test_a_dash_writes_json_lines_to_standard_output(short, capsys):
    with streampipe.Pipeline(short, size=16, output="-") as pipe:
        for batch in pipe:
            pipe.save(batch)
    assert [json.loads(line)["index"] for line in capsys.readouterr().out.splitlines()] == list(range(60))


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("srt://u:hunter2@127.0.0.1:9/live", "srt://127.0.0.1:9/live: only rtsp"),
        ("s3://bucket/out", "s3://bucket/out: only rtsp"),
        ("rtsp://127.0.0.1:9", "needs a host and a stream"),
        ("rtsp:/u:hunter2@127.0.0.1:9/live", "is not a URL"),
        *((f"out/a{suffix}", f"not {suffix}") for suffix in (".MKV", ".ts", ".m3u8", ".parquet", ".webp", ".264")),
    ],
)
def test_other_addresses_and_suffixes_are_refused_by_name(short, tmp_path, monkeypatch, output, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(streampipe.ConfigError, match=words) as caught:
        streampipe.Pipeline(short, output=output)
    assert "hunter2" not in str(caught.value) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["run.2", "run.v2", "2027.01.05", ".hidden", "out.new/", "conf0.25"])
def test_a_dot_does_not_make_a_folder_a_file(name):
    assert isinstance(check_outputs("output", name)[0], Folder)
