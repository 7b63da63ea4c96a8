"""From the records of foreign topics to `metric` events."""

import json
import time
from contextlib import suppress
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from setpoint_adapters.ec2.notices import read_notice
from setpoint_adapters.metric_formats import assembler
from setpoint_adapters.metric_formats.assembler import Assembler
from setpoint_adapters.metric_formats.built_in import VLLM
from setpoint_adapters.metric_formats.formats import read_samples
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.pages import PageTranslator
from setpoint_adapters.metric_formats.prometheus import read_page
from setpoint_adapters.metric_formats.settings import Route
from setpoint_adapters.metric_formats.translator import LatencyLimits, Origin
from setpoint_schemas import Refused, decode_event, encode
from support.metric_formats import Instrumented, Vllm, adapter_record, ec2_record, telegraf_record

LIMITS = LatencyLimits(max_wait=2)
NOW = int(time.time())
WHO = {"app": "chat", "deployment": "llm", "pod": "p0"}
SDK = MetricMapping(ongoing="requests.active", requests="requests.arrived", wait="requests.wait")
PLAIN = MetricMapping(ongoing="active", requests="arrived")


class Topic:
    def __init__(self, format_, mapping, **route):
        self.now = NOW
        self.incomplete = []
        self._format, self._names = format_, mapping.names
        self._assembler = Assembler(Route(topic="t", format=format_, **route), mapping)

    def take(self, *records, after_s=0):
        """The reports that are ready, `after_s` later."""
        for record in records:
            for sample in read_samples(self._format, record, self._names):
                self._assembler.add(sample, self.now)
        self.now += after_s
        return self._assembler.reports(self.now, lambda _: LIMITS, lambda _, error: self.incomplete.append(str(error)))


def figures(reports):
    return [(each.ongoing, each.requests) for each in reports]


def plain(second, active=None, arrived=None, **labels):
    values = {"active": active, "arrived": arrived}
    return [adapter_record(name, n, NOW + second, **WHO | labels) for name, n in values.items() if n is not None]


@pytest.mark.parametrize("encoding", ["protobuf", "json"])
@pytest.mark.parametrize("delta", [False, True], ids=["cumulative", "delta"])
def test_opentelemetrys_own_messages(encoding, delta):
    process = Instrumented(delta, **{"service.name": "llm", "k8s.pod.name": "p0"})
    topic = Topic("otlp", SDK, app="chat", deployment="{service.name}", source="{k8s.pod.name}")
    process.meter.create_counter("unrelated").add(5)

    def export():
        process.active.add(3)
        for route in "ab":
            process.arrived.add(5, {"route": route})
            process.wait.record(0.5 if route == "a" else 4, {"route": route})
        return process.export(encoding)

    [first] = topic.take(export(), after_s=5)
    [second] = topic.take(again := export())
    assert (second.app, second.deployment, second.source) == ("chat", "llm", "p0")
    assert (second.ongoing, second.requests - first.requests, second.late - first.late) == (6, 10, 1)
    assert topic.take(again, after_s=5) == []
    assert topic.take(export())[0].requests - second.requests == 10


def otlp_json(*points, kind="gauge", **data):
    metric = {"name": "active", kind: {"dataPoints": points, **data}, "newField": 1}
    resource = {"attributes": [{"key": key, "value": {"stringValue": text}} for key, text in WHO.items()]}
    return json.dumps({"resourceMetrics": [{"resource": resource, "scopeMetrics": [{"metrics": [metric]}]}]}).encode()


AT = {"timeUnixNano": str(NOW * 10**9)}
POINTS = {
    "an integer in quotes": ({"asInt": "7"}, [(7, None)]),
    "an integer without": ({"asInt": 7, "timeUnixNano": NOW * 10**9}, [(7, None)]),
    "an exemplar with hex ids": (
        {"asDouble": 7, "exemplars": [{"traceId": "ab" * 16, "spanId": "c" * 16}]},
        [(7, None)],
    ),
    "flagged as ended": ({"asDouble": 0, "flags": 1}, []),
    "NaN": ({"asDouble": "NaN"}, []),
    "no value": ({}, []),
}


@pytest.mark.parametrize(("point", "reported"), POINTS.values(), ids=POINTS)
def test_a_collectors_json(point, reported):
    assert figures(Topic("otlp", PLAIN).take(otlp_json(AT | point), after_s=5)) == reported


def by_adapter(server, ts):
    return [adapter_record(each.name, each.value, ts, **each.labels, **WHO) for each in server.samples()]


def by_telegraf_2(server, ts):
    return [
        telegraf_record("prometheus", {each.name: each.value}, ts, **each.labels, **WHO) for each in server.samples()
    ]


