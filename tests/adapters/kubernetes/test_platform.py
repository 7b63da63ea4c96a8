"""The Kubernetes platform on a real API server. These are in one file so that they share one."""

import asyncio
import json
import ssl
import sys
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from setpoint_adapters.kubernetes import Kubernetes, find_pods, open_cluster
from setpoint_adapters.kubernetes.cluster import Unavailable
from setpoint_adapters.kubernetes.watches import Watches
from setpoint_schemas import Refused, decode_event, encode
from setpoint_schemas.commands import InstanceDrain, Place
from setpoint_schemas.events import InstanceStatus
from setpoint_schemas.ports.platform import Observation, Platform, WatchedDeployment, WatchedNodes, WatchedPool
from setpoint_schemas.specs import Role
from support import commands
from support.fleet import gpu_node
from support.kube import POD_SPEC, READY, Kube
from support.metric_formats import Site
from support.servers import free_port, wait_until
from support.servers.tls import issue_certificates

PAUSE = {"metadata": {"annotations": {"setpoint/paused": "true"}}}
GROUP = {"prefill": Role(count=2), "decode": Role(template={"spec": POD_SPEC | {"subdomain": "llm"}})}


@pytest.fixture
def kube(kubernetes, prefix):
    with Kube(kubernetes, prefix) as kube:
        yield kube


@pytest.fixture
async def cluster(kubernetes):
    async with open_cluster(kubernetes.kubeconfig) as cluster:
        yield cluster


@pytest.fixture
def cloud():
    return Cloud()


@pytest.fixture
def platform(cluster, cloud):
    return Kubernetes(cluster, "setpoint", cloud=cloud)


@pytest.fixture
def managed(kube, platform):
    return Managed(kube, platform)


class Cloud(Platform):
    def __init__(self):
        self.instances = {}
        self.asked = []

    def serves(self, watched):
        return True

    async def carry_out(self, command, now):
        self.asked.append(command)
        return [] if isinstance(command, InstanceDrain) else (await self.observe(None, now)).reports

    async def observe(self, watched, now):
        status = InstanceStatus(ts=now, pool="gpu", cloud_id="", node_type="a10", status="running")
        reports = [replace(status, cloud_id=cloud_id, status=state) for cloud_id, state in self.instances.items()]
        return Observation(reports, list(self.instances))


class Managed:
    def __init__(self, kube, platform):
        self.platform = platform
        self.watched = WatchedDeployment("chat", "llm", {"namespace": kube.namespace}, "replicas")

    async def start(self, replica, **fields):
        fields = {"template": {"spec": POD_SPEC}, "workload": self.watched.workload, **fields}
        return await self.platform.carry_out(commands.start(replica, **fields), time.time())

    async def stop(self, replica):
        return await self.platform.carry_out(commands.stop(replica, workload=self.watched.workload), time.time())

    async def states(self, later_s=0):
        seen = await self.platform.observe(self.watched, time.time() + later_s)
        return {report.replica: report.status for report in seen.reports}


async def count(platform, workload):
    [report] = (await platform.observe(WatchedDeployment("chat", "llm", workload), 0)).reports
    return report.replicas, report.ready


async def instances(platform, now=0):
    seen = await platform.observe(WatchedPool("gpu"), now)
    return {each.cloud_id: (each.status, each.busy) for each in seen.reports}


def changed_cluster(kubernetes, folder, user=None, **cluster):
    config = json.loads(kubernetes.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster
    config["users"][0]["user"] = user or config["users"][0]["user"]
    (folder / "config").write_text(json.dumps(config))
    return open_cluster(folder / "config")


def plugin(script, command=sys.executable):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command, "args": ["-Sc", script]}}


@asynccontextmanager
async def running(job):
    task = asyncio.create_task(job)
    try:
        async with asyncio.timeout(90):
            yield
    finally:
        task.cancel()
        await asyncio.wait([task])


def custom_kind(kube, scale):
    group = f"{kube.namespace}.example.com"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"scale": scale}}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": "Goose", "plural": "geese"}, "versions": [version]}
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    kube.create(definitions, {"metadata": {"name": f"geese.{group}"}, "spec": spec})
    path = f"/apis/{group}/v1/namespaces/{kube.namespace}/geese"
    wait_until(lambda: all(kube.http.get(each).is_success for each in (path, f"/apis/{group}/v1")), "the new kind")
    return path, {"apiVersion": f"{group}/v1", "kind": "Goose"}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet"])
