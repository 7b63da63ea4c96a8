"""Custom resources on a real API server, and `setpoint run` with them. They are in one file so that they share one."""

import asyncio
import json
import re
import time
from functools import partial
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from setpoint.custom_resources import reconciler
from setpoint_adapters.kubernetes import open_cluster
from setpoint_schemas.events import Apply, Delete, Pin
from setpoint_schemas.kinds import APP, POOL
from support import definitions
from support import rig as rigs
from support.fleet import Fleet
from support.installation import Installation, fetch
from support.kube import Kube, kubectl
from support.servers import Prometheus

ROOT = Path(__file__).parents[2]
FIXED = {"min_replicas": 2, "max_replicas": 2, "initial_replicas": 2, "workload": {"name": "vllm"}}


@pytest.fixture(scope="module")
def defined(kubernetes):
    kubectl(kubernetes, "apply", "--server-side", "--force-conflicts", "-f", definitions.FILE)
    kubectl(kubernetes, "wait", "--for=condition=Established", "--timeout=120s", "-f", definitions.FILE)


@pytest.fixture
def kube(kubernetes, defined, prefix):
    with Kube(kubernetes, prefix) as kube:
        yield kube


@pytest.fixture
def other(kubernetes, defined, prefix):
    with Kube(kubernetes, f"{prefix}-other") as kube:
        yield kube


@pytest.fixture
async def setpoint(kubernetes, kube, other):
    async with rigs.Rig.open() as rig, open_cluster(kubernetes.kubeconfig) as cluster:
        yield Reconciled(rig, cluster, [kube.namespace, other.namespace], await rig.serve())


class Reconciled:
    """A worker in memory, and a reconciler that is new for each wait, as if it had been killed since the last."""

    def __init__(self, rig, cluster, namespaces, worker):
        self.rig, self.cluster, self.namespaces, self.worker = rig, cluster, namespaces, worker

    async def until(self, condition):
        running = reconciler.Reconciler(self.rig.bus, self.rig.store, self.cluster, self.namespaces, lambda _: True)
        async with asyncio.timeout(120):
            await running.reconcile()
            while not condition():
                await asyncio.sleep(0.1)
                await running.reconcile()

    async def spec(self, name="chat"):
        return (await self.rig.bus.specs())[name]


def manifest(spec, name="chat", kind=APP):
    return {"apiVersion": "setpoint.dev/v1alpha1", "kind": kind.name, "metadata": {"name": name}, "spec": spec}


def create(kube, name="chat", **deployment):
    kube.create(APP.path(kube.namespace), manifest({"deployments": {"llm": FIXED | deployment}}, name))
    return f"{APP.path(kube.namespace)}/{name}"


def condition(kube, path, type_="Accepted"):
    found = kube.get(path).get("status", {}).get("conditions", [])
    return next((f"{each['status']} {each['message']}" for each in found if each["type"] == type_), "")


def events(kube):
    return sorted(f"{each['reason']}: {each['message']}" for each in kube.get(f"{kube.core}/events")["items"])


def is_gone(kube, path):
    return kube.http.get(path).status_code == 404


def test_the_api_server_keeps_every_spec_in_the_manual_as_it_is_written(kube):
    pages = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    blocks = re.findall(r"```yaml\n((?:app|pool): .*?)```", pages, re.DOTALL)
    specs = [spec for block in blocks for spec in YAML(typ="safe").load_all(block)]
    specs.append({"app": "x", "deployments": {"d": FIXED | {"stale_after": 2.5, "rollout": {"rollback_after": None}}}})
    assert len(specs) > 5
    for spec in specs:
        kind = APP if "app" in spec else POOL
        del spec[kind.field]
        kept = kube.create(kind.path(kube.namespace), manifest(spec, kind=kind), dryRun="All")
        assert kept["spec"] == spec


