import itertools
import queue

import numpy as np
import pytest
import torch
from PIL import Image

import streampipe
from tests.sources.file.test_damage import until_error
from tests.support import RAW, adds_up, numbers, play
from tools.clips import numbered

PICTURES = [numbered(number) for number in range(20)]


def into_one_array():
    array = np.empty_like(PICTURES[0])
    for picture in PICTURES:
        array[:] = picture
        yield array


class Indexable:
    def __getitem__(self, number):
        return PICTURES[number]


@pytest.mark.parametrize(
    "make",
    [
        lambda: PICTURES,
        into_one_array,
        Indexable,
        lambda: np.stack(PICTURES),
        lambda: map(Image.fromarray, PICTURES),
        lambda: torch.from_numpy(np.stack(PICTURES)).permute(0, 3, 1, 2).contiguous(),
        lambda: (picture.astype(np.float32) / 255 for picture in PICTURES),
    ],
)
def test_every_picture_comes_once_in_order(make):
    batches = list(streampipe.Pipeline(make(), **RAW, batch_size=8))
    assert np.array_equal(torch.cat([batch.tensor for batch in batches]), PICTURES)
    assert [(f.index, f.time_s) for batch in batches for f in batch.frames] == [(i, i / 30) for i in range(20)]


def test_an_endless_generator_is_read_only_a_little_ahead():
    taken = itertools.count()
    pipe = streampipe.Pipeline((PICTURES[0] for _ in taken), size=32, workers=2)
    assert next(taken) == 0
    with pipe:
        assert len(list(itertools.islice(pipe, 100))) == 100
    assert next(taken) < 160


def test_a_generator_that_blocks_holds_up_neither_its_frames_nor_close():
    def waiting():
        while (picture := later.get()) is not None:
            yield picture

    later = queue.Queue()
    with streampipe.Pipeline(waiting(), size=32) as pipe:
        later.put(PICTURES[3])
        assert numbers(next(pipe).frames) == [3]
    later.put(None)


def test_it_takes_a_name_a_rate_a_range_and_a_roi_beside_other_sources(short):
    own = streampipe.Source(iter(PICTURES), fps=10, roi=(0, 0, 128, 48))
    frames, _ = play({"own": own, "file": short}, start=0.5, end=1)
    assert [(f.source, f.index) for f in frames] == [("own", i) for i in range(5, 10)] + [
        ("file", i) for i in range(15, 30)
    ]


def test_its_exception_comes_at_the_end_as_the_cause_and_costs_no_frame(short):
    def failing():
        yield from PICTURES[:5]
        raise KeyError("lost the device")

    frames = []
    with pytest.raises(streampipe.SourceError, match=r"failing: .*lost the device") as raised:
        for batch in streampipe.Pipeline([failing(), short], size=32):
            frames += batch.frames
    assert numbers(frames) == [*range(5), *range(60)]
    assert isinstance(raised.value.__cause__, KeyError)


def test_items_that_are_no_pictures_are_refused_at_the_first():
    _, message, _ = until_error((PICTURES[0], label) for label in itertools.count())
    assert "item 0: pass a PIL image" in message and "not tuple" in message


def test_an_iterable_of_paths_is_still_a_list_of_sources(short, clip):
    paths = [short, clip("b.mp4", 5)]
    assert list(play(iter(paths))[1]["sources"]) == ["short.mp4", "b.mp4"]
    assert len(list(streampipe.FrameDataset(iter(paths), size=32))) == 65


def test_a_dataset_refuses_pictures_without_reading_them_all():
    with pytest.raises(streampipe.ConfigError, match="needs files"):
        streampipe.FrameDataset(itertools.repeat(PICTURES[0]))


def test_with_live_it_is_a_camera_and_ends_with_its_last_picture():
    with streampipe.Pipeline({"cam": iter(PICTURES)}, size=32, live=True) as pipe:
        frames = [batch.frames[0] for batch in pipe]
    source = adds_up(pipe.report())["cam"]
    assert (source["mode"], source["read"], numbers(frames)[-1]) == ("live", 20, 19)
