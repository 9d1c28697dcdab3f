"""Whatever a camera sends, the parsers raise nothing but OSError, and hold a bounded amount."""

import contextlib
import struct

import av
import cv2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampipe.decode.bitstream import bitstream_for
from streampipe.decode.hevc_references import References
from streampipe.decode.hls import parse_playlist
from streampipe.decode.login import Login
from streampipe.sources.camera.jpegs import JpegSplitter
from streampipe.sources.camera.rtsp.messages import MessageSplitter
from streampipe.sources.camera.rtsp.rtp import Sequencer, parse_rtp
from streampipe.sources.camera.rtsp.sdp import Track, control_url, video_tracks
from streampipe.sources.camera.rtsp.stream import RtpReceiver
from tests.cameras.rtsp import describe, interleaved
from tests.cameras.streams import Rtp, coded, rtp_packets, sender_report
from tests.support import FakeClock
from tools.clips import numbered

EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 4), st.binary(max_size=4)), max_size=12)
CODECS = st.sampled_from(["h264", "hevc"])
RESPONSE = b"RTSP/1.0 200 OK\r\nCSeq: 3\r\nContent-Length: 4\r\n\r\n$\0\0\0"


def edited(data, edits):
    for place, length, new in edits:
        at = place % (len(data) + 1)
        data = data[:at] + new + data[at + length :]
    return data