async def test_a_refused_edit_shows_on_the_object_and_the_earlier_spec_stays(kube, setpoint):
    path = create(kube)
    await setpoint.until(lambda: kube.get(path).get("status", {}).get("target") == 2)
    assert condition(kube, path, "Ready").startswith("True")

    kube.patch(path, {"spec": {"deployments": {"llm": {"mdoe": "shadow"}}}})
    await setpoint.until(lambda: kube.get(path)["status"]["observedGeneration"] == 2)
    cause = "deployments.llm.mdoe: unknown field; did you mean mode?"
    assert (condition(kube, path), condition(kube, path, "Ready")) == (f"False {cause}", f"False {cause}")
    assert (kube.get(path)["status"]["target"], kube.get(path)["status"]["attention"]) == (2, "Refused")
    assert (await setpoint.spec()).app.deployments["llm"].workload == {"name": "vllm", "namespace": kube.namespace}
    assert [each.partition(":")[0] for each in events(kube)] == ["Accepted", "Refused", "Scaled"]


async def test_a_workers_refusal_shows_too_and_holds_up_no_other_object(kube, setpoint):
    await setpoint.rig.submit(Apply, spec=rigs.POOL)
    clashing, sound = create(kube, "gpu"), create(kube)
    await setpoint.until(lambda: condition(kube, clashing) and condition(kube, sound))
    assert condition(kube, clashing) == "False app: gpu is already the name of a pool"
    assert condition(kube, sound).startswith("True")


async def test_an_object_takes_its_spec_over_from_the_command_line_and_leaves_it_pins(kube, setpoint):
    rig, by_hand = setpoint.rig, rigs.app(workload={"namespace": kube.namespace, "name": "vllm"})
    await rig.submit(Apply, spec=by_hand)
    path = create(kube)
    await setpoint.until(lambda: condition(kube, path).startswith("True"))
    for refusal in (await rig.submit(Apply, spec=by_hand), await rig.submit(Delete, app="chat")):
        assert refusal.error.startswith(f"chat belongs to the ScaledApp {kube.namespace}/chat;")

    await rig.submit(Pin, app="chat", deployment="llm", replicas=5)
    await setpoint.until(lambda: condition(kube, path, "Pinned"))
    assert condition(kube, path, "Ready").startswith("True")
    await rig.submit(Pin, app="chat", deployment="llm", replicas=None)
    await setpoint.until(lambda: not condition(kube, path, "Pinned"))
    assert [each for each in events(kube) if "Pinned" in each] == [
        "Pinned: llm: The target is held at 5 until it is unpinned.",
        "Resolved: Pinned no longer holds.",
    ]
    assert sum(each.startswith("Scaled") for each in events(kube)) == 3
    assert (await rig.submit(Apply, spec=by_hand, force=True)).managed_by is None


async def test_an_object_reaches_nothing_outside_its_namespace(kube, other, setpoint):
    await setpoint.rig.submit(Apply, spec=rigs.app("search", workload={"namespace": kube.namespace, "name": "x"}))
    first = create(kube)
    await setpoint.until(lambda: condition(kube, first))
    causes = {
        create(other): f"the name chat is taken by the ScaledApp {kube.namespace}/chat",
        create(other, "search"): f"is taken by an app with a workload in the namespace {kube.namespace}",
        create(other, "reach", workload={"namespace": kube.namespace, "name": "x"}): "not the namespace of this object",
    }
    await setpoint.until(lambda: all(cause in condition(other, path) for path, cause in causes.items()))
    for path in causes:
        other.delete(path)
    await setpoint.until(lambda: all(is_gone(other, path) for path in causes))
    assert [name for name, each in (await setpoint.rig.bus.specs()).items() if not each.app or each.deleting] == []


async def test_a_deleted_object_stays_until_its_replicas_have_stopped(kube, setpoint):
    rig, path = setpoint.rig, create(kube, control="replicas", workload={})
    await setpoint.until(lambda: kube.get(path).get("status", {}).get("target") == 2)
    kube.patch(path, {"metadata": {"finalizers": None}})  # As `kubectl replace` does.
    await setpoint.until(lambda: kube.get(path)["metadata"].get("finalizers"))
    kube.delete(path)
    await setpoint.until(lambda: "is being stopped" in condition(kube, path))
    await rig.actuate()
    await setpoint.until(lambda: is_gone(kube, path))
    assert (await setpoint.spec()).spec is None


