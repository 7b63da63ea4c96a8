"""The Helm chart, installed on a real API server. Its processes run with their own settings, secrets and accounts."""

import json
from importlib.metadata import version

import pytest
from ruamel.yaml import YAML

from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas.kinds import APP
from support.ec2 import IMAGE
from support.installation import Installation, fetch
from support.kube import POD_SPEC, Kube
from support.metric_formats import Site, Vllm
from support.pages import document
from support.release import CHART, Release, helm
from support.releases import RELEASES, unpack
from support.servers import wait_until

SERVERS = {"kafka": "kafka:9092", "redis": "redis:6379"}
SIGNING_KEY = "0123456789abcdef" * 4
CONFIG_MAPS = [{"apiGroups": [""], "resources": ["configmaps"]}]


@pytest.fixture
def release(kubernetes, prefix, tmp_path):
    with Release(kubernetes, f"{prefix}-system", tmp_path) as release:
        yield release


@pytest.fixture
def prod(kubernetes, prefix):
    with Kube(kubernetes, prefix) as kube:
        yield kube


@pytest.fixture
def setpoint(kafka, redis, prefix, tmp_path):
    """The operator's own command line."""
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix, signing_key=SIGNING_KEY) as cli:
        yield cli


@pytest.fixture
def install(release, setpoint, prod):
    def install(**values):
        secret = {"metadata": {"name": "keys"}, "stringData": {"signing": SIGNING_KEY}}
        release.kube.create(f"{release.kube.core}/secrets", secret)
        settings = {name: value for name, value in setpoint.settings.items() if name != "signing_key"}
        secrets = {"signing_key": {"name": "keys", "key": "signing"}}
        release.install(settings=settings, secrets=secrets, namespaces=[prod.namespace], **values)

    return install


@pytest.fixture
def vllm():
    """It answers for every Pod."""
    server = Vllm()
    with Site(lambda _: server.page()) as server.site:
        yield server


def apply(setpoint, **deployment):
    setpoint.apply({"app": "chat", "deployments": {"llm": deployment}})


def status(release):
    return (document(release.addresses["worker"], "/api/status/chat") or {}).get("deployments", {}).get("llm")


@pytest.mark.slow
def test_it_shadows_an_hpa_then_scales_a_vllm_deployment_up_and_down(release, install, setpoint, prod, vllm):
    install(scraper={"args": ["--interval", "500ms"]})
    processes = {component: release.start(component) for component in ("worker", "actuator", "scraper")}
    container = {"name": "vllm", "image": "vllm", "ports": [{"containerPort": vllm.site.port}]}
    workload, hpa = prod.workload("vllm", 2, pod_spec={"containers": [container]}), prod.autoscaler("vllm")
    for pod in prod.wait_for_pods(2):
        prod.make_ready(pod)
    policy = {"type": "ray", "target_ongoing_requests": 4, "look_back_period_s": 0}
    spec = {"workload": workload, "max_replicas": 9, "policy": policy | {"upscale_delay_s": 0, "downscale_delay_s": 0}}

    apply(setpoint, **spec | {"workload": workload | {"name": "vlm"}}, mode="shadow")
    for component, process in processes.items():
        process.wait_until(release.probes(component))
    cause = f"there is no Deployment {prod.namespace}/vlm"
    wait_until(lambda: cause in str(document(release.addresses["worker"], "/api/explain/chat/llm")), "the cause")

    vllm.running.set(10)
    apply(setpoint, **spec, mode="shadow")
    wait_until(lambda: (seen := status(release)) and (seen["goal"]["target"], seen["fact"]["ready"]) == (5, 2), "5")
    assert prod.replicas("vllm") == 2

    apply(setpoint, **spec)
    wait_until(lambda: "scaled by the HPA vllm-hpa" in str(status(release)["conditions"]), "a refusal to fight the HPA")
    assert prod.replicas("vllm") == 2

    prod.delete(hpa)
    vllm.running.set(12)
    wait_until(lambda: prod.replicas("vllm") == 6, "the Deployment to grow")

    vllm.running.set(0)
    wait_until(lambda: prod.replicas("vllm") == 1, "the Deployment to shrink")
    wait_until(lambda: status(release)["fact"]["replicas"] == 1, "the actuator's report")
    assert "ObserveFailed" not in str(status(release)["conditions"])
    for process in processes.values():
        assert "forbidden" not in process.output
    assert [process.stop() for process in processes.values()] == [0, 0, 0]


