"""A plan says whom an apply would shrink."""

import pytest

from setpoint.core.engine.owner import load
from setpoint.core.plan.divisions import with_divisions
from setpoint.core.plan.dry_run import plan
from support.budgets import Fleet, app_spec

CASES = {
    "a higher priority": ([app_spec("chat", priority=1)], {"batch/api": 2, "chat/api": 6}),
    "a higher weight": ([app_spec("batch", weight=3)], {"batch/api": 6, "chat/api": 2}),
    "less capacity": ([{"pool": "gpu", "capacity": {"gpu": 6}}], {"batch/api": 3, "chat/api": 3}),
    "a new app": ([app_spec("new", min_replicas=2, initial_replicas=2)], {"batch/api": 3, "chat/api": 3}),
    "an app that leaves": ([app_spec("chat", pool=None)], {"batch/api": 8}),
    "two changes that cancel": ([app_spec("chat", priority=1), app_spec("batch", priority=1)], {}),
}


@pytest.mark.parametrize(("specs", "expected"), CASES.values(), ids=CASES)
def test_a_plan_foretells_the_division(specs, expected):
    fleet = Fleet({"capacity": {"gpu": 8}}, chat={}, batch={})
    assert fleet.want(chat=6, batch=9) == [4, 4]
    now, stored = fleet.epoch + fleet.t, {name: load(fleet.replay.stored(name)) for name in ("gpu", "chat", "batch")}
    plans = [plan(spec, None, stored.get(spec.get("app", "gpu")), now) for spec in specs]
    effects = [effect for each in with_divisions(plans, specs, stored, now) for effect in each.effects]
    assert {each.deployment: each.count for each in effects if each.type == "budget"} == expected

    for spec in specs:
        fleet.send("apply", spec=spec)
    fleet.want()
    assert {name: fleet.scales(name.removesuffix("/api"))[-1]["replicas"] for name in expected} == expected
