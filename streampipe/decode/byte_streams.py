"""Bytes from the network, as file objects for FFmpeg to read."""

import contextlib
import ipaddress
import selectors
import socket
import sys
from collections.abc import Generator, Iterator

from streampipe.decode.network import Network, UdpPort
from streampipe.options import urls

_POLL_S = 0.1


class ByteStream:
    """A failure is kept in ``error``, and reads as the end.

    PyAV would raise it in place of the packets that FFmpeg still holds, or print it.
    """

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.has_ended = False
        self.error: Exception | None = None
        self._chunks, self._rest = chunks, memoryview(b"")

    def read(self, size: int) -> bytes:
        while not (self._rest or self.has_ended):
            try:
                self._rest = memoryview(next(self._chunks))
            except StopIteration:
                self.has_ended = True
            except Exception as error:
                self.has_ended, self.error = True, error
        data, self._rest = self._rest[:size], self._rest[size:]
        return bytes(data)

    def close(self) -> None:
        if isinstance(self._chunks, Generator):
            self._chunks.close()


def is_plain_socket(url: str) -> bool:
    """An address with a query has options in it, which only FFmpeg knows. IPv6 multicast is left to it too."""
    return url.lower().startswith(("tcp://", "udp://")) and "?" not in url and "[ff" not in url.lower()


def from_socket(url: str, network: Network) -> Iterator[bytes]:
    receive = _from_tcp if urls.scheme_of(url) == "tcp" else _from_udp
    for data in receive(*urls.host_and_port(url, 0), network):
        network.check()
        network.received += len(data)
        yield data


def _from_tcp(host: str, port: int, network: Network) -> Iterator[bytes]:
    with network.connect(host, port) as connection:
        yield from iter(lambda: connection.recv(1 << 18), b"")


def _from_udp(host: str, port: int, network: Network) -> Iterator[bytes]:
    """As in FFmpeg, the host is a multicast group or says nothing. Only a loopback address keeps others out."""
    family, _, _, _, (address, *_) = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_DGRAM)[0]
    ip = ipaddress.ip_address(address)
    is_bound_to_it = ip.is_loopback or (ip.is_multicast and sys.platform != "win32")  # Windows cannot bind a group.
    udp = UdpPort(family, str(ip) if is_bound_to_it else "", port, is_shared=ip.is_multicast)
    with contextlib.closing(udp.socket), selectors.DefaultSelector() as selector:
        if ip.is_multicast:
            udp.socket.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, ip.packed + bytes(4))
        selector.register(udp.socket, selectors.EVENT_READ)
        silent_s = 0.0
        while silent_s < network.timeout_s:
            network.check()
            silent_s = 0.0 if selector.select(_POLL_S) else silent_s + _POLL_S
            if not silent_s:
                yield b"".join(udp.receive())
    raise TimeoutError
