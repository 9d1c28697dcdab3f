"""Our NVDEC code, PyAV and FFmpeg on the stand-in driver. ``test_stand_in.py`` runs these in a process of their own.

The clips show, without loss, the ramp that the driver paints, so the CPU must give the same pictures.
"""

import gc
import shutil

import av
import numpy as np
import pytest
import torch

import streampipe
from streampipe.picture import CardPicture
from streampipe.preprocess.fitting import Fitter
from streampipe.preprocess.gpu.preprocessor import DevicePreprocessor
from streampipe.runtime.fallbacks import Fallbacks
from tests.gpu.stand_in.loading import StandInCard, load_driver
from tests.support import adds_up, ffmpeg, luma, numbers, play

LOSSLESS = {
    "h264": ["libx264", "-qp", 0],
    "hevc": ["libx265", "-x265-params", "lossless=1:log-level=none"],
    "vp9": ["libvpx-vp9", "-lossless", 1],
    "av1": ["libaom-av1", "-aom-params", "lossless=1", "-cpu-used", 8],
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    return load_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(autouse=True)
def driver(loaded, monkeypatch):
    def on_stand_in(options, meter):
        preprocessor = DevicePreprocessor(Fitter(options), torch.device("cpu"), Fallbacks())
        preprocessor.converter = preprocessor.converter._replace(triton=False)  # Its interpreter is slow.
        return preprocessor

    monkeypatch.setattr("streampipe.graph.make_preprocessor", on_stand_in)
    monkeypatch.setattr("streampipe.decode.card.engines.Card", StandInCard)
    for name in "decoders_made", "buffers_made", "pictures_decoded", "refuses_to_start":
        loaded[name] = 0
    loaded["widest"] = 8192
    return loaded


def ramp(path, *more, codec="h264", frames=30, size="128x96", pix_fmt="yuv420p"):
    gain = 4 if "10" in pix_fmt else 1
    picture = f"color=s={size}:r=30,format={pix_fmt},geq='mod(X+2*Y,256)*{gain}':{128 * gain}:{128 * gain}"
    ffmpeg("-f", "lavfi", "-i", picture, "-frames:v", frames, "-g", 10, "-c:v", *LOSSLESS[codec], *more, path)
    return path


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def same_as_cpu(source, **options):
    """The frames and the report, once the tensors and the full pictures are seen to be those of the CPU's decoder."""
    with streampipe.Pipeline(source, size=48, decoder="nvdec", **options) as pipe:
        ours = list(pipe)
    for batch, plain in zip(ours, streampipe.Pipeline(source, size=48, decoder="cpu", **options), strict=True):
        assert [frame.index for frame in batch.frames] == [frame.index for frame in plain.frames]
        assert (batch.tensor - plain.tensor).abs().max() <= 1 / 255
        assert np.abs(batch.frames[0].image().astype(int) - plain.frames[0].image()).max() <= 1
    return [frame for batch in ours for frame in batch.frames], pipe.report().to_dict()


def decoders_in(report):
    return {name for source in adds_up(report).values() for name in source["decoders"]}


@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("codec", LOSSLESS)
def test_each_codec_reaches_the_engines(tmp_path, driver, codec, pix_fmt):
    frames, report = same_as_cpu(ramp(tmp_path / "a.mkv", codec=codec, pix_fmt=pix_fmt))
    if (codec, pix_fmt) != ("h264", "yuv420p10le"):  # That depends on FFmpeg's version.
        assert decoders_in(report) == {"nvdec"} and "NVDEC" not in str(report) and driver["pictures_decoded"] >= 30
    assert len(frames) == 30


def test_the_triton_kernel_reads_the_decoders_own_memory(tmp_path):
    path = ramp(tmp_path / "a.mp4", "-bsf:v", "h264_metadata=crop_top=6:crop_left=10")
    with streampipe.Pipeline(path, size=24, end=0.01) as pipe:
        pipe._graph.preprocessor.converter = pipe._graph.preprocessor.converter._replace(triton=True)
        (batch,) = pipe
    assert isinstance(batch.frames[0].picture, CardPicture)
    assert (batch.tensor[0] - streampipe.Preprocess(size=24)(batch.frames[0].image())).abs().max() <= 2 / 255


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_crop_at_the_top_and_left_is_applied(tmp_path, codec):
    path = ramp(tmp_path / "a.mp4", "-bsf:v", f"{codec}_metadata=crop_top=6:crop_left=10:crop_bottom=2", codec=codec)
    frames, report = same_as_cpu(path)
    y, x = np.mgrid[6:94, 10:128]
    assert decoders_in(report) == {"nvdec"} and np.array_equal(luma(frames[-1]), (x + 2 * y) % 256)


@pytest.mark.parametrize(
    "change",
    [
        {"size": "192x64"},
        {"pix_fmt": "yuv444p"},
        {"pix_fmt": "yuv420p10le"},
        {"pix_fmt": "yuv422p"},
        {"size": "320x64"},
    ],
)
@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_change_midway_loses_nothing(tmp_path, driver, codec, change):
    driver["widest"] = 256
    first, second = ramp(tmp_path / f"a.{codec}", codec=codec), ramp(tmp_path / f"b.{codec}", codec=codec, **change)
    frames, report = same_as_cpu(joined(tmp_path / f"c.{codec}", first, second, first))
    assert len(frames) == 90 and "nvdec" in decoders_in(report)


def test_a_crop_or_interlacing_that_begins_midway(tmp_path):
    cropped = ramp(tmp_path / "b.h264", "-bsf:v", "h264_metadata=crop_top=6:crop_left=10")
    interlaced = ramp(tmp_path / "c.h264", "-flags", "+ildct")
    frames, _ = same_as_cpu(joined(tmp_path / "d.h264", ramp(tmp_path / "a.h264"), cropped, interlaced))
    assert [frame.size for frame in frames[::30]] == [(96, 128), (90, 118), (96, 128)]


def steps_down(path, why):
    frames, report = play(path, decoder="nvdec")
    (step,) = (each for each in report["fallbacks"] if each["from"] == "NVDEC")
    assert numbers(frames) == list(range(60)) and decoders_in(report) == {"cpu"} and why in step["why"]


def test_wrong_pixels_are_found_before_any_is_delivered(short, caplog):
    steps_down(short, "differs from the CPU's")
    assert "using CPU decoding in place of NVDEC" in caplog.text


def test_a_driver_that_does_not_start(short, driver):
    driver["refuses_to_start"] = 1
    steps_down(short, "could not be started")


def test_a_picture_that_the_card_refuses(short, driver):
    driver["widest"] = 64
    steps_down(short, "does not decode")


def test_twenty_files_share_decoders_and_nothing_is_left(tmp_path, driver):
    upright, turned = ramp(tmp_path / "a.mp4"), tmp_path / "turned.mp4"
    ffmpeg("-i", upright, "-c", "copy", "-metadata:s:v", "rotate=90", turned)
    paths = [shutil.copy([upright, turned][number % 2], tmp_path / f"{number}.mp4") for number in range(20)]
    sizes = [batch.frames[0].size for batch in streampipe.Pipeline(paths, size=32, decoder="nvdec")]
    assert sizes == ([(96, 128)] * 30 + [(128, 96)] * 30) * 10
    assert driver["decoders_made"] <= StandInCard.engines and driver["buffers_made"] < 300
    gc.collect()
    assert driver["decoders_alive"] == driver["buffers_alive"] == 0


def zeroed(path, number):
    with av.open(str(path)) as container:
        packet = [each for each in container.demux(video=0) if each.is_keyframe][number]
    data = bytearray(path.read_bytes())
    data[packet.pos + packet.size - 90 : packet.pos + packet.size - 10] = bytes(80)
    path.write_bytes(data)
    return path


def with_a_packet_lost(path, number):
    with av.open(str(path)) as container:
        at = [each for each in container.demux(video=0) if each.is_keyframe][number].pos + 188
    data = path.read_bytes()
    path.write_bytes(data[:at] + data[at + 188 :])
    return path


@pytest.mark.parametrize(("name", "damage"), [("a.mp4", zeroed), ("a.ts", with_a_packet_lost)])
def test_damage_that_the_card_would_hide_is_reported_as_on_the_cpu(tmp_path, name, damage):
    path, seen = damage(ramp(tmp_path / name, frames=60, size="256x192"), 3), {}
    for decoder in "cpu", "nvdec":
        pipe, seen[decoder] = streampipe.Pipeline(path, size=32, decoder=decoder), []
        with pytest.raises(streampipe.SourceError, match="damaged"):
            for batch in pipe:
                seen[decoder].append((batch.frames[0].index, batch.tensor.numpy().tobytes()))
    assert seen["cpu"] == seen["nvdec"] and decoders_in(pipe.report()) == {"cpu", "nvdec"}


@pytest.mark.parametrize(("client", "decoder"), [("auto", "nvdec"), ("ffmpeg", "cpu")])
def test_a_camera_goes_to_the_card_only_if_its_losses_would_be_known(tmp_path, server, client, decoder):
    server.publish("cam", ramp(tmp_path / "a.mp4", frames=300))
    with streampipe.Pipeline(streampipe.Source(server.url("cam"), rtsp_client=client), size=32) as pipe:
        assert len([next(pipe) for _ in range(10)]) == 10
    assert decoders_in(pipe.report()) == {decoder}