async def test_it_scales_up_and_down_to_zero(kube, platform, kind):
    workload = kube.workload("vllm", 1, kind)
    for replicas in (3, 3, 0):
        await platform.carry_out(commands.scale(replicas, workload=workload), 0)
        assert kube.replicas("vllm", kind) == replicas
        assert await count(platform, workload) == (replicas, 0)


async def test_a_scale_down_takes_the_least_loaded_pod_and_keeps_a_cost_set_by_hand(kube, platform):
    cost, workload = "controller.kubernetes.io/pod-deletion-cost", kube.workload("vllm", 4)
    kept, idle, busy, starting = kube.wait_for_pods(4)
    kube.patch(f"{kube.core}/pods/{kept}", {"metadata": {"annotations": {cost: "7"}}})
    for pod in (kept, idle, busy):
        kube.make_ready(pod)
    wait_until(lambda: kube.get(f"{kube.apps}/deployments/vllm")["status"].get("readyReplicas") == 3, "ready Pods")

    await platform.carry_out(commands.scale(3, workload=workload, least_loaded=[busy, idle]), 0)
    assert starting not in kube.wait_for_pods(3)
    await platform.carry_out(commands.scale(2, workload=workload, least_loaded=["gone", kept, idle, busy]), 0)
    costs = {name: pod["metadata"].get("annotations", {}).get(cost) for name, pod in kube.wait_for_pods(2).items()}
    assert costs == {kept: "7", busy: None}


async def test_a_workload_that_will_not_drain_is_warned_of_under_either_control(kube, platform, managed):
    pod_spec = {"containers": [{"name": "llm", "image": "vllm/vllm-openai:v0.11.0"}]}
    await managed.start("r1", template={"spec": pod_spec})
    [name] = kube.pods()
    for watched in (WatchedDeployment("chat", "llm", kube.workload("vllm", 0, pod_spec=pod_spec)), managed.watched):
        seen = await platform.observe(watched, 0)
        assert "container llm has no --shutdown-timeout" in seen.drain_warning
    assert [(each.replica, each.platform_name) for each in seen.reports] == [("r1", name)]


async def test_a_pools_capacity_is_that_of_its_nodes_less_other_peoples_pods(kube, platform, managed):
    def container(name="c", **limits):
        return {"name": name, "image": "x", "resources": {"limits": limits}}

    async def capacity(*deployments):
        [report] = (await platform.observe(WatchedNodes("h100", f"fleet={kube.namespace}", deployments), 0)).reports
        return report.capacity

    with pytest.raises(Refused, match="no Node matches fleet="):
        await capacity()
    node = gpu_node(kube, "a", gpus=8, cpu="7500m", memory="64Gi")
    gpu_node(kube, "down", gpus=8, conditions=[])
    on_gpu = {"nodeName": f"{kube.namespace}-a", "containers": [container(**{"nvidia.com/gpu": 1})]}
    sidecar, loader = container("s", cpu="500m") | {"restartPolicy": "Always"}, container("i", cpu=2, memory="512Mi")
    kube.create(f"{kube.core}/pods", {"metadata": {"name": "done"}, "spec": on_gpu})
    kube.set_status("done", phase="Succeeded")
    kube.create(
        f"{kube.core}/pods", {"metadata": {"name": "x"}, "spec": on_gpu | {"initContainers": [sidecar, loader]}}
    )
    counted = WatchedDeployment("chat", "big", kube.workload("vllm", 2, pod_spec=on_gpu))
    await managed.start("r1", template={"spec": on_gpu})
    kube.wait_for_pods(5)

    assert await capacity() == {"gpu": 4, "cpu": 5, "memory": 63.5}
    assert (await capacity(counted, managed.watched, WatchedDeployment("a", "b", {"nmae": "x"})))["gpu"] == 7
    kube.patch(node, {"spec": {"unschedulable": True}})
    assert (await capacity(counted))["gpu"] == 2


