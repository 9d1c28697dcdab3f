"""An RTSP camera's frames, each with what RTP knows of it."""

import math
from collections.abc import Iterator
from typing import Any

import av

from streampipe.decode.bitstream import bitstream_for
from streampipe.decode.causes import describe
from streampipe.decode.container import new_packet
from streampipe.decode.network import Network
from streampipe.options.source import Source
from streampipe.runtime.clock import Clock
from streampipe.sources.camera.rtsp.frames import CodedFrame, FrameAssembler, OtherPacketization
from streampipe.sources.camera.rtsp.link import Packet
from streampipe.sources.camera.rtsp.rtp import RtpPacket, SenderReports, Sequencer, parse_rtp, signed
from streampipe.sources.camera.rtsp.sdp import START_CODE, Track
from streampipe.sources.camera.rtsp.session import Session
from streampipe.sources.camera.stream import Arrival, LiveStream


class RtpReceiver:
    """From one track's packets to frames. It touches no socket."""

    def __init__(self, track: Track, clock: Clock) -> None:
        assert track.codec is not None
        self.reports, self.assembler = SenderReports(track.clock_rate), FrameAssembler(track.codec)
        self._track, self._clock, self._sequencer = track, clock, Sequencer()
        self._sender = self._timestamp = self._ticks = 0
        self._is_after_loss = False
        self._last_packet: Any = None

    def take(self, packets: list[Packet]) -> list[Arrival]:
        """With no packets, it is told that none have come for a while."""
        now_s, in_order = self._clock.now(), []
        for is_rtcp, data in packets:
            if is_rtcp or not (packet := parse_rtp(data)):
                self.reports.add(data, self._clock.unix_s(now_s))
            elif packet.payload_type == self._track.payload_type or packet.sender == self._sender:
                self._sender = packet.sender
                in_order += self._sequencer.add(packet, now_s)
        frames = [] if packets else self.assembler.on_silence()
        frames += self._assemble(in_order + self._sequencer.due(now_s))
        return [self._arrival(frame, now_s) for frame in frames]

    def finish(self) -> list[Arrival]:
        """No more packets will come."""
        frames = self._assemble(self._sequencer.due(math.inf)) + self.assembler.on_end()
        return [self._arrival(frame, self._clock.now()) for frame in frames]

    def _assemble(self, in_order: list[tuple[RtpPacket, bool]]) -> list[CodedFrame]:
        frames = []
        for packet, is_after_loss in in_order:
            self._is_after_loss |= is_after_loss
            if packet.payload_type == self._track.payload_type:  # Others only take a place in the sequence.
                frames += self.assembler.add(packet, self._is_after_loss)
                self._is_after_loss = False
        return frames

    def _arrival(self, frame: CodedFrame, now_s: float) -> Arrival:
        if frame.continues_last:
            self._last_packet.is_corrupt = True
        self._ticks += signed(frame.timestamp - self._timestamp, 32) if self._last_packet is not None else 0
        self._timestamp = frame.timestamp
        self._last_packet = packet = new_packet(START_CODE.join([b"", *frame.units]))
        packet.is_keyframe, packet.is_corrupt = frame.is_key, frame.is_damaged
        captured_s = self.reports.captured_s(self._sender, frame.timestamp, self._clock.unix_s(now_s))
        return Arrival(packet, self._ticks / self._track.clock_rate, now_s, frame.after_loss, captured_s)


class RtspStream(LiveStream):
    format = "rtsp"

    def __init__(self, label: str, settings: Source, network: Network, clock: Clock) -> None:
        self.label, self._network, self._clock = label, network, clock
        self.is_beyond_us = False  # It turned out to need FFmpeg.
        self._session = Session(str(settings.location), settings.transport, settings.video_stream, network)
        track = self._session.track
        self.codec, self._described_sets = str(track.codec), track.parameter_sets
        self.bitstream = bitstream_for(av.Codec(self.codec), self._described_sets)
        self._receiver = RtpReceiver(track, clock)

    def preamble(self) -> bytes:
        """The sets in a description are often out of date, or nonsense, so they serve only if no others come."""
        return (b"" if self._receiver.assembler.has_own_sps else self._described_sets) + self.bitstream.preamble()

    def arrivals(self) -> Iterator[Arrival]:
        session, receiver = self._session, self._receiver
        try:
            while not receiver.reports.has_left:
                session.keep_alive(self._clock.now())
                packets = session.link.packets()
                self._network.received += sum(len(data) for is_rtcp, data in packets if not is_rtcp)
                yield from receiver.take(packets) if packets or session.link.was_silent else ()
        except OtherPacketization:
            self.is_beyond_us = True
            raise
        except ConnectionError as error:
            self.read_error = describe(error)
            if packets := session.link.last_packets():
                yield from receiver.take(packets)
        yield from receiver.finish()

    def close(self) -> None:
        self._session.close()
