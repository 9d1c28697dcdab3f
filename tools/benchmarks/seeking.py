"""32 frames of a ten-minute file to 224 x 224, opening included. The footage, an MP4 file, is looped to that length.

python -m tools.benchmarks.seeking FOOTAGE
"""

import importlib.util
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import av
import numpy as np
import torch

import streampipe
from streampipe.runtime.cores import usable_cores
from tools.benchmarks.timing import check_same, ffmpeg, race, run_parts, table

COUNT, SIDE = 32, 224


def ours(path, tolerance_s=0):
    os.utime(path)  # or its listing would be remembered
    return (
        streampipe.Video(path, size=SIDE, fit="stretch", antialias=True).sample(COUNT, tolerance_s=tolerance_s).tensor
    )


def torchcodec(path, indices, threads):
    """With one thread for each decoder, a decoder runs on each core. Its approximate mode gives other frames."""
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    def fetch(part):
        settings = {"num_ffmpeg_threads": threads, "transforms": [Resize((SIDE, SIDE))]}
        return VideoDecoder(path, **settings).get_frames_at(part.tolist()).data

    with ThreadPoolExecutor(usable_cores()) as pool:
        return torch.cat(list(pool.map(fetch, np.array_split(indices, usable_cores() if threads == 1 else 1)))) / 255


def decord(path, indices):
    from decord import VideoReader

    frames = VideoReader(str(path), width=SIDE, height=SIDE).get_batch(indices).asnumpy()
    return torch.from_numpy(frames).permute(0, 3, 1, 2) / 255


def needed_frames_alone(path, times_s):
    """From each frame's keyframe up to it, passing over what no frame refers to. No tensor is made."""

    def decode(part):
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            for pts in (round(time_s / stream.time_base) + stream.start_time for time_s in part):
                container.seek(pts, stream=stream)
                for packet in container.demux(stream):
                    stream.codec_context.skip_frame = "DEFAULT" if packet.pts == pts else "NONREF"
                    packet.decode()
                    if packet.pts in (pts, None):
                        break
        return part

    with ThreadPoolExecutor(usable_cores()) as pool:
        return np.concatenate(list(pool.map(decode, np.array_split(times_s, 8))))


def sampling(footage, work):
    ffmpeg("-stream_loop", -1, "-i", footage, "-an", "-t", 600, "-c", "copy", path := work / "long.mp4")
    frames = streampipe.Video(path).sample(COUNT).frames
    indices, times_s = [frame.index for frame in frames], [frame.time_s for frame in frames]
    peers = (
        {
            "TorchCodec": partial(torchcodec, path, indices, 0),
            "TorchCodec, a decoder for each core": partial(torchcodec, path, indices, 1),
        }
        if importlib.util.find_spec("torchcodec")
        else {}
    )
    peers |= {"decord": partial(decord, path, indices)} if importlib.util.find_spec("decord") else {}
    for name, fetch in peers.items():
        check_same(name, ours(path), fetch(), 4)
    contenders = {
        "streampipe": partial(ours, path),
        "with tolerance_s=5": partial(ours, path, 5),
        **peers,
        "decoding only the frames needed": partial(needed_frames_alone, path, times_s),
    }
    table("frames", race({name: lambda fetch=fetch: len(fetch()) for name, fetch in contenders.items()}))


def long_gops(footage, work):
    """Encoded again with x264's own settings: B-frames, and up to 250 frames between keyframes."""
    ffmpeg("-i", footage, "-an", "-preset", "veryfast", clip := work / "x264.mp4")
    sampling(clip, work)


if __name__ == "__main__":
    run_parts(__doc__, sampling, long_gops)
