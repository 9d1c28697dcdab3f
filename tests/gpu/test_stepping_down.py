"""What happens when a way to the device fails, with the CPU standing in for the card."""

import threading

import numpy as np
import pytest
import torch

import streampipe
from streampipe.cli.gpu_trial import _clip
from streampipe.decode.card.engines import engines_of
from streampipe.options.style import Style
from streampipe.preprocess import devices
from streampipe.preprocess.gpu import self_check
from streampipe.runtime.fallbacks import Fallbacks
from tests.support import needs_module, play

CPU = torch.device("cpu")


@pytest.fixture
def kernel():
    needs_module("triton")
    if torch.cuda.is_available():
        pytest.skip("Triton's interpreter is off where there is a card")
    from streampipe.preprocess.gpu import kernel

    self_check._best.cache_clear()
    yield kernel
    self_check._best.cache_clear()


def steps_down(style):
    converter = self_check.checked_converter(CPU, style, fallbacks := Fallbacks())
    return converter.triton, {step["from"]: step["why"] for step in fallbacks.describe()["fallbacks"]}


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_a_sound_kernel_passes_with_any_number_of_channels(kernel, channels):
    style = Style(channels="stored", mean_std=((0.5,) * channels, (0.2,) * channels), dtype="float16")
    assert steps_down(style)[0]


def test_a_kernel_that_cannot_be_built_gives_way_to_torch(kernel, monkeypatch):
    def fail(*_):
        raise RuntimeError("Failed to find C compiler.\nPlease specify via CC")

    monkeypatch.setattr(kernel, "convert", fail)
    triton, causes = steps_down(Style())
    assert not triton and causes["the Triton kernel"] == "Failed to find C compiler."


@pytest.mark.parametrize("wrong", [0.5, float("nan")])
def test_so_does_one_that_gives_other_pixels(kernel, monkeypatch, wrong):
    monkeypatch.setattr(kernel, "convert", lambda rows, out, layout: out.fill_(wrong))
    triton, causes = steps_down(Style(dtype="float32"))
    assert not triton and "differs" in causes["the Triton kernel"]
    self_check._best.cache_clear()
    monkeypatch.setattr("streampipe.preprocess.gpu.converter.reference", lambda *_: torch.zeros(1))
    with pytest.raises(streampipe.ConfigError, match=r"does not work.*differs"):
        steps_down(Style(dtype="float32"))


def test_a_card_that_cannot_be_started_costs_a_run_on_the_cpu_nothing(kernel, short, monkeypatch):
    monkeypatch.setattr(devices, "_cards", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    frames, report = play(short, device="auto")
    assert len(frames) == 60 and [step["from"] for step in report["fallbacks"]] == ["the GPU", "pinned memory"]


@pytest.mark.parametrize(
    ("name", "engines"),
    [("H100 80GB HBM3", 7), ("A100-SXM4-40GB", 5), ("RTX A1000", 2), ("L4", 4), ("L40S", 3), ("RTX A3000", 2)],
)
def test_engines_by_name(name, engines):
    assert engines_of(f"NVIDIA {name}") == engines


def test_the_doctors_clip_is_a_video(tmp_path):
    (tmp_path / "a.h264").write_bytes(_clip())
    frames, _ = play(tmp_path / "a.h264", end=1.2)
    assert len(frames) >= 30 and frames[0].size == (1080, 1920)


@pytest.fixture
def metal(monkeypatch):
    """torch's meta device stands in for Apple's. Gives the threads that have moved a tensor there."""

    class Mps(str):
        type = "mps"

    threads, to = set(), torch.Tensor.to

    def moving(tensor, *arguments, **settings):
        if arguments[:1] != ("meta",):
            return to(tensor, *arguments, **settings)
        threads.add(threading.current_thread())
        return to(tensor, "meta")

    monkeypatch.setattr(torch.Tensor, "to", moving)
    for module in "streampipe.preprocess.devices", "streampipe.inference.models.loading":
        monkeypatch.setattr(f"{module}.resolve_device", lambda *_: Mps("meta"))
    return threads


@pytest.mark.parametrize("options", [{}, {"clip": 3}, {"transform": lambda image: np.array(image)}])
def test_only_the_callers_thread_touches_apples_gpu(short, metal, options):
    size = {} if "transform" in options else {"size": 32}
    assert all(batch.tensor.is_meta for batch in streampipe.Pipeline(short, device="mps", **size, **options))
    assert metal == {threading.current_thread()}


def test_there_a_model_runs_only_while_the_caller_waits(short, metal):
    in_use, clashes, calls = threading.Lock(), [], []

    def use():
        if not in_use.acquire(blocking=False):
            return clashes.append(threading.current_thread())
        calls.append(np.sort(np.random.default_rng(0).random(100_000)))
        in_use.release()

    for _ in streampipe.Pipeline(short, device="mps", size=32, model=lambda tensor: use()):
        use()
    assert not clashes and len(calls) == 120
