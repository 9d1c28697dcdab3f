"""A real RTSP and RTMP server on loopback, and publishers for it. Needs the mediamtx and ffmpeg programs."""

import json
import socket
import subprocess
import time


def free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return result


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class CameraServer:
    """Anyone may publish and read, except that reading ``private`` takes the user ``admin`` and ``password``."""

    def __init__(self, folder, password="secret"):
        self.port, self.rtmp_port = free_port(), free_port()
        self._folder, self._log, self._publishers = folder, folder / "mediamtx.log", []
        rtp = free_port(socket.SOCK_DGRAM) // 2 * 2
        anyone = [{"action": "publish"}, {"action": "read", "path": "~^cam"}]
        settings = {
            **dict.fromkeys(("hls", "webrtc", "srt", "api", "metrics", "pprof", "playback"), False),
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtmpAddress": f"127.0.0.1:{self.rtmp_port}",
            "rtpAddress": f"127.0.0.1:{rtp}",
            "rtcpAddress": f"127.0.0.1:{rtp + 1}",
            "rtspTransports": ["tcp", "udp"],
            "writeQueueSize": 4096,
            "authInternalUsers": [
                {"user": "any", "permissions": anyone},
                {"user": "admin", "pass": password, "permissions": [{"action": "read"}]},
            ],
            "paths": {"all_others": None},
        }
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(["mediamtx", "mediamtx.yml"], cwd=self._folder, stdout=log, stderr=log)
        wait_until(lambda: is_listening(self.port), "mediamtx to listen")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def url(self, name, credentials=""):
        return f"rtsp://{credentials}127.0.0.1:{self.port}/{name}"

    def publish(self, name, clip, *, wait=True):
        """Loops the clip in real time, until the returned process is killed."""
        notice = f"is publishing to path '{name}'"
        before = self._log.read_text().count(notice)
        command = [
            "ffmpeg",
            "-v",
            "quiet",
            "-nostdin",
            "-re",
            "-stream_loop",
            "-1",
            "-i",
            str(clip),
            "-an",
            "-c",
            "copy",
        ]
        self._publishers.append(subprocess.Popen([*command, "-f", "rtsp", "-rtsp_transport", "tcp", self.url(name)]))
        if wait:
            wait_until(lambda: self._log.read_text().count(notice) > before, f"{name} to be published")
        self._publishers = [publisher for publisher in self._publishers if publisher.poll() is None]
        return self._publishers[-1] if self._publishers else None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for publisher in self._publishers:
            publisher.kill()
            publisher.wait()
        self.stop()
