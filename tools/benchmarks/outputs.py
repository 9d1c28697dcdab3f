"""What recording a camera costs, and how late published video reaches a viewer.

python -m tools.benchmarks.outputs FOOTAGE [--parts recording publishing] [--seconds 20]
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import av
import numpy as np

import streampipe
from tools.benchmarks.sender import BAR, FRAMES, Sender, make_clip, number_in
from tools.benchmarks.timing import header, row
from tools.cameras import CameraServer
from tools.clips import BITS

WARM_UP_S, ROUNDS = 3, 4
RING_FULL_S = 32  # Until then, each packet that is kept takes fresh memory.
BOXES = streampipe.Result(boxes=[(150 * i, 300, 150 * i + 120, 600) for i in range(10)], labels=["person"] * 10)


def cpu_ms_a_frame(url, seconds, folder=None):
    with streampipe.Pipeline(url, record=folder, duration=RING_FULL_S + seconds) as pipe:
        began = None
        for count, batch in enumerate(pipe):
            if folder:
                pipe.record(batch.frames[0])
            if began is None and batch.frames[0].time_s > RING_FULL_S:
                began = time.process_time(), count
        return 1000 * (time.process_time() - began[0]) / (count - began[1])


def recording(server, work, seconds):
    """The two run at once, in processes of their own, so that they meet the same machine."""
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        jobs = [(server.url("cam"), seconds, folder) for folder in (None, work / "clips")]
        rounds = [pool.starmap(cpu_ms_a_frame, jobs[:: (-1) ** i], 1)[:: (-1) ** i] for i in range(ROUNDS)]
    extra = sorted(recorded / plain - 1 for plain, recorded in rounds)
    header("CPU ms a frame", "while recording", "more: median", "least", "most")
    row(
        *(f"{ms:.2f}" for ms in np.median(rounds, axis=0)),
        *(f"{x:.1%}" for x in (statistics.median(extra), extra[0], extra[-1])),
    )


def _view(url, seconds):
    """Each frame's number, and when it was decoded."""
    seen, until_s = [], time.monotonic() + WARM_UP_S + seconds
    with av.open(url, options={"rtsp_transport": "tcp"}) as stream:
        stream.streams.video[0].codec_context.thread_count = 1
        for frame in stream.decode(video=0):
            bar = np.frombuffer(frame.planes[0], np.uint8, 1920, BAR // 2 * frame.planes[0].line_size)[60::120]
            seen.append((sum(int(bar[bit] > 127) << bit for bit in range(BITS)), time.monotonic()))
            if time.monotonic() > until_s:
                return [each for each in seen if each[1] > until_s - seconds]


def publishing(server, _work, seconds):
    header("published over", "arrival to viewer: p50", "p99", "frames seen", "missing", "saves skipped")
    for scheme, port in ("rtsp", server.port), ("rtmp", server.rtmp_port):
        arrivals, viewing = [], None
        with (
            multiprocessing.get_context("spawn").Pool(1) as pool,
            streampipe.Pipeline(server.url("cam"), output=f"{scheme}://127.0.0.1:{port}/cam/{scheme}") as pipe,
        ):
            for batch in pipe:
                arrivals.append((number_in(batch.tensor[0]), time.monotonic() - batch.frames[0].age_ms / 1000))
                pipe.save(batch, [BOXES])
                if len(arrivals) == 150:
                    skipped = pipe.report().to_dict()["saves"]["skipped"]
                    viewing = pool.apply_async(_view, (server.url(f"cam/{scheme}"), seconds))
                if viewing and viewing.ready():
                    break
            seen = viewing.get()
        delays = [1000 * (at_s - max(s for n, s in arrivals if n == number and s < at_s)) for number, at_s in seen]
        missing = int((np.diff([number for number, _ in seen]) % FRAMES - 1).sum())
        skipped = pipe.report().to_dict()["saves"]["skipped"] - skipped
        row(scheme, *np.percentile(delays, [50, 99]).round(), len(seen), missing, skipped)


def main():
    parts = {part.__name__: part for part in (recording, publishing)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=float, default=20)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        CameraServer(work := Path(folder)) as server,
        Sender(make_clip(arguments.footage, work / "camera.mp4"), [server.url("cam")]),
    ):
        for name in arguments.parts:
            parts[name](server, work, arguments.seconds)


if __name__ == "__main__":
    main()
