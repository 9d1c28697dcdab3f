"""Live cameras over RTSP on loopback: the time from sending a frame to holding its tensor.

    python -m tools.benchmarks.live FOOTAGE [--parts idle slow_model many degrade outage crowd] [--seconds 20]

The sender and the server share the machine's cores with whoever is measured.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import queue
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np

from tools.benchmarks.sender import FRAMES, RATE, Sender, make_clip, number_in
from tools.benchmarks.timing import header, row
from tools.cameras import CameraServer
from tools.clips import write_clip

WARM_UP_S = 4
BOX = 140, 0, 360, 640

# Each reader yields (camera, frame number) once that frame's tensor is made.


def ours(urls, sources=None, **options):
    import streampipe

    sources = sources or {str(camera): url for camera, url in enumerate(urls)}
    with streampipe.Pipeline(sources, **options) as pipe:
        for batch in pipe:
            yield int(batch.frames[0].source), number_in(batch.tensor[0])


def numbers_of(frames):
    from tools.benchmarks.peers import into_one_tensor

    return (
        number_in(batch[0])
        for batch in into_one_tensor((cv2.resize(f, (640, 360)) for f in frames), 640, 1, BOX, bgr=True)
    )


def captured(url, stop=None, threads=0):
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, threads])
    while not (stop and stop.is_set()) and (frame := capture.read()[1]) is not None:
        yield frame


def opencv(urls, threads=0):
    return ((0, number) for number in numbers_of(captured(urls[0], threads=threads)))


@contextlib.contextmanager
def threads_for(urls, work):
    stop = threading.Event()
    threads = [threading.Thread(target=work, args=(camera, url, stop)) for camera, url in enumerate(urls)]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def opencv_latest(urls):
    latest = queue.Queue(1)

    def read(_camera, url, stop):
        for frame in captured(url, stop, 1):
            with contextlib.suppress(queue.Empty):
                latest.get_nowait()
            latest.put(frame)

    with threads_for(urls, read):
        yield from ((0, number) for number in numbers_of(latest.get() for _ in itertools.count()))


def opencv_thread_each(urls):
    made = queue.Queue()

    def read(camera, url, stop):
        for number in numbers_of(captured(url, stop, 1)):
            made.put((camera, number))

    with threads_for(urls, read):
        yield from iter(made.get, None)


def bare_pyav(urls):
    """It makes no tensor at all."""
    with av.open(urls[0], options={"rtsp_transport": "tcp", "probesize": "32", "analyzeduration": "1"}) as container:
        container.streams.video[0].thread_count = 1
        for frame in container.decode(video=0):
            luma = np.ndarray((1080, 1920), np.uint8, frame.planes[0], strides=(frame.planes[0].line_size, 1))
            yield 0, sum(1 << bit for bit, value in enumerate(luma[20, 60::120].tolist()) if value > 127)


def measure(reader, sender, seconds, model=None):
    """Rows of seconds, camera, frame number and delay."""
    rows, began_s = [], None
    with contextlib.closing(reader):
        for camera, number in reader:
            began_s = began_s or time.monotonic() + WARM_UP_S
            if (at_s := time.monotonic() - began_s) > seconds:
                break
            if at_s > 0:
                rows.append((at_s, camera, number, sender.delay_ms(camera, number)))
            if model:
                model()
    return np.array(rows)


def p(rows, percentile):
    return f"{np.percentile(rows[:, 3], percentile):.1f}"


@contextlib.contextmanager
def cameras(server, clip, count):
    urls = [server.url(f"cam{time.monotonic_ns()}-{number}") for number in range(count)]
    with Sender(clip, urls) as sender:
        yield urls, sender


def idle(server, clip, seconds):
    header("one camera, idle caller", "p50 ms", "p99 ms")
    readers = {"streampipe": ours, "OpenCV": opencv, "OpenCV, one decoding thread": partial(opencv, threads=1)}
    with cameras(server, clip, 1) as (urls, sender):
        for name, reader in (
            readers | {"OpenCV, latest-frame thread": opencv_latest, "bare PyAV, no tensor": bare_pyav}
        ).items():
            rows = measure(reader(urls), sender, seconds)
            row(name, p(rows, 50), p(rows, 99))


def hold_the_interpreter():
    until_s = time.perf_counter() + 0.1
    while time.perf_counter() < until_s:
        pass


def slow_model(server, clip, seconds):
    header("one camera, 100 ms model", "p50 ms", "p99, first third", "p99, last third")
    sleep = partial(time.sleep, 0.1)
    contenders = [
        ("streampipe", ours, sleep, seconds),
        ("streampipe, model in pure Python", ours, hold_the_interpreter, min(seconds, 20)),
    ]
    contenders += [
        ("OpenCV, latest-frame thread", opencv_latest, sleep, min(seconds, 20)),
        ("OpenCV, for 6 s", opencv, sleep, 6),
    ]
    with cameras(server, clip, 1) as (urls, sender):
        for name, reader, model, length_s in contenders:
            rows = measure(reader(urls), sender, length_s, model)
            row(name, p(rows, 50), p(rows[rows[:, 0] < length_s / 3], 99), p(rows[rows[:, 0] > length_s * 2 / 3], 99))


def many(server, clip, seconds):
    """Held: 99% of all frames, with p99 under 100 ms. It stops at each one's second miss."""
    header("cameras", "reader", "frames delivered", "p99 ms", "held")
    for name, reader in (
        ("streampipe", partial(ours, budgets={"total": "100ms"})),
        ("OpenCV, a thread each", opencv_thread_each),
    ):
        count, misses = 3, 0
        while misses < 2:
            with cameras(server, clip, count) as (urls, sender):
                rows = measure(reader(urls), sender, seconds)
            share = len(rows) / (count * RATE * seconds)
            held = share >= 0.99 and float(p(rows, 99)) < 100
            row(count, name, f"{share:.1%}", p(rows, 99), held)
            count, misses = count + 1, misses + (not held)


