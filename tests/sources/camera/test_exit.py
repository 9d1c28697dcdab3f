"""A program ends cleanly whatever its cameras are doing."""

import socket

from tests.cameras.server import Server
from tests.support import python
from tools.cameras import free_port

PROGRAM = """
import sys, time, streampipe

class SlowToGo:
    def __del__(self, sleep=time.sleep):
        sleep(1)  # Threads that are left have time to call into an interpreter that is shutting down.

keep = SlowToGo()
pipe = streampipe.Pipeline(sys.argv[1:], size=16, loop=True).__enter__()
for _ in range(20):
    next(pipe)
print("done")
"""


def test_exit_is_clean_while_cameras_are_silent(short):
    with Server(lambda _: silent.stopped.wait()) as silent:
        urls = [f"{scheme}://{silent.address}/live" for scheme in ("rtsp", "rtsps", "rtmp", "tcp", "http", "https")]
        urls += [f"udp://127.0.0.1:{free_port(socket.SOCK_DGRAM)}{query}" for query in ("", "?pkt_size=1316")]
        assert python(PROGRAM, short, *urls, timeout=25) == "done\n"
