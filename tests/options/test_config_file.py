import shutil
import traceback

import pytest

import streampipe
from streampipe.options.config_file import read_config

TEXT = (
    "# Küche\nsize = 32\noutput = 'out'\n\n[sources.\"Küche\"]\n"
    "location = 'clips\\a.mp4'\nfps = 5\nroi = [0, 0, 64, 48]\n"
)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_from_windows_works_like_any_other(short, tmp_path, encoding, newline):
    (tmp_path / "clips").mkdir()
    shutil.copy(short, tmp_path / "clips/a.mp4")
    (path := tmp_path / "a.toml").write_text(TEXT, encoding, newline=newline)
    frames = [batch.frames[0] for batch in streampipe.Pipeline.from_config(path)]
    assert [frame.source for frame in frames] == ["Küche"] * 10 and (tmp_path / "out").is_dir()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("batchsize = 2", "did you mean 'batch_size'"),
        ("[cameras]", "did you mean 'sources'"),
        ("[sources.a]\nlocation = 'a'\nprioirty = 1", "did you mean 'priority'"),
        ("[sources.a]\nfps = 1", "source a has no location"),
        ("sources = ['rtsp://admin:w0rd${UNSET}@host/a']", "UNSET is not set"),
        ("sources = ['rtsp://admin:w0rd@host/a'", "not valid TOML"),
        ('output = "C:\\Users\\me"', "single quotes"),
        ('output = "C:\\new\\test"', "single quotes"),
        ("fit = 'corp'", "did you mean 'crop'"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(tmp_path, text, words):
    (path := tmp_path / "a.toml").write_text(text)
    with pytest.raises(streampipe.ConfigError, match=f"a.toml: .*{words}") as raised:
        read_config(path)
    assert raised.value.__context__ is None and "w0rd" not in "".join(traceback.format_exception_only(raised.value))


def test_a_password_from_the_environment_is_taken_as_it_is(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a%41@#")
    (path := tmp_path / "a.toml").write_text("[[sources]]\nlocation = 'rtsp://admin:${PASSWORD}@host/a'")
    assert read_config(path)[0][0].location == "rtsp://admin:a%2541%40%23@host/a"
