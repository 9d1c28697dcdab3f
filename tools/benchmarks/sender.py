"""1080p30 cameras whose frames show their number, and the time that each frame was sent."""

import multiprocessing
import time
from fractions import Fraction

import av
import cv2

from tools.clips import BITS, write_clip

FRAMES, RATE, BAR = 300, 30, 48


def make_clip(footage, path, hevc_slices=0):
    """The footage as a camera would encode it, under a bar code."""
    capture, pictures = cv2.VideoCapture(str(footage)), []
    while len(pictures) < FRAMES:
        found, picture = capture.read()
        if not found:
            capture = cv2.VideoCapture(str(footage))
            continue
        picture = cv2.cvtColor(cv2.resize(picture, (1920, 1080)), cv2.COLOR_BGR2RGB)
        for bit in range(BITS):
            picture[:BAR, bit * 120 : (bit + 1) * 120] = 255 * (len(pictures) >> bit & 1)
        pictures.append(picture)
    options = {
        "preset": "veryfast",
        "g": "30",
        "bf": "0",
        "sc_threshold": "0",
        "b": "4M",
        "maxrate": "5M",
        "bufsize": "4M",
    }
    if hevc_slices:
        settings = f"keyint=30:bframes=0:scenecut=0:open-gop=0:repeat-headers=1:slices={hevc_slices}"
        return write_clip(
            path, pictures, codec="libx265", options={"preset": "ultrafast", "b": "3M", "x265-params": settings}
        )
    return write_clip(path, pictures, options=options)


def number_in(tensor):
    """From a letterboxed 3 x 640 x 640 tensor."""
    return sum(1 << bit for bit, value in enumerate(tensor[1, 147, 20::40].tolist()) if value > 0.5)


def _send(clip, urls, sent_s, ready):
    """Cameras are spread over a keyframe interval, as real ones are."""
    with av.open(str(clip)) as source:
        packets = [(bytes(packet), packet.is_keyframe) for packet in source.demux() if packet.size]
        outputs = [av.open(url, "w", format="rtsp", options={"rtsp_transport": "tcp"}) for url in urls]
        streams = [output.add_stream_from_template(source.streams[0], opaque=True) for output in outputs]
    for output in outputs:
        output.start_encoding()
    ready.set()
    began_s = time.monotonic()
    for tick in range(10**9):
        count, camera = divmod(tick, len(urls))
        number = (count + camera * 7) % FRAMES
        packet = av.Packet(packets[number][0])
        packet.stream, packet.time_base, packet.is_keyframe = streams[camera], Fraction(1, RATE), packets[number][1]
        packet.pts = packet.dts = count
        time.sleep(max(began_s + tick / len(urls) / RATE - time.monotonic(), 0))
        sent_s[camera * FRAMES + number] = time.monotonic()
        outputs[camera].mux(packet)


class Sender:
    def __init__(self, clip, urls):
        context = multiprocessing.get_context("spawn")
        self._sent_s, ready = context.Array("d", len(urls) * FRAMES, lock=False), context.Event()
        self.process = context.Process(target=_send, args=(clip, urls, self._sent_s, ready), daemon=True)
        self.process.start()
        if not ready.wait(60):
            raise TimeoutError("the sender did not start")

    def __getstate__(self):
        """Another process can read the times, too."""
        return {"_sent_s": self._sent_s}

    def delay_ms(self, camera, number):
        return (time.monotonic() - self._sent_s[camera * FRAMES + number % FRAMES]) * 1000

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()
