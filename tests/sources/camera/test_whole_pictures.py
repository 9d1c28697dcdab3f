"""Whatever happens to a stream, every picture that is delivered is the true one."""

import random
from itertools import pairwise

import numpy as np
import pytest

from streampipe.decode.hevc_references import References
from tests.cameras.rtsp import HANG_UP, RtspCamera, describe, interleaved
from tests.cameras.server import Server
from tests.cameras.streams import coded, joined, rtp_packets
from tests.cameras.watching import watch
from tests.support import luma

CODECS = pytest.mark.parametrize("codec", ["h264", "hevc"])
END = [0.25, HANG_UP]


def play(stream, *scripts, sdp=None, **options):
    with RtspCamera(stream, *([*script, *END] for script in scripts), sdp=sdp) as camera:
        return watch(camera.url(), endings=len(scripts), **options)


def random_stream(dice):
    codec = dice.choice(["h264", "hevc"])
    refresh = dice.choice(["closed", "open", "gradual"][: 3 if codec == "h264" else 2])
    b_frames = {"closed": dice.choice([0, 0, 2]), "open": 3, "gradual": 0}[refresh]
    return coded(codec, 90, dice.choice([9, 17]), dice.choice([1, 3]), b_frames, refresh)


def surely_delivered(stream, arrived_whole):
    """The frames of each GOP that came whole, after a GOP that did. The decoder may hold some back before a loss."""
    keys = [place for place, frame in enumerate(stream.frames) if frame.is_key]
    gops = [range(start, end) for start, end in zip(keys, [*keys[1:], len(stream.frames)], strict=True)]
    return {
        stream.frames[place].number
        for before, gop in pairwise(gops)
        if arrived_whole >= {*before, *gop, min(gop.stop, len(stream.frames) - 1), max(before.start - 1, 0)}
        for place in gop
    }


