import msgspec
import pytest

from setpoint import Refused, Replay
from setpoint_schemas.events import Metric
from support.policies import policies

SPEC = {"app": "chat", "deployments": {"llm": {"max_replicas": 9, "policy": policies(down_s=0)["ray"]}}}


def metric(ts, ongoing, **fields):
    return {
        "type": "metric",
        "ts": ts,
        "app": "chat",
        "deployment": "llm",
        "source": "edge",
        "ongoing": ongoing,
    } | fields


def applied(**options):
    replay = Replay(**options)
    assert replay.send({"type": "apply", "ts": 100, "spec": SPEC}) == []
    return replay


def changes(commands):
    return [(command.ts, command.replicas) for command in commands]


@pytest.mark.parametrize(
    "form",
    [
        dict,
        msgspec.json.encode,
        lambda event: msgspec.json.encode(event).decode(),
        lambda event: msgspec.convert(event, Metric),
    ],
    ids=["dict", "bytes", "text", "struct"],
)
def test_an_event_in_any_form(form):
    replay = applied()
    assert replay.send(form(metric(101, 30))) == []
    assert changes(replay.advance(101)) == [(101, 3)]


def test_a_struct_is_checked_like_any_other_event():
    with pytest.raises(Refused, match="ongoing"):
        applied().send(Metric(ts=101, app="chat", deployment="llm", source="edge", ongoing=-1))


def test_sending_first_runs_the_ticks_due_before():
    replay = applied()
    replay.send(metric(101, 30))
    assert changes(replay.send(metric(105, 50))) == [(101, 3)]


def test_a_refused_event_does_not_move_the_clock():
    replay = applied()
    replay.send(metric(101, 30))
    with pytest.raises(ValueError, match="no app named other"):
        replay.send({"type": "delete", "ts": 5000, "app": "other"})
    assert replay.status("chat")["as_of"] == 101
    assert changes(replay.advance(101)) == [(101, 3)]


def test_at_places_an_event_whatever_its_producers_clock_says():
    replay = applied()
    replay.send(metric(7, 30, at="1970-01-01T00:03:20Z"))
    assert changes(replay.advance(200)) == [(200, 3)]


def test_without_auto_tick_only_ticks_decide():
    replay = applied(auto_tick=False)
    assert replay.send(metric(101, 30)) + replay.advance(102) == []
    assert changes(replay.send({"type": "tick", "ts": 103})) == [(103, 3)]
