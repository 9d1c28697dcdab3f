"""What the scripted cameras share: a listening socket, TLS, and checking a login."""

import base64
import contextlib
import hashlib
import socket
import ssl
import threading
import urllib.request


class Server:
    """``serve`` runs on a thread for each connection. ``tls`` is a certificate's and a key's file."""

    def __init__(self, serve=None, tls=None):
        self.serve = serve or self.serve
        self.stopped, self.tls = threading.Event(), tls
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._connections = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._connections.append(connection := self._listener.accept()[0])
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._serve_one, args=[connection], daemon=True).start()

    def _serve_one(self, connection):
        with contextlib.suppress(OSError, EOFError):
            if self.tls:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*self.tls)
                self._connections.append(connection := context.wrap_socket(connection, server_side=True))
            with connection:
                self.serve(connection)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stopped.set()
        for each in self._listener, *self._connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._listener.close()


def read_request(connection):
    """Its method, address and headers."""
    data = b""
    while not data.endswith(b"\r\n\r\n"):
        data += (byte := connection.recv(1))
        if not byte:
            raise EOFError
    if data.startswith(b"RTSP/"):  # an answer to a request of the camera's
        return read_request(connection)
    first, *lines = data[max(data.rfind(b"\0"), -1) + 1 :].decode().strip().split("\r\n")
    return *first.split()[:2], {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}


class Guard:
    """``scheme`` is Basic, MD5 or SHA-256."""

    def __init__(self, scheme, password, qop=True):
        self.scheme, self.password, self.qop, self.nonce = scheme, password, qop, "n1"

    def challenge(self):
        if self.scheme == "Basic":
            return 'WWW-Authenticate: Basic realm="cam"\r\n'
        fields = f'realm="a, b", nonce="{self.nonce}", algorithm={self.scheme}' + ', qop="auth,auth-int"' * self.qop
        return f"WWW-Authenticate: Digest {fields}\r\n"

    def admits(self, method, uri, headers):
        scheme, _, answer = headers.get("authorization", "").partition(" ")
        if self.scheme == "Basic" or scheme != "Digest":
            return self.scheme == scheme and base64.b64decode(answer).decode() == f"admin:{self.password}"
        fields = urllib.request.parse_keqv_list(urllib.request.parse_http_list(answer))

        def digest(text):
            return hashlib.new(self.scheme.replace("-", ""), text.encode()).hexdigest()

        middle = f"{self.nonce}:{fields['nc']}:{fields['cnonce']}:auth" if self.qop else self.nonce
        return fields["response"] == digest(
            f"{digest(f'admin:a, b:{self.password}')}:{middle}:{digest(f'{method}:{uri}')}"
        )