async def test_a_node_whose_taint_bars_the_pools_pods_counts_only_for_what_they_hold(kube, platform):
    async def gpus(*deployments):
        [report] = (await platform.observe(WatchedNodes("h100", f"fleet={kube.namespace}", deployments), 0)).reports
        return report.capacity["gpu"]

    def taint(*taints):
        kube.patch(
            node, {"spec": {"taints": [dict(zip(("key", "value", "effect"), it, strict=True)) for it in taints]}}
        )

    node = gpu_node(kube, "a", gpus=8)
    container = {"name": "c", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    tolerations = [{"key": "nvidia.com/gpu", "operator": "Exists"}, {"key": "team", "value": "ml"}]
    pod_spec = {"nodeName": f"{kube.namespace}-a", "containers": [container], "tolerations": tolerations}
    member = WatchedDeployment("chat", "llm", kube.workload("vllm", 2, pod_spec=pod_spec))
    kube.wait_for_pods(2)

    taint(("nvidia.com/gpu", "present", "NoSchedule"), ("team", "ml", "NoSchedule"), ("old", "", "PreferNoSchedule"))
    assert await gpus(member) == 8
    assert await gpus() == 6, "a pool with no Pod yet must be able to start one"
    for barring in ("team", "web", "NoSchedule"), ("repair", "", "NoSchedule"):
        taint(barring)
        assert await gpus(member) == 2
    taint()
    kube.patch(f"{node}/status", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})
    assert await gpus(member) == 2, "with no Node ready, what runs is kept"


async def test_a_watch_tells_of_a_pod_that_became_ready(kube, platform):
    workload, news = kube.workload("vllm", 2), asyncio.Event()
    async with running(platform.watch(WatchedDeployment("chat", "llm", workload), news.set)):
        await news.wait()
        kube.make_ready(next(iter(kube.wait_for_pods(2))))
        while await count(platform, workload) != (2, 1):
            await news.wait()
            news.clear()


async def test_a_watch_outlives_its_expiry(kube, cluster):
    kube.create(f"{kube.core}/configmaps", {"metadata": {"name": "old", "annotations": {"note": "a\u2028b\x85c"}}})
    heard = asyncio.Queue()
    async with running(Watches(cluster, renew_after_s=1).listen(f"{kube.core}/configmaps", heard.put_nowait)):
        assert [(await heard.get()).name for _ in range(2)] == ["old", "old"]
        kube.create(f"{kube.core}/configmaps", {"metadata": {"name": "new"}})
        while (await heard.get()).name != "new":
            pass


async def test_a_custom_kind_is_discovered_and_its_ready_pods_are_counted(kube, platform):
    paths = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    path, kind = custom_kind(kube, paths | {"labelSelectorPath": ".status.pods"})
    kube.create(path, kind | {"metadata": {"name": "g"}, "spec": {"size": 1}, "status": {"size": 2, "pods": "of=g"}})
    for name in ("a", "b"):
        kube.create(f"{kube.core}/pods", {"metadata": {"name": name, "labels": {"of": "g"}}, "spec": POD_SPEC})
    kube.make_ready("a")
    workload = kind | {"namespace": kube.namespace, "name": "g"}
    await platform.carry_out(commands.scale(4, workload=workload), 0)
    assert kube.get(f"{path}/g")["spec"] == {"size": 4}
    assert await count(platform, workload) == (4, 1)


async def test_a_workload_that_an_hpa_owns_is_watched_but_not_scaled(kube, platform):
    workload, other = kube.workload("vllm", 2), kube.workload("other", 0)
    autoscaler = kube.autoscaler("vllm")
    with pytest.raises(Refused, match="scaled by the HPA vllm-hpa"):
        await platform.carry_out(commands.scale(5, workload=workload), 0)
    await platform.carry_out(commands.scale(1, workload=other), 0)
    assert (await count(platform, workload), kube.replicas("other")) == ((2, 0), 1)
    kube.delete(autoscaler)
    await platform.carry_out(commands.scale(5, workload=workload), 0)
    assert kube.replicas("vllm") == 5


