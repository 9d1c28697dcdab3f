"""The other ways to get letterboxed float32 CHW tensors from a video file. Each yields its batches."""

import itertools
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import av
import cv2
import numpy as np
import torch

from streampipe.runtime.cores import usable_cores

CORES = usable_cores()
ROUGH_LEVELS = 15  # FFmpeg's quickest scaler shifts the picture by part of a pixel, which shows on sharp footage.
OPENCV_FILTERS = {
    "bilinear": cv2.INTER_LINEAR,
    "nearest": cv2.INTER_NEAREST,
    "bicubic": cv2.INTER_CUBIC,
    "lanczos": cv2.INTER_LANCZOS4,
    "area": cv2.INTER_AREA,
}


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


def into_one_tensor(small_pictures, size, batch_size, box, *, bgr, dtype="float32", layout="chw"):
    """One reused output, whose padding is written once. NumPy is slow at 16-bit floats, so torch narrows them."""
    top, left, height, width = box
    kind, unit = (np.uint8, np.uint8(1)) if dtype == "uint8" else (np.float32, np.float32(1 / 255))
    shape = (batch_size, 3, size, size) if layout == "chw" else (batch_size, size, size, 3)
    out, slot = np.full(shape, 114 * unit, kind), 0
    wide = torch.from_numpy(out)
    tensor = wide.to(getattr(torch, dtype))
    for small in small_pictures:
        if layout == "chw":
            for channel, plane in enumerate(cv2.split(small)[:: -1 if bgr else 1]):
                np.multiply(plane, unit, out=out[slot, channel, top : top + height, left : left + width])
        else:
            rgb = cv2.cvtColor(small, cv2.COLOR_BGR2RGB) if bgr else small
            np.multiply(rgb, unit, out=out[slot, top : top + height, left : left + width])
        slot = (slot + 1) % batch_size
        if not slot:
            yield tensor if tensor is wide else tensor.copy_(wide)
    if slot:
        yield wide[:slot].to(tensor.dtype)


def tuned_opencv(path, size, batch_size, every=1, interpolation="bilinear", **style):
    box, flag = letterbox(*displayed_size(path), size), OPENCV_FILTERS[interpolation]
    small = (cv2.resize(bgr, box[:1:-1], interpolation=flag) for bgr in on_a_thread(captured(path, every)))
    return into_one_tensor(small, size, batch_size, box, bgr=True, **style)


def decoded(path, threads, deblock=True):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        stream.codec_context.options = {} if deblock else {"skip_loop_filter": "all"}
        stream.thread_type, stream.thread_count = "AUTO", threads
        yield from container.decode(stream)


def pyav_swscale(path, size, batch_size, interpolation="bilinear", antialias=False, deblock=True, **style):
    box, scaler = letterbox(*displayed_size(path), size), av.video.reformatter.VideoReformatter()
    method = interpolation.upper() if antialias else "FAST_BILINEAR"
    frames = on_a_thread(decoded(path, CORES + 1, deblock))
    small = (scaler.reformat(f, box[3], box[2], "rgb24", interpolation=method, threads=1).to_ndarray() for f in frames)
    return into_one_tensor(small, size, batch_size, box, bgr=False, **style)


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
