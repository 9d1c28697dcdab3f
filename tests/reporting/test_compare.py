import copy
import json

import pytest

import streampipe
from streampipe.reporting.compare import Comparison
from streampipe.reporting.merge import merge
from tests.reporting.test_report import report_of
from tests.support import command


def worse(new, old):
    return [change.figure for change in Comparison(new, old, 0.1).changes if change.worse and not change.source]


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "figures"),
    [(20, 21.5, []), (20, 30, ["total p50 (ms)", "total p99 (ms)"]), (30, 20, []), (0.01, 0.1, [])],
)
def test_comparing_flags_what_rose_past_the_tolerance(before_ms, after_ms, figures):
    assert worse(report_of([after_ms] * 9), report_of([before_ms] * 9)) == figures


@pytest.fixture
def twelve():
    report = merge([report_of([5] * 100, f"<i>camera {number}") for number in range(12)])
    for source in report["sources"].values():
        source["read"] = source["delivered"] = 100
    return report


@pytest.mark.parametrize("is_missing", [True, False])
def test_one_dead_camera_of_twelve_is_worse_and_the_page_says_which(twelve, tmp_path, is_missing):
    new = copy.deepcopy(twelve)
    new["sources"]["<i>camera 7"] |= {"read": 3, "delivered": 3}
    if is_missing:
        del new["sources"]["<i>camera 7"]
    for name, report in ("old", twelve), ("new", new):
        streampipe.Report(report).save(tmp_path / f"{name}.json")
    result = command("report", "new.json", "--baseline", "old.json", "--output", "a.html", "--json", cwd=tmp_path)
    assert result.returncode == 3
    assert [change["source"] for change in json.loads(result.stdout) if change["worse"]] == ["<i>camera 7"]
    page = (tmp_path / "a.html").read_text()
    assert "<h1>Worse by more than 10%: &lt;i&gt;camera 7: frames per second.</h1>" in page and "<i>" not in page


def test_a_run_that_failed_is_worse_however_fast(twelve):
    assert worse(twelve | {"failure": "the model crashed"}, twelve) == ["failures"]
