"""The sockets of an RTSP session: its connection, and two UDP ports if the video does not come over that."""

import contextlib
import errno
import selectors
import socket
import time
from collections import deque

from streampipe.decode.network import Network, UdpPort
from streampipe.options import urls
from streampipe.sources.camera.rtsp.messages import Message, MessageSplitter

POLL_S = 0.1
_MOST_EARLY = 4096  # packets that come while an answer is awaited
_PORT_TRIES = 100

Packet = tuple[bool, bytes]  # whether it is RTCP, and its bytes


class Link:
    def __init__(self, url: str, network: Network) -> None:
        self.is_secure = urls.scheme_of(url) == "rtsps"
        host, port = urls.host_and_port(url, 322 if self.is_secure else 554)
        self._network, self._socket = network, network.connect(host, port)
        if self.is_secure:
            self._socket = network.secure(self._socket, host)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(POLL_S)
        self.sender: str = self._socket.getpeername()[0]  # Datagrams from anywhere else are ignored.
        self.was_silent = False  # The last wait ran out with not a byte.
        self.channels = 0, 1  # of RTP and RTCP on the connection
        self.responses: deque[Message] = deque(maxlen=16)
        self._packets: deque[Packet] = deque(maxlen=_MOST_EARLY)
        self._splitter, self._buffer = MessageSplitter(), memoryview(bytearray(1 << 18))
        self._udp: list[UdpPort] = []
        self._selector: selectors.BaseSelector | None = None

    def open_udp(self) -> int:
        """Returns RTP's port, which must be even, with RTCP's next to it."""
        family, host = self._socket.family, self._socket.getsockname()[0]
        for _ in range(_PORT_TRIES):
            first = UdpPort(family, host, 0)
            try:
                self._udp = sorted([first, UdpPort(family, host, first.port ^ 1)], key=lambda udp: udp.port)
                break
            except OSError:
                first.socket.close()
        else:
            raise OSError(errno.EADDRINUSE, "no two UDP ports are free")
        self._selector = selectors.DefaultSelector()
        for each in self._socket, self._udp[0].socket, self._udp[1].socket:
            self._selector.register(each, selectors.EVENT_READ)
        return self._udp[0].port

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def send_udp(self, is_rtcp: bool, port: int, data: bytes) -> None:
        with contextlib.suppress(OSError, OverflowError):  # The camera's silence will say more.
            self._udp[is_rtcp].socket.sendto(data, (self.sender, port))

    def next_response(self) -> Message:
        until_s = time.monotonic() + self._network.timeout_s
        while not self.responses:
            if time.monotonic() > until_s:
                raise TimeoutError
            self._wait()
        return self.responses.popleft()

    def packets(self) -> list[Packet]:
        """Those that have come, after a short wait if there are none."""
        if not self._packets:
            self._wait()
        packets = list(self._packets)
        self._packets.clear()
        return packets

    def last_packets(self) -> list[Packet]:
        """Those that were still unread when the connection was found to have ended."""
        with contextlib.suppress(OSError):
            self._wait()
        return list(self._packets)

    def close(self) -> None:
        for each in self._selector, self._socket, *(udp.socket for udp in self._udp):
            if each:
                each.close()

    def _wait(self) -> None:
        self._network.check()
        self.was_silent = False
        if self._selector is None:
            return self._read_connection()
        ready = [key.fileobj for key, _ in self._selector.select(POLL_S)]
        self.was_silent = not ready
        for is_rtcp, udp in zip((False, True), self._udp, strict=True):
            if udp.socket in ready:
                self._packets += [(is_rtcp, data) for data in udp.receive(self.sender)]
        if self._socket in ready:
            self._read_connection()

    def _read_connection(self) -> None:
        try:
            size = self._socket.recv_into(self._buffer)
        except TimeoutError:
            self.was_silent = True
            return
        self._network.check()
        if not size:
            raise ConnectionResetError(errno.ECONNRESET, "the camera hung up")
        messages, packets = self._splitter.feed(bytes(self._buffer[:size]))
        self._packets += [(channel != self.channels[0], data) for channel, data in packets if channel in self.channels]
        for message in messages:
            if message.status is None:  # Servers ask only to see that we are alive.
                self.send(f"RTSP/1.0 200 OK\r\nCSeq: {message.get('cseq')[:10]}\r\n\r\n".encode("latin-1"))
            else:
                self.responses.append(message)