async def test_a_paused_workload_is_left_alone(kube, platform):
    workload = kube.workload("vllm", 0)
    kube.patch(f"{kube.apps}/deployments/vllm", PAUSE)
    for command in (commands.scale(5, workload=workload), commands.update({"minReadySeconds": 5}, workload=workload)):
        with pytest.raises(Refused, match="remove its setpoint/paused annotation"):
            await platform.carry_out(command, 0)
    kube.patch(f"{kube.apps}/deployments/vllm", {"metadata": {"annotations": {"setpoint/paused": "False"}}})
    await platform.carry_out(commands.scale(1, workload=workload), 0)
    assert kube.replicas("vllm") == 1


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"name": "absent"}, "there is no Deployment default/absent"),
        ({"kind": "Deployment"}, "workload.name: this field is required"),
        ({"name": "../../secrets/x"}, "not a valid Kubernetes name"),
        ({"name": "x", "namespace": "a/b"}, "not a valid Kubernetes namespace"),
        ({"name": "x", "namspace": "prod"}, "workload: unknown field .namspace.; did you mean namespace"),
        ({"name": ["x"]}, "not a valid Kubernetes name"),
        ({"name": "x", "kind": "Deploymnet"}, "did you mean Deployment"),
        ({"name": "x", "kind": "Statefulsets", "apiVersion": "apps/v1"}, "did you mean StatefulSet"),
        ({"name": "x", "kind": "Rollout", "apiVersion": "argoproj.io/v1alpha1"}, "does not serve argoproj.io"),
    ],
)
async def test_a_wrong_workload_is_refused_with_the_cause(platform, workload, message):
    with pytest.raises(Refused, match=message):
        await platform.carry_out(commands.scale(1, workload=workload), 0)


async def test_it_serves_only_its_namespaces_and_platform(cluster):
    platform = Kubernetes(cluster, "setpoint", namespaces=["prod"])
    workloads = [{"namespace": "prod"}, {"namespace": "dev"}, {"name": "x"}, {"namespace": "prod", "platform": "vm"}]
    served = [platform.serves(WatchedDeployment("chat", "llm", each)) for each in workloads]
    assert served == [True, False, False, False]
    assert not platform.serves(WatchedPool("gpu"))


async def test_a_workload_has_one_name_however_it_is_written(platform):
    short = WatchedDeployment("chat", "llm", {"name": "vllm"})
    long = replace(short, workload={"namespace": "default", "kind": "deployment", "name": "vllm"})
    assert platform.scales(short) == platform.scales(long) == "Deployment default/vllm"
    for idle in ({"shadow": True}, {"control": "replicas"}, {"workload": {"name": "?"}}):
        assert platform.scales(replace(short, **idle)) is None


async def test_a_server_that_is_away_is_worth_another_try(kubernetes, tmp_path):
    async with changed_cluster(kubernetes, tmp_path, server=f"https://127.0.0.1:{free_port()}") as cluster:
        with pytest.raises(Unavailable, match=r"cannot reach https://127\.0\.0\.1"):
            await count(Kubernetes(cluster, "setpoint"), {"name": "vllm"})


async def test_a_server_of_another_kind_is_named(kubernetes, tmp_path):
    with Site(lambda _: b"<html>Sign in") as site:
        async with changed_cluster(kubernetes, tmp_path, server=site.url) as cluster:
            with pytest.raises(Unavailable, match="does not answer as an API server does"):
                await count(Kubernetes(cluster, "setpoint"), {"name": "vllm"})


async def test_a_credential_plugin_of_todays_version_is_run(kubernetes, kube, tmp_path):
    user = plugin(f"print({json.dumps({'status': {'token': kubernetes.token}})!r})")
    async with changed_cluster(kubernetes, tmp_path, user) as cluster:
        assert await count(Kubernetes(cluster, "setpoint"), kube.workload("vllm", 0)) == (0, 0)


@pytest.mark.parametrize(
    "user", [plugin("raise SystemExit('expired')"), plugin("print('?')"), plugin("print({})"), plugin("", "/absent")]
)
async def test_a_credential_plugin_that_fails_is_worth_another_try(kubernetes, tmp_path, user):
    async with changed_cluster(kubernetes, tmp_path, user) as cluster:
        with pytest.raises(Unavailable, match="cannot get credentials"):
            await count(Kubernetes(cluster, "setpoint"), {"name": "vllm"})


async def test_a_mistyped_context_is_refused(kubernetes):
    with pytest.raises(Refused, match="no context tests; did you mean test"):
        await open_cluster(kubernetes.kubeconfig, "tests").__aenter__()


