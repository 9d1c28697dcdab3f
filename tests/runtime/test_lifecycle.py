"""Starting, stopping and failing, from every direction."""

import contextlib
import gc
import json
import logging
import multiprocessing
import random
import signal
import threading
import time

import av
import pytest
import torch

import streampipe
from streampipe.batch.batcher import Batcher
from streampipe.budgets.meter import Meter
from tests.support import RAW, adds_up, our_threads
from tools.cameras import wait_until
from tools.clips import number_in, numbered


def indices_in(path):
    return [json.loads(line)["index"] for line in path.read_text().splitlines()]


def numbers_and_times_in(path):
    with av.open(str(path)) as video:
        return [(number_in(frame.to_ndarray(format="rgb24")), round(frame.time * 30)) for frame in video.decode()]


def on_another_thread(call):
    (thread := threading.Thread(target=call)).start()
    thread.join()


@contextlib.contextmanager
def after_cpu_time(seconds, handler):
    """A real signal, which lands wherever the main thread happens to be."""
    before = signal.signal(signal.SIGPROF, handler)
    try:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


class Collector:
    def __init__(self):
        self.calls = []

    def write(self, frame, result):
        self.calls.append(frame.index)

    def close(self):
        self.calls.append("close")


@pytest.fixture
def no_collector_callbacks():
    """Hypothesis leaves one behind, and Python drops a KeyboardInterrupt that lands in it."""
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    yield
    gc.callbacks[:] = callbacks


@pytest.mark.usefixtures("no_collector_callbacks")
def test_ctrl_c_always_stops_the_loop_and_leaves_a_whole_report(short, tmp_path):
    draws = random.Random(0)
    for _ in range(60):
        pipe = streampipe.Pipeline([short] * 200, size=32, output=tmp_path / "a.jsonl")
        with (
            pytest.raises(KeyboardInterrupt),
            pipe,
            after_cpu_time(draws.uniform(0.001, 0.04), signal.default_int_handler),
        ):
            for batch in pipe:
                pipe.save(batch)
        assert adds_up(pipe.report())
        assert not our_threads()


def test_close_in_a_signal_handler_ends_the_loop_and_every_delivered_batch_is_written(short, tmp_path):
    draws = random.Random(0)
    for trial in range(60):
        pipe, saved = streampipe.Pipeline([short] * 200, size=32, output=(out := tmp_path / f"{trial}.jsonl")), []
        with pipe:
            pipe.save(next(pipe))
            with after_cpu_time(draws.uniform(0.001, 0.04), lambda *_, pipe=pipe: pipe.close()):
                for batch in pipe:
                    pipe.save(batch)
                    saved.append(batch.frames[0].index)
        assert indices_in(out) == [0, *saved]
        assert len(saved) < 200 * 60 - 1


@pytest.mark.parametrize("where", ["callback", "transform", "output", "iterable"])
def test_close_in_code_that_the_pipeline_calls_ends_the_loop(where):
    started = threading.Event()

    def closing(place, value=None):
        if place == where and started.is_set():
            pipe.close()
        return value

    pictures = (closing("iterable", numbered(number)) for number in range(10**9))
    options = {"transform": lambda image: closing("transform", image), "output": lambda *_: closing("output")}
    with streampipe.Pipeline(pictures, **options, budgets={"consumer": "0.001us"}) as pipe:
        pipe.subscribe(lambda _: closing("callback"))
        for batch in pipe:
            started.set()
            pipe.save(batch)
    assert adds_up(pipe.report())["genexpr"]["delivered"] >= 1


def test_a_callback_may_close_while_the_with_block_is_closing(short):
    returned = []

    def close_late(_event):
        wait_until(lambda: pipe.report().to_dict()["sources"]["short.mp4"]["dropped"].get("stopped"), "the stop")
        returned.append(pipe.close())

    with streampipe.Pipeline([short] * 9, size=32, budgets={"consumer": "0.001us"}, on_event=close_late) as pipe:
        next(pipe), next(pipe)
    assert returned == [None]
    assert not our_threads()


