"""``model=`` with the user's own code: order, errors, budgets and the report."""

import itertools
import json
import pickle
import threading

import numpy as np
import pytest
import torch

import streampipe
from streampipe import ConfigError
from tests.inference.support import find_white, first, picture_with
from tests.support import adds_up, command, numbers, python


def mean_level(tensor):
    return [{"extra": {"level": float(image.mean())}} for image in tensor]


def returning(output):
    return lambda tensor: output


BLANK = np.zeros((64, 64, 3), np.uint8)
THREE = [
    {
        "boxes": [[0, 0, 9, 9]] * 3,
        "labels": ["person", "Car", "dog"],
        "class_ids": [0, 2, 16],
        "scores": [0.9, 0.6, 0.4],
    }
]


def test_results_stay_in_order_when_a_later_call_ends_first(short):
    calls, second_is_done = itertools.count(), threading.Event()

    def model(tensor):
        if (number := next(calls)) == 0:
            assert second_is_done.wait(20)
        elif number == 2:
            second_is_done.set()
        return mean_level(tensor)

    with streampipe.Pipeline(short, size=32, batch_size=7, model=model, model_workers=3) as pipe:
        batches = list(pipe)
    assert numbers(frame for batch in batches for frame in batch.frames) == list(range(60))
    for batch in batches:
        assert [result.extra["level"] for result in batch.results] == [float(image.mean()) for image in batch.tensor]
    report = pipe.report().to_dict()
    assert adds_up(report)["short.mp4"]["delivered"] == report["stages"]["model"]["count"] == 60


def test_the_model_runs_beside_the_caller_but_not_far_ahead(short):
    started = threading.Semaphore(0)
    with streampipe.Pipeline(short, size=32, model=lambda tensor: started.release()) as pipe:
        next(pipe)
        assert all(started.acquire(timeout=20) for _ in range(3))
    assert not started.acquire(blocking=False)
    assert adds_up(pipe.report())["short.mp4"]["delivered"] == 1


@pytest.mark.parametrize(("error", "raised"), [(ZeroDivisionError, ZeroDivisionError), (StopIteration, RuntimeError)])
def test_a_models_error_comes_after_every_batch_before_it(short, error, raised):
    calls, frames = itertools.count(), []

    def model(tensor):
        if next(calls) == 5:
            raise error

    with pytest.raises(raised), streampipe.Pipeline(short, size=32, model=model) as pipe:
        for batch in pipe:
            frames += batch.frames
    assert numbers(frames) == list(range(5))
    assert adds_up(pipe.report())["short.mp4"]["delivered"] == 5


def test_results_are_in_picture_pixels_and_survive_pickling():
    batch = first(picture_with((360, 640), [(100, 60, 300, 200)]), model=find_white, size=320)
    (result,) = pickle.loads(pickle.dumps(batch)).results
    assert result.boxes.tolist() == [[100, 60, 300, 200]]
    assert (result.masks[0] != (batch.frames[0].image()[..., 0] > 0)).sum() <= 4  # its corners


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ({}, ["person", "Car"]),
        ({"threshold": 0.4}, ["person", "Car", "dog"]),
        ({"classes": "car"}, ["Car"]),
        ({"classes": ["dog", 0], "threshold": 0}, ["person", "dog"]),
        ({"classes": ["person,car"]}, ["person", "Car"]),
        ({"classes": np.array([2])}, ["Car"]),
    ],
)
def test_threshold_and_classes_apply_to_a_function(options, labels):
    assert first(BLANK, model=returning(THREE), **options).results[0].labels == labels


def test_class_names_for_a_model_that_gives_only_numbers_are_refused():
    model = returning([{"boxes": [[0, 0, 9, 9]], "labels": [1]}])
    assert first(BLANK, model=model, classes=[1]).results[0].labels == [1]
    with pytest.raises(ConfigError, match="give class numbers"):
        first(BLANK, model=model, classes=["person"])


