"""A scripted HTTP camera."""

from tests.cameras.server import Server, read_request


def answer(body, content_type="application/octet-stream", status="200 OK"):
    return [f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body]


def chunked(steps):
    yield b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
    for step in steps:
        yield step if isinstance(step, float) else b"%x\r\n%s\r\n" % (len(step), step)
    yield b"0\r\n\r\n"


class WebCamera(Server):
    """``script(path)`` gives what to answer a request with: raw bytes, and pauses in seconds. Then it hangs up."""

    def __init__(self, script, guard=None, tls=None):
        self._script, self._guard, self.requests = script, guard, []
        super().__init__(tls=tls)

    def url(self, path="/video", credentials=""):
        return f"http{'s' * bool(self.tls)}://{credentials}{self.address}{path}"

    def serve(self, connection):
        self.requests.append(request := read_request(connection))
        if self._guard and not self._guard.admits(*request):
            return connection.sendall(f"HTTP/1.1 401 No\r\n{self._guard.challenge()}\r\n".encode())
        for step in self._script(request[1]):
            if not isinstance(step, float):
                connection.sendall(step)
            elif self.stopped.wait(step):
                return
