"""Splitting and sampling must give exactly the frames that one decoder gives."""

import csv

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streampipe
from streampipe.decode.timeline import Rate, Sampler, Timeline
from tests.support import ffmpeg, luma, numbers, one_decoder, play
from tools.clips import write_clip

X264 = {"g": "12", "sc_threshold": "0"}
KINDS = {
    "baseline.mp4": {"options": X264 | {"bf": "0"}},
    "pyramid.mp4": {"options": X264 | {"x264-params": "bframes=3:b-adapt=0"}},
    "pyramid.mkv": {"options": X264 | {"x264-params": "bframes=3:b-adapt=0"}},
    "pyramid.ts": {"options": X264 | {"x264-params": "bframes=3:b-adapt=0"}},
    "pyramid.h264": {"options": X264 | {"x264-params": "bframes=3:b-adapt=0"}},
    "pyramid.avi": {"options": X264 | {"x264-params": "bframes=3:b-adapt=0"}},
    "pyramid.flv": {"options": X264},
    "fragmented.mp4": {"options": X264, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "open-gop.mp4": {"options": X264 | {"x264-params": "open-gop=1:bframes=3:b-adapt=0"}},
    "intra-refresh.mp4": {"options": X264 | {"x264-params": "intra-refresh=1"}},
    "all-intra.mp4": {"options": {"g": "1"}},
    "one-keyframe.mp4": {"options": {"g": "1000", "sc_threshold": "0"}},
    "cra.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=12:min-keyint=12:scenecut=0:b-adapt=0"}},
    "cra.hevc": {"codec": "libx265", "options": {"x265-params": "keyint=12:min-keyint=12:scenecut=0:b-adapt=0"}},
    "radl.hevc": {
        "codec": "libx265",
        "options": {"x265-params": "keyint=12:min-keyint=12:scenecut=0:open-gop=0:radl=2"},
    },
    "layers.mp4": {"codec": "libx265", "options": {"x265-params": "keyint=16:temporal-layers=3"}},
    "vp8.webm": {"codec": "libvpx", "options": {"g": "12", "auto-alt-ref": "1", "lag-in-frames": "16"}},
    "vp9.webm": {"codec": "libvpx-vp9", "options": {"g": "12", "cpu-used": "8"}},
    "av1.mkv": {"codec": "libsvtav1", "options": {"g": "16", "preset": "12"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2", "b": "2M"}},
    "mpeg2.mpg": {"codec": "mpeg2video", "options": {"g": "12", "bf": "2", "b": "2M"}},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"g": "12", "bf": "2", "b": "2M"}},
    "mpeg4.mp4": {"codec": "mpeg4", "options": {"g": "12", "bf": "2", "b": "2M"}},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "wmv.wmv": {"codec": "wmv2", "options": {"b": "2M"}},
}
FRAMES = 150


@pytest.fixture(scope="module", params=KINDS)
def kind(request, tmp_path_factory):
    path = write_clip(tmp_path_factory.mktemp("kinds") / request.param, FRAMES, **KINDS[request.param])
    return path, one_decoder(path)


def are_exact(frames, reference):
    return all(np.array_equal(luma(frame), reference[frame.index]) for frame in frames)


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_every_frame_comes_once_in_order(kind, workers):
    path, reference = kind
    frames, _ = play(path, workers=workers, batch_size=4)
    assert [frame.index for frame in frames] == list(range(FRAMES)) and are_exact(frames, reference)
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(FRAMES) / 30, abs=0.002)


@pytest.mark.parametrize(("fps", "step"), [(10, 3), (30 / 7, 7), (2, 15), (30 / 23, 23), (0.5, 60)])
def test_sampled_frames_are_the_right_ones(kind, fps, step):
    path, reference = kind
    frames, report = play(path, fps=fps, workers=3)
    assert [frame.index for frame in frames] == list(range(0, FRAMES, step)) and are_exact(frames, reference)
    assert report["sources"][path.name]["dropped"] == {"sampled": FRAMES - len(frames)}