def degrade(server, clip, seconds, count):
    import streampipe

    header(f"{count} cameras, degrade, after 6 s", "fps each", "p99 ms")
    with cameras(server, clip, count) as (urls, sender):
        sources = {str(i): streampipe.Source(url, priority=int(i == 0)) for i, url in enumerate(urls)}
        rows = measure(ours(urls, sources, budgets={"total": "100ms:degrade"}), sender, seconds + 2)
    rows = rows[rows[:, 0] > 2]
    for name, theirs, number in (
        ("top priority", rows[rows[:, 1] == 0], 1),
        ("the others", rows[rows[:, 1] > 0], count - 1),
    ):
        row(name, f"{len(theirs) / number / seconds:.1f}", p(theirs, 99))


def outage(server, clip, _seconds):
    header("one of four cameras killed for 5 s", "frames lost by the others", "back after its sender, s")
    restarted = []

    def restart():
        restarted.append((Sender(clip, doomed), time.monotonic()))

    with cameras(server, clip, 3) as (urls, _), cameras(server, clip, 1) as (doomed, victim):
        threading.Timer(WARM_UP_S + 2, victim.process.kill).start()
        threading.Timer(WARM_UP_S + 7, restart).start()
        seen = []
        with contextlib.closing(ours(urls + doomed)) as reader:
            for camera, number in reader:
                seen.append((camera, number))
                if camera == 3 and restarted:
                    break
        back_s = time.monotonic() - restarted[0][1]
        restarted[0][0].__exit__()
    lost = sum(
        (np.diff([number for camera, number in seen if camera == each][30:]) % FRAMES - 1).sum() for each in range(3)
    )
    row("streampipe", int(lost), f"{back_s:.2f}")


def burn():
    while True:
        pass


def crowd(server, clip, seconds):
    """Beside one spinning process for each core."""
    import streampipe

    header(f"60 small cameras, busy machine, {seconds:g} s", "reconnects", "lost events", "corrupt", "frames delivered")
    small = write_clip(clip.with_name("small.mp4"), FRAMES, (240, 320), options={"g": "30", "bf": "0"})
    events, burners = (
        [],
        [multiprocessing.get_context("spawn").Process(target=burn, daemon=True) for _ in range(os.cpu_count())],
    )
    with cameras(server, small, 60) as (urls, _):
        for burner in burners:
            burner.start()
        with streampipe.Pipeline(
            urls, size=160, batch_size=16, duration=seconds, on_event=lambda e: events.append(e.kind)
        ) as pipe:
            delivered = sum(map(len, pipe))
        for burner in burners:
            burner.kill()
    sources = pipe.report().to_dict()["sources"].values()
    reconnects, corrupt = sum(s["reconnects"] for s in sources), sum(s["dropped"].get("corrupt", 0) for s in sources)
    row("streampipe", reconnects, events.count("lost"), corrupt, f"{delivered / sum(s['read'] for s in sources):.1%}")


def main():
    parts = {part.__name__: part for part in (idle, slow_model, many, degrade, outage, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("footage", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--overload", type=int, default=20, help="cameras for degrade: twice what many finds")
    arguments = parser.parse_args()
    parts["degrade"] = partial(degrade, count=arguments.overload)
    with tempfile.TemporaryDirectory() as folder, CameraServer(Path(folder)) as server:
        clip = make_clip(arguments.footage, Path(folder) / "clip.mp4")
        for name in arguments.parts:
            parts[name](server, clip, arguments.seconds)


if __name__ == "__main__":
    main()