def by_telegraf_1(server, ts):
    records = []
    for family in server.registry.collect():
        name, fields = family.samples[0].name, {family.type: family.samples[0].value}
        if family.type == "histogram":
            name = family.name
            fields = {each.labels.get("le") or each.name.rpartition("_")[2]: each.value for each in family.samples}
        records.append(telegraf_record(name, fields, ts * 1000, **WHO))
    return records


@pytest.mark.parametrize(
    ("format_", "written"), [("prometheus", by_adapter), ("telegraf", by_telegraf_1), ("telegraf", by_telegraf_2)]
)
def test_vllm_in_shuffled_and_repeated_records_gives_only_whole_reports(format_, written):
    topic, server, reports = Topic(format_, VLLM), Vllm(), []
    topic.take(*written(server, NOW), after_s=5)
    for second in range(1, 6):
        server.running.set(second)
        server.waiting.set(2 * second)
        server.finish(9)
        server.finish(1, waited_s=4)
        records = written(server, NOW + second) * 2
        Random(second).shuffle(records)
        reports += [report for record in records for report in topic.take(record)]
    assert [(each.ongoing, each.queued, each.requests, each.late) for each in reports] == [
        (n, 2 * n, 13 * n, n) for n in range(1, 6)
    ]


def test_telegrafs_own_inputs_are_measurement_and_field():
    topic = Topic("telegraf", MetricMapping(ongoing="nginx_active"), app="chat", deployment="llm", source="{host}")
    assert figures(topic.take(telegraf_record("nginx", {"active": 4, "v": "x"}, NOW, host="h"), after_s=5)) == [
        (4, None)
    ]


def test_a_report_waits_for_its_other_half_but_not_for_ever():
    topic = Topic("prometheus", PLAIN)
    topic.take(*plain(0, 1, 100), after_s=5)
    assert topic.take(*plain(5, active=2), after_s=4) == []
    assert figures(topic.take(after_s=1)) == [(2, 0)]


def test_an_old_sample_changes_nothing():
    topic = Topic("prometheus", PLAIN)
    topic.take(*plain(10, 1, 100), after_s=5)
    assert topic.take(*plain(5, 9, 50), after_s=5) == []
    assert figures(topic.take(*plain(15, 2, 110))) == [(2, 10)]


def test_a_counter_that_joins_or_resets_makes_no_jump():
    topic = Topic("prometheus", PLAIN)
    topic.take(*plain(0, 1, 1000), after_s=5)
    assert figures(topic.take(*plain(5, 1, 1010), *plain(5, arrived=5000, code="500"))) == [(1, 10)]
    assert figures(topic.take(*plain(10, 1, 3), *plain(10, arrived=5001, code="500"))) == [(1, 14)]


def test_a_level_that_ends_is_silence():
    topic = Topic("prometheus", PLAIN)
    topic.take(*plain(0, 5, 1), after_s=5)
    assert topic.take(*plain(5, "NaN", 2), after_s=5) == []
    assert topic.incomplete == ["found no active"]


def test_labels_that_keep_changing_neither_fill_a_source_nor_lower_its_count(monkeypatch):
    monkeypatch.setattr(assembler, "MAX_SOURCE_SERIES", 20)
    topic, counts = Topic("prometheus", PLAIN), []
    for run in range(30):
        for second, arrived in (run * 100, 0), (run * 100 + 50, 10):
            [report] = topic.take(*plain(second, 1, arrived, run=str(run)), after_s=50)
        counts.append(report.requests)
    assert counts == list(range(10, 301, 10))


def test_a_route_is_bounded_and_forgets_quiet_sources(monkeypatch):
    monkeypatch.setattr(assembler, "MAX_SERIES", 2)
    topic = Topic("prometheus", PLAIN)
    topic.take(*plain(0, 1, 1), after_s=5)
    with pytest.raises(Refused, match="limit of 2 series"):
        topic.take(*plain(0, 1, pod="p1"))
    topic.take(after_s=300)
    assert [each.source for each in topic.take(*plain(300, 1, pod="p1"), after_s=5)] == ["p1"]


def test_match_picks_what_a_route_is_about():
    topic = Topic("prometheus", PLAIN, match={"env": "prod"})
    assert figures(topic.take(*plain(0, 1, env="prod"), *plain(0, 50, env="test"), after_s=5)) == [(1, None)]


def many_points(count):
    message = MetricsData()
    gauge = message.resource_metrics.add().scope_metrics.add().metrics.add(name="active").gauge
    for _ in range(count):
        gauge.data_points.add()
    return message.SerializeToString()


