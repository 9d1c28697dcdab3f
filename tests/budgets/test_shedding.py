import itertools

from streampipe.budgets.shedding import Shedder
from streampipe.decode.bitstream import PacketInfo
from streampipe.decode.skipping import SkipPolicy
from streampipe.runtime.state import SourceState
from streampipe.sources.camera.lag import Lag

COST = [1, 0.8, 0.6, 0.1]  # of a camera, by level


class Machine:
    """Latency climbs as the load nears what it can hold, and is over budget beyond that."""

    def __init__(self, priorities):
        self.now_s, self.steps = 0.0, []
        self.shedder = Shedder(lambda state, kind: self.steps.append((self.now_s, state.priority, kind)))
        self.states = self.shedder.states = [SourceState(str(i), priority) for i, priority in enumerate(priorities)]

    def run(self, seconds, capacity):
        for _ in range(seconds * 100):
            self.now_s += 0.01
            self.shedder.observe(
                self.now_s, 0.4 if sum(COST[state.shed_level] for state in self.states) <= capacity else 3
            )
        return [state.shed_level for state in self.states]


def test_the_lowest_priority_sheds_first_and_the_top_keeps_its_rate():
    machine = Machine([9, 5, 0, 0, 0, 0, 0, 0])
    levels = machine.run(3, capacity=4)
    assert levels[:2] == [0, 0] and sum(COST[level] for level in levels) <= 4
    assert machine.run(4, capacity=1.75) == [0, 3, 3, 3, 3, 3, 3, 3]


def test_levels_settle_under_a_steady_overload():
    machine = Machine([1, 0, 0, 0])
    machine.run(600, capacity=2.5)
    late = [time_s for time_s, _, kind in machine.steps if kind == "recovered" and time_s > 240]
    assert late and min(after - before for before, after in itertools.pairwise(late)) > 100


def test_everything_is_given_back_when_there_is_room_the_highest_priority_first():
    machine = Machine([2, 1, 0])
    assert machine.run(10, capacity=0) == [3, 3, 3] and machine.run(30, capacity=9) == [0, 0, 0]
    assert [priority for _, priority, kind in machine.steps if kind == "recovered"] == [2, 2, 2, 1, 1, 1, 0, 0, 0]


def test_one_late_frame_sheds_nothing():
    machine = Machine([0])
    machine.shedder.observe(0, 5)
    assert machine.run(1, capacity=9) == [0] and not machine.steps


KINDS = {"I": PacketInfo(key=True), "P": PacketInfo(), "b": PacketInfo(droppable=True)}


def decoded(skip_policy, pattern, late=None, hopeless=False):
    return "".join("." if skip_policy.refuses(KINDS[letter], late, hopeless) else letter for letter in pattern)


def test_each_level_skips_more_and_decoding_resumes_only_at_a_keyframe():
    skip_policy = SkipPolicy(state := SourceState(""))
    for state.shed_level, expected in enumerate(["IPbPbIP", "IPbPbIP", "IP.P.IP", "I....I."]):
        assert decoded(skip_policy, "IPbPbIP") == expected
    state.shed_level = 0
    assert decoded(skip_policy, "PbIPb") == "..IPb"


def test_reference_frames_are_skipped_only_when_decoding_cannot_catch_up():
    skip_policy = SkipPolicy(SourceState(""))
    assert (
        decoded(skip_policy, "IPbP", "budget") == "IP.P"
        and decoded(skip_policy, "P", "budget", True) + decoded(skip_policy, "bPIP") == "...IP"
    )


def test_lag_sees_a_backlog_but_not_a_drifting_clock():
    for drift in 1.0005, 0.9995:
        lag = Lag()
        assert max(lag.of(500 + i / 30 * drift, i / 30) for i in range(30 * 3600)) < 0.001
        assert 0.49 < lag.of(500 + 3600 * drift + 0.5, 3600) < 0.51


def test_lag_forgets_a_restarted_clock_at_once_and_a_lasting_delay_in_a_minute():
    lag = Lag()
    assert [lag.of(10, 900), lag.of(11, 901), lag.of(12, 0)] == [0, 0, 0]
    assert [round(lag.of(14 + i, 1 + i), 1) for i in range(70)][::69] == [1, 0]
