"""Sockets of our own. Unlike FFmpeg's, they can be cancelled from another thread."""

import contextlib
import ctypes
import errno
import functools
import socket
import ssl
import sys
import threading
import weakref

ANSWER_S = 30.0  # how long a server may take over an answer, unless the user allows longer
_CONNECT_S = 5.0  # Past this, a new attempt finds a host that has come back sooner than TCP's own retries do.
_UDP_BUFFER_BYTES = 4 << 20  # A keyframe arrives all at once.
_MOST_DATAGRAMS = 2048  # in one call

# socket.recvfrom lets go of the GIL, and beside busy Python code it takes 5 ms to get it back: too long to pay for
# each datagram, as the system's buffer would overflow. A PyDLL keeps the GIL, and this call never blocks.
_recvfrom = ctypes.PyDLL("ws2_32" if sys.platform == "win32" else None).recvfrom
_recvfrom.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p


@functools.cache
def _tls_context(verify: bool, _trusted: ssl.DefaultVerifyPaths) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if not verify:  # Cameras with a certificate of their own making often have old ciphers too.
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        context.set_ciphers("DEFAULT")
    return context


class Network:
    """The sockets of one attempt to read a source, and how far that attempt has come."""

    def __init__(self, *, tls_verify: bool = True, timeout_s: float = ANSWER_S) -> None:
        self.tls_verify, self.timeout_s = tls_verify, timeout_s
        self.answers = 0  # to the requests that set a stream up
        self.received = 0  # bytes of video
        self._aborted = threading.Event()
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()

    def connect(self, host: str, port: int) -> socket.socket:
        failure = OSError(errno.EHOSTUNREACH, "no such host")
        for family, kind, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM):
            connection = self._watch(socket.socket(family, kind))
            try:
                connection.settimeout(min(_CONNECT_S, self.timeout_s))
                connection.connect(address)
                connection.settimeout(self.timeout_s)
                return connection
            except OSError as error:
                connection.close()
                failure = error
        raise failure

    def secure(self, connection: socket.socket, host: str) -> ssl.SSLSocket:
        context = _tls_context(self.tls_verify, ssl.get_default_verify_paths())
        secured = context.wrap_socket(connection, server_hostname=host, do_handshake_on_connect=False)
        self._watch(secured)
        try:
            secured.do_handshake()
        except OSError:
            secured.close()
            raise
        return secured

    def tls_options(self) -> dict[str, str]:
        """For FFmpeg, whose default differs between versions, and whose wheels look for certificates in one place."""
        trusted = ssl.get_default_verify_paths().cafile
        return {"tls_verify": str(int(self.tls_verify))} | ({"ca_file": trusted} if trusted else {})

    def abort(self) -> None:
        """Wake whoever waits on a socket. Sending still works, so that a camera can be told goodbye."""
        with self._lock:
            self._aborted.set()
            connections = list(self._sockets)
        for connection in connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RD)  # SSLSocket's own would drop the encryption.

    def check(self) -> None:
        if self._aborted.is_set():
            raise ConnectionAbortedError(errno.ECONNABORTED, "stopped")

    def pause(self, seconds: float) -> None:
        self._aborted.wait(max(seconds, 0))
        self.check()

    def _watch(self, connection: socket.socket) -> socket.socket:
        with self._lock:
            self._sockets.add(connection)
        if self._aborted.is_set():
            connection.close()
        self.check()
        return connection


class UdpPort:
    """A socket that never blocks. Wait for it with a selector."""

    def __init__(self, family: int, host: str, port: int, *, is_shared: bool = False) -> None:
        self.socket = socket.socket(family, socket.SOCK_DGRAM)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, is_shared)
        with contextlib.suppress(OSError):  # macOS refuses what Linux cuts down to its limit.
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _UDP_BUFFER_BYTES)
        try:
            self.socket.bind((host, port))
        except OSError:
            self.socket.close()
            raise
        self.port: int = self.socket.getsockname()[1]
        self._data, self._sender = ctypes.create_string_buffer(1 << 16), ctypes.create_string_buffer(32)

    def receive(self, only_from: str | None = None) -> list[bytes]:
        """Every datagram that is waiting. ``only_from`` is an IP address."""
        family, datagrams = self.socket.family, []
        wanted = socket.inet_pton(family, only_from.partition("%")[0]) if only_from else b""
        at, data = 4 if family == socket.AF_INET else 8, memoryview(self._data)  # the address's place in a sockaddr
        room = ctypes.byref(ctypes.c_int(len(self._sender)))
        for _ in range(_MOST_DATAGRAMS):
            if (size := _recvfrom(self.socket.fileno(), self._data, len(data), 0, self._sender, room)) < 0:
                break
            if self._sender.raw.startswith(wanted, at):
                datagrams.append(bytes(data[:size]))
        return datagrams
