"""Runs the benchmarks that docs/performance.md names, and rewrites its tables with what they print.

    python -m tools.benchmarks.publish CORPUS [WORD...]

With words, only the commands that have one of them are run. All take over an hour.
"""

import argparse
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tools.benchmarks.timing import ffmpeg

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/performance.md"
BLOCK = re.compile(r"<!-- measure: (?P<command>[^\n]*) -->\n(?P<tables>.*?)<!-- end -->", re.DOTALL)
CLIPS = {"highway": 24, "pedestrians": 25, "retail": 30, "dog": 30, "cups": 30}  # by their frame rates
FRAMES = 600


def prepare_clips(corpus, work):
    """Each is looped, without encoding it again."""
    paths = {}
    for name, rate in CLIPS.items():
        (source,) = (corpus / "footage").glob(f"{name}_*")
        is_raw = source.suffix == ".h264"
        ffmpeg(*["-r", rate] * is_raw, "-i", source, "-an", "-c", "copy", once := work / "once.mp4")
        ffmpeg("-stream_loop", -1, "-i", once, "-frames:v", FRAMES, "-c", "copy", work / f"{name}.mp4")
        paths[name] = work / f"{name}.mp4"
    return paths | {"corpus": corpus}


def tables_in(output):
    """Libraries print between the rows. A table begins on the line before its dashes."""
    rows = [line for line in output.splitlines() if line.startswith("| ")]
    starts = {number - 1 for number, line in enumerate(rows) if line.startswith("| ---")}
    return "".join("\n" * (number in starts) + line + "\n" for number, line in enumerate(rows)) + "\n"


def with_tables(page, command, tables):
    def replace(block):
        return f"<!-- measure: {command} -->\n{tables}<!-- end -->" if block["command"] == command else block[0]

    return BLOCK.sub(replace, page)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with footage/, detections/ and images/")
    parser.add_argument("words", nargs="*")
    arguments, failed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as work:
        paths = prepare_clips(arguments.corpus.absolute(), Path(work))
        for command in [block["command"] for block in BLOCK.finditer(PAGE.read_text())]:
            module, *words = shlex.split(command)
            if arguments.words and not {module, *words} & set(arguments.words):
                continue
            print(time.strftime("%X"), command, flush=True)
            program = [sys.executable, "-m", f"tools.benchmarks.{module}", *(word.format(**paths) for word in words)]
            result = subprocess.run(program, cwd=ROOT, stdout=subprocess.PIPE, text=True)
            if result.returncode:
                failed.append(command)
            else:
                PAGE.write_text(with_tables(PAGE.read_text(), command, tables_in(result.stdout)))
    if failed:
        raise SystemExit(f"these failed, and keep their tables: {failed}")


if __name__ == "__main__":
    main()