def test_close_does_not_wait_for_ever_for_a_callback_and_its_failure_is_logged(short, monkeypatch, caplog):
    monkeypatch.setattr("streampipe.runtime.supervisor.USER_CODE_PATIENCE_S", 0.05)
    free = threading.Event()
    with streampipe.Pipeline(short, size=32, budgets={"decode": "0.001us"}, on_event=lambda _: free.wait() / 0) as pipe:
        list(pipe)
    free.set()
    wait_until(lambda: "a callback failed after" in caplog.text and not our_threads(), "the log line")
    with pytest.raises(ZeroDivisionError):
        pipe.close()


@pytest.mark.parametrize("closer", [on_another_thread, lambda close: close()])
def test_a_batch_that_is_saved_after_close_goes_into_the_same_files(short, tmp_path, closer):
    own = Collector()
    with streampipe.Pipeline(
        short, size=32, batch_size=4, output=[tmp_path / "a.jsonl", tmp_path / "a.mp4", own]
    ) as pipe:
        for number, batch in enumerate(pipe):
            if number == 5:
                closer(pipe.close)
                assert not our_threads()
                assert len(numbers_and_times_in(tmp_path / "a.mp4")) == 20
            pipe.save(batch)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.jsonl", "a.mp4"]
    assert indices_in(tmp_path / "a.jsonl") == list(range(24))
    assert numbers_and_times_in(tmp_path / "a.mp4") == [(i, i) for i in range(24)]
    assert own.calls == [*range(24), "close"]


def test_batches_can_be_saved_after_the_pipeline_has_closed(short, tmp_path):
    pipe = streampipe.Pipeline(short, size=32, batch_size=20, output=tmp_path / "a.mp4")
    for batch in list(pipe):
        pipe.save(batch)
    assert numbers_and_times_in(tmp_path / "a.mp4") == [(i, i) for i in range(60)]


@pytest.mark.parametrize("within", [contextlib.nullcontext, lambda pipe: pipe])
def test_a_failure_reaches_the_thread_that_iterates_whoever_closed(short, within):
    pipe, closer_saw = streampipe.Pipeline(short, size=32, output=lambda *_: 1 / 0), []
    with pytest.raises(streampipe.OutputError, match="ZeroDivisionError"), within(pipe):
        for batch in pipe:
            pipe.save(batch)
            on_another_thread(lambda: closer_saw.append(pipe.close()))
    assert closer_saw == [None]


def test_a_callbacks_late_exception_is_raised_when_the_block_ends(short):
    loop_is_over = threading.Event()
    pipe = streampipe.Pipeline(
        short, size=32, budgets={"decode": "0.001us"}, on_event=lambda _: loop_is_over.wait() / 0
    )
    with pytest.raises(ZeroDivisionError), pipe:
        assert len(list(pipe)) == 60
        loop_is_over.set()


def test_the_callers_own_exception_wins_and_mentions_the_pipelines(short):
    with pytest.raises(KeyError) as raised, streampipe.Pipeline(short, size=32, output=lambda *_: 1 / 0) as pipe:
        pipe.save(next(pipe))
        raise KeyError
    assert "ZeroDivisionError" in raised.value.__notes__[0]


def test_stop_iteration_in_a_transform_is_an_error(short):
    labels = iter(range(10))
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(streampipe.Pipeline(short, transform=lambda _: torch.tensor([next(labels)])))
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(map(streampipe.Preprocess(transform=lambda _: next(labels)), [numbered(0)]))


def test_stop_iteration_in_a_callback_is_an_error(short):
    pipe = streampipe.Pipeline(short, size=32, budgets={"decode": "0.001us"}, on_event=lambda _: next(iter(())))
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        while next(pipe, None):
            pass


def test_a_blocked_log_handler_holds_up_neither_push_nor_a_frame():
    entered, free, source = threading.Event(), threading.Event(), streampipe.PushSource()
    handler = logging.Handler()
    handler.emit = lambda _: (entered.set(), free.wait())
    logging.getLogger("streampipe").addHandler(handler)
    try:
        with streampipe.Pipeline(source, **RAW, budgets={"decode": "0.001us", "total": "0.001us:degrade"}) as pipe:
            source.push(numbered(0))
            assert entered.wait(10)
            source.push(numbered(1))
            assert number_in(next(pipe).tensor[0]) == 1
            assert pipe.report().to_dict()["event_counts"]["breach"] >= 2
            free.set()
    finally:
        logging.getLogger("streampipe").removeHandler(handler)


