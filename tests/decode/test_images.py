import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageOps

import streampipe
from streampipe.decode.images import jpeg
from tests.sources.file.test_damage import until_error
from tests.support import RAW, error, play
from tools.clips import number_in, numbered

PICTURE = Image.fromarray(numbered(5, 97, 131))


@pytest.fixture(params=["ffmpeg", "opencv"])
def jpeg_reader(request, monkeypatch):
    if request.param == "opencv":
        monkeypatch.setattr(jpeg, "_as_planes", lambda *_: None)
    return request.param


def read(path, **options):
    (batch,) = streampipe.Pipeline(path, **RAW | options)
    return batch.tensor[0].numpy()


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        *(("RGB", {"subsampling": each}) for each in (0, 1, 2)),
        ("RGB", {"progressive": True}),
        ("RGB", {"keep_rgb": True, "subsampling": 0}),
        ("L", {}),
        ("CMYK", {}),
    ],
)
def test_jpegs_match_pillow(tmp_path, jpeg_reader, mode, settings):
    PICTURE.convert(mode).save(path := tmp_path / "a.JPG", quality=95, **settings)
    assert error(read(path), Image.open(path).convert("RGB")) < 1


def test_the_report_says_what_read_a_jpeg(tmp_path, jpeg_reader):
    PICTURE.save(path := tmp_path / "a.jpg")
    assert play(path)[1]["sources"]["a.jpg"]["decoders"] == {jpeg_reader: 1}


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(tmp_path, jpeg_reader, suffix, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    PICTURE.save(path := tmp_path / f"a.{suffix}", exif=exif, **({} if suffix == "tiff" else {"lossless": True}))
    assert error(read(path), ImageOps.exif_transpose(Image.open(path))) < 1


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, "png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
        ("P", "bmp"),
        ("RGB", "bmp"),
        ("RGBA", "webp"),
        ("CMYK", "tif"),
        ("RGB", "tif"),
        ("RGB", "ppm"),
    ],
)
def test_lossless_images_match_pillow(tmp_path, mode, suffix):
    PICTURE.convert(mode).save(path := tmp_path / f"a.{suffix}", lossless=True)
    assert error(read(path), Image.open(path).convert("RGB")) == 0


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_and_a_fourth_channel_keep_their_precision(tmp_path, suffix):
    rgbd = np.random.default_rng(0).integers(0, 65536, (20, 30, 4), np.uint16)
    cv2.imwrite(path := tmp_path / f"a.{suffix}", rgbd[..., [2, 1, 0, 3]])
    assert np.array_equal((read(path, dtype="float32", channels="stored") * 65535).round(), rgbd)


def test_channels(tmp_path):
    PICTURE.save(path := tmp_path / "a.png")
    assert np.array_equal(read(path, channels="bgr"), np.asarray(PICTURE)[..., ::-1])
    assert error(read(path, channels="grey")[..., 0], PICTURE.convert("L")) < 0.05


def test_an_image_under_another_name_is_read_as_what_it_is(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    PICTURE.save(misnamed := tmp_path / "a.jpg", "PNG")
    PICTURE.save(bare := tmp_path / "download", "JPEG", exif=exif)
    assert error(read(misnamed), PICTURE) == 0 and error(read(bare), ImageOps.exif_transpose(Image.open(bare))) < 1


def test_a_folder_is_one_source_in_natural_order(tmp_path):
    names = ["1.png", "2.JPG", "10.Jpeg", "a9.bmp", "A10.webp", "b.TIF"]
    for number, name in enumerate(names):
        Image.fromarray(numbered(number)).save(tmp_path / name)
    PICTURE.save(tmp_path / ".hidden.png")
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "folder.jpg").mkdir()
    for source in tmp_path, str(tmp_path / "*"):
        frames, report = play(source, batch_size=4)
        assert [(f.index, f.path.name, number_in(f.image())) for f in frames] == [
            (i, name, i) for i, name in enumerate(names)
        ]
        assert len(report["sources"]) == 1


def test_a_bad_image_is_counted_and_named_and_the_rest_are_read(tmp_path, jpeg_reader):
    for name in "1.jpg", "2.jpg", "3.png", "5.jpg":
        PICTURE.save(tmp_path / name)
    for name in "2.jpg", "3.png":
        data = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) * 2 // 3])
    (tmp_path / "4.jpg").touch()
    frames, message, sources = until_error(tmp_path)
    assert [frame.index for frame in frames] == [0, 4] and sources[tmp_path.name]["dropped"] == {"corrupt": 3}
    assert all(name in message for name in ("2.jpg", "3.png", "4.jpg"))


def test_an_image_past_the_size_limit_is_refused_by_its_header(tmp_path):
    PICTURE.save(path := tmp_path / "a.png")
    data = bytearray(path.read_bytes())
    data[16:24] = struct.pack(">II", 60000, 60000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    path.write_bytes(data)
    assert "60000x60000 is over the limit" in until_error(path)[1]


def test_corpus_images_match_pillow(corpus, jpeg_reader):
    paths = [
        path
        for path in (corpus / "formats").iterdir()
        if path.suffix in (".jpg", ".png", ".webp", ".bmp", ".tif") and "16" not in path.name
    ]
    errors = {path.name: error(read(path), ImageOps.exif_transpose(Image.open(path)).convert("RGB")) for path in paths}
    assert len(errors) > 9 and max(errors.values()) < 1.5, errors


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "a.heif", "a.jpg", "download"])
@pytest.mark.parametrize("orientation", [1, 6])
def test_a_phones_tiled_heic_comes_out_whole_and_upright(tmp_path, name, orientation):
    picture, exif = Image.fromarray(numbered(5, 200, 300)), Image.Exif()
    exif[0x0112] = orientation
    picture.info["exif"] = exif.tobytes()
    pillow_heif.encode(
        "RGB", picture.size, picture.tobytes(), tmp_path / name, quality=95, tile_size=128, exif=exif.tobytes()
    )
    assert error(read(tmp_path / name), ImageOps.exif_transpose(picture)) < 2


def test_a_deep_heic_keeps_its_precision_and_a_cut_one_is_named(tmp_path):
    ramp = np.broadcast_to(np.arange(0, 65536, 64, np.uint16)[:, None], (64, 1024, 3))
    pillow_heif.encode("RGB;16", (1024, 64), ramp.tobytes(), path := tmp_path / "a.heic", quality=-1)
    assert np.abs(read(path, dtype="float32") - ramp / 65535).max() < 1.5 / 1023
    path.write_bytes(path.read_bytes()[:-200])
    assert f"{path}: the image is damaged" in until_error(path)[1]
