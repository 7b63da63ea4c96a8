"""A worker and an actuator with SCRAM, TLS, passwords and a signing key, sending spans to a collector."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from confluent_kafka.admin import AclBinding, AdminClient
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from setpoint.client import Producer
from setpoint_adapters.settings_loader import load_settings
from setpoint_adapters.wiring import open_bus, open_log
from setpoint_schemas import Refused
from setpoint_schemas.events import Pin
from setpoint_schemas.ports import Outgoing
from support.installation import Installation, fetch
from support.rig import app

KEY, OLD_KEY, WRONG = "k3y" * 8, "0ld" * 8, "wr0ng" * 4
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Export)
        self.bodies = []

    def spans(self):
        """By id, each with its service."""
        found = {}
        for body in self.bodies:
            for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
                [service] = [
                    each.value.string_value for each in batch.resource.attributes if each.key == "service.name"
                ]
                found |= {span.span_id.hex(): (service, span) for scope in batch.scope_spans for span in scope.spans}
        return found


class Export(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"http://127.0.0.1:{collector.server_port}/v1/traces")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        threading.Thread(target=collector.serve_forever, args=[0.05]).start()
        yield collector
        collector.shutdown()


@pytest.fixture
def site(secure_kafka, secure_redis, prefix, tmp_path):
    (tmp_path / "key").write_text(f"{KEY}\n")
    settings = {
        "prefix": prefix,
        "kafka": secure_kafka.address,
        "kafka_ca_file": secure_kafka.ca_file,
        "kafka_sasl_mechanism": secure_kafka.mechanism,
        "kafka_username": secure_kafka.username,
        "kafka_password": secure_kafka.password,
        "redis": secure_redis.url,
        "redis_ca_file": secure_redis.ca_file,
        "redis_password": secure_redis.password,
        "signing_key_file": tmp_path / "key",
        "accepted_key": OLD_KEY,
    }
    with Installation(tmp_path, log_level="debug", **settings) as site:
        yield site


def ancestry(spans, span_id):
    service, span = spans[span_id]
    parent = span.parent_span_id.hex()
    return [*(ancestry(spans, parent) if parent in spans else [parent]), f"{service}: {span.name}"]


@pytest.mark.slow
async def test_a_trace_runs_from_an_event_to_its_actuator_and_no_secret_shows(
    site, collector, secure_kafka, secure_redis, prefix, monkeypatch
):
    worker, actuator = site.serve(), site.start("actuate", "simulated")
    (site.folder / "chat.json").write_text(json.dumps(app()))
    shown = [site.run("apply", "-f", "chat.json", "--timeout", "2m")]
    for name, value in site.environment().items():
        monkeypatch.setenv(name, value)
    async with open_bus(load_settings(None)) as bus:
        pin = Pin(ts=bus.clock.now(), app="chat", deployment="llm", replicas=3)
        await bus.publish([pin], [("traceparent", f"00-{TRACE}-{CALLER}-01".encode())])
    chain = [
        CALLER,
        f"setpoint-worker: process {prefix}.events",
        f"setpoint-worker: send {prefix}.commands",
        f"setpoint-actuator: process {prefix}.commands",
    ]
    actuator.wait_until(lambda: chain in [ancestry(spans, each) for spans in [collector.spans()] for each in spans])

    unsigned = site.attempt("pin", "chat/llm", 9, signing_key_file="", accepted_key="")
    assert (unsigned.returncode, "refused: not signed" in unsigned.stderr) == (1, True)
    status, page = fetch(worker, "/api/status/chat")
    assert (status, json.loads(page)["deployments"]["llm"]["goal"]["target"]) == (200, 3)
    shown += [page, fetch(worker, "/metrics")[1], site.run("status", "chat"), site.run("record")]
    assert (worker.stop(), actuator.stop()) == (0, 0)
    everything = "".join([*shown, worker.output, actuator.output]).encode() + b"".join(collector.bodies)
    secrets = KEY, OLD_KEY, secure_kafka.password, secure_redis.password
    assert [secret for secret in secrets if secret.encode() in everything] == []


@pytest.mark.parametrize("setting", ["kafka_password", "redis_password"])
@pytest.mark.slow
def test_a_wrong_password_ends_a_worker_with_the_name_of_the_setting(site, setting):
    done = site.attempt("serve", "--http", "127.0.0.1:0", **{setting: WRONG})
    assert done.returncode == 1
    assert setting in done.stderr.splitlines()[-1]
    assert WRONG not in done.stderr
    assert "Traceback" not in done.stderr


def documented_acls(prefix):
    """The rights in the manual's table, for users that are named after the processes."""
    page = (Path(__file__).parents[2] / "docs/security.md").read_text()
    for process in ("Worker", "Actuator", "Operator", "Producer"):
        row = next(line for line in page.splitlines() if line.startswith(f"| {process} |"))
        reads, writes, groups = (cell.replace(",", " ").split() for cell in row.split("|")[2:5])
        rights = [("TOPIC", f"{prefix}.{topic}", "READ") for topic in reads]
        rights += [("TOPIC", f"{prefix}.{topic}", "WRITE") for topic in writes]
        rights += [("GROUP", group.strip("`").replace("PREFIX", prefix), "READ") for group in groups]
        on_all = {"Producer": [], "Worker": ["DESCRIBE", "DESCRIBE_CONFIGS", "CREATE"]}
        rights += [("TOPIC", f"{prefix}.*", each) for each in on_all.get(process, ["DESCRIBE", "DESCRIBE_CONFIGS"])]
        for kind, name, operation in rights:
            pattern = "PREFIXED" if name.endswith("*") else "LITERAL"
            yield AclBinding(kind, name.rstrip("*"), pattern, f"User:{prefix}-{process}", "*", operation, "ALLOW")


def observed_replicas(worker):
    return json.loads(fetch(worker, "/api/status/chat")[1])["deployments"]["llm"]["fact"]["replicas"] or 0


@pytest.mark.slow
async def test_the_documented_acls_are_enough_and_a_producer_can_do_no_more(secure_kafka, redis, prefix, tmp_path):
    def signed_in(process):
        (file := tmp_path / process).write_text(secure_kafka.token(f"{prefix}-{process}"))
        return {"kafka_token_file": str(file)}

    admin = AdminClient({"bootstrap.servers": secure_kafka.plain_address})
    for created in admin.create_acls(list(documented_acls(prefix))).values():
        created.result()
    kafka = {"kafka": secure_kafka.address, "kafka_ca_file": str(secure_kafka.ca_file), "prefix": prefix}
    with Installation(tmp_path, redis=redis.url, **kafka, **signed_in("Operator")) as site:
        worker = site.serve(**signed_in("Worker"))
        worker.wait_until(lambda: fetch(worker, "/readyz")[0] == 200)
        site.start("actuate", "simulated", "--start", "1s", **signed_in("Actuator"))
        (site.folder / "chat.json").write_text(json.dumps(app()))
        site.run("apply", "-f", "chat.json", "--timeout", "2m")
        async with Producer(**kafka, **signed_in("Producer")) as producer:
            metric = {"type": "metric", "app": "chat", "deployment": "llm", "source": "edge", "ongoing": 30}
            async with asyncio.timeout(120):
                while observed_replicas(worker) < 2:
                    await producer.send(metric)
                    await asyncio.sleep(0.2)
        async with open_log(load_settings(**kafka, **signed_in("Producer"))) as log:
            with pytest.raises(Refused, match="check the user's ACLs"):
                await log.send([Outgoing(topic=f"{prefix}.commands", partition=0, key=b"chat", value=b"{}")])
