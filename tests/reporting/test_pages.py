"""The report's page and saved video, in a real browser."""

import pytest

import streampipe
from tests.budgets.simulation import Simulation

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
        "Your total budget" in page.inner_text("h1")
        and "<img src=x" in page.inner_text("h1")
        and page.locator("main img, td i").count() == 0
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


@pytest.mark.slow
def test_a_huge_budget_and_an_outlier_flatten_nothing_and_a_phone_shows_the_key_columns(browser, tmp_path):
    simulation = Simulation(budgets={"total": "10s"}, preprocess=0.001, transfer=0.004)
    simulation.file(300, paced=True, name="a camera with a very long name, of which only the end differs: 1")
    simulation.next()
    simulation.clock.time_s += 3
    simulation.all()
    streampipe.Report(simulation.report()).save(path := tmp_path / "run.html")
    page, _ = visit(browser, path.as_uri(), 390)
    across = "points => points.map(point => point.getBoundingClientRect().x)"
    p50_x = page.eval_on_selector_all("#stages .scatterlayer .trace:nth-child(2) .point", across)
    assert p50_x[2] - p50_x[0] > 15  # 4 ms from 1 ms
    for head in "p99", "budget", "over", "delivered", "lost", "p99, ms":
        box = page.locator(f"th:text-is('{head}')").first.bounding_box()
        assert box["x"] + box["width"] <= 390
