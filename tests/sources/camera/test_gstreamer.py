"""Against a second real server, which has Digest login and packs units in its own way."""

import shutil
import subprocess

import pytest

from tests.cameras.streams import Stream
from tests.cameras.watching import watch
from tests.support import ROOT, missing, one_decoder

SERVER = ["/usr/bin/python3", ROOT / "tools/gstreamer_server.py"]


@pytest.mark.parametrize("transport", ["tcp", "udp"])
@pytest.mark.parametrize("codec", ["h264", "h265"])
def test_every_frame_arrives_exactly(clip, codec, transport):
    settings = {f"x{codec[1:]}-params": "keyint=15:slices=2:crf=8"}
    path = clip(None, 45, (240, 320), codec=f"libx{codec[1:]}", options=settings)
    if not shutil.which(SERVER[0]):
        missing("the system's Python")
    with subprocess.Popen([*SERVER, path, codec, "p@ss"], stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip() or missing("GStreamer's RTSP server")
            seen = watch(f"rtsp://admin:p@ss@127.0.0.1:{port}/cam", transport=transport)
        finally:
            server.kill()
    assert seen.true_numbers(Stream(codec, [], one_decoder(path)))[:45] == list(range(45))
    assert seen.source["reader"] == "streampipe"
