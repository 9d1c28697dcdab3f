"""``python -m tools.check_gpu`` runs these with skips counted as failures."""

import asyncio
import ctypes
import os
import subprocess
import sys

import av
import numpy as np
import pytest
import torch
from av.bitstream import BitStreamFilterContext
from torchvision.transforms import v2

import streampipe
from streampipe.preprocess.gpu import loans
from tests.sources.file.test_decoding import KINDS
from tests.support import RAW, SAMPLE, numbers, play
from tools.clips import number_in

pytestmark = pytest.mark.cuda
DELAY_CYCLES = 20_000_000


def joined(source, **options):
    return torch.cat([batch.tensor.cpu() for batch in streampipe.Pipeline(source, **options)])


def test_a_pinned_buffer_is_not_used_again_while_the_callers_copy_is_under_way(short):
    stream, copies = torch.cuda.Stream(), []
    for batch in streampipe.Pipeline(short, **RAW):
        assert batch.tensor.is_pinned()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(DELAY_CYCLES)
            copies.append(batch.tensor.to("cuda", non_blocking=True))
    stream.synchronize()
    assert [number_in(copy[0].cpu()) for copy in copies] == list(range(60))


class LateReader:
    """Reads each tensor on a stream of its own, long after it has let go of it."""

    def __init__(self):
        self.stream, self.copies = torch.cuda.Stream(), []

    def read(self, tensor):
        with torch.cuda.stream(self.stream):
            torch.cuda._sleep(DELAY_CYCLES)
            self.copies += tensor.clone()

    def numbers(self):
        self.stream.synchronize()
        return [number_in(copy.cpu()) for copy in self.copies]


@pytest.mark.parametrize("options", [{"decoder": "cpu"}, {"decoder": "nvdec"}, {"model": lambda tensor: None}])
def test_a_tensor_is_safe_on_a_stream_entered_inside_the_loop(camera_clip, monkeypatch, options):
    monkeypatch.setattr(loans, "_MOST_BYTES", 8 << 20)
    reader = LateReader()
    for batch in streampipe.Pipeline(camera_clip, **RAW, device="cuda", batch_size=4, **options):
        reader.read(batch.tensor)
    assert reader.numbers() == list(range(300))


def test_and_under_async_for(camera_clip):
    async def run():
        async with streampipe.Pipeline(camera_clip, **RAW, device="cuda", batch_size=4) as pipe:
            async for batch in pipe:
                reader.read(batch.tensor)

    reader = LateReader()
    asyncio.run(run())
    assert reader.numbers() == list(range(300))


def test_without_the_loans_that_reader_does_see_later_frames(camera_clip, monkeypatch):
    monkeypatch.setattr(loans.Loans, "hold", lambda *_: None)
    reader = LateReader()
    for batch in streampipe.Pipeline(camera_clip, **RAW, device="cuda", batch_size=4):
        reader.read(batch.tensor)
    assert reader.numbers() != list(range(300))


def card_decodes_av1():
    """The driver's own word. CUVIDDECODECAPS has the codec (11), the chroma format (1), and at byte 24 the answer."""
    torch.zeros(1, device="cuda")
    capabilities = (ctypes.c_uint32 * 32)(11, 1)
    assert ctypes.CDLL("libnvcuvid.so.1").cuvidGetDecoderCaps(capabilities) == 0
    return bool(capabilities[6] & 0xFF)


@pytest.mark.parametrize("name", ["pyramid.mp4", "pyramid.h264", "cra.mp4", "vp9.webm", "av1.mkv"])
def test_engines_share_a_file_and_agree_with_the_cpu(clip, name):
    path = clip(name, 150, (240, 320), **KINDS[name], prepare=lambda stream: stream.set_display_rotation(90))
    assert (joined(path, size=200, device="cuda", decoder="nvdec") - joined(path, size=200)).abs().max() <= 1 / 255
    expected = "nvdec" if "av1" not in name or card_decodes_av1() else "cpu"
    assert set(play(path, device="cuda", decoder="nvdec")[1]["sources"][name]["decoders"]) == {expected}


