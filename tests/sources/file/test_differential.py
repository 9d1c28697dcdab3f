"""The short form of ``python -m tools.differential``."""

import pytest

from tests.support import needs_program
from tools.differential.checks import check_seed


@pytest.mark.parametrize("seed", range(60))
def test_a_generated_file_is_read_as_ffmpeg_reads_it_in_every_way(seed, tmp_path):
    needs_program("ffmpeg")
    check_seed(seed, tmp_path / "files")
