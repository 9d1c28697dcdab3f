"""A picture comes out as a player shows it."""

from fractions import Fraction

import cv2
import numpy as np
import pytest

import streampipe
from tests.support import RAW, error, ffmpeg, ffmpeg_rgb, numbers, play
from tools.clips import numbered


def first(path, **options):
    return next(iter(streampipe.Pipeline(path, **RAW | options))).tensor[0].numpy()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotations_and_mirrorings(clip, degrees, mirrored):
    path = clip(
        None,
        40,
        options={"qp": "0", "g": "10"},
        prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirrored),
    )
    frames, _ = play(path, workers=3)
    theirs = ffmpeg_rgb(path, (128, 96) if degrees % 180 else (96, 128), frames=40)
    assert max(error(frame.image(), each) for frame, each in zip(frames, theirs, strict=True)) < 1.5
    assert error(first(path, size=(50, 40), fit="stretch"), cv2.resize(theirs[0], (40, 50))) < 1.5


def test_pixels_come_out_square(clip):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)

    for name in "a.mp4", "a.mkv", "a.ts", "a.h264":
        assert error(first(clip(name, 3, options={"qp": "0"}, prepare=prepare)), cv2.resize(numbered(0), (192, 96))) < 4


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        *(
            ("a.mkv", "ffv1", each)
            for each in [
                "gray",
                "gray16le",
                "yuv410p",
                "yuv411p",
                "yuv440p",
                "yuv422p12le",
                "yuva420p",
                "gbrp10le",
                "bgr0",
            ]
        ),
        *(("a.mp4", "libx264", each) for each in ["yuv444p", "yuv444p10le"]),
        ("a.mov", "prores_ks", "yuv422p10le"),
        ("a.mov", "prores_ks", "yuva444p10le"),
        ("a.mov", "qtrle", "rgb24"),
        ("a.avi", "mjpeg", "yuvj422p"),
        ("a.mjpeg", "mjpeg", "yuvj420p"),
        ("a.avi", "rawvideo", "bgr24"),
        ("a.avi", "rawvideo", "yuyv422"),
        ("a.nut", "rawvideo", "nv12"),
        ("a.y4m", "rawvideo", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_pixel_formats_at_odd_sizes(clip, name, codec, pix_fmt):
    size = (97, 130) if pix_fmt == "yuyv422" else (97, 131)
    path = clip(name, 5, size, codec=codec, pix_fmt=pix_fmt)
    frames, _ = play(path)
    assert numbers(frames) == list(range(5))
    # FFmpeg interpolates chroma where the size is odd.
    assert error(frames[0].image(), ffmpeg_rgb(path, size)[0]) < (6 if pix_fmt[3:6] in ("410", "411") else 3)


@pytest.mark.parametrize(("transfer", "white", "grey"), [(16, 0.58, 0.38), (18, 0.75, 0.38)])
def test_hdr_reference_levels_land_where_sdr_has_them(tmp_path, transfer, white, grey):
    """ITU-R BT.2408 gives the signal levels of white and of an 18% grey card, in PQ and in HLG."""
    luma = np.repeat(np.round(64 + 876 * np.array([0, grey, white, 1])), 16 * 64).astype("<u2")
    (raw := tmp_path / "a.yuv").write_bytes(luma.tobytes() + np.full(2048, 512, "<u2").tobytes())
    tags = "-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc"
    ffmpeg(
        "-f",
        "rawvideo",
        "-pix_fmt",
        "yuv420p10le",
        "-s",
        "64x64",
        "-i",
        raw,
        "-c:v",
        "libx264",
        "-qp",
        0,
        *tags,
        path := tmp_path / "a.mp4",
    )
    black, card, paper, peak = first(path)[8::16, 32, 1].tolist()
    assert black == 0 and 100 <= card <= 120 and 220 <= paper < peak == 255


def test_phone_hdr_is_close_to_ffmpegs_tone_mapping(corpus):
    path = corpus / "formats/hevc_hlg_dolbyvision_rot90_cw.mov"
    mapped = (
        "zscale=t=linear:npl=203,format=gbrpf32le,zscale=p=bt709,"
        "tonemap=mobius:desat=0,zscale=t=bt709:m=bt709:r=tv,format=yuv420p"
    )
    ours, theirs, plain = first(path), ffmpeg_rgb(path, (1280, 720), mapped)[0], ffmpeg_rgb(path, (1280, 720))[0]
    assert error(ours, theirs) < min(12, error(plain, theirs))


@pytest.mark.parametrize(
    "codec", [("libx264", "-x264-params", "tff=1"), ("mpeg2video", "-flags", "+ilme+ildct", "-b:v", "8M")]
)
def test_interlaced_video_has_one_frame_per_frame_and_no_comb(tmp_path, codec):
    source = (
        "color=black:320x240:r=50:d=1[a];color=white:40x240:r=50[b];[a][b]overlay=x=n*5:shortest=1,interlace=lowpass=0"
    )
    ffmpeg("-f", "lavfi", "-i", source, "-c:v", *codec, path := tmp_path / "a.ts")

    def comb(picture):
        return np.abs(np.diff(picture[8:-8, :, 1].astype(int), axis=0)).mean()

    frames, _ = play(path)
    assert len(frames) == 25 and comb(ffmpeg_rgb(path, (240, 320), frames=9)[8]) > 5
    assert max(comb(frame.image()) for frame in frames[1:-1]) < 0.5


def test_audio_and_cover_art_are_passed_over(short, tmp_path):
    cv2.imwrite(cover := tmp_path / "cover.png", np.zeros((16, 16, 3), np.uint8))
    inputs = "-f", "lavfi", "-i", "sine=d=2", "-i", cover, "-i", short, "-map", 0, "-map", 1, "-map", 2
    ffmpeg(*inputs, "-c:v", "copy", "-disposition:v:0", "attached_pic", path := tmp_path / "a.mp4")
    assert numbers(play(path)[0]) == list(range(60))