def in_pieces(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def receiver_for(codec):
    return RtpReceiver(Track(96, True, codec=codec), FakeClock())


@given(st.integers(1, 900), EDITS)
def test_a_connection_splits_alike_however_its_bytes_are_cut(size, edits):
    packets = rtp_packets(coded())[:20]
    clean = RESPONSE + b"".join(map(interleaved, packets)) + RESPONSE
    splitter = MessageSplitter()
    parts = [splitter.feed(piece) for piece in in_pieces(clean, size)]
    assert [data for _, found in parts for _, data in found] == list(map(bytes, packets))
    assert [message.body for found, _ in parts for message in found] == [b"$\0\0\0"] * 2
    with contextlib.suppress(OSError):
        splitter.feed(edited(clean, edits))


@settings(max_examples=400)
@given(CODECS, st.lists(st.tuples(st.integers(0, 40), st.integers(0, 24), st.binary(max_size=3), st.booleans())))
def test_damaged_rtp_gives_frames_or_an_os_error(codec, edits):
    packets = [bytes(packet) for packet in rtp_packets(coded(codec), aggregate=True)[:40]] + [sender_report(0, 0)]
    for which, at, new, is_cut in edits:
        packets[which] = packets[which][:at] + new + packets[which][at + len(new) :] * (not is_cut)
    receiver, bitstream, references = receiver_for(codec), bitstream_for(av.Codec(codec), b""), References()
    with contextlib.suppress(OSError):
        for arrival in receiver.take([(False, packet) for packet in packets]) + receiver.finish():
            assert bytes(arrival.packet).startswith(b"\0\0\0\1")
            bitstream.classify(arrival.packet)
            references.are_all_known(bytes(arrival.packet))


def test_contributors_an_extension_and_padding_are_no_part_of_the_payload():
    data = struct.pack(">BBHII", 0xB1, 96, 1, 2, 3) + b"csrc" + b"\xab\xac\0\1more" + b"video" + b"\0\0\3"
    assert parse_rtp(data).payload == b"video"


def test_a_missing_packet_is_awaited_for_a_tenth_of_a_second():
    sequencer, packets = Sequencer(), [parse_rtp(bytes(Rtp(65534 + i, 0, False, b"x", 0))) for i in range(5)]
    sequencer.add(packets[0], 0)
    assert sequencer.add(packets[2], 0) + sequencer.due(0.09) == []
    assert sequencer.add(packets[1], 0.09) == [(packets[1], False), (packets[2], False)]
    assert sequencer.add(packets[4], 1) + sequencer.due(1.11) == [(packets[4], True)]
    assert sequencer.add(packets[3], 1.2) == []


@given(CODECS, EDITS)
def test_a_damaged_description_gives_tracks_or_none(codec, edits):
    tracks, control = video_tracks(edited(describe(coded(codec)).encode(), edits))
    for track in tracks:
        assert track.clock_rate > 0 and track.is_supported in (True, False)
        bitstream_for(av.Codec(codec), track.parameter_sets)
        control_url(control, track.control)


@given(EDITS)
def test_a_damaged_challenge_never_gets_the_password_in_the_clear(edits):
    login = Login("rtsp://admin:w0rd@camera/")
    login.take_challenge(
        [edited(b'Digest realm="a", nonce="b", qop="auth", algorithm=MD5-sess', edits).decode("latin-1")]
    )
    assert "w0rd" not in (login.header("PLAY", "rtsp://camera/") or "")


def test_digest_gives_the_answer_of_rfc_7616(monkeypatch):
    monkeypatch.setattr("secrets.token_hex", lambda _: "f2/wE4q74E6zIJEtWaHKaf5wv/H5QzzpXusqGemxURZJ")
    fields = 'realm="http-auth@example.org", qop="auth, auth-int", nonce="7ypf/xlj9XXwfDPEoM4URrv/xwf94BcCAzFZH4GiTo0v"'
    login = Login("http://Mufasa:Circle of Life@host/")
    login.take_challenge([f"Digest {fields}, algorithm=MD5, Digest {fields}, algorithm=SHA-256"])
    assert "753927fa0e85d155564e2e272a28d1802ca10daf4496794697cf8db5856cb6c1" in login.header("GET", "/dir/index.html")


@given(EDITS)
def test_a_damaged_playlist_gives_segments_or_is_refused(edits):
    text = (
        b'#EXTM3U\n#EXT-X-KEY:METHOD=AES-128,URI="k",IV=0x1\n#EXT-X-MAP:URI="i"\n#EXTINF:1,\n#EXT-X-BYTERANGE:5@2\na\n'
    )
    with contextlib.suppress(ValueError, KeyError, OSError):
        assert 0 < parse_playlist(edited(text, edits).decode("latin-1"), "http://host/").target_s <= 60


@given(st.integers(1, 3000), st.binary(max_size=60).filter(lambda junk: b"\xff" not in junk), EDITS)
def test_jpegs_are_found_whatever_lies_between_them(size, junk, edits):
    plain = cv2.imencode(".jpg", numbered(1), [cv2.IMWRITE_JPEG_RST_INTERVAL, 2])[1].tobytes()
    progressive = cv2.imencode(".jpg", numbered(2), [cv2.IMWRITE_JPEG_PROGRESSIVE, 1])[1].tobytes()
    with_thumbnail = plain[:2] + b"\xff\xe1" + (len(plain) + 2).to_bytes(2) + plain + plain[2:]
    pictures, splitter = [plain, with_thumbnail, progressive], JpegSplitter()
    data = junk.join([b"", *pictures, b""])
    assert [found for piece in in_pieces(data, size) for found in splitter.feed(piece)] == [
        (p, False) for p in pictures
    ]
    assert all(picture.endswith(b"\xff\xd9") for picture, _ in splitter.feed(edited(data, edits)) + splitter.finish())


@pytest.mark.parametrize(
    "payload", [b"\x7c\x05" + bytes(1400), b"\x06\x01", b"\x41\x01"], ids=["fragment", "SEI", "slice"]
)
def test_a_frame_without_end_is_refused(payload):
    receiver = receiver_for("h264")
    receiver.take([(False, bytes(Rtp(0, 0, False, b"\x7c\x85\x88", 0)))])
    with pytest.raises(OSError, match="over 32 MB"):
        for sequence in range(1, 600_000):
            receiver.take([(False, bytes(Rtp(sequence, 0, False, payload, 0)))])


@pytest.mark.parametrize(
    ("splitter", "start"),
    [
        (MessageSplitter, b"RTSP/1.0 200 OK\r\nA: "),
        (MessageSplitter, b"RTSP/1.0 200 OK\r\nContent-Length: 999999999\r\n\r\n"),
        (JpegSplitter, b"\xff\xd8\xff\xda\0\2"),
    ],
)
def test_a_message_or_a_picture_without_end_is_refused(splitter, start):
    with pytest.raises(OSError, match=r"too long|over 64 MB"):
        (made := splitter()).feed(start)
        for _ in range(65):
            made.feed(b"x" * (1 << 20))