@pytest.mark.parametrize(
    "change", [{"size": (128, 256)}, {"pix_fmt": "yuv444p"}, {"pix_fmt": "yuv420p10le"}, {"pix_fmt": "yuv444p10le"}]
)
@pytest.mark.parametrize(("suffix", "codec"), [("h264", "libx264"), ("hevc", "libx265")])
def test_a_change_midway_loses_nothing(clip, tmp_path, suffix, codec, change):
    usual = {"frames": 30, "size": (240, 320), "codec": codec}
    first, second = clip(f"a.{suffix}", **usual), clip(f"b.{suffix}", **usual | change)
    (path := tmp_path / f"c.{suffix}").write_bytes(first.read_bytes() + second.read_bytes() + first.read_bytes())
    assert (joined(path, size=200, device="cuda", decoder="nvdec") - joined(path, size=200)).abs().max() <= 1 / 255


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_crop_at_the_top_and_left_is_applied(clip, tmp_path, codec):
    whole = clip(f"a.{codec}", 30, (240, 320), codec="libx264" if codec == "h264" else "libx265")
    with av.open(str(whole)) as container, open(path := tmp_path / f"b.{codec}", "wb") as file:
        cropping = BitStreamFilterContext(f"{codec}_metadata=crop_top=6:crop_left=10", container.streams.video[0])
        file.writelines(bytes(each) for packet in container.demux() if packet.size for each in cropping.filter(packet))
    frames, report = play(path, device="cuda", decoder="nvdec")
    assert set(report["sources"][path.name]["decoders"]) == {"nvdec"}
    ours = joined(path, **RAW, device="cuda", decoder="nvdec")
    assert (ours.int() - joined(whole, **RAW)[:, 6:, 10:]).abs().max() <= 1 and frames[0].size == (234, 310)


def test_what_the_card_cannot_decode_goes_to_the_cpu(clip):
    frames, report = play({"a": clip("a.mov", 9, codec="prores_ks", pix_fmt="yuv422p10le")}, device="cuda")
    assert (
        numbers(frames) == list(range(9))
        and report["sources"]["a"]["decoders"] == {"cpu": 9}
        and "cuda" in report["path"]
    )


def test_the_corpus_agrees_within_a_level(corpus):
    apart = {}
    for path in sorted((corpus / "formats").iterdir()):
        if path.name != "audio_only.mp4":
            ours = joined(path, size=224, end=0.5, device="cuda", decoder="nvdec")
            apart[path.name] = round(float((ours - joined(path, size=224, end=0.5)).abs().max()) * 255, 2)
    assert {name: levels for name, levels in apart.items() if levels > 1} == {}


def test_image_and_saving_work_from_gpu_frames(camera_clip, tmp_path):
    with streampipe.Pipeline(
        camera_clip, device="cuda", decoder="nvdec", end=0.2, output=[tmp_path, tmp_path / "a.mp4"]
    ) as pipe:
        for batch in (batches := list(pipe)):
            pipe.save(batch, [torch.tensor([[9, 200, 99, 299]], device="cuda")])
    assert numbers([batch.frames[0] for batch in batches]) == numbers(play(tmp_path / "a.mp4")[0]) == list(range(6))


def test_the_rest_of_a_chain_runs_on_the_gpu(short):
    chain = v2.Compose(
        [
            v2.Resize(32),
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.RandomHorizontalFlip(1),
            lambda x: x + x.is_cuda,
        ]
    )
    assert torch.allclose(
        joined(short, transform=chain, device="cuda"), joined(short, transform=chain) + 1, atol=1 / 255
    )


def test_gpu_stages_are_timed_and_have_budgets():
    with pytest.raises(streampipe.BudgetExceeded, match="preprocess"):
        play(SAMPLE, device="cuda", budgets={"preprocess": "0.01us:fail"})


def test_gpu_memory_is_flat():
    free = [torch.cuda.mem_get_info()[0] for _ in streampipe.Pipeline([SAMPLE] * 80, device="cuda", batch_size=50)]
    assert np.median(free[60:120]) - np.median(free[-60:]) < 1 << 30


def test_importing_starts_no_context_and_a_card_touches_no_other():
    code = f"""
import torch, streampipe
from streampipe import Pipeline
from streampipe import Preprocess
from streampipe import FrameDataset
assert not torch.cuda.is_initialized()
last = torch.cuda.device_count() - 1
assert all(batch.tensor.device.index == last for batch in Pipeline({str(SAMPLE)!r}, device=f"cuda:{{last}}"))
assert not any(torch._C._cuda_hasPrimaryContext(card) for card in range(last))
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_without_a_c_compiler_it_steps_down_to_torch(tmp_path):
    code = f"""
import streampipe
with streampipe.Pipeline({str(SAMPLE)!r}, device="auto", end=0.2) as pipe:
    assert all(batch.tensor.is_cuda for batch in pipe)
report = pipe.report().to_dict()
assert report["path"] == "torch on cuda:0" and report["fallbacks"][0]["from"] == "the Triton kernel"
"""
    slim = os.environ | {"CC": str(tmp_path / "none"), "TRITON_CACHE_DIR": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", code], env=slim).returncode == 0
