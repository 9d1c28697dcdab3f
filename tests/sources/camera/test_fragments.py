import sys
import time

import streampipe
from streampipe.sources.camera.fragments import FrameEnds
from tests.sources.camera.test_cameras import LOSSLESS, Watcher

FIRST_SLICE, LATER_SLICE = b"\0\0\0\1\x41\x80", b"\0\0\0\1\x41\x01"


def fragments(size, head=FIRST_SLICE, full=1400):
    data = head.ljust(size, b"\xaa")
    return [data[start : start + full] for start in range(0, size, full)]


def guesses(ends, frame):
    made = [ends.add(fragment) for fragment in frame]
    ends.end_frame(True)
    return made


def trained(frame):
    ends = FrameEnds("h264")
    assert not any(any(guesses(ends, frame)) for _ in range(15))
    return ends


def test_a_short_fragment_ends_a_frame_and_a_full_one_never_does():
    ends = trained(fragments(5000))
    assert guesses(ends, fragments(3000)) == [False, False, True] and guesses(ends, fragments(900)) == [True]
    assert guesses(ends, fragments(2800)) == [False, False]


def test_a_frame_of_several_slices_ends_with_its_last():
    frame = fragments(3000) + fragments(1500, LATER_SLICE)
    assert guesses(trained(frame), [b"\0\0\0\1\x67\x42", *frame]) == [False] * 5 + [True]


def test_guessing_stops_for_good_when_sizes_or_slices_vary():
    for odd in fragments(3000, full=1000), fragments(900) + fragments(900, LATER_SLICE):
        guesses(ends := trained(fragments(5000)), odd)
        assert ends.hopeless and not any(guesses(ends, fragments(900)))


def test_the_parser_takes_over_without_losing_a_frame_when_python_is_busy(server, clip, monkeypatch):
    server.publish("cam", clip(None, 300, (240, 320), options={"g": "15", "bf": "0", "crf": "3"}))
    handed_over, use_parser = [], sys.modules["streampipe.decode.container"].Demuxer.use_parser
    monkeypatch.setattr(
        "streampipe.decode.container.Demuxer.use_parser", lambda video: handed_over.append(use_parser(video))
    )
    # No frame may go stale while this thread spins.
    with streampipe.Pipeline({"cam": server.url("cam")}, **LOSSLESS | {"budgets": {"total": "60s"}}) as pipe:
        (watcher := Watcher(pipe)).take("cam", 30)
        deadline_s = time.monotonic() + 20
        while not handed_over and time.monotonic() < deadline_s:
            pass
        watcher.take("cam", 60)
    assert handed_over and watcher.gaps("cam") == 0
