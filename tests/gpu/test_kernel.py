"""On a card where there is one, and in Triton's interpreter where there is not."""

import os
import subprocess
import sys
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import streampipe
from streampipe.decode.decoder import Decoder, DecoderFactory
from streampipe.preprocess.cpu import render
from streampipe.preprocess.fitting import Fitter
from streampipe.preprocess.geometry import place
from streampipe.preprocess.gpu.converter import Converter
from streampipe.preprocess.gpu.preprocessor import DevicePreprocessor
from streampipe.preprocess.plan import make_plan
from streampipe.runtime.fallbacks import Fallbacks
from tests.preprocess.cases import levels_apart, pictures, styles
from tests.support import needs_module, numbers, play

DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else torch.device("cpu")


@settings(max_examples=30)
@given(st.lists(pictures(largest=40), min_size=1, max_size=3), styles(), st.sampled_from(["letterbox", "crop"]))
def test_one_launch_matches_the_cpu_kernel_for_frames_of_mixed_kinds(batch, style, fit):
    needs_module("triton")
    batch = [
        each for each in batch if style.channels != "stored" or each.format.components == batch[0].format.components
    ]
    plans = [make_plan(each.format, place(each.format.size, (19, 23), fit), style) for each in batch]
    converter = Converter(DEVICE, triton=True, pins=False)
    out, _ = converter.convert([(converter.stage(each), plan) for each, plan in zip(batch, plans, strict=True)])
    for ours, picture, plan in zip(out.cpu(), batch, plans, strict=True):
        assert levels_apart(ours, torch.from_numpy(render(picture, plan.placement, style)).view(out.dtype), plan) <= 1


@pytest.mark.parametrize("triton", [False, True])
def test_a_pipeline_through_the_device_path_gives_the_cpus_tensors(short, clip, monkeypatch, triton):
    if triton:
        needs_module("triton")
        from streampipe.preprocess.gpu import kernel

        def convert(*arguments, lock=threading.Lock(), convert=kernel.convert):  # noqa: B008
            with lock:  # The interpreter can run only one launch at a time.
                convert(*arguments)

        monkeypatch.setattr(kernel, "convert", convert)
    sources, options = (
        [short, clip(None, 3, (64, 48), pix_fmt="yuv420p10le")],
        {"size": 24, "batch_size": 4, "end": 0.1, "decoder": "cpu"},
    )
    expected = [batch.tensor for batch in streampipe.Pipeline(sources, **options)]

    def on_device(options, _):
        preprocessor = DevicePreprocessor(Fitter(options), DEVICE, Fallbacks())
        assert preprocessor.converter.triton or not triton
        preprocessor.converter = preprocessor.converter._replace(triton=triton)
        return preprocessor

    monkeypatch.setattr("streampipe.graph.make_preprocessor", on_device)
    with streampipe.Pipeline(sources, **options) as pipe:
        assert all(
            torch.allclose(batch.tensor.cpu(), theirs, atol=1 / 255)
            for batch, theirs in zip(pipe, expected, strict=True)
        )
    assert {name: stage["count"] for name, stage in pipe.report().to_dict()["stages"].items()}.items() >= {
        "transfer": 6,
        "preprocess": 6,
    }.items()


def test_many_decoders_keep_the_order_and_the_report_says_which_ran(clip, monkeypatch):
    class Mixed(DecoderFactory):
        reach = 3

        def make(self, template, threads, worker, **settings):
            decoder = super().make(template, threads, worker, **settings)
            if worker < 7:
                decoder.name = "engine"
            return decoder

    monkeypatch.setattr("streampipe.graph.make_decoders", lambda options, clock, cores, gpu: Mixed(options, clock, 19))
    frames, report = play({"a": clip(None, 1200, (32, 64), options={"g": "10"})}, workers=16)
    assert numbers(frames) == list(range(1200)) and set(report["sources"]["a"]["decoders"]) == {"engine", Decoder.name}


def test_the_kernel_compiles_for_a_real_card():
    """The interpreter accepts some code that the compiler does not."""
    needs_module("triton")
    code = """
import triton
from triton.backends.compiler import GPUTarget
from streampipe.preprocess.gpu.kernel import _convert
for out, channels, planar in ("*fp32", 3, True), ("*bf16", 4, False), ("*u8", 1, True):
    constants = {"CHANNELS": channels, "PLANAR": planar, "ROUND": 0.5, "BLOCK": 256}
    types = {"rows": "*i64", "out": out, "height": "i32", "width": "i32"} | dict.fromkeys(constants, "constexpr")
    assert triton.compile(triton.compiler.ASTSource(_convert, types, constants), GPUTarget("cuda", 90, 32)).asm["cubin"]
"""
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
