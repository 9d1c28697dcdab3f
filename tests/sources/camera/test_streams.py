"""HTTP, TCP, UDP and pipes: which are files, and which are cameras."""

import contextlib
import http.server
import json
import socket
import subprocess
import sys
import threading
import time

import av
import cv2
import pytest

import streampipe
from tests.sources.camera.test_cameras import LOSSLESS, Watcher
from tests.support import adds_up, command, ffmpeg, needs_program, numbers, play
from tests.web import serving
from tools.cameras import free_port
from tools.clips import numbered


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        with contextlib.suppress(ConnectionError):
            if self.path != "/mjpeg":
                return super().do_GET()
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for number in range(300):
                data = cv2.imencode(".jpg", numbered(number)[..., ::-1])[1].tobytes()
                self.wfile.write(
                    b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(data), data)
                )
                time.sleep(0.1)


@pytest.fixture
def web(tmp_path):
    with serving(tmp_path, Handler) as url:
        yield url


@contextlib.contextmanager
def sending(clip, *output, **settings):
    needs_program("ffmpeg")
    with subprocess.Popen(
        ["ffmpeg", "-v", "quiet", "-nostdin", "-re", "-i", clip, "-c", "copy", *output], **settings
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv", "download"])
def test_a_file_behind_a_url_ends_and_loses_nothing(clip, web, name):
    clip(name, 200, (240, 320), options={"crf": "5"}, format="mp4" if name == "download" else None)
    frames, report = play({"web": f"{web}/{name}?token=1"})
    assert numbers(frames) == list(range(200)) and report["sources"]["web"]["mode"] == "full speed"


def test_a_missing_file_behind_a_url_says_so(web):
    with pytest.raises(streampipe.SourceError, match="no such"):
        play(f"{web}/gone.mp4")


def test_a_finished_hls_playlist_is_a_file(short, web, tmp_path):
    ffmpeg("-i", short, "-c", "copy", "-hls_time", 0.5, "-hls_playlist_type", "vod", tmp_path / "a.m3u8")
    assert numbers(play(f"{web}/a.m3u8")[0]) == list(range(60))


def test_live_hls_is_played_out_evenly(camera_clip, web, tmp_path):
    with (
        sending(camera_clip, "-hls_time", "0.5", tmp_path / "a.m3u8"),
        streampipe.Pipeline({"cam": f"{web}/a.m3u8"}, **LOSSLESS) as pipe,
    ):
        (watcher := Watcher(pipe)).take("cam", 60)
    assert watcher.gaps("cam") == 0 and adds_up(pipe.report())["cam"]["mode"] == "live"


def test_mjpeg_is_timed_by_arrival(web):
    with streampipe.Pipeline({"cam": f"{web}/mjpeg"}, **LOSSLESS) as pipe:
        (watcher := Watcher(pipe)).take("cam", 25)
    assert (
        watcher.gaps("cam") == 0
        and watcher.frames["cam"][-1][1].time_s > 1.5
        and adds_up(pipe.report())["cam"]["mode"] == "live"
    )


@pytest.mark.parametrize("scheme", ["tcp", "udp"])
def test_mpeg_ts(camera_clip, scheme):
    url = f"{scheme}://127.0.0.1:{free_port()}"
    with (
        sending(camera_clip, "-f", "mpegts", url + ("?listen=1" if scheme == "tcp" else "?pkt_size=1316")),
        streampipe.Pipeline({"cam": url}, **LOSSLESS) as pipe,
    ):
        (watcher := Watcher(pipe)).take("cam", 45)
    assert watcher.gaps("cam") == 0


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_lost_packets_and_a_cut_connection_never_give_a_damaged_frame(clip, codec):
    options = {"g": "10", "bf": "0", "crf": "8", "x265-params": "bframes=0:open-gop=0"}
    path = clip("a.ts", 100, (240, 320), codec=codec, options=options)
    with av.open(str(path)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    data = path.read_bytes()
    frames = [data[a:b] for a, b in zip([0, *starts[1:]], [*starts[1:], None], strict=True)]
    frames[33], frames[54], frames[84] = b"", frames[54][:376] + frames[54][564:], frames[84][:376]

    def serve(listener):
        with listener.accept()[0] as connection:
            for frame in frames[:85]:
                connection.sendall(frame)
                time.sleep(0.01)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener]).start()
        pipe = streampipe.Pipeline(
            f"tcp://127.0.0.1:{listener.getsockname()[1]}", size=32, budgets={"total": "5s"}, duration=3
        )
        delivered = set(numbers([batch.frames[0] for batch in pipe]))
    assert delivered >= {*range(30), *range(40, 53), *range(60, 83)} and not delivered & {
        *range(33, 40),
        *range(54, 60),
        84,
    }


def run_on_stdin(stdin, *arguments):
    result = command("run", "-", "--json", "--size", 32, *arguments, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return adds_up(json.loads(result.stdout))["stdin"]


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.h264"])
def test_a_file_that_is_piped_in_loses_nothing(clip, name):
    copy = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read())"
    with subprocess.Popen([sys.executable, "-c", copy, clip(name, 200, (240, 320))], stdout=subprocess.PIPE) as cat:
        source = run_on_stdin(cat.stdout)
    assert (source["mode"], source["delivered"]) == ("full speed", 200)


def test_a_camera_that_is_piped_in_is_live(camera_clip):
    """It begins once the command has loaded: on a busy machine its ten seconds could be over by then."""
    code = "import streampipe.cli, streampipe; streampipe.Preprocess(); print(flush=True); streampipe.cli.main()"
    program = [sys.executable, "-c", code, "run", "-", "--json", "--size", "32"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        with sending(camera_clip, "-f", "mpegts", "-", stdout=run.stdin) as camera:
            camera.wait()
        source = adds_up(json.loads(run.communicate()[0]))["stdin"]
    assert source["mode"] == "live" and source["read"] == 300
