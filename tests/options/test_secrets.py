"""No secret in a location is shown, wherever it is and however the location is typed."""

from urllib.parse import unquote, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streampipe
from streampipe.options import urls
from streampipe.options.pipeline import Options
from streampipe.options.redaction import shown
from streampipe.sources.resolve import resolve
from tests.support import command

# Every piece of it has a "zq", so no piece can be shown unseen.
SECRETS = st.lists(st.text("aB3@#%?/:&=._- ", max_size=3), min_size=1, max_size=4).map(
    lambda marks: "zq" + "".join(mark + "zq" for mark in marks)
)
PLACES = [
    "admin:{}@HOST/live",
    "admin:12/{}@HOST/live?channel=1",
    "HOST/user=admin_password={}_channel=1_stream=0.sdp",
    "HOST/live?stream&pwd={}",
    "admin:{}@HOST/live?user=a@b&key={}",
    "HOST/live/{}",
    "HOST/live/{}.flv",
    "HOST/{}/index.m3u8",
    "HOST/{}/clip.mp4",
    "HOST/live#{}",
]
HOSTS = st.sampled_from(["10.0.0.5", "10.0.0.5:554", "camera.invalid", "camera.invalid:8554", "[::1]:554"])
BEGINNINGS = [
    "rtsp://",
    "RTSP://",
    "rtmp://",
    "https://",
    " http://",
    "'rtsp://",
    "rtsp:/",
    "rtsp//",
    "rstp://",
    "rtsp:\\\\",
    "",
]


@settings(max_examples=3000)
@given(st.sampled_from(BEGINNINGS), st.sampled_from(PLACES), HOSTS, SECRETS)
def test_no_piece_of_a_secret_is_shown(beginning, place, host, secret):
    location = beginning + place.replace("HOST", host).replace("{}", secret)
    try:
        texts = [
            text for each in resolve(location, Options()) for text in (each.name, each.label, each.complaint or "")
        ]
    except streampipe.ConfigError as error:
        texts = [str(error)]
    assert "zq" not in " ".join(
        [*texts, repr(streampipe.Source(location, name=location if "://" in beginning else "a"))]
    )


@given(HOSTS, SECRETS)
def test_any_password_reaches_the_camera(host, password):
    sent = urlsplit(urls.escaped(f"rtsp://admin:{password}@{host}/live?channel=1"))
    assert sent.netloc.endswith(f"@{host}") and unquote(sent.password) in (password, unquote(password))


@pytest.mark.parametrize("host", ["10.0.0.5:554", "camera.invalid", "camera.invalid:554", "camera:554"])
@pytest.mark.parametrize("rest", ["/user=admin_password=a@b_channel=1", "/live?stream&pwd=a@b", "/live?to=a@b.example"])
def test_an_at_sign_in_a_path_or_a_query_is_sent_as_it_is(host, rest):
    assert urls.escaped(f"rtsp://{host}{rest}") == f"rtsp://{host}{rest}"


@pytest.mark.parametrize(
    ("location", "name"),
    [
        ("rtsp://admin:p@ss@10.0.0.5/Streaming/Channels/101", "rtsp://10.0.0.5/Streaming/Channels/101"),
        ("rtsp://u:p@host:554/cam/realmonitor?channel=1", "rtsp://host:554/cam/realmonitor"),
        ("rtsp://host/h264Preview_01_main", "rtsp://host/h264Preview_01_main"),
        ("rtmp://host/live/k3y", "rtmp://host/live/***"),
        ("https://host/hls/k3y/index.m3u8", "https://host/hls/***.m3u8"),
        ("https://host/k3y/IMG_1234.mp4?sig=1", "https://host/***/IMG_1234.mp4"),
        ("https://host/a8Xk2LqP0z.mp4", "https://host/***.mp4"),
        ("s3://bucket/any/thing.mp4", "s3://bucket/any/thing.mp4"),
        ("day=1/12:30:00 v1.2.mp4", "day=1/12:30:00 v1.2.mp4"),
    ],
)
def test_what_is_harmless_is_shown(location, name):
    assert shown(location) == name


def test_cameras_on_one_host_stay_apart():
    given = [f"rtsp://nvr/cam/realmonitor?channel={n}&pwd=x" for n in (1, 2)] + ["rtmp://nvr/k3y", "rtmp://nvr/k4y"]
    assert [source.name for source in resolve(given, Options())] == [
        "rtsp://nvr/cam/realmonitor?channel=1",
        "rtsp://nvr/cam/realmonitor?channel=2",
        "rtmp://nvr/***",
        "rtmp://nvr/*** (2)",
    ]


def test_a_name_that_the_user_gave_is_shown_as_given(short):
    assert streampipe.Pipeline({"Lobby: cam@east/2": short}).sources == ["Lobby: cam@east/2"]


def test_a_mistyped_url_in_a_config_file_shows_no_secret(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        '[sources]\ndoor = "10.0.0.5:554/live/zq1.flv"\nyard = "rtsp:/a:zq@cam/live"'
    )
    result = command("run", "--config", path)
    assert "10.0.0.5:554/live/***.flv" in result.stderr and "zq" not in result.stderr + result.stdout
