"""Trace context and gauges, with no exporter."""

import asyncio

from msgspec.structs import replace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from setpoint.worker.telemetry import gauges
from setpoint_schemas.events import Pin
from support.rig import PARTITIONS, POOL, app, home, virtually

TRACE = b"4bf92f3577b34da6a3ce929d0e0e4736"
TRACED = [("traceparent", b"00-%s-00f067aa0ba902b7-01" % TRACE)]


def traced_commands(rig):
    traced = [TRACE in dict(record.headers).get("traceparent", b"") for record in rig.records("commands")]
    return [command for command, has_trace in zip(rig.commands(), traced, strict=True) if has_trace]


@virtually
async def test_a_forwarded_metric_hands_its_trace_to_its_own_command_alone(rig):
    await rig.serve()
    await rig.apply(app())
    await rig.log.send([replace(rig.bus.address(rig.metric(4), TRACED), partition=(home("chat") + 1) % PARTITIONS)])
    await asyncio.sleep(2)
    await rig.load(5)
    assert rig.targets() == [4, 5]
    assert [each.replicas for each in traced_commands(rig)] == [4]


@virtually
async def test_a_trace_crosses_from_an_app_to_its_pool(rig):
    await rig.serve()
    await rig.apply(POOL)
    await rig.apply(app(pool="gpu", resources={"gpu": 1}))
    await rig.bus.publish([Pin(ts=rig.now(), app="chat", deployment="llm", replicas=1)], TRACED)
    await asyncio.sleep(2)
    assert {"scale", "instance.launch"} <= {each.type for each in traced_commands(rig)}


@virtually
async def test_a_malformed_traceparent_costs_only_the_trace(rig):
    await rig.serve()
    await rig.apply(app())
    await rig.bus.publish([rig.metric(4)], [("traceparent", b"\xff" * 40), ("tracestate", None)])
    await asyncio.sleep(2)
    assert rig.targets() == [4]


@virtually
async def test_gauges_show_lag_and_overdue_ticks_and_cap_their_series(rig, monkeypatch):
    reader = InMemoryMetricReader()
    monkeypatch.setattr(gauges, "meter", MeterProvider([reader]).get_meter("setpoint"))
    running = await rig.serve()
    gauges.watch(running.worker)
    for name in "chat", "embed":
        await rig.apply({"app": name, "deployments": {f"d{number}": {"max_replicas": 1} for number in range(600)}})
    await rig.apply(app("rank"))
    await rig.load(1, "rank")
    running.worker._consumer.pause(home("rank"))
    await rig.load(1, "rank", seconds=10)

    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert max(each.value for each in points["setpoint.consumer.lag"]) >= 10
    assert max(each.value for each in points["setpoint.tick.overdue"]) >= 9
    assert len(points["setpoint.deployment.max"]) == gauges.MAX_SERIES
