import asyncio
import contextlib
import gc
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

import streampipe
from streampipe.batch.queues import READ_AHEAD_BYTES
from tests.support import RAW, SAMPLE, adds_up, numbers, our_threads, play
from tools.cameras import wait_until
from tools.clips import number_in, numbered


def ffmpeg_threads():
    with contextlib.suppress(OSError):  # A thread ended meanwhile.
        return [
            name for path in Path("/proc/self/task").glob("*/comm") if (name := path.read_text()).startswith("av:h264")
        ]
    return ffmpeg_threads()


def test_the_default_batch():
    batch = next(iter(streampipe.Pipeline(SAMPLE)))
    assert (batch.tensor.shape, batch.tensor.dtype) == (
        (1, 3, 640, 640),
        torch.float32,
    ) and batch.tensor.is_contiguous()
    assert (
        batch.tensor[0, :, :140].unique().tolist() == pytest.approx([114 / 255])
        and 0 <= batch.tensor.min() < batch.tensor.max() <= 1
    )
    frame = batch.frames[0]
    assert (frame.source, frame.index, frame.time_s, frame.size, frame.image().shape) == (
        "camera.mp4",
        0,
        0,
        (1080, 1920),
        (1080, 1920, 3),
    )


def test_kept_tensors_views_and_arrays_are_never_written_again(short):
    kept = []
    for i, batch in enumerate(streampipe.Pipeline([short] * 3, **RAW)):
        kept.append(
            [batch.tensor, batch.tensor[:, :40], batch.tensor.numpy()[:, :40], np.from_dlpack(batch.tensor), None][
                i % 5
            ]
        )
    assert all(
        each is None or number_in(np.pad(np.asarray(each)[0, :40], ((0, 56), (0, 0), (0, 0)))) == i % 60
        for i, each in enumerate(kept)
    )


def test_memory_is_used_again_and_what_the_caller_wrote_on_it_is_gone(short):
    clean, addresses = [batch.tensor for batch in streampipe.Pipeline([short] * 4, size=64)], set()
    for expected, batch in zip(clean, streampipe.Pipeline([short] * 4, size=64), strict=True):
        assert torch.equal(batch.tensor, expected)
        addresses.add(batch.tensor.data_ptr())
        batch.tensor.numpy()[:] = 7
    assert len(addresses) < 40


def test_leaving_the_loop_stops_every_thread_and_the_counts_add_up():
    pipe = streampipe.Pipeline([SAMPLE] * 5)
    for _ in pipe:
        assert our_threads()
        wait_until(lambda pipe=pipe: pipe.report().to_dict()["sources"]["camera.mp4"]["read"] > 1, "a second frame")
        break
    source = adds_up(pipe.report())["camera.mp4"]
    assert not our_threads() and source["delivered"] == 1 and source["dropped"]["stopped"] > 0
    with pytest.raises(streampipe.ConfigError, match="with block"):
        list(pipe)


def test_an_exception_in_the_caller_finishes_pending_writes(short, tmp_path):
    with pytest.raises(KeyError), streampipe.Pipeline(short, size=64, output=tmp_path) as pipe:
        for batch in pipe:
            pipe.save(batch)
            if batch.frames[0].index == 19:
                raise KeyError
    assert not our_threads() and len(list(tmp_path.iterdir())) == adds_up(pipe.report())["short.mp4"]["delivered"] == 20


def test_a_dropped_pipeline_cleans_up_without_the_garbage_collector():
    gc.disable()
    try:
        pipe = streampipe.Pipeline(SAMPLE)
        next(pipe)
        del pipe
        assert not our_threads()
    finally:
        gc.enable()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("options", [{}, {"realtime": True}, {"loop": True}])
def test_no_decoder_waits_for_the_garbage_collector(clip, options):
    """One with threads would hang a DataLoader's forked worker."""
    path = clip(None, 30, (2160, 3840), options={"preset": "ultrafast"})
    gc.disable()
    try:
        with streampipe.Pipeline(path, size=32, workers=2, **options) as pipe:
            next(pipe)
            assert ffmpeg_threads()
        wait_until(lambda: not ffmpeg_threads(), "FFmpeg's threads to end", 3)
    finally:
        gc.enable()


def test_within_a_with_block_the_loop_can_be_taken_up_again(short):
    with streampipe.Pipeline(short, size=32) as pipe:
        assert [batch.frames[0].index for batch in [next(iter(pipe)), *pipe]] == list(range(60))


def test_close_from_another_thread_ends_a_waiting_loop():
    with streampipe.Pipeline(streampipe.PushSource()) as pipe:
        threading.Timer(0.05, pipe.close).start()
        assert list(pipe) == []


def test_a_stalled_caller_bounds_what_is_decoded(clip):
    path = clip(None, [numbered(0, 1080, 1920)] * 100, options={"g": "100", "preset": "ultrafast"})
    with streampipe.Pipeline([path] * 10, workers=2) as pipe:
        counts = [-1]

        def has_settled():
            time.sleep(0.3)
            counts.append(pipe.report().to_dict()["stages"].get("decode", {}).get("count", -len(counts)))
            return counts[-1] == counts[-2]

        wait_until(has_settled, "decoding to stop")
    assert counts[-1] * 1080 * 1920 * 1.5 < 2.5 * READ_AHEAD_BYTES


