"""On a real cluster of two nodes, all on loopback."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import streampipe
from tests.support import ROOT, adds_up, command, needs_module
from tools.cameras import free_port, is_listening, wait_until
from tools.clips import write_clip

pytestmark = pytest.mark.slow

# Nothing may look beyond this machine.
LOCAL = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true"}
LOCAL |= {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "PYTHONPATH": str(ROOT)}
MODEL = "tests.ray.detector:find"


@pytest.fixture(scope="module")
def cluster():
    needs_module("ray", "pyarrow")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in LOCAL.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "object_store_memory": 300 << 20}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
        ray.init(nodes.address, log_to_driver=False)
        yield nodes
        ray.shutdown()
        nodes.shutdown()


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    write_clip(folder / "long.mp4", 900, codec="libx265", options={"x265-params": "keyint=30", "preset": "ultrafast"})
    write_clip(folder / "short.ts", 40, options={"g": "10"})
    return folder


def local_rows(source, **options):
    batches = streampipe.Pipeline(source, **options)
    return {
        (b.frames[0].source, b.frames[0].index): (b.frames[0].time_s, b.tensor[0].numpy().tobytes()) for b in batches
    }


def rows_of(dataset):
    rows = dataset.take_all()
    keyed = {(row["source"], row["index"]): (row["time_s"], np.asarray(row["image"]).tobytes()) for row in rows}
    assert len(keyed) == len(rows) and set(rows[0]) == {"image", "source", "index", "time_s"}
    return keyed


@pytest.mark.parametrize("options", [{}, {"fps": 7, "dtype": "uint8", "layout": "hwc"}])
def test_read_video_gives_a_local_pipelines_rows_from_several_tasks(cluster, archive, options):
    dataset = streampipe.ray.read_video(archive, size=24, **options).materialize()
    assert rows_of(dataset) == local_rows(archive, size=24, **options) and dataset.num_blocks() > 3


def test_read_video_from_s3(cluster, archive):
    needs_module("moto")
    import boto3

    port = free_port()
    with subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], stderr=subprocess.DEVNULL
    ) as s3:
        try:
            wait_until(lambda: is_listening(port), "the S3 server", 60)
            client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{port}", region_name="us-east-1")
            client.create_bucket(Bucket="archive")
            for path in archive.iterdir():
                client.upload_file(str(path), "archive", f"day 1/{path.name}")
            query = f"?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
            assert rows_of(streampipe.ray.read_video(f"s3://archive/day%201{query}", size=24)) == local_rows(
                archive, size=24
            )
            with pytest.raises(streampipe.SourceError, match="s3://archive/gone: no videos"):
                streampipe.ray.read_video(f"s3://archive/gone{query}")
        finally:
            s3.kill()


def mapping(archive, output, *more):
    return "map", archive, "--model", MODEL, "--output", output, "--part-frames", "60", *more


def assert_complete(output):
    import pyarrow.parquet

    rows = sorted(pyarrow.parquet.read_table(output).to_pylist(), key=lambda row: (row["source"], row["index"]))
    expected = [("long.mp4", i, [str(i)]) for i in range(900)] + [("short.ts", i, [str(i)]) for i in range(40)]
    assert [(row["source"], row["index"], row["labels"]) for row in rows] == expected and rows[0]["boxes"] == [
        [0, 0, 64, 48]
    ]


def test_map_writes_masks_keypoints_and_extras(cluster, archive, tmp_path):
    needs_module("pycocotools")
    import pyarrow.parquet
    from pycocotools import mask

    arguments = (
        "--model",
        "tests.ray.detector:outline",
        "--size",
        "none",
        "--classes",
        "cat",
        "--address",
        cluster.address,
    )
    assert command("map", archive, *arguments, "--fps", 1, "--output", tmp_path / "out").returncode == 0
    row = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()[0]
    assert (row["labels"], row["keypoints"], row["extra"]) == (["cat"], [[[3, 4]]], '{"kg": [4]}')
    assert mask.toBbox(row["masks"][0]).tolist() == [5, 6, 20, 10]


def test_map_and_fleets_take_detect_every_and_motion(cluster, archive, tmp_path):
    import pyarrow.parquet

    flags = "--model", MODEL, "--motion", "--address", cluster.address
    assert command("map", archive, *flags, "--detect-every", 5, "--output", tmp_path / "out").returncode == 0
    carried = pyarrow.parquet.read_table(tmp_path / "out")["carried"].to_pylist()
    assert len(carried) == 940
    assert 0 < sum(carried) < 940
    fleet = command("run", archive / "long.mp4", *flags, "--loop", "--duration", 2, "--detect-every", "auto", "--json")
    assert json.loads(fleet.stdout)["sources"]["long.mp4"]["model"]["calls"] > 0


def kill_a_worker(name):
    import psutil

    ours = psutil.Process().children(recursive=True)
    victims = [process for process in ours if process.status() != "zombie" and name in " ".join(process.cmdline()[:1])]
    return victims and not victims[0].kill()


def test_map_survives_a_killed_worker_and_a_killed_driver(cluster, archive, tmp_path):
    arguments = [
        sys.executable,
        "-m",
        "streampipe",
        *mapping(archive, out := tmp_path / "out", "--address", cluster.address),
    ]
    with subprocess.Popen(arguments) as driver:
        wait_until(lambda: list(out.glob("*.parquet")) and kill_a_worker("ray::_detect"), "a worker to kill", 120)
        done = len(list(out.glob("*.parquet")))
        wait_until(lambda: len(list(out.glob("*.parquet"))) > done + 2, "more parts", 120)
        driver.kill()
    first = {path: path.stat().st_mtime_ns for path in out.glob("*.parquet")}
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (
        result.returncode == 0
        and "were done already" in result.stderr
        and len(first) < len(list(out.glob("*.parquet")))
    )
    assert all(path.stat().st_mtime_ns == written for path, written in first.items())
    assert_complete(out)

    result = command(*mapping(archive, out, "--address", cluster.address, "--fps", 2))
    assert result.returncode == 2 and "fps was None and is now 2" in result.stderr


def test_a_fleet_brings_a_lost_nodes_cameras_back_and_merges_its_reports(cluster, server, camera_clip, tmp_path):
    for name in "cam1", "cam2":
        server.publish(name, camera_clip)
    (config := tmp_path / "fleet.toml").write_text(
        f'size = 32\noutput = "a.jsonl"\n[sources]\na = "{server.url("cam1")}"\nb = "{server.url("cam2")}"\n'
    )
    arguments = [sys.executable, "-m", "streampipe", "run", "--config", config, "--address", cluster.address, "--json"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as driver:

        def writing(count):
            return sum(path.read_text().count("\n") > 90 for path in tmp_path.glob("*.jsonl")) >= count

        try:
            wait_until(lambda: writing(2), "both cameras", 120)
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            wait_until(lambda: writing(3), "the lost camera to come back", 120)
        finally:
            driver.send_signal(signal.SIGINT)
            cluster.add_node(num_cpus=1, object_store_memory=300 << 20)
        out, err = driver.communicate()
    sources = adds_up(report := json.loads(out))
    assert (
        driver.returncode == 130
        and "another has taken over" in err
        and sorted(source["reconnects"] for source in sources.values()) == [0, 1]
    )
    assert sum(report["histograms"]["stages"]["total"]["counts"]) == report["stages"]["total"]["count"] > 250


def test_map_starts_ray_itself_and_lists_what_it_cannot_read(archive, tmp_path):
    needs_module("ray", "pyarrow")
    (bad := tmp_path / "bad.mp4").write_text("no video")
    result = command(
        *mapping(archive, tmp_path / "out", bad, tmp_path / "gone.mp4"), env=os.environ | {"PYTHONPATH": str(ROOT)}
    )
    assert (
        result.returncode == 1 and "bad.mp4: not a video" in result.stderr and "gone.mp4: no such file" in result.stderr
    )
    assert_complete(tmp_path / "out")
