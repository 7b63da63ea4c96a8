"""Custom resources on a real API server. These are in one file so that they share one."""

import asyncio
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from setpoint.custom_resources import reconciler
from setpoint_adapters.kubernetes import open_cluster
from setpoint_adapters.kubernetes.custom_resources import APP, POOL
from setpoint_schemas.events import Apply, Delete, Pin
from support import definitions
from support import rig as rigs
from support.kube import Kube, kubectl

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


def test_the_charts_definitions_are_those_of_the_structs():
    assert definitions.FILE.read_text() == definitions.drawn(), "run `make docs`"


def test_the_api_server_keeps_every_spec_in_the_manual_as_it_is_written(kube):
    pages = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))
    blocks = re.findall(r"```yaml\n((?:app|pool): .*?)```", pages, re.DOTALL)
    specs = [spec for block in blocks for spec in YAML(typ="safe").load_all(block)]
    specs.append({"app": "x", "deployments": {"d": FIXED | {"stale_after": 2.5, "rollout": {"rollback_after": None}}}})
    assert len(specs) > 10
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
