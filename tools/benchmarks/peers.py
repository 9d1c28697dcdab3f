"""The other ways to get letterboxed float32 CHW tensors from a video file. Each yields its batches."""

import itertools
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import torch

from streampipe.runtime.limits import usable_cores

CORES = usable_cores()


def letterbox(height, width, size):
    """Top, left, height and width of the picture in the tensor."""
    scale = min(size / height, size / width)
    height, width = round(height * scale), round(width * scale)
    return (size - height) // 2, (size - width) // 2, height, width


def displayed_size(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return stream.height, round(stream.width * (stream.sample_aspect_ratio or 1))


def captured(path, every=1):
    capture = cv2.VideoCapture(str(path))
    for number in itertools.count():
        if not capture.grab():
            return
        if number % every == 0:
            yield capture.retrieve()[1]


def on_a_thread(frames):
    ready = queue.Queue(8)

    def read():
        for frame in frames:
            ready.put(frame)
        ready.put(None)

    threading.Thread(target=read, daemon=True).start()
    while (frame := ready.get()) is not None:
        yield frame


def plain_tensor(bgr, size, box):
    top, left, height, width = box
    small = cv2.resize(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), (width, height))
    padded = cv2.copyMakeBorder(
        small, top, size - height - top, left, size - width - left, cv2.BORDER_CONSTANT, value=(114,) * 3
    )
    return torch.from_numpy(padded).permute(2, 0, 1).float().div(255).contiguous()


def plain_loop(path, size, batch_size):
    box = letterbox(*displayed_size(path), size)
    tensors = (plain_tensor(bgr, size, box) for bgr in captured(path))
    while batch := list(itertools.islice(tensors, batch_size)):
        yield torch.stack(batch) if batch_size > 1 else batch[0][None]


def into_one_tensor(small_pictures, size, batch_size, box, *, bgr):
    """One reused output, whose padding is written once."""
    top, left, height, width = box
    out, slot = np.full((batch_size, 3, size, size), 114 / 255, np.float32), 0
    for small in small_pictures:
        for channel, plane in enumerate(cv2.split(small)[:: -1 if bgr else 1]):
            np.multiply(plane, np.float32(1 / 255), out=out[slot, channel, top : top + height, left : left + width])
        slot = (slot + 1) % batch_size
        if not slot:
            yield torch.from_numpy(out)
    if slot:
        yield torch.from_numpy(out[:slot])


def tuned_opencv(path, size, batch_size, every=1):
    box = letterbox(*displayed_size(path), size)
    small = (cv2.resize(bgr, box[:1:-1]) for bgr in on_a_thread(captured(path, every)))
    return into_one_tensor(small, size, batch_size, box, bgr=True)


def decoded(path, threads):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        stream.thread_type, stream.thread_count = "AUTO", threads
        yield from container.decode(stream)


def pyav_swscale(path, size, batch_size):
    box, scaler = letterbox(*displayed_size(path), size), av.video.reformatter.VideoReformatter()
    frames = on_a_thread(decoded(path, CORES + 1))
    small = (
        scaler.reformat(f, box[3], box[2], "rgb24", interpolation="FAST_BILINEAR", threads=1).to_ndarray()
        for f in frames
    )
    return into_one_tensor(small, size, batch_size, box, bgr=False)


def torchcodec(path, size, batch_size):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    top, left, height, width = letterbox(*displayed_size(path), size)
    decoder = VideoDecoder(
        str(path), seek_mode="approximate", num_ffmpeg_threads=0, transforms=[Resize((height, width))]
    )
    out = torch.full((batch_size, 3, size, size), 114 / 255)
    for start in range(0, len(decoder), batch_size):
        frames = decoder.get_frames_in_range(start, start + batch_size).data
        torch.div(frames, 255, out=out[: len(frames), :, top : top + height, left : left + width])
        yield out[: len(frames)]


def decord(path, size, batch_size):
    from decord import VideoReader

    box = letterbox(*displayed_size(path), size)
    reader = VideoReader(str(path), height=box[2], width=box[3])
    small = on_a_thread(reader.next().asnumpy() for _ in range(len(reader)))
    return into_one_tensor(small, size, batch_size, box, bgr=False)


def spdl(path, size, batch_size):
    import spdl.io as io

    box = letterbox(*displayed_size(path), size)
    filters = f"scale=w={box[3]}:h={box[2]}:flags=fast_bilinear,format=pix_fmts=rgb24"
    config = io.decode_config(decoder_options={"threads": str(CORES + 1)})

    def small_pictures():
        demuxer = io.Demuxer(str(path))
        decoder = io.Decoder(demuxer.video_codec, filter_desc=filters, decode_config=config)
        chunks = (
            decoder.streaming_decode_packets(packets)
            for packets in demuxer.streaming_demux(demuxer.video_stream_index, num_packets=8)
        )
        for frames in itertools.chain(
            itertools.chain.from_iterable(chunks),
            (frames for _ in range(1) for frames in decoder.flush()),
        ):
            yield from io.to_numpy(io.convert_frames(frames))

    return into_one_tensor(on_a_thread(small_pictures()), size, batch_size, box, bgr=False)


def decode_split(path, every=1):
    """One single-threaded decoder per core, a keyframe group at a time, frames thrown away.

    With ``every``, it decodes only what every such frame depends on. It returns the frames that this serves.
    """
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        codec, extradata = stream.codec_context.name, stream.codec_context.extradata
        packets = [packet for packet in container.demux(stream) if packet.size]
    timed = packets[0].pts is not None
    wanted = {id(packet) for packet in (sorted(packets, key=lambda packet: packet.pts) if timed else packets)[::every]}
    starts = [i for i, packet in enumerate(packets) if packet.is_keyframe]
    local = threading.local()

    def decode(group):
        if not hasattr(local, "context"):
            local.context = av.CodecContext.create(codec, "r")
            local.context.extradata, local.context.thread_count = extradata, 1
        last = max((i for i, packet in enumerate(group) if id(packet) in wanted), default=-1)
        for packet in group[: last + 1]:
            if every > 1 and timed:  # Without timestamps nothing says which packet holds a wanted frame.
                local.context.skip_frame = "DEFAULT" if id(packet) in wanted else "NONREF"
            local.context.decode(packet)
        local.context.decode(None)
        local.context.flush_buffers()

    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(decode, (packets[a:b] for a, b in itertools.pairwise([*starts, len(packets)]))))
    return len(wanted)


def decode_threaded(path):
    return sum(1 for _ in decoded(path, CORES + 3))
