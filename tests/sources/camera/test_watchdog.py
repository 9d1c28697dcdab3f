"""The rules of a connection, on made-up time."""

import pytest

from streampipe.decode.network import Network
from streampipe.sources.camera.watchdog import NO_KEYFRAME, Watchdog


class Connection:
    def __init__(self, connect_timeout=6):
        self.now_s, self.network, self.frames = 0.0, Network(timeout_s=max(30, connect_timeout)), 0
        self.watchdog = Watchdog(self.network, connect_timeout, 0.0)
        self.reported = self.ended = None  # when, and why

    def run(self, seconds, fps=0, gop=10, gives_pictures=True):
        began_s, sent = self.now_s, 0
        for tick in range(1, round(seconds * 10) + 1):
            while fps and sent / fps < tick / 10 and not self.ended:
                self.send(began_s + sent / fps, gop, gives_pictures)
                sent += 1
            self.now_s = began_s + tick / 10
            if (trouble := self.watchdog.tick(self.now_s)) and not self.ended:
                self.reported = self.reported or (self.now_s, trouble.cause)
                self.ended = (self.now_s, trouble.cause) if trouble.is_final else None
        return self

    def send(self, pts_s, gop=10, gives_pictures=True):
        self.network.received += 1000
        self.watchdog.saw_frame(pts_s, bool(gop) and self.frames % gop == 0)
        self.frames += 1
        if gives_pictures:
            self.watchdog.saw_picture()


def about(seconds):
    return pytest.approx(seconds, abs=0.35)


@pytest.mark.parametrize("fps", [0.2, 0.5, 1, 3.75, 30, 120])
def test_a_healthy_camera_is_never_in_trouble(fps):
    assert Connection().run(300, fps).reported is None


@pytest.mark.parametrize(("fps", "silence_s"), [(120, 4), (30, 4), (1, 4), (0.2, 15)])
def test_silence_ends_a_connection_after_four_seconds_or_three_frames(fps, silence_s):
    assert Connection().run(60, fps).run(30).ended == (about(60 - 1 / fps + silence_s), "timed out")


def test_a_pause_of_three_seconds_is_no_trouble():
    assert Connection().run(10, 30).run(3).run(10, 30).reported is None


def test_a_slow_camera_that_begins_with_a_burst_is_known_by_its_timestamps():
    connection = Connection()
    for pts_s in range(-50, 0, 5):
        connection.send(pts_s)
    assert connection.run(5).run(60, 0.2).reported is None


def test_a_pause_of_our_own_process_is_not_held_against_the_camera():
    connection = Connection().run(10, 30)
    assert connection.watchdog.tick(connection.now_s + 600) is None


def test_a_camera_may_take_twenty_seconds_over_each_answer():
    connection = Connection()
    for _ in range(4):
        connection.run(20).network.answers += 1
    assert connection.run(10, 30).ended is None


@pytest.mark.parametrize(("connect_timeout", "ended_s"), [(6, 30), (60, 60)])
def test_the_wait_for_an_answer_follows_connect_timeout(connect_timeout, ended_s):
    connection = Connection(connect_timeout).run(100)
    assert (connection.reported, connection.ended) == (
        (about(connect_timeout), "timed out"),
        (about(ended_s), "timed out"),
    )


def test_video_without_a_keyframe_is_reported_and_then_given_up():
    connection = Connection().run(40, 30, gop=0, gives_pictures=False)
    assert (connection.reported, connection.ended) == ((about(6), NO_KEYFRAME), (about(30), NO_KEYFRAME))


def test_a_slow_camera_has_three_hundred_frames_to_send_a_keyframe_in():
    connection = Connection().run(290, 1, gop=0, gives_pictures=False)
    assert connection.ended is None and connection.watchdog.is_joining


def test_a_camera_whose_keyframes_give_nothing_is_no_longer_joining():
    assert not Connection().run(3, 30, gives_pictures=False).watchdog.is_joining


def test_waiting_out_one_long_gop_after_a_loss_is_no_trouble():
    connection = Connection().run(30, 30, gop=300).run(10, 30, gop=300, gives_pictures=False)
    assert connection.run(10, 30, gop=300).reported is None


def test_a_camera_that_stops_giving_pictures_is_reported():
    assert Connection().run(10, 30).run(10, 30, gives_pictures=False).reported[0] == about(16)


@pytest.mark.parametrize("is_known_live", [True, False])
def test_data_without_frames_is_given_up_unless_it_may_be_a_download(is_known_live):
    watchdog = Watchdog(network := Network(), 6, 0)
    for tick in range(400):
        network.received += 1000
        trouble = watchdog.tick(tick / 10, is_known_live=is_known_live)
    assert bool(trouble) == is_known_live
