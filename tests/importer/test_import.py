import json

import pytest

from support.cli import setpoint
from support.kube import Kube
from support.world import World

TARGET = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "vllm"}
PODS = 'namespace="prod",pod=~"vllm-[a-z0-9]+-[a-z0-9]+"'
PROMETHEUS = {
    "type": "prometheus",
    "metadata": {"serverAddress": "http://me:hunter2@prometheus:9090", "threshold": "1.5", "query": "sum(waiting)\n"},
}
CRON = {
    "type": "cron",
    "metadata": {"timezone": "UTC", "start": "0 9 * * *", "end": "0 10 * * *", "desiredReplicas": "9"},
}


def manifest(kind, namespace="prod", **spec):
    metadata = {"name": "chat", "namespace": namespace}
    return {"kind": kind, "metadata": metadata, "spec": {"scaleTargetRef": TARGET, **spec}}


def hpa(**spec):
    return manifest("HorizontalPodAutoscaler", **{"maxReplicas": 17} | spec)


def keda(*triggers, **spec):
    return manifest("ScaledObject", triggers=triggers, **spec)


def run(document):
    result = setpoint("import", "-f", "-", "--json", stdin=json.dumps(document))
    return result, [json.loads(line) for line in result.stdout.splitlines()]


def imported(document):
    result, [spec] = run(document)
    assert result.exit_code == 0
    return spec["deployments"]["vllm"], result.stderr


METRICS = {
    "of the Pods": (
        {
            "type": "Pods",
            "pods": {"metric": {"name": "vllm:waiting"}, "target": {"type": "AverageValue", "averageValue": "2500m"}},
        },
        {"name": "vllm:waiting", "target": 2.5},
        f"sum(vllm:waiting{{{PODS}}})",
    ),
    "of an object": (
        {
            "type": "Object",
            "object": {
                "describedObject": {"apiVersion": "v1", "kind": "Service", "name": "chat"},
                "metric": {"name": "load"},
                "target": {"type": "Value", "value": "2k"},
            },
        },
        {"name": "load_2", "target": 2000, "type": "Value"},
        'sum(load{namespace="prod",service="chat"})',
    ),
    "from outside, with text that PromQL must not take for its own": (
        {
            "type": "External",
            "external": {
                "metric": {
                    "name": "queue|depth",
                    "selector": {
                        "matchLabels": {"resource.id": 'a"}'},
                        "matchExpressions": [{"key": "zone", "operator": "In", "values": ["a.1", "b"]}],
                    },
                },
                "target": {"type": "AverageValue", "averageValue": 30},
            },
        },
        {"name": "queue|depth", "target": 30},
        r'sum({__name__="queue|depth",resource_id="a\"}",zone=~"a\\.1|b"})',
    ),
    "of a container's memory": (
        {
            "type": "ContainerResource",
            "containerResource": {
                "name": "memory",
                "container": "server",
                "target": {"type": "AverageValue", "averageValue": "1Gi"},
            },
        },
        {"name": "memory", "target": 2**30},
        f'sum(container_memory_working_set_bytes{{{PODS},container="server"}})',
    ),
}


@pytest.mark.parametrize(("theirs", "ours", "query"), METRICS.values(), ids=METRICS)
def test_a_metric_becomes_a_gauge_and_a_target(theirs, ours, query):
    deployment, notes = imported(hpa(metrics=[theirs]))
    assert (deployment["policy"]["metrics"], deployment["prometheus"]["gauges"]) == ([ours], {ours["name"]: query})
    assert "not carried over" not in notes


@pytest.mark.parametrize(("spec", "percent"), [({}, 80), ({"targetCPUUtilizationPercentage": 60}, 60)])
def test_with_no_metrics_it_scales_on_cpu_as_kubernetes_does(spec, percent):
    deployment, _ = imported(hpa(**spec))
    assert (deployment["min_replicas"], deployment["policy"]["metrics"]) == (1, [{"name": "cpu", "target": percent}])