async def test_certificates_are_verified_as_kubectl_does_and_no_more_strictly(kubernetes, monkeypatch, tmp_path):
    made, default_context = [], ssl.create_default_context

    def as_python_3_13(**options):
        made.append(default_context(**options))
        made[-1].verify_flags |= ssl.VERIFY_X509_STRICT
        return made[-1]

    monkeypatch.setattr(ssl, "create_default_context", as_python_3_13)
    another = {"certificate-authority": str(issue_certificates(tmp_path)[0])}
    async with changed_cluster(kubernetes, tmp_path, **another) as cluster:
        assert not made[0].verify_flags & ssl.VERIFY_X509_STRICT
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await count(Kubernetes(cluster, "setpoint"), {"name": "vllm"})


@pytest.mark.parametrize("text", ["", "{", "- a list", "clusters: []", "users:\n- token: 'hunter2"])
async def test_a_broken_kubeconfig_is_refused_without_quoting_it(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(Refused, match="cannot load the Kubernetes configuration") as refusal:
        await open_cluster(tmp_path / "config").__aenter__()
    assert "hunter2" not in str(refusal.value)


async def test_config_is_a_merge_patch_that_spares_the_rest(kube, platform):
    kube.create(f"{kube.core}/configmaps", {"metadata": {"name": "knobs"}, "data": {"theirs": "1", "old": "1"}})
    workload = kube.workload("vllm", 0) | {"config": {"name": "knobs"}}
    await platform.carry_out(commands.update({r"engine\.yaml": "a: 1"}, unset=["old"], workload=workload), 0)
    _, seen = (await platform.observe(WatchedDeployment("chat", "llm", workload, has_config=True), 0)).reports
    assert (seen.config, seen.busy) == ({"theirs": "1", "engine.yaml": "a: 1"}, False)


async def test_config_that_cannot_be_read_is_named_and_hides_no_replica(kube, platform):
    workload = kube.workload("vllm", 0) | {"config": {"name": "nobs"}}
    seen = await platform.observe(WatchedDeployment("chat", "llm", workload, has_config=True), 0)
    assert [each.type for each in seen.reports] == ["scale.observed"]
    assert seen.error == f"cannot read the config: there is no ConfigMap {kube.namespace}/nobs"


async def test_a_backend_is_busy_until_its_controller_has_seen_the_change(kube, platform):
    path, kind = custom_kind(kube, None)
    kube.create(path, kind | {"metadata": {"name": "g"}, "spec": {"lora": {"rank": 8}}})
    workload = kube.workload("vllm", 0) | {"config": kind | {"name": "g"}}
    await platform.carry_out(commands.update({"lora.names": ["a"]}, workload=workload), 0)
    for generation, busy in ((1, True), (4, False)):  # Without a status subresource, these patches count too.
        kube.patch(f"{path}/g", {"status": {"observedGeneration": generation}})
        _, seen = (await platform.observe(WatchedDeployment("chat", "llm", workload, has_config=True), 0)).reports
        assert (seen.config, seen.busy) == ({"lora": {"rank": 8, "names": ["a"]}}, busy)


@pytest.mark.parametrize(
    ("values", "holder", "message"),
    [
        ({"replicas": 900}, None, "may not change the replicas"),
        ({"minReadySecs": 1}, None, 'unknown field "spec.minReadySecs"'),
        ({"key": "x"}, {"apiVersion": "v1", "kind": "Secret", "name": "s"}, "cannot be kept in a Secret"),
        ({"key": "x"}, {"name": "knobs", "namespace": "other"}, "workload.config: unknown field .namespace"),
    ],
)
async def test_config_that_must_not_apply_is_refused(kube, platform, values, holder, message):
    with pytest.raises(Refused, match=message):
        await platform.carry_out(commands.update(values, workload=kube.workload("vllm", 0) | {"config": holder}), 0)


async def test_a_replica_from_start_to_stop(kube, managed):
    template = {"metadata": {"labels": {"app": "llm", "setpoint/app": "forged"}}, "spec": POD_SPEC}
    for _ in range(2):
        await managed.start("r1", ordinal=3, template=template)
    [(name, pod)] = kube.pods().items()
    assert pod["metadata"]["labels"].items() >= {"app": "llm", "setpoint/app": "chat", "setpoint/ordinal": "3"}.items()
    assert await managed.states() == {"r1": "starting"}

    kube.bind(name, "somewhere")
    kube.make_ready(name)
    cost = {"controller.kubernetes.io/pod-deletion-cost": "-7"}
    kube.patch(f"{kube.core}/pods/{name}", {"metadata": {"annotations": cost}})
    seen = await managed.platform.observe(managed.watched, time.time())
    assert [(each.status, each.version, each.ordinal, each.deletion_cost) for each in seen.reports] == [
        ("ready", "v1", 3, -7)
    ]
    assert seen.inventory == ["r1"]
    kube.set_status(name, conditions=[])
    assert await managed.states() == {"r1": "unready"}

    assert await managed.stop("r1") == []
    kube.set_status(name, phase="Failed")  # As the kubelet marks a Pod that it has killed.
    assert await managed.states() == {"r1": "unready"}
    kube.delete(f"{kube.core}/pods/{name}")
    assert await managed.states() == await managed.states(later_s=30) == {"r1": "stopped"}
    assert [report.status for report in await managed.stop("r1")] == ["stopped"]


@pytest.mark.parametrize(
    ("reason", "restarts", "later_s", "state"),
    [
        ("CrashLoopBackOff", 2, 0, "starting"),
        ("CrashLoopBackOff", 3, 0, "failed"),
        ("InvalidImageName", 0, 0, "failed"),
        ("ImagePullBackOff", 0, 0, "starting"),
        ("ImagePullBackOff", 0, 400, "failed"),
        ("ContainerCreating", 0, 400, "starting"),
    ],
)
async def test_a_container_that_will_not_run_fails_its_replica(kube, managed, reason, restarts, later_s, state):
    await managed.start("r1", template=POD_SPEC)
    container = {"name": "server", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}
    kube.set_status(*kube.pods(), containerStatuses=[container])
    assert await managed.states(later_s) == {"r1": state}


async def test_the_log_keeps_the_cause_of_a_failure(kube, managed):
    await managed.start("r1")
    [pod] = kube.pods()
    crashing = {"name": "server", "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    crashing["lastState"] = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    kube.set_status(pod, phase="Running", containerStatuses=[crashing])
    with capture_logs() as logged:
        await managed.states()
    assert logged[0]["cause"] == f"Pod {pod} is Running; server: CrashLoopBackOff after OOMKilled with exit code 137"


async def test_a_group_is_placed_and_lives_and_fails_as_one(kube, managed, cluster, prefix):
    kube.node(f"{prefix}-a", f"i-{prefix}")
    members = [("decode", 0), ("prefill", 0), ("prefill", 1)]
    placement = [Place(role=role, index=index, cloud_id=f"i-{prefix}") for role, index in members]
    await managed.start("r1", roles=GROUP, placement=placement)
    decode, *prefill = pods = kube.pods()
    assert pods[decode]["spec"]["hostname"] == decode
    for pod in pods.values():
        [term] = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"].values()
        assert term == [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [f"{prefix}-a"]}]}]
    assert (await managed.platform.observe(managed.watched, 0)).reports[0].placement == placement

    for name in prefill:
        kube.make_ready(name)
    assert await managed.states() == {"r1": "starting"}
    kube.make_ready(decode)
    assert await managed.states() == {"r1": "ready"}
    [leader] = await find_pods(cluster, managed.watched, "setpoint")
    assert (leader.source, leader.name, leader.ports) == ("r1", prefill[0], {"http": 8000})

    kube.delete(f"{kube.core}/pods/{decode}")
    assert await managed.states() == {"r1": "failed"}
    await managed.stop("r1")
    assert kube.pods() == {}


