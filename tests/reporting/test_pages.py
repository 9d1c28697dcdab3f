"""The report's page, the live view and saved video, in a real browser."""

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
from tests.support import error, needs_module
from tools.clips import numbered

NAME = '</script><img src=x onerror="window.hacked=1"><b>"é\\\n'


def visit(browser, url, width=1280):
    page, problems = browser.new_page(viewport={"width": width, "height": 900}), []
    page.on("pageerror", problems.append)
    page.on(
        "request", lambda request: request.url.startswith((url[:12], "blob:", "data:")) or problems.append(request.url)
    )
    page.goto(url)
    return page, problems


@pytest.mark.slow
@pytest.mark.parametrize("width", [1280, 390])
def test_the_page_works_offline_fits_the_screen_and_keeps_names_as_text(browser, short, tmp_path, width):
    with streampipe.Pipeline({NAME: short}, size=32, realtime=True, end=0.5, budgets={"total": "1us"}) as pipe:
        for _ in pipe:
            with pipe.stage("<i>step"):
                pass
    pipe.report().save(path := tmp_path / "run.html")
    page, problems = visit(browser, path.as_uri(), width)
    assert page.locator(".js-plotly-plot").count() == 5 and not problems and not page.evaluate("window.hacked")
    assert (
        "The bottleneck is" in page.inner_text("h1")
        and "<img src=x" in page.inner_text("h1")
        and page.locator("main img, main i").count() == 0
    )
    assert "<i>step" in page.locator("#stages").text_content() and "breach" in page.locator("#latency").text_content()
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_a_saved_video_plays_in_a_browser(browser, short, tmp_path):
    with streampipe.Pipeline(short, size=32, fps=10, output=tmp_path / "a.mp4") as pipe:
        for batch in pipe:
            pipe.save(batch)
    (path := tmp_path / "a.html").write_text('<video src="a.mp4" muted autoplay></video>')
    page, _ = visit(browser, path.as_uri())
    page.wait_for_function("document.querySelector('video').ended")
    assert page.eval_on_selector("video", "video => [video.videoWidth, video.currentTime]") == pytest.approx(
        [128, 2], abs=0.05
    )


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
            get(pipe, path)[0] for path in ("/", "/metrics", "/health", "/picture", "/figures", "/?token=%C3%A9")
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


@pytest.mark.slow
def test_the_live_page_shows_figures_and_pictures(browser):
    source, pipe = serving(0, token="abc")
    with pipe:
        source.push(numbered(1))
        next(pipe)
        page, problems = visit(browser, pipe.url + "?token=abc")
        page.wait_for_function("document.querySelector('figure img')?.naturalWidth === 128")
        assert page.locator("figcaption").text_content() == NAME and "preprocess" in page.inner_text("#stages")
        assert not problems and not page.evaluate("window.hacked")
        page.close()
