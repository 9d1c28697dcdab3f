"""A scripted RTSP camera."""

import base64
import re
import select
import socket
import time

from tests.cameras.server import Server, read_request
from tests.cameras.streams import Rtp, rtp_packets

HANG_UP = "hang up"


class Rtcp(bytes):
    pass


def describe(stream, control="track1"):
    sets = {stream.kind(unit): base64.b64encode(unit).decode() for unit in stream.frames[0].units}
    if stream.codec == "hevc":
        name, fields = "H265", f"sprop-vps={sets[32]}; sprop-sps={sets[33]}; sprop-pps={sets[34]}"
    else:
        name, fields = "H264", f"packetization-mode=1;sprop-parameter-sets={sets[7]},{sets[8]}"
    lines = [
        "v=0",
        "o=- 0 0 IN IP4 127.0.0.1",
        "s=x",
        "c=IN IP4 127.0.0.1",
        "t=0 0",
        "m=audio 0 RTP/AVP 0",
        "a=control:no",
    ]
    lines += ["m=video 0 RTP/AVP 96", f"a=rtpmap:96 {name}/90000", f"a=fmtp:96 {fields}", f"a=control:{control}", ""]
    return "\r\n".join(lines)


def paced(packets, rate):
    for at, packet in enumerate(packets):
        yield from [1 / rate] if at and packet.frame != packets[at - 1].frame else []
        yield packet


class RtspCamera(Server):
    """Plays one script to each client in turn, and is then silent.

    A script's steps are packets, raw bytes for the connection, pauses in seconds, and HANG_UP.
    ``answer(method, uri, headers)`` may give a status line and headers in place of the usual ones.
    """

    def __init__(self, stream, *scripts, sdp=None, guard=None, answer=None, timeout_s=60, tls=None):
        self.scripts = list(scripts) or [[*rtp_packets(stream), 0.2, HANG_UP]]
        self.requests, self.sdp = [], sdp or describe(stream)
        self._guard, self._answer, self._timeout_s = guard, answer or (lambda *_: None), timeout_s
        super().__init__(tls=tls)

    def url(self, credentials="", path="/cam"):
        return f"rtsp{'s' * bool(self.tls)}://{credentials}{self.address}{path}"

    def methods(self):
        return [method for method, _, _ in self.requests]

    def serve(self, connection):
        with socket.socket(type=socket.SOCK_DGRAM) as udp:
            udp.bind(("127.0.0.1", 0))
            client = {"port": None, "own port": udp.getsockname()[1]}
            while self._respond(connection, client) != "PLAY":
                pass
            for step in self.scripts.pop(0) if self.scripts else []:
                if step is HANG_UP:
                    return
                if isinstance(step, float):
                    self._listen(connection, client, step)
                elif not isinstance(step, Rtp | Rtcp):
                    connection.sendall(step)
                elif client["port"]:
                    udp.sendto(bytes(step), ("127.0.0.1", client["port"] + isinstance(step, Rtcp)))
                    time.sleep(0.0002)  # A real network is not endlessly fast.
                else:
                    connection.sendall(interleaved(step))
            self._listen(connection, client, 3600)

    def _listen(self, connection, client, seconds):
        until_s = time.monotonic() + seconds
        while select.select([connection], [], [], max(until_s - time.monotonic(), 0))[0]:
            self._respond(connection, client)

    def _respond(self, connection, client):
        self.requests.append(request := read_request(connection))
        method, _, headers = request
        text, body = self._answer(*request), ""
        if text is None and self._guard and not self._guard.admits(*request):
            text = "401 Unauthorized\r\n" + self._guard.challenge()
        elif text is None:
            text = f"200 OK\r\nPublic: DESCRIBE, SETUP, PLAY, GET_PARAMETER\r\nSession: 5;timeout={self._timeout_s}\r\n"
        if method == "DESCRIBE" and text.startswith("200"):
            text, body = f"{text}Content-Type: application/sdp\r\nContent-Length: {len(self.sdp)}\r\n", self.sdp
        if method == "SETUP" and "Transport" not in text:
            ports = re.search(r"client_port=(\d+)", headers["transport"])
            client["port"] = ports and int(ports[1])
            text += f"Transport: {headers['transport']}" + f";server_port={client['own port']}" * bool(ports) + "\r\n"
        connection.sendall(f"RTSP/1.0 {text}CSeq: {headers['cseq']}\r\n\r\n{body}".encode())
        return method if text.startswith("200") else None


def interleaved(packet, first_channel=0):
    data = bytes(packet)
    return b"$" + bytes([first_channel + isinstance(packet, Rtcp)]) + len(data).to_bytes(2) + data