async def test_a_start_that_was_cut_short_is_completed(kube, managed):
    await managed.start("r1", roles=GROUP)
    first, *_ = names = list(kube.pods())
    kube.delete(f"{kube.core}/pods/{first}")
    assert await managed.states() == {"r1": "starting"}
    await managed.start("r1", roles=GROUP)
    assert list(kube.pods()) == names


async def test_a_repeated_start_spares_a_replica_that_would_not_be_admitted_now(kube, managed):
    await managed.start("r1")
    kube.patch(kube.core, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}})
    trial = {"metadata": {"name": "trial"}, "spec": POD_SPEC}
    wait_until(lambda: kube.http.post(f"{kube.core}/pods?dryRun=All", json=trial).status_code == 403, "the new rule")
    await managed.start("r1")
    assert await managed.states() == {"r1": "starting"}


async def test_a_pod_that_never_finishes_terminating_gives_up_its_place(kube, managed):
    await managed.start("r1")
    kube.bind(*kube.pods(), "dead")
    await managed.stop("r1")
    assert await managed.states(later_s=60) == {"r1": "unready"}
    assert await managed.states(later_s=400) == {"r1": "stopped"}


async def test_a_start_waits_for_its_node(kube, managed):
    with pytest.raises(Unavailable, match="no Node has joined the cluster from i-late"):
        await managed.start("r1", placement=[Place(role=None, index=0, cloud_id="i-late")])
    assert kube.pods() == {}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ({"image": "vllm"}, r"roles\.b\.template is not a Pod template: spec"),
        ({"spec": POD_SPEC | {"nodeSelectr": {}}}, 'unknown field "spec.nodeSelectr"'),
        ({"spec": {"containers": []}}, "spec.containers: Required value"),
    ],
)
async def test_a_bad_template_is_refused_and_leaves_no_pod(kube, managed, template, message):
    with pytest.raises(Refused, match=message):
        await managed.start("r1", roles={"a": Role(), "b": Role(template=template)})
    assert kube.pods() == {}