def test_a_paced_file_takes_its_own_time_from_the_first_request(short):
    with streampipe.Pipeline(short, size=32, realtime=True, end=0.5) as pipe:
        began_s = time.perf_counter()
        assert all(time.perf_counter() - began_s >= batch.frames[0].time_s for batch in pipe)
    assert adds_up(pipe.report())["short.mp4"]["delivered"] == 15


def test_paced_sources_interleave(short):
    frames, _ = play({"a": short, "b": short}, realtime=True, end=0.5)
    assert {frame.source for frame in frames[:15]} == {"a", "b"} and numbers(
        [f for f in frames if f.source == "b"]
    ) == list(range(15))


def test_a_decode_budget_drops_and_fails(short):
    frames, report = play(short, budgets={"decode": "0.001us:drop"})
    assert not frames and report["sources"]["short.mp4"]["dropped"] == {"budget": 60}
    with pytest.raises(streampipe.BudgetExceeded, match="decode"):
        play(short, budgets={"decode": "0.001us:fail"})


def test_frames_dropped_from_the_middle_of_a_batch_leave_no_hole(short):
    def slow_on_odd_frames(image):
        time.sleep(0.25 * (number_in(np.asarray(image)) == 1))
        return np.asarray(image)

    (batch,) = streampipe.Pipeline(
        short, transform=slow_on_odd_frames, batch_size=4, end=0.13, budgets={"preprocess": "200ms:drop"}
    )
    assert [number_in(image) for image in batch.tensor] == [frame.index for frame in batch.frames] == [0, 2, 3]


def test_sources_come_and_go_while_running(short):
    seen = []
    with streampipe.Pipeline({"a": streampipe.Source(short, loop=True)}, size=32) as pipe:
        for batch in pipe:
            seen.append(batch.frames[0].source)
            if len(seen) == 3:
                assert pipe.add({"b": short}) == ["b"]
                pipe.remove("a")
    assert seen == ["a"] * 3 + ["b"] * 60 and pipe.sources == ["b"] and set(adds_up(pipe.report())) == {"a", "b"}


def test_pushed_arrays_are_copied_and_the_newest_win():
    source, array = streampipe.PushSource("bgr"), np.empty((96, 128, 3), np.uint8)
    with streampipe.Pipeline(source, **RAW, batch_size=2) as pipe:
        for number in range(10):
            array[:] = numbered(number)[..., ::-1]
            source.push(array)
        source.close()
        (batch,) = pipe
    assert np.array_equal(batch.tensor, [numbered(8), numbered(9)]) and batch.frames[0].time_s < batch.frames[1].time_s
    assert adds_up(pipe.report())["push"]["dropped"] == {"stale": 8}


def test_a_step_of_ones_own_is_timed_and_has_a_budget(short):
    with streampipe.Pipeline(short, size=32, budgets={"track": "0.001us"}) as pipe:
        for _ in pipe:
            with pipe.stage("track"):
                pass
    assert pipe.report().to_dict()["stages"]["track"]["breaches"] == 60
    with pytest.raises(streampipe.ConfigError, match="unknown budget stage 'track'"):
        play(short, budgets={"track": "1ms"})


def test_async_for_leaves_the_loop_free_and_a_timeout_loses_no_batch(short):
    async def main():
        source = streampipe.PushSource()
        async with streampipe.Pipeline(source, **RAW) as pipe, streampipe.Pipeline(short, size=32) as other:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(pipe), 0.05)
            assert [batch.frames[0].index async for batch in other] == list(range(60))
            source.push(numbered(7))
            source.close()
            return [number_in(batch.tensor[0]) async for batch in pipe]

    assert asyncio.run(main()) == [7]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batchsize": 4}, "did you mean 'batch_size'"),
        ({"fit": "leterbox"}, "did you mean 'letterbox'.*stretch"),
        ({"size": 0}, "size"),
        ({"size": (1, 2, 3)}, "height, width"),
        ({"size": 10**6}, "16384"),
        ({"fps": float("nan")}, "fps"),
        ({"dtype": torch.int64}, "bfloat16"),
        ({"dtype": "uint8", "normalize": "imagenet"}, "float dtype"),
        ({"normalize": ((0, 0), (1, 1))}, "2 channels"),
        ({"normalize": (0, 0)}, "std above zero"),
        ({"start": 2, "end": 1}, "after start"),
        ({"device": "gpu"}, "cuda"),
        ({"output": "a.avi"}, ".mp4"),
        ({"output": sys.stdout}, "function of .frame, result."),
        ({"size": 16384, "batch_size": 64}, "206.2 GB, over the limit of 8 GB"),
    ],
)
def test_a_wrong_option_says_what_is_right(short, options, words):
    with pytest.raises(streampipe.ConfigError, match=words) as raised:
        streampipe.Pipeline(short, **options)
    assert isinstance(raised.value, ValueError)


def test_without_a_gpu_cuda_is_an_error_and_auto_is_the_cpu(short, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(streampipe.ConfigError, match="needs an NVIDIA GPU"):
        streampipe.Pipeline(short, device="cuda")
    assert next(iter(streampipe.Pipeline(short, device="auto"))).tensor.device.type == "cpu"
