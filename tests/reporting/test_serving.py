"""What the server answers, and to whom."""

import base64
import http.client
import io
import json
import socket
from urllib.parse import parse_qs, quote, urlsplit

import numpy as np
import pytest
from PIL import Image

import streampipe
from streampipe.saving.drawing import color_of
from tests.reporting.test_pages import NAME
from tests.reporting.test_verdict import HandClock
from tests.support import error, needs_module
from tools.cameras import wait_until
from tools.clips import number_in, numbered


def serving(address, **options):
    needs_module("uvicorn", "starlette", "prometheus_client")
    source = streampipe.PushSource()
    return source, streampipe.Pipeline({NAME: source}, size=None, serve=address, **options)


def get(pipe, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", urlsplit(pipe.url).port, timeout=20)
    connection.request("GET", path, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read()


def test_metrics_health_and_the_annotated_picture():
    source, pipe = serving(0)
    from prometheus_client.parser import text_string_to_metric_families

    with pipe:
        for number in range(3):
            source.push(numbered(number, 240, 320))
            pipe.save(next(pipe), [[[100, 100, 200, 200]]], [["cat"]])
        assert pipe.url.startswith("http://127.0.0.1:") and json.loads(get(pipe, "/health")[1])["status"] == "ok"
        families = text_string_to_metric_families(get(pipe, "/metrics")[1].decode())
        samples = {
            (sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples
        }
        picture = np.asarray(Image.open(io.BytesIO(get(pipe, "/picture?source=" + quote(NAME))[1])))
    assert samples["streampipe_frames_delivered_total", NAME] == samples["streampipe_stage_seconds_count", "total"] == 3
    assert (
        error(picture[150, 100], color_of("cat")) < 40 and error(picture[150, 150], numbered(2, 240, 320)[150, 150]) < 5
    )


def test_a_foreign_host_is_refused():
    with serving(0)[1] as pipe:
        hosts = ["localhost:1", "127.0.0.1", "[::1]:80", "evil.example", "localhost.evil.example", "192.0.2.1", "["]
        assert [get(pipe, "/", Host=host)[0] for host in hosts] == [200] * 3 + [403] * 4


def test_off_loopback_a_token_is_required():
    with serving("0.0.0.0:0")[1] as pipe:
        (token,) = parse_qs(urlsplit(pipe.url).query)["token"]
        assert {
            get(pipe, path)[0]
            for path in ("/", "/metrics", "/health", "/picture", "/figures", "/clip?number=1", "/?token=%C3%A9")
        } == {401}
        assert get(pipe, f"/?token={token}")[0] == get(pipe, "/metrics", Authorization=f"Bearer {token}")[0] == 200
        assert get(pipe, f"/?token={token}", Host="evil.example")[0] == 403 and token not in pipe.report().to_json()


def test_a_viewer_that_never_reads_holds_up_nothing():
    source, pipe = serving(0)
    with pipe, socket.create_connection(("127.0.0.1", urlsplit(pipe.url).port)) as viewer:
        viewer.sendall(f"GET /picture?source={quote(NAME)} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode() * 200)
        for number in range(50):
            source.push(numbered(number, 480, 640))
            assert next(pipe).frames[0].index == number
        assert get(pipe, "/health")[0] == 200


def test_a_port_in_use_is_a_clear_error():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(streampipe.OutputError, match="already in use"):
        next(serving(taken.getsockname()[1])[1])


def test_health_follows_the_verdict_and_recovers():
    source, pipe = serving(0, clock=(clock := HandClock()))
    with pipe:
        source.push(numbered(0))
        next(pipe)
        clock.time_s += 10
        status, body = get(pipe, "/health")
        assert (status, json.loads(body)["trouble"]) == (503, "stalled")
        source.push(numbered(1))
        next(pipe)
        clock.time_s += 1
        assert get(pipe, "/health")[0] == 200


def test_a_picture_has_the_age_of_its_frame_and_moves_on_when_save_is_left_out():
    def shown():
        (tile,) = json.loads(get(pipe, "/figures?have=")[1])["tiles"]
        picture = np.asarray(Image.open(io.BytesIO(base64.b64decode(tile["picture"]["jpeg"]))))
        return number_in(picture), tile["picture"]["age_s"]

    source, pipe = serving(0, clock=(clock := HandClock()))
    with pipe:
        source.push(numbered(0))
        batch = next(pipe)
        clock.time_s += 30
        pipe.save(batch)
        assert shown() == (0, 30)
        clock.time_s += 2
        source.push(numbered(1))
        next(pipe)
        wait_until(lambda: shown() == (1, 0), "the next picture")


def test_only_recorded_clips_are_served():
    with serving(0)[1] as pipe:
        assert {get(pipe, f"/clip?number={number}")[0] for number in ("1", "", "../README.md")} == {404}