async def test_a_pool_is_applied_and_deleted(kube, setpoint):
    spec = {field: value for field, value in rigs.POOL.items() if field != "pool"}
    kube.create(POOL.path(kube.namespace), manifest(spec, "gpu", POOL))
    path = f"{POOL.path(kube.namespace)}/gpu"
    await setpoint.until(lambda: condition(kube, path, "Ready").startswith("True"))
    assert (await setpoint.spec("gpu")).pool.max_instances == 9
    kube.delete(path)
    await setpoint.until(lambda: is_gone(kube, path))


async def test_with_no_worker_the_object_says_so(kube, setpoint, monkeypatch):
    monkeypatch.setattr(reconciler, "_ANSWER_TIMEOUT_S", 0.1)
    await setpoint.worker.stop()
    path = create(kube)
    await setpoint.until(lambda: condition(kube, path).startswith("Unknown No worker has answered"))


@pytest.fixture
def fleet(kubernetes, kube, tmp_path):
    with Fleet(kubernetes, kube, tmp_path) as fleet:
        yield fleet


@pytest.fixture
def start(kubernetes, kube, tmp_path):
    where = "--kubeconfig", kubernetes.kubeconfig, "--namespace", kube.namespace, "--http", "127.0.0.1:0"
    with Installation(tmp_path) as installation:
        yield partial(installation.start, "run", "--platform", "kubernetes", "--custom-resources", *where)


@pytest.fixture
def ctl(kubernetes, kube):
    return partial(kubectl, kubernetes, "--namespace", kube.namespace)


def apply(ctl, name, **deployment):
    ctl("apply", "-f", "-", stdin=json.dumps(manifest({"deployments": {"llm": deployment}}, name)))


def llm(process, app="chat"):
    status, text = fetch(process, f"/api/status/{app}")
    return json.loads(text)["deployments"]["llm"] if status == 200 else None


def test_one_object_and_one_process_scale_a_deployment_from_prometheus(kube, fleet, start, ctl, tmp_path):
    fleet.add_node("a", gpus=8)
    kube.workload("vllm", 1, pod_spec=fleet.pod_spec())
    path, loads = f"{APP.path(kube.namespace)}/chat", {}

    def run_until(condition, what):
        def step():
            prometheus.set_targets(
                {at: {"namespace": kube.namespace, "pod": pod} for pod, at in fleet.addresses.items()}
            )
            for pod, server in fleet.servers.items():
                server.running.set(loads.get(pod, 0))
            return condition()

        fleet.run_until(step, what)

    def shows(replicas):
        status = kube.get(path).get("status", {})
        return (status.get("target"), status.get("ready")) == (replicas, replicas)

    with Prometheus() as prometheus:
        settings = {"prometheus": {"url": prometheus.url}, "scrape": {"interval": "1s"}}
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        process = start("--config", "settings.json")
        run_until(lambda: fleet.servers, "the first Pod")
        [first] = fleet.servers
        loads[first] = 30
        policy = rigs.PROMPT | {"target_ongoing_requests": 10}
        apply(ctl, "chat", workload={"name": "vllm"}, max_replicas=3, policy=policy)
        run_until(lambda: len(fleet.servers) == 3, "three Pods")

        decided = llm(process)["decisions"]
        process.kill()
        process = start("--config", "settings.json")
        run_until(lambda: shows(3) and llm(process)["inputs"]["fresh_sources"] == 3, "the metrics of all three")
        assert llm(process)["decisions"] == decided

        # Left to itself, a ReplicaSet would keep the oldest Pod.
        busy = fleet.servers.keys() - {first}
        loads |= dict.fromkeys(busy, 8)
        run_until(lambda: llm(process)["inputs"]["load"] == 46, "the load to spread")
        loads[first] = 0
        run_until(lambda: shows(2) and len(fleet.servers) == 2, "two Pods")

    assert fleet.servers.keys() == busy
    assert [line.split()[:4] for line in ctl("get", "setpoint").splitlines()] == [
        ["NAME", "TARGET", "READY", "ACCEPTED"],
        ["scaledapp.setpoint.dev/chat", "2", "2", "True"],
    ]
    scalings = re.findall(r"Normal +Scaled .* llm from (\d) to (\d) \(load\)", ctl("describe", "scaledapp", "chat"))
    assert scalings == [("1", "3"), ("3", "2")]
    ctl("delete", "scaledapp", "chat", "--timeout=120s")
    assert (llm(process), kube.replicas("vllm"), process.stop()) == (None, 2, 0)