def test_a_fail_budget_on_a_pushed_frame_is_raised_in_the_loop_and_not_in_push():
    with streampipe.Pipeline(source := streampipe.PushSource(), size=32, budgets={"decode": "0.001us:fail"}) as pipe:
        on_another_thread(lambda: source.push(numbered(0)))
        with pytest.raises(streampipe.BudgetExceeded):
            next(pipe)


def test_measurements_are_stored_on_no_thread_that_ctrl_c_can_reach(short, monkeypatch):
    threads, flush = set(), Meter.flush
    monkeypatch.setattr(Meter, "flush", lambda meter: (threads.add(threading.current_thread().name), flush(meter)))
    with streampipe.Pipeline([short] * 20, size=32) as pipe:
        for number, _ in enumerate(pipe, 1):
            if number % 400 == 0:
                assert pipe.report().to_dict()["stages"]["total"]["count"] == number
    assert threads == {"streampipe-supervisor"}


def use_up_by_loop(pipe):
    list(pipe)


def use_up_by_block(pipe):
    with pipe:
        next(pipe)


@pytest.mark.parametrize("first_use", [use_up_by_loop, use_up_by_block, streampipe.Pipeline.close])
@pytest.mark.parametrize("second_use", [use_up_by_loop, use_up_by_block])
def test_a_finished_pipeline_cannot_be_used_again(short, first_use, second_use):
    first_use(pipe := streampipe.Pipeline(short, size=32))
    with pytest.raises(streampipe.ConfigError, match="runs only once"):
        second_use(pipe)


def test_a_second_epoch_within_one_block_is_not_silently_empty(short):
    with streampipe.Pipeline(short, size=32) as pipe:
        list(pipe)
        with pytest.raises(streampipe.ConfigError, match="runs only once"):
            list(pipe)


def exit_code_in_fork(call):
    (child := multiprocessing.get_context("fork").Process(target=call)).start()
    child.join(60)
    child.kill()
    return child.exitcode


def test_a_pipeline_that_was_made_before_a_fork_works_in_the_child(short, tmp_path):
    def work():
        with pipe:
            for batch in pipe:
                pipe.save(batch)

    pipe = streampipe.Pipeline(short, size=32, output=tmp_path / "a.mp4")
    assert exit_code_in_fork(work) == 0
    assert len(numbers_and_times_in(tmp_path / "a.mp4")) == 60


def test_a_started_pipeline_raises_in_a_forked_child_and_goes_on_in_the_parent(short):
    def use():
        with pytest.raises(streampipe.ConfigError, match="another process"):
            list(pipe)
        pipe.close()

    with streampipe.Pipeline(short, size=32) as pipe:
        next(pipe)
        assert exit_code_in_fork(use) == 0
        assert len(list(pipe)) == 59


def test_removing_the_last_camera_leaves_the_pipeline_waiting_for_another(short):
    def add_once_the_loop_waits():
        wait_until(lambda: pipe.report().to_dict()["stages"].get("consumer"), "the loop to ask again")
        time.sleep(0.05)  # Without the wait this passes too, but then it shows less.
        pipe.add({"b": short})

    with streampipe.Pipeline({"a": streampipe.Source(short, loop=True)}, size=32) as pipe:
        next(pipe)
        pipe.remove("a")
        (adder := threading.Thread(target=add_once_the_loop_waits)).start()
        assert [batch.frames[0].source for batch in pipe] == ["b"] * 60
    adder.join()


def test_removing_the_last_file_ends_the_pipeline(short):
    with streampipe.Pipeline({"a": short}, size=32, realtime=True) as pipe:
        next(pipe)
        pipe.remove("a")
        assert len(list(pipe)) < 30


def test_ctrl_c_just_after_a_lock_is_taken_leaves_no_lock_held(short, monkeypatch):
    """Python 3.14 can raise it there, outside the ``with`` block."""

    def interrupted(batcher, _away_s):
        batcher._lock.acquire()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), streampipe.Pipeline(short, size=32) as pipe:
        next(pipe)
        monkeypatch.setattr(Batcher, "next_batch", interrupted)
        next(pipe)
    assert adds_up(pipe.report())["short.mp4"]["delivered"] == 1
