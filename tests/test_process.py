"""The library leaves its process alone."""

from PIL import Image

from tests.support import python
from tools.clips import numbered


def test_it_prints_nothing_and_changes_no_global_setting(short, tmp_path):
    Image.fromarray(numbered(0)).save(photo := tmp_path / "padded.jpg")
    photo.write_bytes(photo.read_bytes().replace(b"\xff\xda", b"\0\0\xff\xda", 1))  # libjpeg warns of this
    code = """
import gc, signal, sys, warnings, cv2, numba, torch, torchvision, streampipe
def state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    filters = [each for each in warnings.filters if "numba" not in str(each).lower()]
    return torch.get_num_threads(), cv2.getNumThreads(), sys.getswitchinterval(), handlers, filters
before = state()
own, gc.disable, gc.collect, gc.freeze = (gc.disable, gc.collect, gc.freeze), None, None, None
video, photo, out = sys.argv[1:]
sources = [video, photo, streampipe.Source(video, live=True)]
with streampipe.Pipeline(sources, output=[out, out + "/a.mp4"], budgets={"decode": "1us"}, duration=0.5) as pipe:
    for batch in pipe:
        pipe.save(batch)
assert state() == before and not (torch.cuda.is_initialized() and not torch.cuda.is_available())
gc.disable, gc.collect, gc.freeze = own
unfinished = streampipe.Pipeline(video)
next(unfinished)
"""
    assert python(code, short, photo, tmp_path / "out") == ""


def test_in_an_event_loop_the_libraries_load_on_another_thread(short):
    code = """
import asyncio, sys, threading, streampipe
class Watcher:
    def find_spec(self, name, *_):
        if name in ("torch", "numba", "av", "numpy"):
            print(name, threading.current_thread() is threading.main_thread())
sys.meta_path.insert(0, Watcher())
async def main():
    pushed = streampipe.PushSource()
    async with streampipe.Pipeline([sys.argv[1], pushed], size=32, on_event=print) as pipe:
        pushed.close()
        assert len([batch async for batch in pipe]) == 60
asyncio.run(main())
"""
    assert set(python(code, short).splitlines()) == {f"{name} False" for name in ("torch", "numba", "av", "numpy")}


def test_in_an_event_loop_a_picture_can_be_pushed_before_the_start():
    code = """
import asyncio, numpy, streampipe
async def main():
    pipe = streampipe.Pipeline(pushed := streampipe.PushSource(), size=32)
    pushed.push(numpy.zeros((9, 9, 3), "uint8")), pushed.close()
    print(len([batch async for batch in pipe]))
asyncio.run(main())
"""
    assert python(code) == "1\n"
