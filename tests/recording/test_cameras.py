"""Clips from cameras."""

import subprocess
import sys

import av
import numpy as np
import pytest

import streampipe
from streampipe.decode.bitstream import PacketInfo
from streampipe.sources import tape
from tests.cameras.rtsp import HANG_UP, RtspCamera, paced
from tests.cameras.streams import coded, joined, rtp_packets
from tests.support import checksums, lines_in, one_decoder, times_s
from tools.cameras import wait_until
from tools.clips import number_in


def record_all(stream, folder, *scripts):
    """Asks once, at the first frame, for all that the scripts send. Gives the events."""
    events = []
    scripts = scripts or [[*paced(rtp_packets(stream), 300), 0.2, HANG_UP]]
    with (
        RtspCamera(stream, *scripts) as camera,
        streampipe.Pipeline({"cam": camera.url()}, size=16, record=folder, on_event=events.append) as pipe,
    ):
        path = pipe.record(next(pipe).frames[0], 5, 100)
        wait_until(lambda: sum(event.kind == "lost" for event in events) == len(scripts), "the scripts to end")
    events = [event for event in events if event.kind.endswith("recorded")]
    assert events[0].path == str(path)
    return events


def numbers_in(event, stream):
    known = {np.ascontiguousarray(picture).tobytes(): number for number, picture in enumerate(stream.truth)}
    return [known[np.ascontiguousarray(picture).tobytes()] for picture in one_decoder(event.path)]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("form", [{}, {"b_frames": 3}, {"b_frames": 3, "refresh": "open"}, {"refresh": "gradual"}])
def test_a_clip_has_every_frame_though_the_caller_took_one(tmp_path, codec, form):
    (event,) = record_all(stream := coded(codec, **form), tmp_path)
    assert numbers_in(event, stream) == list(range(60))
    assert times_s(event.path) == pytest.approx(np.arange(60) / 30, abs=1e-3)
    assert len(checksums(event.path)) == 60


def test_a_reconnect_splits_it(tmp_path):
    stream = coded()
    scripts = [[*paced(rtp_packets(stream, frames=part), 300), 0.2, HANG_UP] for part in (range(25), range(34, 60))]
    first, second = record_all(stream, tmp_path, *scripts)
    assert (numbers_in(first, stream), numbers_in(second, stream)) == (list(range(25)), list(range(40, 60)))
    assert second.path == first.path.replace(".mp4", "-2.mp4")


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_change_of_size_splits_it(tmp_path, codec):
    stream = joined(coded(codec, 20), coded(codec, 20, size=(96, 128)))
    events = record_all(stream, tmp_path)
    assert [numbers_in(event, stream) for event in events] == [list(range(20)), list(range(20, 40))]
    with av.open(events[1].path) as second:
        assert second.streams[0].codec_context.width == 128


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_a_change_of_the_encoders_settings_spoils_nothing(tmp_path, codec):
    stream = joined(
        coded(codec, 20), coded(codec, 20, more=":cabac=0" if codec == "h264" else ":signhide=0:cbqpoffs=4")
    )
    (event,) = record_all(stream, tmp_path)
    assert np.array_equal(one_decoder(event.path), stream.truth)


def test_damaged_frames_are_left_out_and_counted(tmp_path):
    packets = rtp_packets(stream := coded())
    packets.remove(next(packet for packet in packets if packet.frame == 24))
    (event,) = record_all(stream, tmp_path, [*paced(packets, 300), 0.3, HANG_UP])
    assert numbers_in(event, stream) == [*range(24), *range(30, 60)]
    assert "6 damaged frames" in event.message


@pytest.mark.parametrize("way", ["rtsp", "ffmpeg", "rtmp", "loop"])
def test_a_real_server_behind_fps(server, camera_clip, tmp_path, way):
    server.publish("cam", camera_clip)
    source = {
        "rtmp": f"rtmp://127.0.0.1:{server.rtmp_port}/cam",
        "loop": streampipe.Source(camera_clip, loop=True),
        "ffmpeg": streampipe.Source(server.url("cam"), rtsp_client="ffmpeg"),
    }.get(way, server.url("cam"))
    events = []
    with streampipe.Pipeline(source, size=16, fps=2, record=tmp_path / "clips", on_event=events.append) as pipe:
        frame = next(batch.frames[0] for batch in pipe if batch.frames[0].time_s > 1.4)
        path = pipe.record(frame, 0.6, 0.5)
        wait_until(lambda: any(event.path == str(path) for event in events), "the clip, with no more frames taken")
    ours, theirs, number = checksums(path), checksums(camera_clip), number_in(frame.image())
    assert ours == theirs[(first := (number - 18) // 15 * 15) : number + 16]
    line = lines_in(path.with_suffix(".jsonl"))[-1]
    assert (line["index"], round(line["clip_s"] * 30)) == (frame.index, number - first)


@pytest.mark.slow
def test_a_killed_process_loses_only_its_last_second(camera_clip, tmp_path):
    code = (
        "import os, sys, streampipe\n"
        "for batch in (pipe := streampipe.Pipeline(sys.argv[1], loop=True, size=16, record=sys.argv[2])):\n"
        "    pipe.record(batch.frames[0])\n"
        "    if batch.frames[0].index >= 100: os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, camera_clip, tmp_path]).returncode == -9
    (path,) = tmp_path.glob("*.mp4")
    assert len(ours := checksums(path)) >= 70 and ours == checksums(camera_clip)[: len(ours)]


def test_the_ring_is_bounded_by_time_and_by_bytes(monkeypatch):
    def held_s(packet_bytes):
        ring, take = tape.Tape(10), tape.Take("h264", None)
        for number in range(1000):
            ring.add(av.Packet(packet_bytes), number / 10, take, PacketInfo(key=number % 30 == 0), b"", False)
        return ring.since(0)[0].at_s, ring.since(ring.start_for(0))[0].at_s

    monkeypatch.setattr(tape, "MOST_BYTES", 1 << 20)
    assert held_s(100)[1] == 87  # the keyframe before 89.9 s
    assert held_s(100_000) == (99, 99)
