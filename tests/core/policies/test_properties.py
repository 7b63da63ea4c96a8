"""What holds under every policy, whatever the traffic."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.policies import CUSTOM, policies
from support.world import World

pytestmark = pytest.mark.parametrize("name", policies())

STEP_S = 5
few = settings(max_examples=settings().max_examples // 2)

levels = st.just(0) | st.floats(0.01, 20) | st.integers(1, 500)
stories = st.lists(st.tuples(st.sampled_from([5, 15, 40, 90]), st.none() | levels), min_size=1, max_size=6)
specs = st.builds(
    lambda low, room, **others: {"min_replicas": low, "max_replicas": low + room, **others},
    st.integers(0, 3),
    st.integers(1, 60),
    initial_replicas=st.none() | st.integers(0, 70),
    fallback_replicas=st.none() | st.integers(0, 70),
    overprovision=st.integers(0, 2),
)
delays = st.sampled_from([0, 20, 60])


class Disturbed(World):
    def send(self, kind, **fields):
        super().send(kind, **fields)
        self.replay.restart()
        super().send(kind, **fields)


def lived(name, spec, down_s, story, world_type=World):
    """A level of None is silence."""
    world = world_type(obeys=True, policies=CUSTOM)
    world.deploy(policy=policies(down_s)[name], **spec)
    for seconds, level in story:
        if level is None:
            world.run(seconds, step=STEP_S)
        else:
            world.steady(seconds, level, STEP_S)
    return world


@few
@given(specs, delays, stories)
def test_the_target_stays_in_bounds_and_says_why(name, spec, down_s, story):
    for command in lived(name, spec, down_s, story).sent():
        assert spec["min_replicas"] <= command["replicas"] <= spec["max_replicas"]
        assert command["reason"]
        assert command["detail"].endswith(".")


@few
@given(specs, delays, stories, levels, levels)
def test_more_load_never_gives_fewer_replicas(name, spec, down_s, story, level, more):
    def after(level):
        world = lived(name, spec, down_s, story)
        world.obeys = False
        world.steady(STEP_S, level, STEP_S)
        return world.target() or 0

    assert after(level) <= after(level + more)


@settings(few, max_examples=few.max_examples // 2)
@given(specs, delays, stories, levels)
def test_steady_load_settles(name, spec, down_s, story, level):
    world = lived(name, spec, down_s, story)
    world.steady(3600 if name == "predictive" else 900, level, 10)
    settled_at = world.t
    world.steady(600, level, 10)
    assert world.changes(since=settled_at) == []


@few
@given(specs, delays, stories)
def test_restarts_and_repeated_events_change_no_command(name, spec, down_s, story):
    assert lived(name, spec, down_s, story, Disturbed).commands == lived(name, spec, down_s, story).commands
