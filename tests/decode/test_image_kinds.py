"""Stacks, animations, deep samples and half-written files, whichever way they are given."""

import io

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

import streampipe
from tests.decode.test_images import PICTURE, jpeg_reader, read  # noqa: F401
from tests.support import error, numbers, play
from tests.web import serving
from tools.clips import numbered

PICTURES = [Image.fromarray(numbered(number)) for number in range(5)]


@pytest.fixture(params=["path", "object", "url"])
def given(request, tmp_path):
    with serving(tmp_path) as url:
        ways = {"path": str, "object": lambda path: io.BytesIO(path.read_bytes()), "url": lambda p: f"{url}/{p.name}"}
        yield ways[request.param]


@pytest.mark.parametrize("suffix", [".tif", ".webp", ".png", ".avif", ".gif"])
def test_a_stack_or_an_animation_gives_every_picture(tmp_path, given, suffix):
    PICTURES[0].save(path := tmp_path / f"a{suffix}", save_all=True, append_images=PICTURES[1:], duration=200)
    frames, _ = play(given(path))
    assert numbers(frames) == [frame.index for frame in frames] == list(range(5))
    if suffix != ".tif":
        assert [frame.time_s for frame in frames] == pytest.approx([0, 0.2, 0.4, 0.6, 0.8])


def test_a_folder_gives_every_picture_of_its_stacks_also_with_a_cache(tmp_path):
    (folder := tmp_path / "images").mkdir()
    PICTURES[0].save(folder / "1.png")
    PICTURES[1].save(folder / "2.tif", save_all=True, append_images=PICTURES[2:4])
    PICTURES[4].save(folder / "3.jpg")
    for options in {}, {"cache": tmp_path / "cache"}, {"cache": tmp_path / "cache"}:
        frames, _ = play(folder, **options)
        assert numbers(frames) == [frame.index for frame in frames] == list(range(5))


def test_previews_are_not_frames(tmp_path, given):
    PICTURES[3].save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[PICTURES[1]])
    PICTURES[0].save(tmp_path / "a.png", save_all=True, default_image=True, append_images=PICTURES[1:3])
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(numbered(1)[::4, ::4], subfiletype=1)
        tiff.write(numbered(4))
    assert [numbers(play(given(tmp_path / name))[0]) for name in ("a.jpg", "a.png", "a.tif")] == [[3], [1, 2], [4]]


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp", ".avif", ".jp2"])
def test_alpha_does_not_darken(tmp_path, given, suffix):
    picture = PICTURE.copy()
    picture.putalpha(100)
    picture.save(path := tmp_path / f"a{suffix}")
    assert error(read(given(path)), Image.open(path).convert("RGB")) < 0.5


def test_floats_are_kept_or_refused_by_name(tmp_path, given):
    ramp = np.linspace(0, 1, 64 * 64, dtype=np.float32).reshape(64, 64)
    tifffile.imwrite(tmp_path / "unit.tif", ramp)
    tifffile.imwrite(tmp_path / "depth.tif", ramp * 40)
    assert error(read(given(tmp_path / "unit.tif"), dtype="float32")[..., 0], ramp) < 1e-4
    with pytest.raises(streampipe.SourceError, match=r"float.*40"):
        play(given(tmp_path / "depth.tif"))


def test_a_tiff_that_only_tifffile_reads(tmp_path, given):
    samples = np.random.default_rng(0).integers(0, 65536, (3, 40, 50), np.uint16)
    tifffile.imwrite(
        path := tmp_path / "a.tif", samples, photometric="rgb", planarconfig="separate", compression="zstd"
    )
    assert error(read(given(path), dtype="float32"), np.moveaxis(samples, 0, -1) / 65535) < 1e-5


def test_a_numbered_pattern(tmp_path):
    for number, picture in enumerate(PICTURES):
        picture.save(tmp_path / f"frame_{number + 98:05d}.png")
    PICTURE.save(tmp_path / "frame_other.png")
    assert numbers(play(tmp_path / "frame_%05d.png")[0]) == list(range(5))


@pytest.mark.parametrize("settings", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_all_of_its_data_but_not_its_end_mark(tmp_path, given, jpeg_reader, settings):  # noqa: F811
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)).save(
        path := tmp_path / "a.jpg", **settings
    )
    whole, data = read(path), path.read_bytes()
    path.write_bytes(data[:-2])
    assert np.array_equal(read(given(path)), whole)
    for half in data[: len(data) // 2], data[: len(data) // 2] + data[-2:]:
        path.write_bytes(half)
        with pytest.raises(streampipe.SourceError, match="damaged or cut short"):
            play(given(path))


def test_the_cache_keeps_sixteen_bits(tmp_path):
    samples = np.random.default_rng(0).integers(1000, 1200, (40, 50), np.uint16)
    cv2.imwrite(str(path := tmp_path / "a.png"), samples)
    for _ in range(2):
        assert error(read(path, dtype="float32", cache=tmp_path / "cache")[..., 0], samples / 65535) < 1e-5


def test_a_file_that_is_edited_during_a_pass_is_not_cached_under_its_old_key(tmp_path):
    (folder := tmp_path / "images").mkdir()
    for number in range(400):
        PICTURES[0].save(folder / f"{number}.bmp")
    last = folder / "399.bmp"
    with streampipe.Pipeline(folder, size=32, cache=tmp_path / "cache") as pipe:
        for batch in pipe:
            if batch.frames[0].index == 0:
                last.rename(kept := tmp_path / "kept.bmp")
                PICTURES[1].save(last)
    kept.replace(last)
    assert set(numbers(play(folder, cache=tmp_path / "cache")[0])) == {0}
