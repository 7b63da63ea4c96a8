"""Other systems' metrics, made by their own libraries where Python has one."""

import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import prometheus_client as prometheus
from google.protobuf import json_format
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import Counter, Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from setpoint_schemas import parse_spec
from setpoint_schemas.accepted import AcceptedSpec


class Vllm:
    """vLLM's metrics, as its client library writes them."""

    def __init__(self):
        self.registry = prometheus.CollectorRegistry()
        self.running = self._metric(prometheus.Gauge, "num_requests_running")
        self.waiting = self._metric(prometheus.Gauge, "num_requests_waiting")
        self.kv_cache = self._metric(prometheus.Gauge, "kv_cache_usage_perc")
        self.finished = self._metric(prometheus.Counter, "request_success")
        self.queue_time = self._metric(prometheus.Histogram, "request_queue_time_seconds", buckets=[0.3, 1, 2, 5, 10])
        self.refused = self._metric(prometheus.Counter, "admission_rejections")
        self.prompt_tokens = self._metric(prometheus.Counter, "prompt_tokens")
        self.output_tokens = self._metric(prometheus.Counter, "generation_tokens")
        self.ttft = self._metric(prometheus.Histogram, "time_to_first_token_seconds", buckets=[0.5, 0.75, 1, 2.5, 5])
        self.itl = self._metric(prometheus.Histogram, "inter_token_latency_seconds")
        self.tpot = self._metric(prometheus.Histogram, "request_time_per_output_token_seconds", buckets=[0.05, 0.1, 1])
        self._metric(prometheus.Gauge, "num_requests_waiting_by_reason").set(999)

    def start(self, count, ttft_s=0.25):
        for _ in range(count):
            self.ttft.observe(ttft_s)
            self.prompt_tokens.inc(100)

    def finish(self, count, waited_s=0.0, tpot_s=0.0625):
        """Serves whole requests, of 100 tokens in and 2 out."""
        self.start(count, waited_s + 0.25)
        for _ in range(count):
            self.finished.inc()
            self.queue_time.observe(waited_s)
            self.output_tokens.inc(2)
            self.itl.observe(tpot_s)
            self.tpot.observe(tpot_s)

    def page(self):
        return prometheus.generate_latest(self.registry)

    def samples(self):
        return [sample for family in self.registry.collect() for sample in family.samples]

    def _metric(self, kind, name, **options):
        return kind(f"vllm:{name}", "", ["model_name", "engine"], registry=self.registry, **options).labels("m", "0")


class Site(ThreadingHTTPServer):
    """Serves on loopback. `answer(request)` gives a body, or a status, headers and a body."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.port = self.server_address[1]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A scraper that has had enough hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        answer = self.server.answer(self)
        status, headers, body = (200, {}, answer) if isinstance(answer, bytes) else answer
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.do_GET()

    def log_message(self, *_):
        pass


class Instrumented:
    """A process with OpenTelemetry's SDK."""

    def __init__(self, delta=False, **resource):
        temporality = dict.fromkeys([Counter, Histogram], AggregationTemporality.DELTA) if delta else None
        self._reader = InMemoryMetricReader(temporality)
        self._provider = MeterProvider([self._reader], Resource(resource), shutdown_on_exit=False)
        self.meter = self._provider.get_meter("server")
        self.active = self.meter.create_up_down_counter("requests.active")
        self.arrived = self.meter.create_counter("requests.arrived")
        self.wait = self.meter.create_histogram("requests.wait", explicit_bucket_boundaries_advisory=[1, 2, 5])

    def export(self, encoding="protobuf"):
        message = encode_metrics(self._reader.get_metrics_data())
        if encoding == "json":
            return json_format.MessageToJson(message, use_integers_for_enums=True).encode()
        return message.SerializeToString()


def applied(app, **llm):
    return AcceptedSpec(
        owner=app, ts=0, app=parse_spec({"app": app, "deployments": {"llm": {"max_replicas": 1, **llm}}})
    )


def adapter_record(name, value, ts, **labels):
    """As prometheus-kafka-adapter writes a sample."""
    time = datetime.fromtimestamp(int(ts), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    labels = {"__name__": name, **labels}
    return json.dumps({"timestamp": time, "value": str(value), "name": name, "labels": labels}).encode()


def telegraf_record(name, fields, ts, **tags):
    return json.dumps({"fields": fields, "name": name, "tags": tags, "timestamp": int(ts)}).encode() + b"\n"


def ec2_record(cloud_id, state=None):
    """A change of state, or without one a spot interruption."""
    kind = "EC2 Instance State-change Notification" if state else "EC2 Spot Instance Interruption Warning"
    detail = {"instance-id": cloud_id} | ({"state": state} if state else {"instance-action": "terminate"})
    return json.dumps(
        {"id": f"{cloud_id}-{state}", "detail-type": kind, "source": "aws.ec2", "detail": detail}
    ).encode()
