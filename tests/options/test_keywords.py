"""What editors show must be what the options are."""

import ast
import inspect
import itertools
import json
import re
import subprocess
import sys
import typing

import pytest

import streampipe
from streampipe.options import keywords, source
from streampipe.options.definition import Tag, definitions
from streampipe.options.pipeline import Options
from streampipe.options.tensor import TensorOptions
from tests.support import ROOT, needs_module

DATASET = {name for name, option in definitions(Options).items() if Tag.NOT_IN_DATASET not in option.tags}


def attribute_docstrings(module):
    """What an editor shows for each annotated name in the module's classes."""
    bodies = [node.body for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.ClassDef)]
    return {
        field.target.id: text.value.value
        for body in bodies
        for field, text in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        (keywords.TensorKeywords, set(definitions(TensorOptions))),
        (keywords.DatasetKeywords, DATASET),
        (keywords.PipelineKeywords, set(definitions(Options))),
    ],
)
def test_the_typed_keywords_are_the_options(typed, names):
    assert set(typed.__annotations__) == names


@pytest.mark.parametrize(("module", "holder"), [(keywords, Options), (source, streampipe.Source)])
def test_editors_show_each_options_meaning(module, holder):
    meanings = {name: option.meaning for name, option in definitions(holder).items()}
    assert attribute_docstrings(module).items() >= meanings.items()


def test_every_literal_that_editors_offer_is_accepted():
    def literals(annotation):
        if typing.get_origin(annotation) is typing.Literal:
            return list(typing.get_args(annotation))
        return [value for part in typing.get_args(annotation) for value in literals(part)]

    offered = [
        (name, value) for name, kind in keywords.PipelineKeywords.__annotations__.items() for value in literals(kind)
    ]
    assert len(offered) > 40
    assert [getattr(Options(model=print, **{name: value}), name) for name, value in offered] == [
        value for _, value in offered
    ]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Pipeline", definitions(Options)),
        ("FrameDataset", DATASET),
        ("Preprocess", definitions(TensorOptions)),
        ("Pack", definitions(TensorOptions)),
        ("Source", definitions(streampipe.Source)),
    ],
)
def test_help_lists_every_option(name, options):
    public = getattr(streampipe, name)
    assert set(inspect.signature(public).parameters) >= set(options)
    assert all(f"    {option}: " in public.__doc__ for option in options)


def test_the_manual_lists_every_option():
    manual = (ROOT / "docs/python.md").read_text()
    assert [name for name in definitions(Options) if f"`{name}`" not in manual] == []


PROGRAM = """
import pathlib
import numpy as np
import torch
import streampipe

door = streampipe.Source("rtsp://door", fps=5, roi=(0, 0, 9, 9), transport="udp")
streampipe.Pipeline({"door": door}, size=(384, 640), dtype=torch.float16, device="cuda:1", budgets={"total": "5ms"})
streampipe.Pipeline([pathlib.Path("a.mp4"), door], normalize=([0.5] * 3, [0.2] * 3), output=["out/", print])
streampipe.Pipeline(np.zeros((9, 9, 3)) for _ in range(3))
streampipe.FrameDataset("a.mp4", shuffle=True, fps=2, cache="cache/")
streampipe.Pipeline("a.mp4", batchsize=4)  # wrong
streampipe.Pipeline("a.mp4", fit="leterbox")  # wrong
streampipe.Pipeline("a.mp4", batch_size="4")  # wrong
streampipe.Source("a.mp4", transport="upd")  # wrong
streampipe.Source("a.mp4", priorty=1)  # wrong
streampipe.Preprocess(dtype="flaot32")  # wrong
streampipe.Preprocess(fps=2)  # wrong
streampipe.FrameDataset("a.mp4", batch_size=4)  # wrong
streampipe.Pipline("a.mp4")  # wrong
"""


def lines_rejected_by_mypy(path):
    said = subprocess.run([sys.executable, "-m", "mypy", path], cwd=ROOT, capture_output=True, text=True).stdout
    return {int(line) for line in re.findall(r"program\.py:(\d+): error", said)}


def lines_rejected_by_pyright(path):
    arguments = [sys.executable, "-m", "pyright", "--outputjson", "--pythonpath", sys.executable, path]
    said = json.loads(subprocess.run(arguments, cwd=ROOT, capture_output=True, text=True).stdout)
    return {each["range"]["start"]["line"] + 1 for each in said["generalDiagnostics"] if each["severity"] == "error"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("checker", "rejected"), [("mypy", lines_rejected_by_mypy), ("pyright", lines_rejected_by_pyright)]
)
def test_type_checkers_reject_a_misspelt_option_or_value(tmp_path, checker, rejected):
    needs_module(checker)
    (path := tmp_path / "program.py").write_text(PROGRAM)
    assert rejected(path) == {number for number, line in enumerate(PROGRAM.split("\n"), 1) if "# wrong" in line}