def test_one_pod_scales_a_deployment_and_then_moves_to_kafka_and_redis(release, setpoint, prod, vllm, prefix):
    container = {"name": "vllm", "image": "vllm", "ports": [{"containerPort": vllm.site.port}]}
    workload = prod.workload("vllm", 1, pod_spec={"containers": [container]})
    prod.make_ready(*prod.wait_for_pods(1))
    policy = {"type": "ray", "target_ongoing_requests": 4, "look_back_period_s": 0, "upscale_delay_s": 0}
    spec = {"app": "chat", "deployments": {"llm": {"workload": workload, "max_replicas": 9, "policy": policy}}}
    values = {"namespaces": [prod.namespace], "settings": {"prefix": prefix, "scrape": {"interval": "500ms"}}}
    release.install(**values, specs=[spec])
    assert len(release.kube.wait_for_pods(1)) == 1
    vllm.running.set(12)
    one_pod = release.start("run")
    one_pod.wait_until(lambda: prod.replicas("vllm") == 3 and release.probes("run")())
    assert fetch(one_pod, "/api/events", "{}")[0] == 404, "with no token, anyone in the cluster could send metrics"
    assert (one_pod.stop(), "forbidden" in one_pod.output) == (0, False)

    values["settings"] |= {name: setpoint.settings[name] for name in ("kafka", "redis", "partitions")}
    assert "set run.migrate=true" in release.attempt(**values).stderr
    assert "set reconciler.enabled" in release.attempt(**values, run={"migrate": True}).stderr
    values |= {"reconciler": {"enabled": False}, "worker": {"args": ["--http-events"]}}
    release.install("--no-hooks", **values, run={"migrate": True})  # Nothing here would finish a hook's Job.
    job = rendered(**values, run={"migrate": True})["Job", "setpoint-migrate"]
    release.kube.create(f"/apis/batch/v1/namespaces/{release.kube.namespace}/jobs", job | {"metadata": {"name": "job"}})
    worker = release.start("worker")
    worker.wait_until(release.probes("worker"))
    migration = release.start("migrate", job["spec"]["template"]["spec"])
    wait_until(lambda: not migration.running, "the migration")
    assert "moved 1 spec" in migration.output
    worker.wait_until(lambda: worker.output.count("took over a partition") >= 6 and status(release))
    assert status(release)["goal"]["target"] == 3
    assert (
        fetch(worker, "/api/events", '{"app": "chat", "deployment": "llm", "source": "edge", "ongoing": 20}')[0] == 202
    )
    worker.wait_until(lambda: status(release)["goal"]["target"] == 5)


@pytest.mark.parametrize("commit", RELEASES)
def test_a_release_of_an_older_chart_stays_on_its_servers(release, commit, tmp_path):
    def components():
        return {each["metadata"]["name"] for each in release.kube.get(f"{release.kube.apps}/deployments")["items"]}

    unpack(commit, tmp_path / "old")
    release.install(chart=tmp_path / "old/deploy/chart", settings=SERVERS)
    before = components()
    assert "pass the values that it was installed with" in release.attempt().stderr
    release.install("--reuse-values")
    assert components() == before == {"setpoint-worker", "setpoint-actuator", "setpoint-scraper"}


class Kubelet:
    """Runs managed Pods one step a call. A Pod that is deleted lingers until the next, as a real one does."""

    def __init__(self, kube):
        self._kube = kube
        self.most_live, self.least_ready = 0, 99

    def step(self):
        """The ordinal and image of each Pod that is ready, once no other is left."""
        pods = self._kube.pods()
        ordinals = [int(pod["metadata"]["labels"]["setpoint/ordinal"]) for pod in pods.values()]
        assert len(set(ordinals)) == len(ordinals), "two Pods share an ordinal"
        ready = []
        for ordinal, (name, pod) in zip(ordinals, pods.items(), strict=True):
            if "deletionTimestamp" in pod["metadata"]:
                self._kube.delete(f"{self._kube.core}/pods/{name}")
            elif pod["status"]["phase"] == "Pending":
                self._kube.bind(name, "somewhere")
                self._kube.make_ready(name)
            else:
                ready.append((ordinal, pod["spec"]["containers"][0]["image"]))
        self.most_live, self.least_ready = max(self.most_live, len(pods)), min(self.least_ready, len(ready))
        return sorted(ready) if len(ready) == len(pods) else []


