"""Runs streampipe for long, and badly treated. Each part fails if something grows, hangs or is miscounted.

    python -m tools.soak cameras --minutes 30    RTSP cameras with every output, through kills, pauses and a full disk
    python -m tools.soak cycles --count 1000     opening and closing, with a stop at a random moment
    python -m tools.soak damage --count 3000     truncated and altered files, under a cap on memory and time

It needs Linux; ``cameras`` also needs mediamtx and ffmpeg.
"""

import argparse
import contextlib
import faulthandler
import os
import random
import resource
import shutil
import signal
import statistics
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import pillow_heif
from PIL import Image

import streampipe
from tools.benchmarks.video import resident_mb
from tools.cameras import CameraServer
from tools.clips import number_in, numbered, write_clip

HANG_S = 60
GROWTH = {"MB": 60, "threads": 2, "files": 6, "disk MB": 10}
DISK_MB = 20
FILLING_MINUTES, FILLING_MB = 2, 200  # At first, rings of packets and the encoders' pools are still filling.


def usage():
    """Resetting the hang alarm is part of each look."""
    faulthandler.dump_traceback_later(HANG_S, exit=True)
    return {
        "MB": round(resident_mb("RssAnon")),  # Libraries' pages come and go, and could hide a leak.
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


def disk_mb(folder):
    total = 0
    for path in folder.rglob("*.*"):
        with contextlib.suppress(FileNotFoundError):
            total += path.stat().st_size
    return total / 1e6


def check_flat(samples, growth=GROWTH):
    quarter = max(len(samples) // 4, 1)
    for key in samples[0]:
        early, late = (
            statistics.median(sample[key] for sample in part)
            for part in (samples[quarter : 2 * quarter], samples[-quarter:])
        )
        print(f"{key}: {early:g} in the second quarter, {late:g} in the last")
        assert late - early <= growth[key], f"{key} grew"


def check_counts(pipe):
    sources = pipe.report().to_dict()["sources"]
    for name, source in sources.items():
        assert source["read"] == source["delivered"] + sum(source["dropped"].values()), name
        assert all(count > 0 for count in source["dropped"].values()), name
    return sources


def make_trouble(server, clip, publishers, draws, stop):
    while not stop.wait(draws.uniform(1, 4)):
        name, trouble = (
            draws.choice(list(publishers)),
            draws.choice(["kill", "kill", "pause", "pause", "pause long", "restart"]),
        )
        if trouble.startswith("pause"):
            publishers[name].send_signal(signal.SIGSTOP)
            stop.wait(6 if trouble == "pause long" else 0.5)
            publishers[name].send_signal(signal.SIGCONT)
            continue
        for each in publishers if trouble == "restart" else [name]:
            publishers[each].kill()
        if trouble == "restart":
            server.stop()
            server.start()
        stop.wait(draws.uniform(0, 2))
        for each in publishers if trouble == "restart" else [name]:
            publishers[each] = server.publish(each, clip)


@contextlib.contextmanager
def full_disk():
    """A limit of no bytes fails writes as a full disk does, and needs no mount."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def cameras(work, arguments):
    draws, stop, samples, out = random.Random(arguments.seed), threading.Event(), [], work / "out"
    clip = write_clip(work / "camera.mp4", 150, (360, 640), options={"g": "15", "bf": "0", "preset": "veryfast"})
    with CameraServer(work) as server:
        publishers = {f"cam{number}": server.publish(f"cam{number}", clip) for number in range(4)}
        trouble = threading.Thread(target=make_trouble, args=(server, clip, publishers, draws, stop))
        options = {
            "size": (180, 320),
            "dtype": "uint8",
            "layout": "hwc",
            "batch_size": 4,
            "grid": {"every_s": 1, "tile": 96},
        }
        urls = {name: server.url(name) for name in publishers}
        outputs = [out / "grids", out / "a.jsonl", out / "a.mp4", server.url("published")]
        options |= {"output": outputs, "record": out / "clips", "output_gb": DISK_MB / 1000}
        with streampipe.Pipeline(urls, **options, duration=60 * arguments.minutes) as pipe:
            trouble.start()
            try:
                watch(pipe, draws, samples, out)
            finally:
                stop.set()
                trouble.join()
        sources = check_counts(pipe)
        print(pipe.report().to_dict()["event_counts"], pipe.report().to_dict()["saves"])
        # A full disk ends a run, so that comes last.
        with (
            full_disk(),
            contextlib.suppress(streampipe.OutputError),
            streampipe.Pipeline(urls, output=out, duration=HANG_S / 2) as pipe,
        ):
            for batch in pipe:
                pipe.save(batch)
            raise AssertionError("a full disk went unnoticed")
        check_counts(pipe)
    assert not list(out.rglob(".*")) and all(source["delivered"] for source in sources.values())
    print(
        {
            name: {key: source[key] for key in ("read", "delivered", "dropped", "reconnects")}
            for name, source in sources.items()
        }
    )
    check_flat(samples, GROWTH | {"MB": FILLING_MB} if arguments.minutes < FILLING_MINUTES else GROWTH)


def watch(pipe, draws, samples, out):
    next_look_s, latest = 0, {}
    for batch in pipe:
        for image, frame in zip(batch.tensor.numpy(), batch.frames, strict=True):
            assert frame.time_s > latest.get(frame.source, -1), "time went back"
            latest[frame.source] = frame.time_s
            if frame.index % 8 == 0:
                assert abs(image.astype(int) - numbered(number_in(image), 360, 640)[::2, ::2]).mean() < 9, (
                    "a damaged frame"
                )
        pipe.save(batch, [[[20, 50, 90, 120]]] * len(batch))
        if time.monotonic() > next_look_s:
            next_look_s = time.monotonic() + 1
            samples.append(usage() | {"disk MB": disk_mb(out)})
            assert samples[-1]["disk MB"] < 1.1 * DISK_MB, "output_gb was passed"
            pipe.record(batch.frames[0], draws.uniform(0, 5), draws.uniform(0, 5))
            time.sleep(draws.choice([0] * 12 + [0.3, 2]))


def cycles(work, arguments):
    draws, samples, slowest_s = random.Random(arguments.seed), [], 0
    clip = write_clip(work / "a.mp4", 90, (360, 640), options={"g": "10"})
    for _ in range(arguments.count):
        options = draws.choice(
            [
                {},
                {"realtime": True},
                {"loop": True},
                {"fps": 5},
                {"output": work / "out"},
                {"output": work / "out/a.jsonl"},
            ]
        )
        pipe = streampipe.Pipeline([clip] * 2, size=64, batch_size=draws.choice([1, 4]), **options)
        stopper = threading.Timer(draws.uniform(0, 0.05), pipe.close)
        with pipe:
            if "output" not in options:
                stopper.start()
            for batch in pipe:
                if "output" in options:
                    pipe.save(batch)
                if draws.random() < 0.1:
                    break
            began_s = time.monotonic()
        slowest_s = max(slowest_s, time.monotonic() - began_s)
        stopper.cancel()
        if stopper.ident:
            stopper.join()
        check_counts(pipe)
        shutil.rmtree(work / "out", ignore_errors=True)
        samples.append(usage())
    print(f"{arguments.count} cycles; the slowest stop took {slowest_s:.3f} s")
    check_flat(samples)


def damage(work, arguments):
    kinds = {
        "mp4": "libx264",
        "mkv": "libx265",
        "ts": "libx264",
        "h264": "libx264",
        "hevc": "libx265",
        "webm": "libvpx",
        "avi": "mpeg4",
    }
    originals = [
        write_clip(work / f"a.{suffix}", 30, codec=codec, options={"g": "8"}) for suffix, codec in kinds.items()
    ]
    originals.append(write_clip(work / "fast.mp4", 30, options={"g": "8"}, muxer={"movflags": "faststart"}))
    for suffix in "jpg", "png", "webp", "tif", "bmp", "gif":
        Image.fromarray(numbered(1)).save(path := work / f"a.{suffix}")
        originals.append(path)
    pillow_heif.from_pillow(Image.fromarray(numbered(1))).save(path := work / "a.heic")
    originals.append(path)
    draws, outcomes = random.Random(arguments.seed), Counter()
    list(streampipe.Pipeline(originals, size=32))
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, resource.getrlimit(resource.RLIMIT_DATA)[1]))
    for number in range(arguments.count):
        original = draws.choice(originals)
        data = bytearray(original.read_bytes())
        if draws.random() < 0.3:
            del data[draws.randrange(len(data)) :]
        for _ in range(draws.choice([0, 1, 3, 30]) if data else 0):  # Headers and indexes are at the ends.
            data[
                draws.choice(
                    [draws.randrange(len(data)), draws.randrange(300) % len(data), -draws.randrange(900) % len(data)]
                )
            ] = draws.choice([0, 255, draws.randrange(256)])
        (path := work / f"case{number}{original.suffix}").write_bytes(data)
        pipe = streampipe.Pipeline(path, size=32, **draws.choice([{}, {}, {"fps": 7}, {"start": 2.1}]))
        try:
            outcomes["frames" if sum(1 for _ in pipe) else "nothing in range"] += 1
        except streampipe.SourceError as error:
            assert path.name in str(error), error
            outcomes["a clear error"] += 1
        except BaseException:
            print(f"case {number} is kept as {shutil.copy(path, tempfile.gettempdir())}")
            raise
        assert "stopped" not in check_counts(pipe)[path.name]["dropped"], f"case {number} lost track of a frame"
        path.unlink()
        usage()
    print(dict(outcomes))


def main():
    parts = {part.__name__: part for part in (cameras, cycles, damage)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        parts[arguments.part](Path(work), arguments)


if __name__ == "__main__":
    main()
