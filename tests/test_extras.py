import subprocess
import sys

import pytest

WITHOUT = (
    "import sys; sys.modules.update(dict.fromkeys(['ray', 'pyarrow', "
    "'uvicorn', 'transformers', 'timm', 'onnxruntime'])); from streampipe.cli import main; main()"
)


@pytest.mark.parametrize(
    ("arguments", "extra"),
    [
        (["map", "--model", "a:b", "--output", "out"], "ray"),
        (["run", "--address", "127.0.0.1:1"], "ray"),
        (["run", "--model", "a.onnx"], "onnx"),
        (["run", "--serve", "0"], "serve"),
        (["run", "--model", "timm/resnet18.a1_in1k"], "hf"),
        (["run", "--model", "facebook/detr-resnet-50"], "hf"),
    ],
)
def test_a_feature_without_its_extra_says_what_to_install(short, tmp_path, arguments, extra):
    (tmp_path / "a.onnx").touch()
    result = subprocess.run(
        [sys.executable, "-c", WITHOUT, *arguments, short], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 2 and f"pip install '.[{extra}]'" in result.stderr and "Traceback" not in result.stderr
