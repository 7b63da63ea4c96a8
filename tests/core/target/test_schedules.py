from datetime import datetime

import pytest

from setpoint import Refused
from support.policies import policies
from support.world import World


def changes(start, hours, *schedules, need=1):
    """(hours after `start`, which is in UTC; replicas) for each change, under a steady load."""
    world = World(epoch=datetime.fromisoformat(f"{start}Z").timestamp())
    policy = policies(down_s=0)["hpa"]
    world.deploy(policy=policy, initial_replicas=need, max_replicas=10, stale_after="1h", schedules=schedules)
    world.steady(hours * 3600, need * 10, step=600)
    return [(round(at / 3600, 1), replicas) for at, replicas in world.changes()]


def paris(cron, duration="1h", **bounds):
    return {"cron": cron, "duration": duration, "timezone": "Europe/Paris", **(bounds or {"min_replicas": 5})}


def shift(cron, end):
    return paris(cron, duration=None) | {"end": end}


SCENARIOS = {
    "an end keeps to the wall clock": ("2027-03-27T12:00", shift("0 23 * * 6", "0 7 * * *"), [(10, 5), (17, 1)]),
    "an end that comes twice ends it once": (
        "2027-10-30T12:00",
        shift("0 23 * * 6", "30 2 * * *"),
        [(9, 5), (12.5, 1)],
    ),
    "an end that is skipped ends it at the change": (
        "2027-03-27T12:00",
        shift("0 23 * * 6", "30 2 * * *"),
        [(10, 5), (13, 1)],
    ),
    "an end with no start before it starts nothing": ("2027-01-16T00:00", shift("0 8 * * 1-5", "0 20 * * *"), []),
    "a start at the time of an end leaves no gap": (
        "2027-01-15T00:00",
        shift("0 8 * * 5,6", "0 8 * * *"),
        [(7, 5)],
    ),
    "eight in the morning stays so when clocks go forward": (
        "2027-03-27T00:00",
        paris("0 8 * * *"),
        [(7, 5), (8, 1), (30, 5), (31, 1)],
    ),
    "and when they go back": ("2027-10-30T00:00", paris("0 8 * * *"), [(6, 5), (7, 1), (31, 5), (32, 1)]),
    "a time that is skipped fires at the change": ("2027-03-28T00:00", paris("30 2 * * 0"), [(1, 5), (2, 1)]),
    "a time that comes twice fires once": ("2027-10-31T00:00", paris("30 2 * * 0", "12m"), [(0.5, 5), (0.7, 1)]),
    "a duration is elapsed time": ("2027-03-27T12:00", paris("0 23 * * 6", "8h"), [(10, 5), (18, 1)]),
    "a nickname": ("2027-01-31T22:00", paris("@monthly"), [(1, 5), (2, 1)]),
}


@pytest.mark.parametrize(("start", "schedule", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_scenarios(start, schedule, expected):
    assert changes(start, 33, schedule) == [(0, 1), *expected]


def test_one_that_is_running_applies_from_the_start():
    assert changes("2027-01-15T07:30", 1, paris("0 8 * * *")) == [(0, 5), (0.5, 1)]


def test_one_with_an_end_applies_from_the_start_too():
    assert changes("2027-01-15T01:00", 7, shift("0 20 * * *", "0 8 * * *")) == [(0, 5), (6, 1)]


@pytest.mark.parametrize("fields", [{"end": "0 9 * * *"}, {"duration": None}])
def test_it_needs_an_end_or_a_duration(fields):
    with pytest.raises(Refused, match="either `end` or `duration`"):
        changes("2027-01-15T06:00", 0, paris("0 8 * * *") | fields)


def test_it_moves_the_maximum_both_ways():
    lower, higher = paris("0 8 * * *", max_replicas=0), paris("0 10 * * *", max_replicas=40)
    assert changes("2027-01-15T06:00", 5, lower, higher, need=20) == [
        (0, 10),
        (1, 0),
        (2, 10),
        (3, 20),
        (4, 10),
    ]


def test_where_two_overlap_the_higher_holds():
    long, short = paris("0 8 * * *", "3h", min_replicas=3), paris("0 9 * * *", min_replicas=7)
    assert changes("2027-01-15T06:00", 5, long, short) == [(0, 1), (1, 3), (2, 7), (3, 3), (4, 1)]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ({"timezone": "Paris"}, "timezone: unknown time zone 'Paris'"),
        ({"timezone": "../passwd"}, "timezone: unknown time zone"),
        ({"cron": "0 0 8 * * *"}, "cron: expected five fields"),
        ({"cron": "0 25 * * *"}, "cron: bad hour"),
        ({"cron": "0 0 30 2 *"}, "cron: bad day-of-month"),
        ({"duration": None, "end": "0 25 * * *"}, "end: bad hour"),
        ({"duration": None, "end": "0  8 * * *"}, "end: it is the same as `cron`"),
        ({"min_replicas": 11}, "min_replicas: 11 is above max_replicas"),
    ],
)
def test_a_bad_schedule_is_refused(schedule, cause):
    with pytest.raises(Refused, match=rf"deployments\.api\.schedules\[0\]\.{cause}"):
        changes("2027-01-15T06:00", 0, paris("0 8 * * *") | schedule)
