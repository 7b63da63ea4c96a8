"""One worker on real Kafka and Redis, fed by every kind of producer. A second Kafka client watches the results."""

import asyncio
import json
import threading
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import uvicorn
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from setpoint import client
from support.installation import Installation, fetch
from support.kube import Kube
from support.metric_formats import Instrumented, Site, Vllm, adapter_record, ec2_record, telegraf_record
from support.servers import free_port, wait_until

PARTITIONS = 3
FORMATS = ["otlp", "telegraf", "prometheus", "ec2"]
APPS = ["protobuf", "json", "telegraf", "prometheus", "direct", "static", "gateway", "produced"]
AT_ONCE = {"type": "ray", "upscale_delay_s": 0, "downscale_delay_s": 0, "look_back_period_s": 0}
LLM = {"max_replicas": 20, "policy": AT_ONCE | {"target_ongoing_requests": 2}}
POOL = {"pool": "gpu", "max_instances": 9, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1}}}


class Outside:
    """All that goes through librdkafka."""

    def __init__(self, address, prefix):
        self.prefix = prefix
        self._seen = {"commands": [], "rejected": [], "events": []}
        self._producer = Producer({"bootstrap.servers": address, "log_level": 0, "sticky.partitioning.linger.ms": 0})
        self._consumer = Consumer(
            {"bootstrap.servers": address, "log_level": 0, "group.id": prefix, "enable.auto.commit": False}
        )
        self._admin = AdminClient({"bootstrap.servers": address, "log_level": 0})

    def create(self, names):
        for created in self._admin.create_topics(
            [NewTopic(f"{self.prefix}.{each}", PARTITIONS) for each in names]
        ).values():
            created.result(60)

    def listen(self):
        counts = {name: 1 if name == "rejected" else PARTITIONS for name in self._seen}
        parts = [(f"{self.prefix}.{name}", number) for name in counts for number in range(counts[name])]
        self._consumer.assign([TopicPartition(*part, OFFSET_BEGINNING) for part in parts])

    def produce(self, topic, *values):
        for value in values:
            self._producer.produce(f"{self.prefix}.{topic}", value)
        assert self._producer.flush(60) == 0

    def seen(self, topic, /, **equal):
        for record in self._consumer.consume(1000, 0.1):
            self._seen[record.topic().rpartition(".")[2]].append(json.loads(record.value()))
        return [each for each in self._seen[topic] if equal.items() <= each.items()]

    def wait_for_target(self, app, replicas, meanwhile=lambda: None):
        def reached():
            meanwhile()
            return [each["replicas"] for each in self.seen("commands", type="scale", app=app)][-1:] == [replicas]

        wait_until(reached, f"{app} to have {replicas} replicas")

    def close(self):
        self._consumer.close()


