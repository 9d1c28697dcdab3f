"""Video files to tensors, beside the peers and the decoder's own limit.

python -m tools.benchmarks.video CLIP... [--sizes 640 224] [--batches 1 8] [--all-peers]
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import av

import streampipe
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, count, header, race, row


def ours(path, **options):
    with streampipe.Pipeline(path, **options) as pipe:
        return count(pipe)


def frames_of(peer, *arguments):
    return sum(len(batch) for batch in peer(*arguments))


def usable_peers(path, everyone):
    """Those that run here and make the same first frame. Some filter when they shrink, hence the tolerance."""
    candidates = [peers.tuned_opencv]
    if everyone:
        optional = peers.torchcodec, peers.decord, peers.spdl
        candidates += [
            peers.plain_loop,
            peers.pyav_swscale,
            *(p for p in optional if importlib.util.find_spec(p.__name__)),
        ]
    first, usable = next(iter(streampipe.Pipeline(path, end=0.01))).tensor, []
    for peer in candidates:
        try:
            theirs = [batch.clone() for number, batch in enumerate(peer(path, 640, 1)) if not number]
        except Exception as error:
            print(f"({peer.__name__} cannot read {path.name}: {str(error).splitlines()[0][:80]})")
            continue
        check_same(
            peer.__name__,
            first,
            theirs[0],
            1.5 if peer in (peers.tuned_opencv, peers.plain_loop) else peers.ROUGH_LEVELS,
        )
        usable.append(peer)
    return usable


def every_frame(paths, arguments):
    header("clip", "size", "batch", "streampipe", "decode-only", "share", "x tuned OpenCV", "peers")
    for path in paths:
        usable, sizes = usable_peers(path, arguments.all_peers), arguments.sizes
        contenders = {"split": partial(peers.decode_split, path), "threaded": partial(peers.decode_threaded, path)}
        for size in sizes:  # A batch of one is each peer's best.
            contenders |= {
                (size, batch): partial(ours, path, size=size, batch_size=batch) for batch in arguments.batches
            }
            contenders |= {(size, peer.__name__): partial(frames_of, peer, path, size, 1) for peer in usable}
        rates = race(contenders, arguments.repeats)
        limit = max(rates["split"], rates["threaded"])
        for size, batch_size in itertools.product(sizes, arguments.batches):
            rate, opencv = rates[size, batch_size], rates[size, "tuned_opencv"]
            others = ", ".join(f"{peer.__name__} {rates[size, peer.__name__]:.0f}" for peer in usable)
            row(path.stem, size, batch_size, rate, limit, f"{rate / limit:.0%}", f"{rate / opencv:.2f}", others)


def sampled(paths, arguments):
    header("clip, fps=2", "streampipe", "needed frames only", "share", "grab and retrieve", "x OpenCV")
    for path in paths:
        with av.open(str(path)) as container:
            every = round(container.streams.video[0].guessed_rate / 2)
        contenders = {
            "ours": partial(ours, path, fps=2),
            "needed": partial(peers.decode_split, path, every),
            "opencv": partial(frames_of, peers.tuned_opencv, path, 640, 1, every),
        }
        rate, limit, opencv = race(contenders, arguments.repeats).values()
        row(
            path.stem,
            f"{rate:.1f}",
            f"{limit:.1f}",
            f"{rate / limit:.0%}",
            f"{opencv:.1f}",
            f"{rate / opencv:.2f}",
        )


def without_deblocking(paths, arguments):
    header("clip, size 640", "deblock=False", "x exact", "x exact decode-only", "levels off: mean", "worst frame")
    for path in paths:
        contenders = {
            "rough": partial(ours, path, deblock=False),
            "exact": partial(ours, path),
            "split": partial(peers.decode_split, path),
            "threaded": partial(peers.decode_threaded, path),
        }
        rough, exact, *limits = race(contenders, arguments.repeats).values()
        both = (
            streampipe.Pipeline(path, size=(360, 640), fit="stretch", end=10, deblock=each) for each in (True, False)
        )
        errors = [255 * (a.tensor - b.tensor).abs().mean().item() for a, b in zip(*both, strict=True)]
        figures = rough / exact, rough / max(limits), sum(errors) / len(errors), max(errors)
        row(path.stem, rough, *(f"{figure:.2f}" for figure in figures))


def paced(paths, _arguments):
    header("clip, paced, saving grids", "delivered", "lost", "total p50 ms", "total p99 ms")
    for path in paths:
        with (
            tempfile.TemporaryDirectory() as folder,
            streampipe.Pipeline(path, fps=30, realtime=True, end=10, output=folder) as pipe,
        ):
            for batch in pipe:
                pipe.save(batch)
        report = pipe.report().to_dict()
        source, total = report["sources"][path.name], report["stages"]["total"]
        lost = source["read"] - source["delivered"] - source["dropped"].get("sampled", 0)
        row(path.stem, source["delivered"], lost, f"{total['p50_ms']:.1f}", f"{total['p99_ms']:.1f}")


def resident_mb(field="VmRSS"):
    return (
        next(int(line.split()[1]) for line in Path("/proc/self/status").read_text().splitlines() if field in line)
        / 1024
    )


def memory_along(path):
    with streampipe.Pipeline([path] * 1000) as pipe:
        marks = [resident_mb()]
        for number, _ in enumerate(pipe, 1):
            if number in (1000, 5000, 10000):
                marks.append(resident_mb())
            if number == 10000:
                return marks


def memory(paths, _arguments):
    header("clip, resident MB", "at the start", "1,000 frames", "5,000", "10,000")
    for path in paths:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            row(path.name, *fresh.submit(memory_along, path).result())


def main():
    parts = {part.__name__: part for part in (every_frame, sampled, without_deblocking, paced, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--sizes", nargs="+", type=int, default=[640, 608, 416, 224])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--all-peers", action="store_true")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.clips, arguments)


if __name__ == "__main__":
    main()