@pytest.mark.slow
def test_a_rolling_update_ends_on_ordinals_0_to_4_with_the_actuator_killed_midway(release, install, setpoint, prod):
    def roll_out(image):
        template = {"containers": [{"name": "vllm", "image": image}]}
        workload = {"namespace": prod.namespace, "config": {"name": "knobs"}}
        managed = {"control": "replicas", "workload": workload, "template": template, "config": {"image": image}}
        apply(setpoint, min_replicas=5, max_replicas=5, **managed)
        return Kubelet(prod)

    prod.create(f"{prod.core}/configmaps", {"metadata": {"name": "knobs"}})
    install(rbac={"managedPods": True, "config": CONFIG_MAPS})
    release.start("worker")
    actuator = release.start("actuator")
    kubelet = roll_out("v1")
    actuator.wait_until(lambda: kubelet.step() == [(ordinal, "v1") for ordinal in range(5)])
    # A rollout stops at once the old replicas that it takes for starting, so the worker must know that all are ready.
    actuator.wait_until(lambda: "5 are ready" in setpoint.attempt("explain", "chat/llm").stdout)

    def updated():
        kubelet.step()
        return sum(pod["spec"]["containers"][0]["image"] == "v2" for pod in prod.pods().values())

    kubelet = roll_out("v2")
    actuator.wait_until(lambda: updated() >= 3)
    actuator.kill()
    assert updated() < 5
    successor = release.start("actuator")
    successor.wait_until(lambda: kubelet.step() == [(ordinal, "v2") for ordinal in range(5)])
    assert (kubelet.most_live, kubelet.least_ready) == (6, 5)
    successor.wait_until(lambda: prod.get(f"{prod.core}/configmaps/knobs").get("data") == {"image": "v2"})
    assert "forbidden" not in actuator.output + successor.output


@pytest.mark.slow
def test_an_instance_joins_the_cluster_hosts_a_replica_and_is_drained(release, install, setpoint, prod, ec2, prefix):
    ec2.reset()
    install(rbac={"managedPods": True}, actuator={"cloud": "ec2", "args": ["--endpoint-url", ec2.url]})
    release.start("worker")
    actuator = release.start("actuator")
    node_type = {"resources": {"gpu": 1}, "price": 1, "template": {"ImageId": IMAGE, "InstanceType": "g5.xlarge"}}
    pool = {"pool": "gpu", "max_instances": 1, "idle_timeout": "1s", "node_types": {"a10": node_type}}
    managed = {"control": "replicas", "workload": {"namespace": prod.namespace}, "template": POD_SPEC}
    app = {"app": "chat", "deployments": {"llm": managed | {"max_replicas": 1, "pool": "gpu", "resources": {"gpu": 1}}}}
    setpoint.apply(pool, app)

    [cloud_id] = wait_until(lambda: ec2.instances(prefix), "an instance")
    assert prod.pods() == {}
    prod.node(prefix, cloud_id)
    [pod] = prod.wait_for_pods(1).values()
    assert prefix in json.dumps(pod["spec"]["affinity"])

    setpoint.send({"type": "delete", "app": "chat"})
    actuator.wait_until(lambda: ec2.states(prefix) == ["terminated"])
    assert prod.get(f"/api/v1/nodes/{prefix}")["spec"]["unschedulable"]
    assert "forbidden" not in actuator.output


@pytest.mark.slow
def test_on_kafka_the_reconciler_applies_the_example_object_and_the_command_line_may_not(
    release, install, setpoint, prod
):
    install(reconciler={"enabled": True})
    release.start("worker")
    reconciler, path = release.start("reconciler"), f"{APP.path(prod.namespace)}/chat"
    prod.create(APP.path(prod.namespace), YAML(typ="safe").load(CHART.parent / "examples/scaledapp.yaml"))
    reconciler.wait_until(lambda: "The spec is in force" in str(prod.get(path).get("status")))
    assert "Accepted" in str(prod.get(f"{prod.core}/events"))
    assert f"belongs to the ScaledApp {prod.namespace}/chat" in setpoint.attempt("delete", "chat").stderr
    prod.delete(path)
    reconciler.wait_until(lambda: prod.http.get(path).status_code == 404)
    assert ("forbidden" in reconciler.output, reconciler.stop()) == (False, 0)


@pytest.mark.slow
def test_each_account_may_do_only_what_it_needs(release, prod):
    writes = {
        "scale": ("patch", "deployments.apps/scale", prod.namespace),
        "scale elsewhere": ("patch", "deployments.apps/scale", "default"),
        "edit": ("patch", "deployments.apps", prod.namespace),
        "mark": ("patch", "pods", prod.namespace),
        "see nodes": ("list", "nodes", ""),
        "run": ("create", "pods", prod.namespace),
        "cordon": ("patch", "nodes", ""),
        "evict": ("create", "pods/eviction", "default"),
        "secrets": ("get", "secrets", prod.namespace),
    }

    def allowed(component):
        return {name for name, asked in writes.items() if release.may(component, *asked)}

    everything = {"namespaces": ["*"], "rbac": {"managedPods": True}}
    for values, expected in [
        ({"namespaces": [prod.namespace]}, {"scale", "mark"}),
        ({"namespaces": [prod.namespace], "rbac": {"deletionCost": False, "nodes": True}}, {"scale", "see nodes"}),
        (everything | {"actuator": {"cloud": "ec2"}}, writes.keys() - {"edit", "secrets"}),
        (everything | {"actuator": {"cloud": "ec2", "dryRun": True}}, {"see nodes"}),
    ]:
        release.install(settings=SERVERS, **values)
        wait_until(lambda expected=expected: allowed("actuator") == expected, f"the actuator's rights: {expected}")
        assert allowed("worker") == allowed("scraper") == set()