async def test_any_valid_name_makes_valid_pods(kube, platform):
    names = {"app": "_" + "A." * 31, "deployment": "-", "workload": {"namespace": kube.namespace}}
    replica, roles = "é, /" * 60, {"_": Role(), ".": Role(), "A" * 63: Role()}
    template = POD_SPEC | {"subdomain": "llm"}
    await platform.carry_out(commands.start(replica, ordinal=999_999, roles=roles, template=template, **names), 0)
    [report] = (await platform.observe(WatchedDeployment(**names, control="replicas"), 0)).reports
    assert (len(kube.pods()), decode_event(encode(report)).replica) == (3, replica)


async def test_it_touches_no_pod_but_its_own(kube, managed, cluster):
    theirs = Managed(kube, Kubernetes(cluster, "staging"))
    await theirs.start("r1")
    await managed.start("r1", deployment="other")
    await managed.start("held")
    held = next(name for name, pod in kube.pods().items() if pod["metadata"]["labels"]["setpoint/replica"] == "held")
    kube.patch(f"{kube.core}/pods/{held}", PAUSE)
    await managed.stop("r1")
    with pytest.raises(Refused, match="is paused"):
        await managed.stop("held")
    assert (len(kube.pods()), await managed.states()) == (3, {"held": "starting"})


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
async def test_the_scraper_finds_a_workloads_running_pods_and_not_its_canarys(kube, cluster, kind):
    workload = kube.workload("vllm", 1, kind)
    [serving] = kube.wait_for_pods(1)
    kube.workload("vllm-canary", 1, labels={"app": "vllm", "track": "canary"})
    assert await find_pods(cluster, WatchedDeployment("chat", "llm", workload), "setpoint") == []
    for name in kube.wait_for_pods(2):
        kube.make_ready(name, ip="127.0.0.2")
    found = await find_pods(cluster, WatchedDeployment("chat", "llm", workload), "setpoint")
    assert [(pod.source, pod.ip, pod.ready) for pod in found] == [(serving, "127.0.0.2", True)]


async def test_an_instance_runs_once_its_node_is_ready(kube, platform, cloud, prefix):
    cloud.instances = {prefix: "running"}
    assert [each.status for each in await platform.carry_out(commands.launch({"a10": 1}), 0)] == ["pending"]
    assert await instances(platform) == {prefix: ("pending", None)}
    kube.node(f"{prefix}-a", prefix, ready=False)
    assert await instances(platform) == {prefix: ("pending", False)}
    kube.patch(f"/api/v1/nodes/{prefix}-a/status", {"status": {"conditions": [READY]}})
    assert await instances(platform) == {prefix: ("running", False)}
    cloud.instances[prefix] = "interrupted"
    assert await instances(platform) == {prefix: ("interrupted", None)}


async def test_a_node_that_someone_cordoned_is_busy(kube, platform, cloud, prefix):
    cloud.instances = {prefix: "running"}
    kube.node(f"{prefix}-a", prefix)
    kube.patch(f"/api/v1/nodes/{prefix}-a", {"spec": {"unschedulable": True}})
    assert await instances(platform) == {prefix: ("running", True)}


