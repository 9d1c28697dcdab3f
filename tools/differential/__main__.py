import concurrent.futures
import faulthandler
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

from tools.differential.checks import check_seed

KEPT = Path(tempfile.gettempdir()) / "streampipe-differential"


def attempt(seed):
    """Its failure, if any, and what kind of file it was. A file that fails is kept."""
    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(120)  # shows where it hangs
    try:
        sample, is_judged = check_seed(seed, folder := KEPT / str(seed))
    except AssertionError as error:
        return str(error), []
    except Exception:
        return f"seed {seed}: {traceback.format_exc()}", []
    shutil.rmtree(folder)
    kinds = re.findall(r"'(codec|muxer|pix_fmt)': '(\S+)'", sample.story[0])
    return None, [*kinds, ("later", [*sample.story[1:], "nothing"][0]), ("judged by the program", is_judged)]


def main(count=2000, first=0):
    os.environ["SVT_LOG"] = "0"
    KEPT.mkdir(exist_ok=True)
    seen, failures = Counter(), 0
    with concurrent.futures.ProcessPoolExecutor(mp_context=multiprocessing.get_context("fork")) as pool:
        for number, (failure, kinds) in enumerate(pool.map(attempt, range(first, first + count)), 1):
            seen.update(kinds)
            failures += bool(failure)
            if failure or number % 100 == 0:
                print(failure or f"{number} files, {failures} failed", flush=True)
    for aspect in dict.fromkeys(aspect for aspect, _ in seen):
        counts = {value: count for (own, value), count in seen.most_common() if own == aspect}
        print(f"{aspect}, {len(counts)} kinds: {counts}")
    print(f"{count - failures} of {count} passed" + f"; the others are in {KEPT}" * bool(failures))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