@pytest.fixture(scope="module")
def setpoint(kafka, redis, tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("ingest"), f"test-{uuid.uuid4().hex[:12]}"
    route = {"mapping": "mine", "deployment": "llm", "linger": "200ms"}
    config = {
        "mappings": {"mine": {"kind": "gateway", "ongoing": "requests.active | requests_active"}},
        "scrape": {"timeout": 60},
        "ingest": [{"topic": f"{prefix}.{each}", "format": each, **route} for each in FORMATS],
    }
    (folder / "config.json").write_text(json.dumps(config))
    specs = [POOL, *({"app": app, "deployments": {"llm": LLM}} for app in APPS)]
    (folder / "specs.yaml").write_text("\n---\n".join(map(json.dumps, specs)))
    servers = {"kafka": kafka.address, "redis": redis.url, "prefix": prefix, "signing_key": "k" * 32}
    with Installation(folder, config="config.json", **servers) as installation:
        installation.outside = outside = Outside(kafka.address, prefix)
        installation.callback(outside.close)
        outside.create(FORMATS)
        installation.worker = worker = installation.serve()
        worker.wait_for_output("joined the group")
        installation.run("apply", "-f", "specs.yaml")
        worker.wait_until(lambda: worker.output.count("reading a foreign topic") >= 3 + PARTITIONS)  # EC2 logs each.
        outside.listen()
        yield installation
        assert worker.stop() == 0
        assert "Traceback" not in worker.output


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
def test_opentelemetrys_messages_drive_scaling(setpoint, encoding):
    outside, pods = setpoint.outside, [Instrumented(app=encoding, pod=name) for name in "ab"]
    for change, replicas in (7, 7), (-5, 2):
        for pod in pods:
            pod.active.add(change)
        outside.wait_for_target(
            encoding, replicas, lambda: outside.produce("otlp", *(p.export(encoding) for p in pods))
        )


RECORDS = {
    "telegraf": lambda ts, pod: telegraf_record("requests_active", {"gauge": 5}, ts, app="telegraf", pod=pod),
    "prometheus": lambda ts, pod: adapter_record("requests_active", 5, ts, app="prometheus", pod=pod),
}


@pytest.mark.parametrize("topic", RECORDS)
def test_unkeyed_samples_drive_scaling_past_bad_records(setpoint, topic):
    outside = setpoint.outside
    outside.produce(topic, *[b"garbage"] * 100, None)
    outside.wait_for_target(
        topic, 10, lambda: outside.produce(topic, *(RECORDS[topic](time.time(), p) for p in "abcd"))
    )
    rejected = wait_until(lambda: outside.seen("rejected", topic=f"{outside.prefix}.{topic}"), "rejections")
    assert len(rejected) < 100
    assert "not valid JSON" in rejected[0]["error"]
    assert "rejected a record of a foreign topic" in setpoint.worker.output


def test_unkeyed_events_drive_scaling_from_any_partition(setpoint):
    metric = {"type": "metric", "app": "direct", "deployment": "llm", "ongoing": 1}

    def report():
        events = (metric | {"ts": time.time(), "source": f"s{number}"} for number in range(30))
        setpoint.outside.produce("events", *(json.dumps(event) for event in events))

    setpoint.outside.wait_for_target("direct", 15, report)


async def test_ec2_events_reach_the_pool_that_holds_the_instance(setpoint):
    outside = setpoint.outside
    running = {"type": "instance.status", "pool": "gpu", "node_type": "a10", "status": "running"}
    async with setpoint.producer() as producer:
        await producer.send(running | {"cloud_id": "i-1"}, running | {"cloud_id": "i-2"})
    wait_until(lambda: outside.seen("commands", cloud_id="i-2", to="running"), "the instances to be adopted")
    wait_until(lambda: "i-2" in fetch(setpoint.worker, "/api/status/gpu")[1], "the store to hold them")
    outside.produce("ec2", b"{", ec2_record("i-stranger"), ec2_record("i-1"), ec2_record("i-2", "terminated"))
    wait_until(lambda: outside.seen("commands", cloud_id="i-2", to="terminated"), "i-2 to end")
    wait_until(lambda: outside.seen("events", cloud_id="i-1", status="interrupted", pool="gpu"), "the notice")
    assert outside.seen("events", cloud_id="i-stranger") == []


def test_scrape_with_a_static_target_and_pods(setpoint, kubernetes, prefix):
    outside, server = setpoint.outside, Vllm()
    server.running.set(3)
    server.waiting.set(1)
    with (
        Site(lambda _: server.page()) as site,
        Site(lambda _: (503, {}, b"")) as loading,
        Kube(kubernetes, prefix) as kube,
    ):
        ports = [{"name": "metrics", "containerPort": site.port}]
        workload = kube.workload("vllm", 3, pod_spec={"containers": [{"name": "c", "image": "vllm", "ports": ports}]})
        ready, starting, _pending = kube.wait_for_pods(3)
        kube.make_ready(ready)
        kube.patch(
            f"{kube.core}/pods/{starting}", {"metadata": {"annotations": {"prometheus.io/port": str(loading.port)}}}
        )
        kube.set_status(starting, phase="Running", podIP="127.0.0.1", podIPs=[{"ip": "127.0.0.1"}])
        spec = {"max_replicas": 5, "workload": workload, "policy": {"capacity_rps": 10, "max_wait": 2}}
        setpoint.apply({"app": "pods", "deployments": {"llm": spec}})
        http = f"127.0.0.1:{free_port()}"
        flags = "--kubeconfig", kubernetes.kubeconfig, "--interval", "250ms", "--http", http
        scraper = setpoint.start("scrape", f"static/llm={site.address}", *flags)
        outside.wait_for_target("static", 2)
        wait_until(lambda: outside.seen("events", app="pods", source=ready, requests=4), "the Pod's report")
        server.finish(7, waited_s=4)
        wait_until(lambda: outside.seen("events", app="pods", source=ready, requests=11, late=7), "its late requests")
        wait_until(lambda: b'outcome="not_ready"' in urllib.request.urlopen(f"http://{http}/metrics").read(), "a count")
        assert {each["source"] for each in outside.seen("events", app="pods")} == {ready}
        assert "a scrape failed" not in scraper.output
        kube.set_status(ready, phase="Failed")
        wait_until(lambda: outside.seen("events", app="pods", source=ready, gone=True), "the Pod to be gone")
        assert scraper.stop() == 0


async def test_the_producer_checks_all_before_it_sends_any(setpoint):
    good = {"type": "metric", "app": "produced", "deployment": "llm", "source": "s", "ongoing": 8}
    async with setpoint.producer() as producer:
        with pytest.raises(client.Refused, match="queued"):
            await producer.send(good | {"ongoing": 40}, good | {"queued": -1})
        await producer.send(good)
    setpoint.outside.wait_for_target("produced", 4)
    assert len(setpoint.outside.seen("events", app="produced")) == 1


async def test_the_producer_creates_no_topic(kafka, prefix):
    async with client.Producer(kafka=kafka.address, prefix=prefix) as producer:
        for _ in range(2):
            with pytest.raises(client.Unreachable, match="does not exist yet"):
                await producer.send({"type": "delete", "app": "chat"})


@contextmanager
def served(app):
    server = uvicorn.Server(uvicorn.Config(app, "127.0.0.1", free_port(), log_config=None, lifespan="on", ws="none"))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        wait_until(lambda: server.started, "the gateway")
        yield f"http://127.0.0.1:{server.config.port}"
    finally:
        server.should_exit = True
        thread.join(60)


def test_a_gateway_with_the_middleware_drives_scaling(setpoint):
    release, outside = threading.Event(), setpoint.outside

    async def chat(request):
        with client.queued():
            await asyncio.to_thread(release.wait, 120)
        return PlainTextResponse("hello")

    app = Starlette(routes=[Route("/chat", chat)])
    producer = setpoint.producer()
    app.add_middleware(client.LoadMiddleware, "gateway/llm", producer=producer, interval="250ms")
    with served(app) as url, ThreadPoolExecutor(6) as users:
        replies = [users.submit(lambda: urllib.request.urlopen(f"{url}/chat").read()) for _ in range(6)]
        try:
            outside.wait_for_target("gateway", 3)
        finally:
            release.set()
        assert [reply.result() for reply in replies] == [b"hello"] * 6
        outside.wait_for_target("gateway", 1)
    assert outside.seen("events", app="gateway", queued=6, ongoing=0, requests=6)
