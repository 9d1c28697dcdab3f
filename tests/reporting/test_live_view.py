"""The live view in a real browser."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

import streampipe
from tests.reporting.test_pages import NAME, visit
from tests.support import ROOT, needs_module, needs_program
from tools.cameras import free_port

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def watching(browser, sources, width=1280, on_batch=None, **options):
    needs_module("uvicorn", "starlette", "prometheus_client")

    def consume():
        for batch in pipe:
            (on_batch or (lambda *_: None))(pipe, batch)

    with streampipe.Pipeline(sources, size=32, serve=0, token="abc", **options) as pipe:
        (consumer := threading.Thread(target=consume)).start()
        page, problems = visit(browser, pipe.url + "?token=abc", width)
        try:
            yield pipe, page
            assert not problems and not page.evaluate("window.hacked")
        finally:
            page.close()
            pipe.close()
            consumer.join()


def until_live(page, count=1):
    page.wait_for_function(
        "count => document.querySelectorAll('figure:not(.old) img[src]').length === count", arg=count
    )


def until_says(page, selector, text):
    page.locator(selector, has_text=text).first.wait_for()


@pytest.mark.parametrize(("count", "width"), [(2, 1280), (16, 1280), (16, 390)])
def test_every_camera_fits_one_screen_in_the_order_given(browser, short, count, width):
    names = [NAME, *(f"camera {number}" for number in range(count - 1, 0, -1))]
    with watching(browser, {name: streampipe.Source(short, loop=True, fps=5) for name in names}, width) as (_, page):
        until_live(page, count)
        assert page.locator("figcaption").all_text_contents() == names
        boxes = [figure.bounding_box() for figure in page.locator("figure").all()]
        assert all(box["y"] + box["height"] <= 900 and box["x"] + box["width"] <= width for box in boxes)
        assert "fps · p99" in page.locator(".rates").first.inner_text()


def test_one_camera_opens_large_with_more_pictures_than_the_wall_gets(browser, short):
    with watching(browser, {name: streampipe.Source(short, loop=True) for name in "ab"}) as (_, page):
        until_live(page, 2)
        page.locator("figure").last.click()
        assert page.locator("figure:visible").count() == 1
        assert page.locator("figure:visible").bounding_box()["width"] > 1200
        loads = """() => new Promise(done => {
            let count = 0;
            document.querySelector("figure.open img").onload = () => count++;
            setTimeout(() => done(count), 2000);
        })"""
        assert page.evaluate(loads) > 20  # The wall gets 7 at most.
        page.keyboard.press("Escape")
        assert page.locator("figure:visible").count() == 2


def test_a_camera_that_dies_looks_old_until_it_returns_and_one_that_never_came_has_a_tile(browser, server, camera_clip):
    publisher = server.publish("cam", camera_clip)
    cameras = {"door": server.url("cam"), "yard": f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/cam"}
    with watching(browser, cameras) as (_, page):
        until_live(page)
        until_says(page, "figure.old:nth-child(2) .alarm", "refused")
        publisher.kill()
        until_says(page, "figure.old:first-child .alarm", "down, 1 s old")
        until_says(page, "header.bad h1", "Camera door is down")
        until_says(page, "#events", "lost door")
        server.publish("cam", camera_clip)
        until_live(page)
        assert "hunter2" not in page.content()


def test_a_hung_model_makes_every_picture_look_old(browser, short):
    may_run = threading.Event()
    may_run.set()
    with watching(browser, streampipe.Source(short, loop=True), model=lambda _: may_run.wait() and [[]]) as (_, page):
        until_live(page)
        may_run.clear()
        try:
            until_says(page, "figure.old .alarm", "s old")
            until_says(page, "header.bad h1", "The model has not returned")
        finally:
            may_run.set()
        until_live(page)


def test_the_end_of_the_run_is_told_and_its_pictures_go_on_ageing(browser, short):
    with watching(browser, streampipe.Source(short, loop=True)) as (pipe, page):
        until_live(page)
        pipe.close()
        until_says(page, "h1", "The run has ended.")
        until_says(page, "figure.old .alarm", "the run has ended, 3 s old")


def test_a_recorded_clip_is_listed_and_plays(browser, camera_clip, tmp_path):
    def record(pipe, batch):
        if batch.frames[0].index >= 20 and not asked:
            asked.append(pipe.record(batch.frames[0], 0.3, 0.5))

    asked = []
    source = streampipe.Source(camera_clip, loop=True)
    with watching(browser, source, on_batch=record, record=tmp_path, pre_roll=1) as (_, page):
        page.click("#clips button")
        page.wait_for_function("() => document.querySelector('video').ended")
        assert page.eval_on_selector("video", "video => video.videoWidth") == 320
        assert asked[0].name in page.inner_text("#clips")


@pytest.mark.skipif(not hasattr(signal, "SIGSTOP"), reason="needs SIGSTOP")
def test_a_host_that_stops_answering_makes_nothing_look_live(browser, short):
    arguments = [sys.executable, "-m", "streampipe", "run", short, "--loop", "--size", "32", "--serve", "0"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as process:
        try:
            page, _ = visit(browser, next(line.split()[1] for line in process.stderr if line.startswith("serving")))
            until_live(page)
            process.send_signal(signal.SIGSTOP)
            until_says(page, "figure.old .alarm", "no answer")
            until_says(page, "header.bad h1", "stopped answering")
            process.send_signal(signal.SIGCONT)
            until_live(page)
            page.close()
        finally:
            process.kill()


OFF_LOOPBACK = """
import shutil, sys, threading, streampipe
from playwright.sync_api import sync_playwright

with streampipe.Pipeline(streampipe.Source(sys.argv[1], loop=True), size=32, serve="10.9.8.7:0") as pipe:
    threading.Thread(target=lambda: sum(1 for _ in pipe)).start()
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        print(page.goto(pipe.url.partition("?")[0]).status, page.goto(pipe.url).status)
        page.wait_for_selector("figure:not(.old) img[src]")
"""


def test_off_loopback_in_a_network_namespace_the_printed_address_shows_pictures(short):
    needs_module("playwright", "uvicorn")
    needs_program("chromium", "unshare", "ip")
    inside = ["unshare", "--net", *["--map-root-user"] * bool(os.getuid()), "sh", "-c"]
    set_up = "ip link set lo up && ip address add 10.9.8.7/32 dev lo"
    if subprocess.run([*inside, set_up], capture_output=True).returncode:
        pytest.skip("this system allows no network namespace")
    program = [f'{set_up} && exec "$@"', "sh", sys.executable, "-c", OFF_LOOPBACK, short]
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    result = subprocess.run([*inside, *program], capture_output=True, text=True, cwd=ROOT, env=direct)
    assert (result.returncode, result.stdout) == (0, "401 200\n"), result.stderr
