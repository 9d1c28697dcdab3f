"""Images, short clips, and video that is rotated, deep or large. The inputs are made from the footage given.

python -m tools.benchmarks.images FOOTAGE [--parts folder five kinds clips]
"""

import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import torch
from torchvision.utils import save_image

import streampipe
from streampipe.decode.images.jpeg import decode_jpeg
from tools.benchmarks import peers
from tools.benchmarks.timing import check_same, ffmpeg, header, race, row, run_parts, table
from tools.benchmarks.video import frames_of, ours

BOX = peers.letterbox(1080, 1920, 640)


def load(path):
    return peers.plain_tensor(cv2.imread(str(path)), 640, BOX)


class Folder(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, number):
        return load(self.paths[number])


def stills(footage, work, names):
    for name, picture in zip(names, itertools.cycle(itertools.islice(peers.captured(footage), 100))):
        cv2.imwrite(str(work / name), picture, [cv2.IMWRITE_JPEG_QUALITY, 90] if name.endswith("jpg") else [])
    return [work / name for name in names]


def folder(footage, work):
    paths = stills(footage, work, [f"{number}.jpg" for number in range(600)])
    check_same("imread", next(iter(streampipe.Pipeline(paths[0]))).tensor[0], load(paths[0]), 1.5)

    def decode_alone():
        with ThreadPoolExecutor(peers.CORES) as pool:
            return sum(pool.map(lambda path: decode_jpeg(path.read_bytes(), path.name) is not None, paths))

    contenders = {
        "streampipe": partial(ours, work, batch_size=8),
        "imread loop": lambda: sum(load(path) is not None for path in paths),
        "DataLoader": lambda: sum(map(len, torch.utils.data.DataLoader(Folder(paths), 8, num_workers=peers.CORES))),
        "decoding alone": decode_alone,
    }
    table("600 JPEGs, 1080p", race(contenders))


def five(footage, work):
    paths, outputs = (
        stills(footage, work, ["1.jpg", "2.jpg", "3.png", "4.jpg", "5.jpg"]),
        (work / f"out{n}" for n in itertools.count()),
    )

    def pipeline():
        with streampipe.Pipeline(paths, size=None, batch_size=5, output=next(outputs) / "a.jpg") as pipe:
            for batch in pipe:
                pipe.save(batch)
        return len(batch)

    def loop():
        pictures = [
            torch.from_numpy(cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)).permute(2, 0, 1) for path in paths
        ]
        (out := next(outputs)).mkdir()
        for number, image in enumerate(torch.stack(pictures).float().div_(255)):
            save_image(image, out / f"{number}.jpg")
        return len(paths)

    table(
        "five images to one tensor, then five JPEGs", race({"streampipe": pipeline, "OpenCV and save_image": loop}, 9)
    )


def kinds(footage, work):
    encode = "-an", "-c:v", "libx264", "-preset", "veryfast", "-g", 30
    made = {
        "rotated": (["-frames:v", 90, *encode], ["-metadata:s:v", "rotate=90"], 9),
        "10 bit": (["-frames:v", 90, *encode, "-pix_fmt", "yuv420p10le"], [], 7),
        "4K": (["-frames:v", 60, *encode, "-s", "3840x2160"], [], 5),
    }
    header("video", "streampipe", "decode-only", "share")
    for name, (encoding, tags, loops) in made.items():
        ffmpeg("-i", footage, *encoding, work / "once.mp4")
        ffmpeg("-stream_loop", loops, "-i", work / "once.mp4", "-c", "copy", *tags, path := work / "looped.mp4")
        rate, *limits = race(
            {each: partial(each, path) for each in (ours, peers.decode_split, peers.decode_threaded)}
        ).values()
        row(name, rate, max(limits), f"{rate / max(limits):.0%}")


def clips(footage, work):
    for size, count in ("1920x1080", 60), ("640x360", 1000):
        ffmpeg(
            "-i", footage, "-frames:v", 30, "-r", 30, "-an", "-s", size, "-c:v", "libx264", first := work / "clip.mp4"
        )
        paths = [shutil.copy(first, work / f"{size}-{number}.mp4") for number in range(count)]
        box, sample = peers.letterbox(*peers.displayed_size(first), 640), paths[: max(count // 5, 60)]

        def opencv(sample=sample, box=box):
            small = (
                cv2.resize(frame, box[:1:-1])
                for frame in peers.on_a_thread(f for path in sample for f in peers.captured(path))
            )
            return frames_of(lambda: peers.into_one_tensor(small, 640, 1, box, bgr=True))

        def plain(sample=sample):
            return sum(frames_of(peers.plain_loop, path, 640, 1) for path in sample[:30])

        table(
            f"{count} one-second clips, {size}",
            race({"streampipe": partial(ours, paths), "OpenCV loop": plain, "tuned OpenCV": opencv}, 1),
        )


if __name__ == "__main__":
    run_parts(__doc__, folder, five, kinds, clips)
