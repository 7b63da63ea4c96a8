import pytest

from setpoint.core.metrics.aggregation import MetricSources
from setpoint_schemas.events import SERVING_COUNTERS, Metric
from setpoint_schemas.specs import DeploymentSpec
from support.world import World

SPEC = DeploymentSpec(max_replicas=10)


def report(sources, name, ts, kind="replica", **figures):
    metric = Metric(ts=ts, app="chat", deployment="llm", source=name, kind=kind, **figures)
    return sources.record(metric, sources.by_name.get(name) or sources.add(name, False, SPEC, ts), SPEC, ts)


@pytest.mark.parametrize("counter", SERVING_COUNTERS)
def test_a_counter_becomes_a_rate_in_the_sum_and_for_each_replica(counter):
    sources = MetricSources()
    for ts, steady, restarted in (0, 100, 500), (10, 130, 20):
        report(sources, "steady", ts, ongoing=1, **{counter: steady})
        report(sources, "restarted", ts, queued=4, **{counter: restarted})
    assert sources.collect(SPEC, 2, 10).counter_rates == {counter: 5}
    figures = {name: (each.ongoing, each.queued, each.rates) for name, each in sources.replicas(0).items()}
    assert figures == {"steady": (1, None, {counter: 3}), "restarted": (None, 4, {counter: 2})}


def test_gateways_and_replicas_count_the_same_tokens_once():
    sources = MetricSources()
    for ts in 0, 10:
        report(sources, "edge", ts, kind="gateway", prompt_tokens=70 * ts, output_tokens=5 * ts)
        report(sources, "pod", ts, prompt_tokens=60 * ts, output_tokens=8 * ts, finished=ts)
    assert sources.collect(SPEC, 1, 10).counter_rates == {"prompt_tokens": 70, "output_tokens": 8, "finished": 1}
    assert list(sources.replicas(0)) == ["pod"]


def test_a_counter_that_is_no_longer_reported_has_no_rate():
    sources = MetricSources()
    report(sources, "pod", 0, started=0)
    report(sources, "pod", 10, started=50)
    assert sources.collect(SPEC, 1, 10).counter_rates == {"started": 5}
    report(sources, "pod", 60, ongoing=3)
    assert sources.collect(SPEC, 1, 60).counter_rates == {}
    assert sources.replicas(30)["pod"].rates == {}


def test_two_reports_of_one_instant_that_differ_in_a_counter_both_count_once():
    sources = MetricSources()
    taken = [report(sources, "pod", 5, output_tokens=tokens) for tokens in (10, 10, 20, 20, 10)]
    assert taken == [True, False, True, False, False]


def test_the_cache_is_shown_as_a_share_and_other_gauges_as_sums():
    world, gauges = World(obeys=True), {"kv_cache": 0.75, "sessions": 4}
    policy = {"type": "hpa", "metrics": [{"name": "kv_cache", "target": 0.75}]}
    world.deploy(max_replicas=9, initial_replicas=2, policy=policy)
    world.run(30, lambda: [world.metric(pod, kind="replica", gauges=gauges) for pod in "ab"])
    assert world.status()["inputs"]["gauges"] == {"kv_cache": 0.75, "sessions": 8}
    assert "kv_cache is 0.75 on average over 2 replicas" in world.status()["goal"]["advice"]
