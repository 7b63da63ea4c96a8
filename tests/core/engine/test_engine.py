import msgspec
import pytest

from setpoint import Refused
from setpoint.core.base.sentence import Sentence
from setpoint.core.engine.engine import Engine
from setpoint.core.engine.owner import NewerFormat, dump
from setpoint.core.policies.ray import RayPolicy
from setpoint_schemas.events import Apply, Delete, Demand, Metric
from support.policies import policies
from support.replicas import ReplicaWorld
from support.world import EPOCH, World


def app(name="shop", **spec):
    return {"app": name, "deployments": {"api": {"policy": policies()["ray"], "max_replicas": 50, **spec}}}


def metric(at, name="shop", source="edge", **fields):
    return Metric(ts=at, app=name, deployment="api", source=source, **fields)


def counts(effects):
    return {command.app: command.replicas for command in effects.commands}


@pytest.fixture
def engine():
    engine = Engine()
    engine.fold(Apply(ts=EPOCH, spec=app(initial_replicas=2)), EPOCH)
    assert counts(engine.tick(EPOCH)) == {"shop": 2}
    return engine


def test_a_tick_visits_only_the_owners_that_are_due(engine):
    engine.fold(Apply(ts=EPOCH, spec=app("other")), EPOCH + 1)
    assert engine.tick(EPOCH + 1).decided == ["other"]


def test_an_apply_that_was_overtaken_does_not_replace_a_newer_one(engine):
    engine.fold(Apply(ts=EPOCH, spec=app(min_replicas=9)), EPOCH + 2, first_at=EPOCH - 1)
    assert counts(engine.tick(EPOCH + 2)) == {}
    assert engine.dropped == {"outdated": 1}


def test_a_repeated_apply_does_not_revive_a_deleted_app_and_the_tombstone_goes(engine):
    engine.fold(Delete(ts=EPOCH + 1, app="shop"), EPOCH + 1)
    engine.tick(EPOCH + 1)
    engine.fold(Apply(ts=EPOCH, spec=app(initial_replicas=2)), EPOCH + 2)
    assert counts(engine.tick(EPOCH + 2)) == {}
    engine.tick(engine.next_due())
    assert not engine.names()


def test_seq_rises_even_when_all_state_is_lost(engine):
    def first_seq(engine, at):
        engine.fold(Apply(ts=at, spec=app(min_replicas=5, initial_replicas=5)), at)
        return engine.tick(at).commands[0].seq

    assert first_seq(engine, EPOCH + 1) < first_seq(Engine(), EPOCH + 1.001)


def test_after_a_gap_nothing_shrinks_until_the_delay_has_run_again(engine):
    def step(second):
        engine.fold(metric(EPOCH + second, ongoing=1), EPOCH + second)
        return counts(engine.tick(EPOCH + second))

    assert [second for second in [*range(50), *range(600, 700)] if step(second)] == [660]


def test_a_fault_in_one_owner_stops_no_other_and_is_retried(engine, monkeypatch):
    engine.fold(Apply(ts=EPOCH, spec=app("other", policy=policies()["hpa"])), EPOCH)
    for name in ("shop", "other"):
        engine.fold(metric(EPOCH, name, ongoing=70), EPOCH)
    with monkeypatch.context() as patch:
        patch.setattr(RayPolicy, "recommend", lambda *_: 1 / 0)
        effects = engine.tick(EPOCH)
    assert (counts(effects), [fault.owner for fault in effects.faults]) == ({"other": 7}, ["shop"])
    assert engine.status("shop").conditions[0].type == "DecisionFailed"
    assert counts(engine.tick(EPOCH + 10)) == {"shop": 7}
    assert engine.status("shop").conditions == []


def test_a_newer_format_is_not_misread(engine):
    with pytest.raises(NewerFormat, match="format 2, and this release reads up to 1"):
        Engine().restore("shop", b"\x02" + engine.snapshot("shop")[1:])


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        (metric(EPOCH + 3700, ongoing=1), "ts: it is 1h1m ahead"),
        (Apply(ts=EPOCH, spec=app(max_replicas=0)), "min_replicas: 1 is above max_replicas"),
        (
            Apply(
                ts=EPOCH, spec={"pool": "shop", "max_instances": 1, "node_types": {"a": {"resources": {}, "price": 1}}}
            ),
            "shop is already the name of an app",
        ),
        (Delete(ts=EPOCH, pool="shop"), "there is no pool named shop"),
    ],
)
def test_a_refused_event_changes_nothing(engine, event, cause):
    before = engine.snapshot("shop")
    with pytest.raises(Refused, match=cause):
        engine.fold(event, EPOCH + 1)
    assert engine.snapshot("shop") == before


