"""Ray on this machine, once it is up, beside a local pipeline and Ray Data's own video reader.

python -m tools.benchmarks.cluster FOOTAGE
"""

import itertools
from functools import partial

import cv2
import numpy as np

import streampipe
from streampipe.options.pipeline import Options
from streampipe.ray.cluster import connect
from tools.benchmarks.sweep import compare, encoded, title
from tools.benchmarks.timing import race, run_parts, table
from tools.benchmarks.video import ours

COPIES = 4


def find_nothing(_tensor):
    return None


def rows_in(dataset):
    return sum(bundle.num_rows() for bundle in dataset.iter_internal_ref_bundles())


def rays_own(ray, paths, size=(640, 360)):
    def resize(batch):
        return {"image": [cv2.resize(frame, size) for frame in batch["frame"]]}

    return rows_in(ray.data.read_videos(list(map(str, paths))).map_batches(resize, batch_size=8))


def ray_alone(ray, shape, dtype, rows=2400):
    """Tensors that take no work, through the object store."""

    def blank(batch):
        return {"image": np.zeros((len(batch["id"]), *shape), dtype)}

    return rows_in(ray.data.range(rows, override_num_blocks=8).map_batches(blank, batch_size=8))


def on_ray(footage, work):
    ray = connect(None)
    from streampipe.ray.mapping import MapJob, map_archive
    from streampipe.ray.storage import list_sources

    ray.data.DataContext.get_current().enable_progress_bars = False
    paths, folders = [footage] * COPIES, (work / str(number) for number in itertools.count())
    job, small = (
        MapJob({"model": "tools.benchmarks.cluster:find_nothing"}, 600),
        {"size": (360, 640), "dtype": "uint8", "layout": "hwc"},
    )

    def mapped():
        return map_archive(list_sources(paths, Options()), job, next(folders), lambda *_: None).rows

    def read(paths=paths, **options):
        return rows_in(streampipe.ray.read_video(paths, **options))

    mapped(), read(end=1)
    table(
        "map, with a model that takes no time", race({"streampipe": mapped, "local pipeline": partial(ours, paths)}, 1)
    )
    contenders = {
        "streampipe": partial(read, **small),
        "local pipeline": partial(ours, paths, **small),
        "read_videos and a resize": partial(rays_own, ray, paths[:2]),
        "Ray alone, with blank tensors": partial(ray_alone, ray, (360, 640, 3), "uint8"),
    }
    table("read_video, 360 x 640 uint8", race(contenders, 1))
    blank = partial(ray_alone, ray, (3, 640, 640), "float32")
    contenders = {"streampipe": read, "local pipeline": partial(ours, paths), "Ray alone, with blank tensors": blank}
    table("read_video, 640 x 640 float32", race(contenders, 1))
    title("read_video, to 224 x 224 uint8")
    for name, size in {"240p": (426, 240, 3000), "4K": (3840, 2160, 40)}.items():
        files = [encoded(footage, work, *size)] * 2
        run = partial(read, files, **small | {"size": 224, "fit": "stretch"})
        compare(name, {"streampipe": run, "read_videos and a resize": partial(rays_own, ray, files, (224, 224))}, 1)


if __name__ == "__main__":
    run_parts(__doc__, on_ray)