@pytest.mark.parametrize("seed", range(40))
def test_faults_in_rtp_never_give_a_wrong_picture_or_a_needless_reconnect(seed):
    dice = random.Random(seed)
    stream, transport, rate = random_stream(dice), dice.choice(["tcp", "udp"]), dice.choice([0.2, 4, 30, 120])
    start, mtu = dice.randrange(12), dice.choice([150, 400, 1400])
    packets = rtp_packets(stream, rate, range(start, 90), mtu=mtu, aggregate=dice.random() < 0.5)
    whole, script = set(range(start, 90)), list(packets)
    for fault in dice.choices(["loss", "burst", "reorder", "copy", "pause"], k=dice.randrange(5)):
        at = dice.randrange(30, len(script) - 30)
        if fault in ("loss", "burst"):
            length = 1 if fault == "loss" else dice.randrange(2, 25)
            whole -= {step.frame for step in script[at : at + length] if not isinstance(step, float)}
            del script[at : at + length]
        elif fault == "reorder" and not any(isinstance(step, float) for step in script[at : at + 6]):
            script.insert(at + dice.randrange(1, 5), script.pop(at))
        else:
            script.insert(at + 3, script[at] if fault == "copy" else 0.15)
    scripts = [script]
    if transport == "tcp" and dice.random() < 0.4:
        cut = dice.choice([packet for packet in script[len(script) * 2 // 3 :] if not isinstance(packet, float)])
        scripts = [[*script[: script.index(cut)], interleaved(cut)[:-3], HANG_UP], rtp_packets(stream, rate, range(20))]
        whole -= set(range(cut.frame - 5, 90))
    seen = play(stream, *scripts, transport=transport)
    assert set(seen.true_numbers(stream)) >= surely_delivered(stream, whole)
    assert seen.kinds == ["connected", "lost"] * len(scripts)


@pytest.mark.parametrize("seed", range(16))
def test_losses_in_mpeg_ts_never_give_a_wrong_picture(seed):
    dice = random.Random(seed)
    stream = random_stream(dice)
    parts, whole = [frame.ts_bytes for frame in stream.frames], set(range(88))
    keys = [place for place, frame in enumerate(stream.frames) if frame.is_key and place > 15]
    for place in dice.choice(keys), dice.randrange(20, 80):
        at = 188 * dice.randrange(len(parts[place]) // 188 or 1)
        parts[place] = parts[place][:at] + parts[place][at + 188 * dice.choice([1, 2, 7]) :]
        whole -= {place - 2, place - 1, place, place + 1}
    sent = [b"".join(parts)[: -188 * dice.choice([1, 2])]]
    with Server(lambda connection: sent and connection.sendall(sent.pop())) as camera:
        seen = watch(f"tcp://{camera.address}")
    assert set(seen.true_numbers(stream)) >= surely_delivered(stream, whole)


@CODECS
@pytest.mark.parametrize("dropped", [13, 20], ids=["a P frame", "a keyframe"])
@pytest.mark.parametrize("rate", [1, 120])
def test_a_frame_that_a_relay_drops_is_noticed(codec, dropped, rate):
    stream = coded(codec)
    seen = play(stream, rtp_packets(stream, rate, [place for place in range(60) if place != dropped]))
    next_key = dropped // 10 * 10 + 10
    assert seen.true_numbers(stream) == [*range(dropped), *range(next_key, 60)]
    assert seen.source["dropped"] == {"corrupt": next_key - dropped - 1}


@CODECS
def test_a_packet_lost_from_a_keyframe_costs_its_gop_and_no_more(codec):
    packets = rtp_packets(stream := coded(codec))
    packets.remove([packet for packet in packets if packet.frame == 20][-2])
    seen = play(stream, packets)
    assert seen.true_numbers(stream) == [*range(20), *range(30, 60)]
    assert [frame.index for frame in seen.frames] == [*range(20), *range(30, 60)]
    assert seen.source["dropped"] == {"corrupt": 10}


@CODECS
def test_the_number_of_slices_may_change(codec):
    stream = joined(coded(codec), coded(codec, slices=3, more=":crf=14"))
    assert play(stream, rtp_packets(stream)).true_numbers(stream) == list(range(120))


@CODECS
@pytest.mark.parametrize("marks", ["every packet", "every slice", "nothing"])
def test_a_camera_may_set_the_marker_bit_wrongly(codec, marks):
    stream = coded(codec, slices=3)
    packets = rtp_packets(stream, mtu=300 if marks == "every packet" else 60000)
    script = [step for packet in packets for step in (packet._replace(marker=marks != "nothing"), 0.001)]
    assert play(stream, script).true_numbers(stream)[:59] == list(range(59))


@CODECS
def test_joining_at_an_open_gop_counts_nothing_as_lost(codec):
    stream = coded(codec, 90, 17, 1, 3, "open")
    first = next(frame.number for frame in stream.frames[5:] if frame.is_key)
    seen = play(stream, rtp_packets(stream, frames=range(5, 90)))
    assert seen.true_numbers(stream) == list(range(first, 90))
    assert seen.source["dropped"] == {}


def test_joining_an_h264_gradual_refresh_gives_pictures_once_it_has_gone_round():
    stream = coded("h264", 90, 17, refresh="gradual")
    seen = play(stream, rtp_packets(stream, frames=range(5, 90)))
    assert (numbers := seen.true_numbers(stream)) == list(range(numbers[0], 90))
    assert numbers[0] <= 3 * 17
    assert seen.source["dropped"] == {}


def test_an_hevc_gradual_refresh_is_joined_and_heals_after_a_frame_is_dropped():
    """x265's refresh leaks, so no decoder that joins late gives the exact picture."""
    stream = coded("hevc", 520, 6, refresh="gradual", more=":ctu=32")
    seen = play(stream, rtp_packets(stream, frames=[*range(5, 260), *range(261, 520)]))
    assert {259, 519} <= set(seen.numbers)
    assert not set(range(260, 300)) & set(seen.numbers)
    for number, frame in zip(seen.numbers, seen.frames, strict=True):
        assert np.abs(luma(frame).astype(int) - stream.truth[number]).mean() < 1


def test_a_long_hevc_gop_is_not_taken_for_a_gradual_refresh():
    stream = coded("hevc", 170, 160)
    assert play(stream, rtp_packets(stream, frames=range(3, 170))).true_numbers(stream) == list(range(160, 170))


@pytest.mark.parametrize("b_frames", [0, 3])
@pytest.mark.parametrize("more", ["", ":scaling-list=default:temporal-layers=1"])
def test_hevc_references_are_known_until_one_is_missed(b_frames, more):
    frames = [b"\0\0\1".join([b"", *frame.units]) for frame in coded("hevc", 40, 99, 3, b_frames, more=more).frames]
    complete, gapped = References(), References()
    assert all(complete.are_all_known(frame) for frame in frames)
    assert [gapped.are_all_known(frame) for frame in (frames[0], frames[2])] == [True, False]


@CODECS
def test_parameter_sets_may_be_only_in_the_description(codec):
    stream = coded(codec)
    bare = [frame._replace(units=[u for u in frame.units if not stream.is_parameter_set(u)]) for frame in stream.frames]
    assert play(stream, rtp_packets(stream._replace(frames=bare))).true_numbers(stream) == list(range(60))


@CODECS
@pytest.mark.parametrize("described", ["another size", "nothing", "nonsense"])
def test_parameter_sets_in_the_stream_win_over_the_description(codec, described):
    sdp = describe(coded(codec, 20, size=(64, 64)))
    if described != "another size":
        sdp = "\r\n".join(line for line in sdp.split("\r\n") if "fmtp" not in line)
        sdp += "a=fmtp:96 sprop-parameter-sets=Z////w==,!;sprop-sps=QgH///8=\r\n" * (described == "nonsense")
    stream = coded(codec)
    assert play(stream, rtp_packets(stream), sdp=sdp).true_numbers(stream) == list(range(60))


def test_parameter_sets_and_their_keyframe_may_come_as_one_unit():
    stream = coded()
    lumped = [frame._replace(units=[b"\0\0\0\1".join(frame.units[1:])]) for frame in stream.frames]
    assert play(stream, rtp_packets(stream._replace(frames=lumped))).true_numbers(stream) == list(range(60))