def test_a_metric_for_an_unknown_deployment_is_counted_and_dropped():
    world = World()
    world.metric(ongoing=1)
    assert world.replay.dropped() == {"unknown": 1}


def test_commands_are_the_same_bytes_in_every_run():
    def run():
        world = World(obeys=True)
        world.apply(**{name: {"policy": policies()["ray"], "max_replicas": 9} for name in "abcdef"})
        world.run(5, lambda: [world.traffic(world.t * 20, deployment=name) for name in "fedcba"])
        return msgspec.json.encode(world.commands)

    assert run() == run() != b"[]"


@pytest.mark.parametrize("name", [name for name in policies() if name != "custom"])
def test_state_stays_bounded_while_sources_churn_for_a_month(name):
    """Ten minutes of each day are played: in them every report is from a new source, with a new id."""
    engine, sizes = Engine(), []
    engine.fold(Apply(ts=EPOCH, spec=app(policy=policies()[name])), EPOCH)
    for day in range(30):
        for at in range(int(EPOCH) + day * 86_400, int(EPOCH) + day * 86_400 + 600, 10):
            for source in (f"source-{at}", "steady"):
                engine.fold(metric(at, source=source, id=str(at), ongoing=at % 97, requests=at - EPOCH), at)
            engine.tick(at)
        sizes.append(len(engine.snapshot("shop")))
    assert max(sizes[15:]) <= 1.1 * max(sizes[:15]) < 32 * 1024


def test_an_owner_is_visited_when_a_condition_begins_by_time_alone(engine):
    begun = {}
    while (due := engine.next_due()) < EPOCH + 3600:
        engine.tick(due)
        begun[due - EPOCH] = [each.type for each in engine.status("shop").conditions]
    assert begun == {30: ["MetricsStale"], 120: ["MetricsStale", "ActuatorSilent"]}


def test_an_event_that_calls_for_action_is_urgent_even_when_routine_work_is_overdue(engine):
    engine.fold(metric(EPOCH, ongoing=20), EPOCH)
    engine.tick(EPOCH)
    engine.fold(metric(EPOCH + 1.1, ongoing=20), EPOCH + 1.1)
    assert (engine.next_due(), engine.urgent) == (EPOCH + 1, False)
    engine.fold(Delete(ts=EPOCH + 1.2, app="shop"), EPOCH + 1.2)
    assert engine.urgent


BUILT_IN = [name for name in policies() if name != "custom"]


def steady_engine(policy):
    """An engine whose deployment has been held at its minimum by a light load for ten minutes."""
    engine = Engine()
    engine.fold(Apply(ts=EPOCH, spec=app(policy=policies()[policy], min_replicas=3, overprovision=1)), EPOCH)
    run_steadily(engine, range(600))
    return engine


def run_steadily(engine, seconds):
    commands = []
    for second in seconds:
        engine.fold(metric(EPOCH + second, ongoing=5, requests=5 * second), EPOCH + second)
        commands += engine.tick(EPOCH + second).commands
    return commands


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_decision_that_changes_nothing_builds_no_sentence(name, monkeypatch):
    engine, built = steady_engine(name), []
    monkeypatch.setattr(Sentence, "__str__", lambda sentence: built.append(sentence) or sentence())
    assert run_steadily(engine, range(600, 660)) == []
    assert built == []
    assert "need" in engine.status("shop").deployments["api"].goal.advice
    assert built


@pytest.mark.parametrize("name", BUILT_IN)
def test_reading_the_engine_changes_nothing(name):
    engine, now = steady_engine(name), EPOCH + 600
    engine.fold(metric(now, ongoing=50, requests=9000), now)
    before = dump(engine.owner("shop"))
    engine.status("shop")
    engine.snapshot("shop")
    engine.next_due()
    engine.check(Demand(ts=now, pool="unknown", requester="shop/api", bundles=[], seq=1), now)
    assert dump(engine.owner("shop")) == before
    assert not engine.dropped


def test_a_managed_spec_keeps_its_manager_when_the_state_is_lost():
    world = ReplicaWorld()
    spec = {"app": "shop", "deployments": {"api": {"max_replicas": 1}}}
    mine, other = ({"name": f"ScaledApp {namespace}/shop", "revision": "1"} for namespace in ("prod", "dev"))
    world.send("apply", spec=spec)
    with pytest.raises(Refused, match="shop does not belong to the ScaledApp prod/shop"):
        world.send("delete", app="shop", managed_by=mine)
    world.send("apply", spec=spec, managed_by=mine)
    world.lose_state()
    for sender in (None, other):
        with pytest.raises(Refused, match="shop belongs to the ScaledApp prod/shop"):
            world.send("apply", spec=spec, managed_by=sender)
    world.send("delete", app="shop", force=True)
