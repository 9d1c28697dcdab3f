"""A web server on loopback whose transfers can break."""

import contextlib
import functools
import http.server
import threading


class _Handler(http.server.SimpleHTTPRequestHandler):
    """Under ``/half/`` it promises a whole file and sends half; under ``/chunked/`` it does so without a length."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_GET(self):
        manner, name = self.path.rsplit("/", 1)
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            if manner not in ("/half", "/chunked"):
                return super().do_GET()
            data = (self.server.folder / name).read_bytes()
            half = data[: len(data) // 2]
            self.send_response(200)
            self.send_header(
                *(("Content-Length", len(data)) if manner == "/half" else ("Transfer-Encoding", "chunked"))
            )
            self.end_headers()
            self.wfile.write(half if manner == "/half" else b"%x\r\n%s\r\n" % (len(half), half))


@contextlib.contextmanager
def serving(folder, handler=_Handler):
    """Gives the folder's URL."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder)) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
