"""On an NVIDIA card, beside TorchCodec where it is installed. The footage must be an MP4 file.

python -m tools.benchmarks.gpu FOOTAGE [--parts one_file many_files paced on_the_cpu]
"""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import torch

import streampipe
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, header, race, row, run_parts, table
from tools.benchmarks.video import frames_of, ours

BATCH = 32


def looped(footage, path, frames):
    with av.open(str(footage)) as source, av.open(str(path), "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0], opaque=True)
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe, p.time_base) for p in source.demux(video=0) if p.size]
        lap = (packets[-1][2] - packets[0][2]) * len(packets) // (len(packets) - 1) + 1
        for number in range(-(-frames // len(packets))):
            for data, pts, dts, is_key, time_base in packets:
                packet = av.Packet(data)
                packet.stream, packet.time_base, packet.is_keyframe = stream, time_base, is_key
                packet.pts, packet.dts = pts + number * lap, dts + number * lap
                output.mux(packet)
    return path


def torchcodec_batches(path):
    from torchcodec.decoders import VideoDecoder

    top, left, height, width = peers.letterbox(*peers.displayed_size(path), 640)
    decoder, out = (
        VideoDecoder(str(path), device="cuda", seek_mode="approximate"),
        torch.full((BATCH, 3, 640, 640), 114 / 255, device="cuda"),
    )
    for start in range(0, len(decoder), BATCH):
        frames = decoder.get_frames_in_range(start, start + BATCH).data
        small = torch.nn.functional.interpolate(frames.float(), (height, width), mode="bilinear")
        torch.div(small, 255, out=out[: len(frames), :, top : top + height, left : left + width])
        yield out[: len(frames)]


def torchcodec(paths):
    with ThreadPoolExecutor(len(paths)) as pool:
        frames = sum(pool.map(partial(frames_of, torchcodec_batches), paths))
    torch.cuda.synchronize()
    return frames


def compare(title, paths):
    on_card = partial(ours, paths, device="cuda", batch_size=BATCH)
    on_card(end=1)
    contenders = {
        "streampipe": on_card,
        "engines alone": partial(on_card, decoder="nvdec"),
        "CPU decoders alone": partial(on_card, decoder="cpu"),
    }
    if importlib.util.find_spec("torchcodec"):
        first = next(iter(streampipe.Pipeline(paths[0], device="cuda"))).tensor[0]
        check_same("TorchCodec", first.cpu(), next(torchcodec_batches(paths[0]))[0].cpu(), 3)
        contenders["TorchCodec, a thread for each file"] = partial(torchcodec, paths)
    table(title, race(contenders, 1))


def one_file(footage, work):
    compare("one long file", [looped(footage, work / "long.mp4", 12_000)])


def many_files(footage, work):
    compare("32 files", [looped(footage, work / "each.mp4", 600)] * 32)


def paced(footage, _work):
    with streampipe.Pipeline([footage] * 64, device="cuda", realtime=True, batch_size=BATCH, end=10) as pipe:
        delivered = sum(map(len, pipe))
    header("64 paced sources", "delivered", "read", "total p99 ms")
    row(
        "streampipe",
        delivered,
        sum(state.read for state in pipe.source_states),
        pipe.report().to_dict()["stages"]["total"]["p99_ms"],
    )


def on_the_cpu(footage, work):
    path = looped(footage, work / "long.mp4", 6000)
    table(
        "device=cpu",
        race(
            {
                "streampipe": partial(ours, path, batch_size=8),
                "tuned OpenCV": partial(frames_of, peers.tuned_opencv, path, 640, 8),
            },
            1,
        ),
    )


if __name__ == "__main__":
    run_parts(__doc__, one_file, many_files, paced, on_the_cpu)