def test_a_trial_brings_its_own_servers_and_all_its_pods_are_admitted(release):
    release.install(bundled={"enabled": True}, monitoring={"grafanaDashboard": True})
    kube = release.kube
    components = [pod["metadata"]["labels"]["app.kubernetes.io/component"] for pod in kube.wait_for_pods(7).values()]
    assert sorted(components) == ["actuator", "actuator", "kafka", "redis", "scraper", "worker", "worker"]
    assert len(kube.get(f"/apis/policy/v1/namespaces/{kube.namespace}/poddisruptionbudgets")["items"]) == 2
    dashboard = kube.get(f"{kube.core}/configmaps/setpoint-monitoring")["data"]["setpoint.json"]
    assert json.loads(dashboard) == json.loads((CHART / "files/dashboard.json").read_text())


def test_the_examples_are_accepted(release, prod):
    examples = CHART.parent / "examples"
    values = YAML(typ="safe").load(examples / "values.yaml")
    release.install(**values | {"namespaces": [prod.namespace], "monitoring": {}})
    prod.create(f"{prod.apps}/deployments", YAML(typ="safe").load(examples / "vllm.yaml"))
    assert len(release.kube.wait_for_pods(5)) == 5
    assert load_settings(None, {"SETPOINT_KAFKA_PASSWORD": "from a Secret"}, **values["settings"]).kafka_tls


def rendered(**values):
    done = helm("template", "setpoint", CHART, values={"settings": SERVERS} | values)
    assert done.returncode == 0, done.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in YAML(typ="safe").load_all(done.stdout) if each}


def container(objects, component):
    return objects["Deployment", f"setpoint-{component}"]["spec"]["template"]["spec"]["containers"][0]


def test_a_secret_reaches_only_the_pods_that_need_it():
    names = ["kafka_ca_file", "redis_password", "signing_key"]
    objects = rendered(secrets={name: {"name": "keys", "key": name} for name in names})
    given = {
        each: [v["name"] for v in container(objects, each)["env"][1:]] for each in ("worker", "actuator", "scraper")
    }
    assert given == {
        "worker": ["SETPOINT_KAFKA_CA_FILE", "SETPOINT_REDIS_PASSWORD_FILE", "SETPOINT_SIGNING_KEY_FILE"],
        "actuator": ["SETPOINT_KAFKA_CA_FILE", "SETPOINT_SIGNING_KEY_FILE"],
        "scraper": ["SETPOINT_KAFKA_CA_FILE"],
    }


def test_values_reach_the_actuator_as_written():
    objects = rendered(actuator={"only": ["*"], "maxReplicas": 0, "maxInstances": 1_000_000})
    actuator = container(objects, "actuator")
    assert "--only *" in " ".join(container(objects, "scraper")["args"])
    assert "--only * --max-instances 1000000 --max-replicas 0" in " ".join(actuator["args"])
    assert actuator["image"].endswith(f":{version('setpoint')}")


def test_the_operators_objects_hold_the_alerts():
    objects = rendered(monitoring={"prometheusOperator": True, "labels": {"release": "prometheus"}})
    rule, monitor = (objects[kind, "setpoint-monitoring"] for kind in ("PrometheusRule", "PodMonitor"))
    assert rule["spec"] == YAML(typ="safe").load(CHART / "files/alerts.yaml")
    assert rule["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "prometheus"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"settings": {"kafka": "kafka:9092"}}, "set both settings.kafka and settings.redis, or neither"),
        ({"specs": [{"app": "chat"}]}, "specs needs the one Pod"),
        ({"settings": {}, "scraper": {"args": ["--interval", "1s"]}}, "use settings.scrape"),
        ({"bundled": {"enabled": True}}, "either bundled.enabled, or your own"),
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"settings": SERVERS | {"kafka_password": "hunter2"}}, "use secrets.kafka_password"),
        ({"settings": SERVERS | {"redis": "redis://:hunter2@redis"}}, "use secrets.redis"),
        ({"settings": SERVERS | {"scrape": {"targets": [{"token": "hunter2"}]}}}, "use token_file"),
        ({"settings": {"prometheus": {"token": "hunter2"}}}, "use token_file"),
        ({"secrets": {"signingKey": {"name": "keys", "key": "signing"}}}, "signingKey"),
        ({"actuator": {"dryrun": True}}, "dryrun"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(values, message):
    done = helm("template", "setpoint", CHART, values={"settings": SERVERS} | values)
    assert done.returncode == 1
    assert message in done.stderr
    assert "hunter2" not in done.stderr
