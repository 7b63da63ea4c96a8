"""Owners share a partition's ticks: none makes a tick huge, and a late tick costs them no history."""

from collections import Counter

import pytest

from setpoint.core.base.tick_context import MAX_OWNER_BYTES
from setpoint.core.engine.engine import MAX_TICK_BYTES, Engine
from setpoint_schemas import encode
from setpoint_schemas.events import Apply, Delete, Metric
from setpoint_schemas.messages import Tick
from support.policies import policies
from support.world import EPOCH

HUGE = {"control": "replicas", "min_replicas": 50, "max_replicas": 50, "template": {"x": "y" * 30_000}}


def apply(engine, app, **deployments):
    engine.fold(Apply(ts=EPOCH, spec={"app": app, "deployments": deployments}), EPOCH)


def report(engine, app, second, ongoing):
    engine.fold(Metric(ts=EPOCH + second, app=app, deployment="api", source="edge", ongoing=ongoing), EPOCH + second)


def test_a_tick_is_bounded_over_all_owners_and_they_take_turns():
    engine, starts, ticks = Engine(), Counter(), 0
    for app in "abcdef":
        apply(engine, app, one=HUGE, two=HUGE)
    while engine.urgent:
        ticks += 1
        effects = engine.tick(EPOCH + ticks / 100)
        assert sum(len(encode(each)) for each in effects.commands) < MAX_TICK_BYTES + MAX_OWNER_BYTES + 31_000
        starts.update(each.app for each in effects.commands if each.type == "replica.start")
        assert max(starts.values()) - min(starts[app] for app in "abcdef") <= 20
    assert starts == dict.fromkeys("abcdef", 100)


def test_an_app_that_is_deleted_after_its_first_tick_starts_nothing_more():
    engine = Engine()
    apply(engine, "loud", one=HUGE, two=HUGE)
    assert len(engine.tick(EPOCH).commands) < 20
    engine.fold(Delete(ts=EPOCH, app="loud"), EPOCH)
    assert {each.type for each in engine.tick(EPOCH).commands} == {"replica.stop"}


@pytest.mark.parametrize(("metrics_come", "shrinks_at"), [(True, 60), (False, 115)])
def test_a_late_tick_starts_a_delay_again_only_if_the_log_was_silent(metrics_come, shrinks_at):
    engine, shrunk = Engine(), []
    apply(engine, "shop", api={"policy": policies()["ray"], "max_replicas": 9, "initial_replicas": 9})
    for second in range(130):
        away = 10 <= second < 55
        if metrics_come or not away:
            report(engine, "shop", second, 10)
        if not away:
            shrunk += [second for each in engine.tick(EPOCH + second).commands if each.replicas == 1]
    assert shrunk == [shrinks_at]


@pytest.mark.parametrize(("phased", "most"), [(True, range(10, 25)), (False, [150])])
def test_apps_that_begin_together_decide_apart_unless_the_ticks_are_of_the_first_release(phased, most):
    engine, apps, decided = Engine(), [f"app{number}" for number in range(150)], []
    for app in apps:
        apply(engine, app, api={"policy": policies()["hpa"], "max_replicas": 9})
        report(engine, app, 0, 10)
    for second in range(16):
        decided.append(len(engine.tick(EPOCH + second, Tick(ts=EPOCH, phased=phased)).decided))
    assert sum(decided[1:]) == 150
    assert max(decided[1:]) in most


def test_reports_are_thinned_only_between_a_tick_that_is_behind_and_the_next_that_is_not():
    engine = Engine()
    apply(engine, "shop", api={"policy": policies()["ray"], "max_replicas": 9})
    engine.tick(EPOCH, Tick(ts=EPOCH, behind=True))
    for second in range(20):
        assert engine.passes_over("shop", "api", "edge", EPOCH + second) == bool(second % 8)
        report(engine, "shop", second, second)
    engine.tick(EPOCH + 20, Tick(ts=EPOCH, behind=True))
    status = engine.status("shop")
    assert (status.deployments["api"].inputs.load, engine.dropped) == (16, {"passed_over": 17})
    assert [(each.type, each.since) for each in status.conditions] == [("WorkerBehind", EPOCH)]
    engine.tick(EPOCH + 21)
    assert not engine.passes_over("shop", "api", "edge", EPOCH + 21)
    assert engine.status("shop").conditions == []