@pytest.mark.parametrize(("start", "end"), [(0.5, 1), (2.7, 3.5), (3.57, None), (4.9, 99), (9, None)])
def test_a_time_range_keeps_frame_numbers_and_times(kind, start, end):
    path, reference = kind
    frames, _ = play(path, start=start - 0.005, end=end and end - 0.005)
    assert [frame.index for frame in frames] == [
        i for i in range(FRAMES) if start - 0.005 <= i / 30 < (end or 99) - 0.005
    ]
    assert are_exact(frames, reference) and all(
        frame.time_s == pytest.approx(frame.index / 30, abs=0.002) for frame in frames
    )


def test_nothing_is_decoded_that_no_chosen_frame_depends_on(clip):
    path = clip(None, 120, options={"g": "12", "bf": "0", "sc_threshold": "0"})
    needed = sum(index % 12 + 1 for index in range(0, 120, 30))
    assert play(path, fps=1)[1]["stages"]["decode"]["count"] == needed
    assert play(path, start=3.2)[1]["stages"]["decode"]["count"] == 24
    path = clip(None, 121, options={"g": "1000", "x264-params": "bframes=2:b-adapt=0:b-pyramid=none:scenecut=0"})
    assert play(path, fps=1)[1]["stages"]["decode"]["count"] == 41


def test_parameter_sets_that_are_sent_once_reach_every_decoder(clip, tmp_path):
    units = clip("a.h264", 100, options=X264).read_bytes().split(b"\0\0\1")
    once = [unit for i, unit in enumerate(units) if i < 4 or unit[0] & 31 not in (7, 8)]
    (path := tmp_path / "once.h264").write_bytes(b"\0\0\1".join(once))
    assert len(once) < len(units) and numbers(play(path, workers=3)[0]) == list(range(100))
    assert numbers(play(path, workers=3, start=2.99)[0]) == list(range(90, 100))


@pytest.mark.parametrize("raw", ["pyramid.h264", "cra.hevc"])
def test_b_frames_stamped_in_decoding_order_still_come_out_right(clip, tmp_path, raw):
    with (
        av.open(str(clip(raw, 90, **KINDS[raw]))) as source,
        av.open(str(path := tmp_path / "copied.mp4"), "w") as copy,
    ):
        stream = copy.add_stream_from_template(source.streams[0], opaque=True)
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.pts = packet.dts = round(number / 30 / packet.time_base)
            packet.stream = stream
            copy.mux(packet)
    assert numbers(play(path)[0]) == list(range(90))
    frames, _ = play(path, fps=30 / 7)
    assert numbers(frames) == [frame.index for frame in frames] == list(range(0, 90, 7))


@pytest.mark.parametrize("rate", [30, 30000 / 1001])
@pytest.mark.parametrize("jitter_s", [0.001, 0.016])
def test_a_30_fps_file_keeps_every_frame_at_fps_30(clip, rate, jitter_s):
    times_s = np.arange(400) / rate + np.random.default_rng(1).uniform(0, 2 * jitter_s, 400)
    assert len(play(clip("jitter.mkv", 400, (32, 32), times_s=times_s, options=X264), fps=30)[0]) == 400


@given(st.sampled_from([24, 25, 29.97, 30, 50, 59.94, 120]), st.floats(0.3, 70), st.floats(0, 0.3), st.integers(0, 9))
def test_sampling_gives_the_asked_rate_or_the_sources_own(rate, fps, jitter, seed):
    times_s = (np.arange(900) + np.random.default_rng(seed).uniform(-jitter, jitter, 900)) / rate
    measured, sampler = Rate(1), Sampler(fps)
    measured.measure(times_s[:120].tolist())
    kept = sum(sampler.keeps(time_s, measured) for time_s in times_s)
    assert kept == 900 if fps >= rate else 0.97 * 900 * fps / rate - 1 <= kept <= 900 * fps / rate + 4


@given(st.lists(st.none() | st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0, 1.04]), min_size=1), st.booleans())
def test_time_starts_at_zero_and_always_rises(stamps, has_joins):
    timeline = Timeline(0.04, has_joins=has_joins)
    times_s = [timeline.place(stamp) for stamp in stamps]
    assert times_s[0] == 0 and (np.diff(times_s) > 0).all()


