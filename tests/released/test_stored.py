"""What the released version stored still opens."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import streampipe
from tests.support import RAW, command, needs_module

STORED = Path(__file__).parent / "stored"


def test_a_report_opens_whole_and_makes_a_page_and_a_comparison(tmp_path):
    report = streampipe.Report.load(path := STORED / "report.json")
    assert report.to_dict() == json.loads(path.read_text())
    assert report.to_dict()["verdict"][:30] in str(report)
    assert command("report", path, "--baseline", path, "--output", tmp_path / "a.html").returncode == 0
    assert "clip.mp4" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("pack", [STORED / "pack", STORED / "pack2"])
def test_a_pack_is_a_source_and_a_dataset(pack):
    pixels = np.load(pack / "frames.npy")
    (batch,) = streampipe.Pipeline(pack, **RAW, batch_size=8)
    assert np.array_equal(batch.tensor, pixels)
    assert [(frame.source, frame.index) for frame in batch.frames] == [("clip.mp4", i) for i in range(0, 30, 6)]
    assert np.array_equal(torch.stack([sample["image"] for sample in streampipe.Pack(pack, **RAW)]), pixels)


@pytest.mark.slow
@pytest.mark.skipif(not os.path.exists("/proc/self/cwd"), reason="its source is named through /proc")
@pytest.mark.parametrize(
    ("parts", "outcome"), [(3, "10 rows in 1 parts to map; 2 were done already"), (4, "30 rows in 3 parts to map")]
)
def test_a_map_job_goes_on_with_its_missing_part_or_again_if_it_was_cut_otherwise(tmp_path, parts, outcome):
    needs_module("ray", "pyarrow")
    import pyarrow.parquet

    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    os.utime(tmp_path / "clip.mp4", (1e9, 1e9))
    next(tmp_path.glob("map/*-00002of00003.parquet")).unlink()
    for part in list(tmp_path.glob("map/*.parquet")):
        part.rename(part.with_name(part.name.replace("of00003", f"of{parts:05}")))
    arguments = "--model", "model:find", "--size", 32, "--part-frames", 10, "--output", "map"
    result = command("map", "/proc/self/cwd/clip.mp4", *arguments, cwd=tmp_path)
    assert f"wrote {outcome}" in result.stderr
    stored = pyarrow.parquet.read_table(STORED / "map")
    assert pyarrow.parquet.read_table(tmp_path / "map", columns=stored.column_names).equals(stored)
