"""Certificates are checked alike on every protocol, and on every version of PyAV."""

import pytest

import streampipe
from tests.cameras.rtsp import HANG_UP, RtspCamera, paced
from tests.cameras.streams import coded, rtp_packets
from tests.cameras.watching import watch
from tests.cameras.web import WebCamera, answer
from tests.sources.camera.test_http import MULTIPART, Hls, picture


@pytest.fixture(params=["rtsps", "rtsps through FFmpeg", "mjpeg", "hls", "mp4", "image"])
def source(request, certificate, clip):
    """Makes a source at a server with a self-signed certificate."""
    kind, options = request.param, {}
    if kind.startswith("rtsps"):
        camera = RtspCamera(coded(), [*paced(rtp_packets(coded()), 100), HANG_UP], tls=certificate)
        url, options = camera.url(), {"rtsp_client": "auto" if kind == "rtsps" else "ffmpeg"}
    elif kind == "hls":
        url = (camera := Hls(tls=certificate)).url("/live.m3u8")
    else:
        steps = {
            "mjpeg": [MULTIPART, picture(0), picture(1)],
            "mp4": answer(clip(muxer={"movflags": "faststart"}).read_bytes()),
            "image": answer(picture(0, ".png")),
        }[kind]
        url = (camera := WebCamera(lambda _: steps, tls=certificate)).url(
            {"mp4": "/a.mp4", "image": "/a.png"}.get(kind, "/")
        )
    with camera:
        yield lambda host="127.0.0.1", **more: streampipe.Source(url.replace("127.0.0.1", host), **options, **more)


def test_a_self_signed_certificate_is_refused_with_the_option_that_accepts_it(source):
    with pytest.raises(streampipe.SourceError, match=r"self.signed.*tls_verify=False"):
        watch(source(), frames=1, connect_timeout=0.7)


def test_that_option_accepts_it(source):
    assert watch(source(tls_verify=False), frames=1).numbers[0] == 0


def test_a_certificate_in_ssl_cert_file_is_trusted(source, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    assert watch(source(), frames=1).numbers[0] == 0


def test_a_certificate_for_another_host_is_refused(source, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", certificate[0])
    with pytest.raises(streampipe.SourceError, match="hostname mismatch"):
        watch(source("localhost"), frames=1, connect_timeout=0.7)