@pytest.mark.parametrize(
    "output",
    [
        torch.tensor([[[1.0, 2, 3, 4]]]),
        [[[1, 2, 3, 4]]],
        [np.array([1, 2, 3, 4])],
        {"boxes": torch.tensor([[1, 2, 3, 4]])},
        {"boxes": torch.tensor([[[1, 2, 3, 4]]]), "scores": torch.ones(1, 1)},
        [streampipe.Result(boxes=[[1, 2, 3, 4]])],
    ],
)
def test_each_form_that_save_takes(output):
    assert first(BLANK, size=64, model=returning(output)).results[0].boxes.tolist() == [[1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        (torch.zeros(1, 13, 17), r"\(1, 13, 17\)"),
        (torch.zeros(1, 512), r"\(1, 512\)"),
        (torch.zeros(1, 3, 64, 64), r"\(1, 3, 64, 64\)"),
        (torch.tensor(1.0), r"\(\)"),
        ({"heat": torch.zeros(1, 2, 8, 8)}, r"heat: \(1, 2, 8, 8\)"),
        ([{"bbox": [[1, 2, 3, 4]]}], "bbox"),
        ((torch.zeros(1, 7), torch.zeros(1, 9, 3)), r"\(1, 7\), \(1, 9, 3\)"),
        ([None, None], "NoneType, NoneType"),
        ("cat", "str"),
    ],
)
def test_an_output_that_is_not_understood_is_shown_with_how_to_wrap_it(output, shown):
    with pytest.raises(ConfigError, match=f"(?s)not understood.*{shown}.*Wrap it"):
        first(BLANK, size=64, model=returning(output))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gone.onnx"}, "gone.onnx.*no such file"),
        ({"model": "gone.PT"}, "gone.PT.*no such file"),
        ({"model": 3}, "model must be"),
        ({"model": print, "threshold": 50}, "from 0 to 1"),
        ({"model": print, "classes": []}, "one or more"),
        ({"classes": ["person"]}, "classes needs a model"),
        ({"tiles": 640}, "tiles needs a model"),
        ({"budgets": {"model": "5ms:drop"}}, "cannot drop"),
    ],
)
def test_wrong_options_are_named(short, options, message):
    with pytest.raises(ConfigError, match=message):
        streampipe.Pipeline(short, **options)


def test_the_models_budget_drops_or_fails(short):
    with streampipe.Pipeline(short, size=32, model=mean_level, budgets={"model": "0.001us:drop"}) as pipe:
        assert not list(pipe)
    assert adds_up(pipe.report())["short.mp4"]["dropped"] == {"budget": 60}
    with pytest.raises(streampipe.BudgetExceeded, match="model took"):
        list(streampipe.Pipeline(short, size=32, model=mean_level, budgets={"model": "0.001us:fail"}))


@pytest.mark.parametrize(("model", "name"), [(None, "model"), (mean_level, "second model")])
def test_a_step_of_ones_own_may_be_called_model(short, model, name):
    with streampipe.Pipeline(short, size=32, batch_size=30, model=model, budgets={"models": "9s"}) as pipe:
        for _ in pipe:
            with pipe.stage("model", "9s"), pipe.stage("models"):
                pass
    assert pipe.report().to_dict()["stages"][name]["count"] == 2


def test_only_the_models_threads_are_limited(short):
    program = """
import sys, threading, torch, streampipe
torch.set_num_threads(6)
seen = set()
model = lambda _: seen.add(torch.get_num_threads())
list(streampipe.Pipeline(sys.argv[1], size=32, workers=4, model_workers=2, model=model))
later = threading.Thread(target=lambda: print(seen, torch.get_num_threads()))
later.start(), later.join()
print(torch.get_num_threads())
"""
    assert python(program, short) == "{2} 6\n6\n"


def test_a_config_file_names_the_model_for_python_and_the_command(short, tmp_path, monkeypatch):
    (tmp_path / "three.py").write_text(f"def find(tensor):\n    return {THREE}\n")
    (config := tmp_path / "a.toml").write_text(
        f"sources = ['{short}']\nmodel = 'three:find'\nclasses = ['dog']\nthreshold = 0.1\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert next(iter(streampipe.Pipeline.from_config(config))).results[0].labels == ["dog"]
    assert command("run", "--config", config, "--classes", "car", "--output", "a.jsonl", cwd=tmp_path).returncode == 0
    assert json.loads((tmp_path / "a.jsonl").read_text().splitlines()[0])["labels"] == ["Car"]
