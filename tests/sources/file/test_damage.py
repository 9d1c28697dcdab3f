import av
import pytest

import streampipe
from tests.support import adds_up, ffmpeg, numbers, play

OPTIONS = {"g": "10", "sc_threshold": "0", "crf": "10"}


def until_error(source, **options):
    frames = []
    with streampipe.Pipeline(source, size=32, **options) as pipe, pytest.raises(streampipe.SourceError) as raised:
        for batch in pipe:
            frames += batch.frames
    sources = adds_up(pipe.report())
    assert not any("stopped" in source["dropped"] for source in sources.values())
    return frames, str(raised.value), sources


def decodable(path):
    count = 0
    with av.open(str(path)) as container:
        for packet in container.demux(video=0):
            try:
                count += len(packet.decode())
            except av.error.InvalidDataError:
                continue
    return count


def middle_of_packet(path, number):
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[number]
        return packet.pos + packet.size // 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "a.flv"])
def test_a_recording_cut_short_gives_what_it_has_and_then_says_so(clip, name):
    path = clip(name, 100, options=OPTIONS | {"bf": "0"}, muxer={"movflags": "faststart"} if name == "a.mp4" else None)
    path.write_bytes(path.read_bytes()[: middle_of_packet(path, 60)])
    frames, message, sources = until_error(path)
    assert len(frames) == decodable(path) and numbers(frames[:60]) == list(range(60))
    assert f"{path}: damaged or cut short" in message
    if name in ("a.mp4", "a.mkv", "a.avi"):  # These say how long they were.
        assert sources[name]["read"] == 100


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.h264"])
@pytest.mark.parametrize("filler", [b"\0", b"\xa5"])
def test_a_corrupt_stretch_costs_only_its_own_frames(clip, name, filler):
    path = clip(name, 100, options=OPTIONS)
    data, start, stop = bytearray(path.read_bytes()), middle_of_packet(path, 42), middle_of_packet(path, 47)
    data[start:stop] = filler * (stop - start)
    path.write_bytes(data)
    frames, message, sources = until_error(path, workers=3)
    assert len(frames) >= decodable(path) and "damaged" in message and sources[name]["dropped"]["corrupt"] > 0
    assert numbers(frames[:40]) == list(range(40)) and numbers(frames[-30:]) == list(range(70, 100))
    if name != "a.h264":  # Nothing in a raw stream says how much is gone.
        assert sources[name]["read"] == 100 and frames[-1].index == 99


def test_bad_files_do_not_stop_the_others_and_are_all_listed(short, tmp_path):
    (empty := tmp_path / "empty.mp4").touch()
    (text := tmp_path / "notes.txt").write_text("some notes\n" * 500)
    (unfinished := tmp_path / "unfinished.mp4").write_bytes(short.read_bytes()[:4000])
    ffmpeg("-f", "lavfi", "-i", "sine=d=0.2", audio := tmp_path / "audio.mp4")
    frames, message, _ = until_error([empty, short, tmp_path / "gone.mp4", text, unfinished, audio, short])
    assert numbers(frames) == [*range(60)] * 2
    causes = ["the file is empty", "no such file", "not a video", "an unfinished MP4", "has no video stream"]
    for line, name, cause in zip(
        message.splitlines()[1:],
        ["empty.mp4", "gone.mp4", "notes.txt", "unfinished.mp4", "audio.mp4"],
        causes,
        strict=True,
    ):
        assert f"{name}: {cause}" in line


def test_a_video_past_the_size_limit_is_refused_by_its_header(tmp_path):
    (path := tmp_path / "huge.y4m").write_bytes(b"YUV4MPEG2 W16100 H16100 F25:1 C420\nFRAME\n")
    assert "over the limit of 256 megapixels" in until_error(path)[1]


@pytest.mark.parametrize("frames", [20, 300])
@pytest.mark.parametrize("programme", [{}, {"mpegts_pmt_start_pid": "200", "mpegts_service_id": "7"}])
def test_a_joined_transport_stream_with_other_numbers_plays_through(clip, tmp_path, frames, programme):
    parts = clip("a.ts", frames), clip("b.ts", 40, muxer={"mpegts_start_pid": "300", **programme})
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    delivered, _ = play(path)
    assert numbers(delivered) == [*range(frames), *range(40)]
    assert [frame.time_s for frame in delivered] == pytest.approx([i / 30 for i in range(frames + 40)], abs=0.001)


def test_a_longer_video_or_sound_beside_the_first_is_no_join(clip, tmp_path):
    inputs = "-i", clip("a.ts", 20), "-i", clip("b.ts", 200), "-f", "lavfi", "-i", "sine=d=9"
    ffmpeg(*inputs, "-map", 0, "-map", 1, "-map", 2, "-c:v", "copy", path := tmp_path / "both.ts")
    assert numbers(play(path)[0]) == list(range(20))