def test_a_rollout_on_a_full_fleet_waits_and_is_not_rolled_back(kube, fleet, start, ctl):
    fleet.add_node("a", gpus=2)
    process, path = start(), f"{APP.path(kube.namespace)}/chat"

    def roll_out(image, start_timeout="10m"):
        rollout = {"start_timeout": start_timeout, "rollback_after": 1, "ordinals": "monotonic"}
        template = {"spec": fleet.pod_spec(image=image)}
        apply(ctl, "chat", control="replicas", min_replicas=2, max_replicas=2, template=template, rollout=rollout)

    def images():
        return sorted(pod["spec"]["containers"][0]["image"] for pod in kube.pods().values())

    roll_out("v1")
    fleet.run_until(lambda: (seen := llm(process)) and seen["fact"]["ready"] == 2, "two replicas")
    roll_out("v2")
    fleet.run_until(lambda: "Insufficient nvidia.com/gpu" in condition(kube, path, "WaitingForCapacity"), "the cause")

    roll_out("v2", start_timeout="250ms")  # The surge Pod is long past this.
    fleet.run_until(lambda: kube.get(path)["status"]["observedGeneration"] == 3, "the shorter time-out")
    assert (images(), llm(process)["fleet"]["failures"]) == (["v1", "v1", "v2"], [])
    assert kube.get(path)["status"]["attention"] == "WaitingForCapacity"

    roll_out("v2")
    fleet.run_until(lambda: kube.get(path)["status"]["observedGeneration"] == 4, "the usual time-out")
    fleet.add_node("b", gpus=1)
    fleet.run_until(lambda: images() == ["v2", "v2"], "the rollout to end")


def test_a_high_priority_deployment_takes_gpus_from_a_low_one_and_gives_them_back(kube, fleet, start, ctl):
    fleet.add_node("a", gpus=4)
    fleet.add_node("b", gpus=4)
    kube.create(f"{kube.core}/pods", {"metadata": {"name": "notebook"}, "spec": fleet.pod_spec(gpus=2)})
    fleet.run_until(lambda: "notebook" in fleet.servers, "someone else's Pod")
    process = start("--no-scrape-pods")
    ctl("apply", "-f", "-", stdin=json.dumps(manifest({"node_selector": fleet.selector}, "gpus", POOL)))
    for name, priority in {"batch": 0, "chat": 10}.items():
        workload = kube.workload(name, 1, pod_spec=fleet.pod_spec())
        share = {"pool": "gpus", "resources": {"gpu": 1}, "priority": priority}
        apply(ctl, name, workload=workload, max_replicas=20, policy=rigs.PROMPT, **share)

    def divide(chat_load, **expected):
        def running():
            for app, load in {"batch": 20, "chat": chat_load}.items():
                fetch(
                    process,
                    "/api/events",
                    json.dumps({"app": app, "deployment": "llm", "source": "edge", "ongoing": load}),
                )
            time.sleep(0.2)
            pods = [name.partition("-")[0] for name in kube.pods() if name in fleet.servers]
            return all(pods.count(app) == kube.replicas(app) == count for app, count in expected.items())

        fleet.run_until(running, str(expected))

    divide(chat_load=1, chat=1, batch=5)
    divide(chat_load=5, chat=5, batch=1)
    divide(chat_load=1, chat=1, batch=5)
    fleet.add_node("c", gpus=2)
    divide(chat_load=1, chat=1, batch=7)
    fleet.run_until(lambda: kube.get(f"{POOL.path(kube.namespace)}/gpus")["status"]["capacity"]["gpu"] == 8, "8 GPUs")
    assert "(budget)" in ctl("describe", "scaledapp", "batch")