async def test_a_node_that_stays_unreachable_is_replaced_unless_paused(kube, platform, cloud, prefix):
    cloud.instances, path = {prefix: "running"}, f"/api/v1/nodes/{prefix}-a"
    kube.node(f"{prefix}-a", prefix, ready=False)
    added = datetime.fromtimestamp(1000, UTC).isoformat()
    for effect, now, status in (
        ("NoSchedule", 9000, "pending"),
        ("NoExecute", 1500, "pending"),
        ("NoExecute", 1700, "interrupted"),
    ):
        taint = {"key": "node.kubernetes.io/unreachable", "effect": effect, "timeAdded": added}
        kube.patch(path, {"spec": {"taints": [taint]}})
        assert (await instances(platform, now))[prefix][0] == status
    kube.patch(path, PAUSE)
    assert await instances(platform, 9000) == {prefix: ("pending", True)}


async def test_only_a_pools_own_nodes_call_for_a_look(kube, platform, cloud, prefix):
    cloud.instances, news = {prefix: "running"}, asyncio.Queue()
    kube.node(f"{prefix}-a", f"not-{prefix}")
    kube.node(f"{prefix}-b", prefix)
    await instances(platform)
    async with running(platform.watch(WatchedPool("gpu"), lambda: news.put_nowait(None))):
        await news.get()  # A watch begins with every Node, by name.
        await instances(platform)
    assert news.empty()


async def test_other_peoples_pods_make_a_node_busy_until_it_is_drained(kube, platform, managed, cloud, prefix):
    node, cloud.instances = f"{prefix}-a", {prefix: "running"}
    kube.node(node, prefix)
    await managed.start("r1", placement=[Place(role=None, index=0, cloud_id=prefix)])
    [own] = kube.pods()
    kube.bind(own, node)
    selector = {"app": "agent"}
    daemons = {"selector": {"matchLabels": selector}, "template": {"metadata": {"labels": selector}, "spec": POD_SPEC}}
    uid = kube.create(f"{kube.apps}/daemonsets", {"metadata": {"name": "agent"}, "spec": daemons})["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": uid}
    bound = POD_SPEC | {"nodeName": node}
    kube.create(f"{kube.core}/pods", {"metadata": {"name": "agent", "ownerReferences": [owner]}, "spec": bound})
    assert await instances(platform) == {prefix: ("running", False)}

    kube.create(f"{kube.core}/pods", {"metadata": {"name": "batch", "labels": {"app": "batch"}}, "spec": bound})
    kube.make_ready("batch")
    assert await instances(platform) == {prefix: ("running", True)}

    budgets = f"/apis/policy/v1/namespaces/{kube.namespace}/poddisruptionbudgets"
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "batch"}}}
    kube.create(budgets, {"metadata": {"name": "batch"}, "spec": budget})
    with pytest.raises(Unavailable, match="disruption budget"):
        await platform.carry_out(commands.drain(prefix), 0)
    assert kube.get(f"/api/v1/nodes/{node}")["spec"]["unschedulable"]
    assert [name for name, pod in kube.pods().items() if "deletionTimestamp" in pod["metadata"]] == [own]

    kube.delete(f"{budgets}/batch")
    await platform.carry_out(commands.drain(prefix), 0)
    assert await instances(platform) == {prefix: ("running", True)}
    for name, pod in kube.pods().items():
        if "deletionTimestamp" in pod["metadata"]:
            kube.delete(f"{kube.core}/pods/{name}")
    assert await instances(platform) == {prefix: ("drained", False)}
    assert (list(kube.pods()), cloud.asked) == (["agent"], [])


async def test_a_node_outside_the_pool_is_not_drained(kube, platform, cloud, prefix):
    kube.node(f"{prefix}-a", prefix)
    await platform.carry_out(command := commands.drain(prefix), 0)
    assert "unschedulable" not in kube.get(f"/api/v1/nodes/{prefix}-a")["spec"]
    assert cloud.asked == [command]


async def test_a_paused_node_is_neither_drained_nor_terminated(kube, platform, cloud, prefix):
    cloud.instances = {prefix: "running"}
    kube.node(f"{prefix}-a", prefix)
    kube.patch(f"/api/v1/nodes/{prefix}-a", PAUSE)
    for command in (commands.drain(prefix), commands.terminate(prefix)):
        with pytest.raises(Refused, match="is paused"):
            await platform.carry_out(command, 0)
    assert cloud.asked == []