def test_variable_rate_keeps_its_times(clip):
    times_s = np.cumsum([5, 0.03, 0.3, 0.01, 0.5, 12, 0.04, 0.04])
    frames, _ = play(clip(None, 8, times_s=times_s))
    assert [frame.time_s for frame in frames] == pytest.approx(times_s - 5, abs=0.001)


@pytest.mark.parametrize("second_start_s", [0, 2, 7, 5000])
def test_joined_recordings_are_not_damage(clip, tmp_path, second_start_s):
    halves = [
        clip(f"{i}.ts", 60, times_s=start_s + np.arange(60) / 30, options=X264)
        for i, start_s in enumerate([0, second_start_s])
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    frames, _ = play(path)
    assert numbers(frames) == [*range(60)] * 2 and (np.diff([frame.time_s for frame in frames]) > 0).all()


def test_a_stream_that_appears_midway_is_passed_over(clip, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=1", "-mpegts_start_pid", 999, sound := tmp_path / "sound.ts")
    (path := tmp_path / "a.ts").write_bytes(clip("long.ts", 600).read_bytes() + sound.read_bytes())
    assert len(play(path)[0]) == 600


def test_timestamps_that_wrap(clip):
    frames, _ = play(clip("wrap.ts", 90, times_s=2**33 / 90000 - 1.5 + np.arange(90) / 30, options=X264))
    assert [frame.time_s for frame in frames] == pytest.approx(np.arange(90) / 30, abs=0.001)


def test_a_recording_that_begins_between_keyframes_is_not_damage(clip, tmp_path):
    data = clip("whole.ts", 60, options=X264 | {"bf": "0"}).read_bytes()
    with av.open(str(tmp_path / "whole.ts")) as container:
        cut = [packet.pos for packet in container.demux()][5]
    (path := tmp_path / "late.ts").write_bytes(data[cut:])
    frames, _ = play(path)
    assert numbers(frames) == list(range(12, 60)) and (frames[0].index, frames[0].time_s) == (0, 0)


@pytest.mark.parametrize("name", ["pyramid.mp4", "cra.mp4"])
def test_an_edit_list_hides_its_frames(clip, tmp_path, name):
    ffmpeg("-ss", "0.59", "-i", clip(name, FRAMES, **KINDS[name]), "-c", "copy", path := tmp_path / "trimmed.mp4")
    frames, report = play(path)
    assert numbers(frames) == list(range(18, FRAMES)) and report["sources"]["trimmed.mp4"]["read"] == FRAMES - 18
    frames, _ = play(path, start=3.49)
    assert numbers(frames) == [frame.index + 18 for frame in frames] == list(range(123, FRAMES))


def test_a_change_of_size_cuts_the_batch_only_when_the_tensor_changes(clip, tmp_path):
    (path := tmp_path / "two.h264").write_bytes(
        clip("a.h264", 5).read_bytes() + clip("b.h264", 5, (48, 64)).read_bytes()
    )
    assert [tuple(b.tensor.shape) for b in streampipe.Pipeline(path, size=None, batch_size=4)] == [
        (4, 3, 96, 128),
        (1, 3, 96, 128),
        (4, 3, 48, 64),
        (1, 3, 48, 64),
    ]
    assert [len(batch) for batch in streampipe.Pipeline(path, size=32, batch_size=4)] == [4, 4, 2]


def test_a_group_longer_than_is_held_at_once(clip):
    frames, _ = play(clip(None, 2500, (32, 64), options={"g": "5000", "sc_threshold": "0"}), fps=1)
    assert numbers(frames) == list(range(0, 2500, 30))


def test_corpus_has_its_frame_counts_and_sizes(corpus):
    found, expected = {}, {}
    for folder in "formats", "footage", "images":
        with (corpus / f"{folder}.tsv").open() as table:
            for row in csv.DictReader(table, delimiter="\t"):
                if int(row["frames"]):
                    sizes = [
                        batch.frames[0].size for batch in streampipe.Pipeline(corpus / folder / row["file"], size=32)
                    ]
                    found[row["file"]] = len(sizes), sizes[0]
                    expected[row["file"]] = int(row["frames"]), (int(row["height"]), int(row["width"]))
    assert found == expected and len(found) > 50