def test_a_scaled_object_keeps_its_triggers_fallback_and_behavior():
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 600}}
    advanced = {"horizontalPodAutoscalerConfig": {"behavior": behavior}}
    deployment, notes = imported(keda(PROMETHEUS, CRON, fallback={"replicas": 4}, advanced=advanced, maxReplicaCount=8))
    assert deployment == {
        "mode": "shadow",
        "workload": {"namespace": "prod", "kind": "Deployment", "name": "vllm"},
        "min_replicas": 0,
        "max_replicas": 8,
        "fallback_replicas": 4,
        "schedules": [{"cron": "0 9 * * *", "end": "0 10 * * *", "timezone": "UTC", "min_replicas": 8}],
        "policy": {"type": "hpa", "metrics": [{"name": "query", "target": 1.5}], "behavior": behavior},
        "prometheus": {"gauges": {"query": "sum(waiting)"}},
    }
    assert "set prometheus.url in the settings to http://prometheus:9090" in notes


def test_cron_triggers_alone_bring_the_count_down_again():
    world = World()
    world.deploy(**imported(keda(CRON, minReplicaCount=2))[0] | {"mode": "active", "initial_replicas": 2})
    world.run(3 * 3600, step=600)
    assert world.targets() == [2, 9, 2]


def test_all_that_is_left_is_named_without_its_value():
    signed_in = PROMETHEUS | {"authenticationRef": {"name": "hunter2"}}
    document = keda(signed_in, {"type": "kafka", "metadata": {"topic": "t"}}, cooldownPeriod=60, aFieldOfNextYear=1)
    document["metadata"]["annotations"] = {"autoscaling.keda.sh/paused-replicas": "3", "team": "ml"}
    _, notes = imported(document)
    assert "not carried over: spec.triggers[1], of type kafka" in notes
    assert (
        "not carried over: spec.cooldownPeriod, spec.aFieldOfNextYear, spec.triggers[0].authenticationRef,"
        " autoscaling.keda.sh/paused-replicas\n"
    ) in notes
    assert "hunter2" not in notes


def test_one_bad_manifest_in_a_list_stops_no_other():
    made_by_keda = hpa()
    made_by_keda["metadata"] |= {"name": "keda-hpa-chat", "ownerReferences": [{"kind": "ScaledObject", "uid": "1"}]}
    items = [hpa(), keda(CRON, namespace="test"), hpa(maxReplicas="many"), made_by_keda, {"kind": "Service"}, hpa()]
    result, specs = run({"kind": "List", "items": items})
    assert (result.exit_code, [spec["app"] for spec in specs]) == (1, ["prod-chat", "test-chat", "prod-chat-3"])
    assert "prod/chat: not imported: spec.maxReplicas: expected a whole number" in result.stderr
    assert "keda-hpa-chat: passed over" in result.stderr


def test_validate_points_to_import_and_accepts_its_output():
    for document in (hpa(), {"kind": "List", "items": [keda(PROMETHEUS, CRON)]}):
        assert "setpoint import" in setpoint("validate", "-f", "-", stdin=json.dumps(document)).stderr
        written = setpoint("import", "-f", "-", stdin=json.dumps(document)).stdout
        assert setpoint("validate", "-f", "-", stdin=written).exit_code == 0


def test_a_file_with_no_autoscaler_is_an_error():
    result, _ = run({"kind": "Service"})
    assert (result.exit_code, "found no HorizontalPodAutoscaler" in result.stderr) == (1, True)


def test_it_reads_a_cluster_and_the_api_servers_own_list(kubernetes, prefix):
    with Kube(kubernetes, prefix) as kube:
        listed = kube.get(kube.autoscaler("vllm").rpartition("/")[0])
    result = setpoint("import", "--cluster", "--namespace", prefix, "--kubeconfig", kubernetes.kubeconfig, "--json")
    assert [json.loads(result.stdout)] == run(listed)[1]
    assert json.loads(result.stdout)["deployments"]["vllm"]["max_replicas"] == 9
    assert "not carried over" not in result.stderr
