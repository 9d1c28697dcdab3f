import json
import threading

import pytest

import streampipe
from tests.runtime.test_lifecycle import Collector
from tests.saving.test_outputs import save_all


def test_a_function_gets_each_frame_in_order_in_the_background_with_boxes_in_picture_pixels(short):
    calls = []

    def output(frame, result):
        calls.append((frame.index, result.boxes.tolist(), result.labels, result.scores.tolist()))
        assert threading.current_thread() is not threading.main_thread()

    found = {"boxes": [[0, 8, 32, 32]], "labels": ["car"], "scores": [0.5]}
    report = save_all(short, lambda batch: ([found] * len(batch),), size=64, batch_size=7, output=output)
    assert calls == [(index, [[0, 0, 64, 48]], ["car"], [0.5]) for index in range(60)]
    assert (report["saves"]["saved"], report["options"]["output"]) == (60, ["output"])


def test_an_object_is_closed_once_after_its_last_frame(short):
    save_all(short, size=32, output=(own := Collector()))
    assert own.calls == [*range(60), "close"]


def test_an_object_is_closed_also_if_the_pipeline_never_started(short):
    streampipe.Pipeline(short, output=(own := Collector())).close()
    assert own.calls == ["close"]


def test_a_failing_output_ends_the_run_is_closed_and_leaves_the_others_whole(short, tmp_path):
    class Failing(Collector):
        def write(self, frame, result):
            raise KeyError("no table")

    own, saved = Failing(), 0
    pipe = streampipe.Pipeline([short] * 50, size=32, output=[own, tmp_path / "a.jsonl"])
    with pytest.raises(streampipe.OutputError, match=r"Failing raised KeyError\('no table'\)") as raised, pipe:
        for batch in pipe:
            pipe.save(batch)
            saved += 1
    assert isinstance(raised.value.__cause__, KeyError)
    assert own.calls == ["close"]
    assert len((tmp_path / "a.jsonl").read_text().splitlines()) == saved < 3000


def test_a_result_is_saved_in_picture_pixels_whatever_an_output_does_to_its_own(short, tmp_path):
    result = streampipe.Result(boxes=[[1, 2, 3, 4]], track_ids=[7])
    outputs = [lambda _, own: own.boxes.fill(0), tmp_path / "a.jsonl"]
    save_all(short, lambda _: (result,), size=32, output=outputs)
    lines = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [(line["boxes"], line["track_ids"]) for line in lines] == [([[1, 2, 3, 4]], [7])] * 60
