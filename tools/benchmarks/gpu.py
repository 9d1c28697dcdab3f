"""On an NVIDIA card, beside TorchCodec where it is installed. The footage must be an MP4 file.

python -m tools.benchmarks.gpu FOOTAGE [--parts one_file many_files with_a_model paced on_the_cpu]
"""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import torch
import torchvision

import streampipe
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, header, race, row, run_parts, table
from tools.benchmarks.video import frames_of, ours

BATCH = 32
AT_640 = {"size": 640, "fit": "letterbox", "antialias": False, "normalize": "unit"}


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
        "decoder=cpu": partial(on_card, decoder="cpu"),
    }
    if importlib.util.find_spec("torchcodec"):
        first = next(iter(streampipe.Pipeline(paths[0], device="cuda"))).tensor[0]
        check_same("TorchCodec", first.cpu(), next(torchcodec_batches(paths[0]))[0].cpu(), 3)
        contenders["TorchCodec, a thread for each file"] = partial(torchcodec, paths)
    table(title, race(contenders))


def one_file(footage, work):
    compare("one long file", [looped(footage, work / "long.mp4", 12_000)])


def many_files(footage, work):
    compare("32 files", [looped(footage, work / "each.mp4", 600)] * 32)


def small_model():
    """ResNet-18 in half precision. At 640 x 640 it is 15 billion multiplications, between YOLO11's s and m."""
    return torchvision.models.resnet18().eval().to("cuda", torch.float16, memory_format=torch.channels_last)


def with_a_model(footage, work):
    path, network = looped(footage, work / "long.mp4", 6000), small_model()
    options = {"device": "cuda", "batch_size": BATCH, "dtype": "float16", "layout": "channels_last"}

    def in_a_loop(batches):
        with torch.inference_mode():
            return sum(len(network(batch).argmax(1).tolist()) for batch in batches())

    def on_a_stream(batches):
        with torch.cuda.stream(torch.cuda.Stream()):
            return in_a_loop(batches)

    def our_batches():
        return (batch.tensor for batch in streampipe.Pipeline(path, **options))

    def their_batches():
        return (batch.to(torch.float16, memory_format=torch.channels_last) for batch in torchcodec_batches(path))

    contenders = {
        "streampipe": partial(ours, path, model=network, **AT_640, **options),
        "the model in your loop": partial(in_a_loop, our_batches),
        "the model in your loop, on its own stream": partial(on_a_stream, our_batches),
    }
    if importlib.util.find_spec("torchcodec"):
        contenders["TorchCodec"] = partial(in_a_loop, their_batches)
    contenders["streampipe"](end=3)
    table("one long file and a model", race(contenders))


def paced(footage, work, sources=64, seconds=20, **options):
    path = looped(footage, work / "paced.mp4", 30 * seconds)
    options = {"device": "cuda", "realtime": True, "batch_size": BATCH, "end": seconds, **AT_640, **options}
    with streampipe.Pipeline([path] * sources, model=small_model(), **options) as pipe:
        delivered = sum(map(len, pipe))
    total = pipe.report().to_dict()["stages"]["total"]
    header(f"{sources} paced sources and a model", "delivered", "read", "total p50 ms", "total p99 ms")
    row("streampipe", delivered, sum(state.read for state in pipe.source_states), total["p50_ms"], total["p99_ms"])
    return pipe.report()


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
    run_parts(__doc__, one_file, many_files, with_a_model, paced, on_the_cpu)