BAD_RECORDS = {
    "nothing": ("otlp", b"", "not OTLP metrics"),
    "traces": ("otlp", b'{"resourceSpans": []}', "no resourceMetrics"),
    "a wrong shape": ("otlp", b'{"resourceMetrics": [7]}', "expected an object"),
    "a wrong value": ("otlp", otlp_json({"asInt": "x"}), "not OTLP metrics"),
    "infinity": ("otlp", otlp_json(AT | {"asDouble": "+Inf"}), "from 0 up to"),
    "no time": ("otlp", otlp_json({"asInt": 1}), "time is missing"),
    "a level in deltas": ("otlp", otlp_json(AT | {"asInt": 1}, kind="sum", aggregationTemporality=1), "as cumulative"),
    "deep": ("otlp", b'{"a":' * 100_000, "nested"),
    "vast": ("otlp", b" " * 5_000_000, "limit of 4 MB"),
    "too many points": ("otlp", many_points(20_001), "limit of 20000 samples"),
    "too many points in JSON": ("otlp", otlp_json(*[{}] * 150_000), "limit of 100000 parts"),
    "too many resources": ("otlp", b"\n\0" * 1_000_000, "limit of 100000 parts"),
    "line protocol": ("telegraf", b"cpu,host=a usage=1 1700000000", 'data_format = "json"'),
    "text for a number": ("telegraf", telegraf_record("active", {"gauge": "x"}, NOW), "expected a number"),
    "a list": ("prometheus", b"[]", "expected a mapping"),
    "negative": ("prometheus", plain(0, -1)[0], "from 0 up to"),
    "the future": ("prometheus", plain(4000, 1)[0], "over an hour ahead"),
    "a missing label": ("prometheus", adapter_record("active", 1, NOW, app="chat"), "no label deployment"),
    "a label that is no name": ("prometheus", plain(0, 1, app="a/b")[0], "app: expected a name"),
    "too many labels": ("prometheus", plain(0, 1, **{f"l{n}": "" for n in range(300)})[0], "limit is 256"),
}


@pytest.mark.parametrize(("format_", "record", "cause"), BAD_RECORDS.values(), ids=BAD_RECORDS)
def test_a_bad_record_is_refused_with_its_cause(format_, record, cause):
    with pytest.raises(Refused, match=cause):
        Topic(format_, PLAIN).take(record)


NOTICES = {None: "interrupted", "stopped": "interrupted", "shutting-down": "terminated", "running": None}


@pytest.mark.parametrize(("state", "status"), NOTICES.items())
def test_ec2_events(state, status):
    notice = read_notice(ec2_record("i-1", state))
    assert (notice and (notice.cloud_id, notice.status)) == (status and ("i-1", status))


def test_other_ec2_events_are_passed_over():
    assert read_notice(b'{"detail-type": "EC2 Instance Rebalance Recommendation"}') is None


def _export(encoding):
    process = Instrumented(**WHO)
    process.active.add(1)
    process.arrived.add(1)
    process.wait.record(1)
    return process.export(encoding)


SEEDS = {
    "protobuf": ("otlp", SDK, _export("protobuf")),
    "json": ("otlp", SDK, _export("json")),
    "telegraf": ("telegraf", PLAIN, telegraf_record("active", {"gauge": 1}, NOW, **WHO)),
    "prometheus": ("prometheus", PLAIN, plain(0, 1)[0]),
    "ec2": ("ec2", None, ec2_record("i-1", "stopped")),
    "page": ("page", VLLM, Vllm().page()),
}
ODD = [None, True, -1, 1e308, 10**400, "", "NaN", "-Inf", "1e999", "\0", "x" * 300, [], [[]], [None], {}, {"a": {}}]
SPLICES = [
    b"",
    b"\xff",
    b'"',
    b"{",
    b"}",
    b"\\",
    b",",
    b"=",
    b" ",
    b"-",
    b"\n",
    b"9" * 400,
    b"e999",
    b"\\ud800",
    b" # {",
]


def damaged(data, random):
    """A value of another type somewhere in JSON, or some bytes changed."""
    if data.startswith(b"{") and random.random() < 0.7:
        node = whole = json.loads(data)
        while True:
            key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list)) or random.random() < 0.15:
                node[key] = random.choice(ODD)
                return json.dumps(whole).encode()
            node = node[key]
    for _ in range(random.randint(1, 3)):
        at = random.randrange(len(data))
        data = data[:at] + random.choice([*SPLICES, random.randbytes(1)]) + data[at + random.randint(0, 2) :]
    return data


@pytest.mark.parametrize(("format_", "mapping", "data"), SEEDS.values(), ids=SEEDS)
@pytest.mark.filterwarnings("ignore:Bool value:FutureWarning")
@given(seed=st.integers())
def test_damaged_input_is_refused_or_gives_valid_events(format_, mapping, data, seed):
    random = Random(seed)
    for _ in range(10):
        record, reports = damaged(data, random), []
        with suppress(Refused):
            if format_ == "ec2":
                read_notice(record)
            elif format_ == "page":
                reports = [
                    PageTranslator(Origin("a", "b", "c"), [mapping]).read(read_page(record, mapping.names), NOW, LIMITS)
                ]
            else:
                reports = Topic(format_, mapping).take(record, after_s=5)
        assert [decode_event(encode(each)) for each in reports] == reports
