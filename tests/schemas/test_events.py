import json

import numpy
import pytest

from setpoint.runtime.replay import read_stamped
from setpoint_schemas import Refused, decode_command, decode_event, encode, parse_spec
from setpoint_schemas.codec import convert_event
from setpoint_schemas.events import Metric
from setpoint_schemas.times import format_duration, parse_duration
from support import commands

METRIC = {"type": "metric", "ts": 1_800_000_000, "app": "chat", "deployment": "llm", "source": "edge", "ongoing": 3}


def decoded(**changes):
    return decode_event(json.dumps(METRIC | changes).encode())


@pytest.mark.parametrize(
    "changes",
    [
        {"ts": "2027-01-15T08:00:00Z"},
        {"ts": "2027-01-15t09:00:00.000000000+01:00"},
        {"ts": "2027-01-15 08:00:00z"},
        {"ts": "1800000000"},
        {"ts": 1_800_000_000_000},
        {"ts": 1_800_000_000_000_000},
        {"ts": 1_800_000_000_000_000_000},
        {"ongoing": "3"},
        {"queued": None},
        {"from_a_newer_producer": {"x": [1]}},
    ],
    ids=str,
)
def test_spellings_of_one_event(changes):
    assert decoded(**changes) == Metric(ts=1_800_000_000, app="chat", deployment="llm", source="edge", ongoing=3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"type": "metrics"}, "type: unknown type 'metrics'; did you mean metric?"),
        ({"type": None}, "type: this field is required"),
        ({"ts": None}, "ts: this field is required"),
        ({"ts": "2027-01-15T08:00:00"}, "ts: the time has no zone"),
        ({"ts": "yesterday"}, "ts: expected Unix seconds, or RFC 3339"),
        ({"ts": True}, "ts: expected Unix seconds"),
        ({"app": "chat bot"}, "app: expected a name of 1 to 63"),
        ({"app": "chat\n"}, "app: expected a name"),
        ({"source": "x" * 254}, "source: expected text of 1 to 253 characters"),
        ({"source": "\ud800"}, "source: "),
        ({"ongoing": -1}, "ongoing: expected a number from 0"),
        ({"ongoing": "NaN"}, "ongoing: expected a number"),
        ({"ongoing": True}, "ongoing: expected a number"),
        ({"ongoing": float("nan")}, "ongoing: expected a number"),
        ({"queued": float("inf")}, "queued: expected a number"),
        ({"gauges": {"cache": -1}}, "gauges.cache: expected a number"),
        ({"gauges": dict.fromkeys(map(str, range(33)), 1)}, "gauges: has 33 entries, and the limit is 32"),
        ({"kind": "pod"}, "kind: expected one of gateway, replica"),
        ({"padding": "x" * 1_000_000}, "the event is over the limit of 900 KB"),
        ({"type": "delete", "pool": "gpu"}, "needs exactly one of `app` and `pool`"),
        ({"type": "apply", "spec": {"deployments": {}}}, "a spec needs an `app` or a `pool`"),
    ],
    ids=lambda each: str(each)[:40],
)
def test_a_refusal_names_the_field(changes, message):
    with pytest.raises(Refused) as refusal:
        decoded(**changes)
    assert str(refusal.value).startswith(message)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not valid JSON"),
        (b'{"type": "metric"', "not valid JSON"),
        (b"[1]", "an event is a JSON object"),
        (b'{"type": "\xff"}', "UTF-8"),
        (b"[" * 100_000, "nested more than 32 levels"),
        (b'{"type":"apply","ts":1,"spec":{"app":"a","x":' + b"[" * 40 + b"]" * 40 + b"}}", "nested more than 32"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_is_no_event(data, message):
    with pytest.raises(Refused, match=message):
        decode_event(data)


@pytest.mark.parametrize(
    "command",
    [commands.scale(3), commands.start("r1"), commands.update({"a.b": [1]}), commands.launch({"a10": 2})],
    ids=lambda command: command.type,
)
def test_a_command_survives_the_wire(command):
    assert decode_command(encode(command)) == command


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(30, 30), ("30", 30), ("500ms", 0.5), ("1h30m", 5400), (" 1h 30m ", 5400), ("1.5d", 129_600)],
)
def test_durations(written, seconds):
    assert parse_duration(written) == parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("written", ["", "5 minutes", "5M", "1h30", "-5s", None, True, [5]])
def test_what_is_no_duration(written):
    with pytest.raises(Refused, match="such as 500ms"):
        parse_duration(written)


@pytest.mark.parametrize("number", [numpy.float64(3), numpy.float32(3), numpy.int64(3), numpy.uint8(3), numpy.array(3)])
def test_numpy_numbers_are_numbers(number):
    fields = {"ongoing": number, "gauges": {"depth": number}, "ts": numpy.int64(METRIC["ts"])}
    expected = decoded(gauges={"depth": 3})
    struct = Metric(app="chat", deployment="llm", source="edge", **fields)
    assert convert_event(METRIC | fields) == read_stamped(struct)[0] == decode_event(encode(struct)) == expected


def test_numpy_values_in_a_spec_are_stored_as_pythons():
    template = {"sizes": numpy.array([1, 2]), "fast": numpy.bool_(True)}
    llm = {"min_replicas": numpy.int32(2), "max_replicas": numpy.float64(2), "template": template}
    parsed = parse_spec({"app": "chat", "deployments": {"llm": llm}}).deployments["llm"]
    assert (parsed.max_replicas, json.dumps(parsed.template)) == (2, '{"sizes": [1, 2], "fast": true}')


def test_numpys_nan_is_refused_by_name():
    with pytest.raises(Refused, match="ongoing: expected a number"):
        convert_event(METRIC | {"ongoing": numpy.float32("nan")})
