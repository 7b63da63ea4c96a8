"""Prometheus as a source: a real one over TLS, and a stand-in for replies that only other servers give."""

import asyncio
import json
import time
from collections import Counter
from contextlib import ExitStack

import pytest
from structlog.testing import capture_logs

from setpoint_adapters.metric_formats.endpoints import Endpoint
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas import Refused, parse_spec
from support.metric_formats import Site, Vllm
from support.scraping import scraping
from support.servers import Prometheus, wait_until
from support.world import World

ODD_NAME = 'a"} or {job=~".+\\'


class Cluster:
    """What one Prometheus scrapes: three vLLM Pods, an Envoy and an endpoint picker."""

    def __init__(self, stack):
        self.servers = {name: Vllm() for name in ("a", "b", "elsewhere")}
        self.failing = set()
        self.unserved = Counter()
        self.prometheus = stack.enter_context(Prometheus(tls=True))
        self.settings = {"prometheus": {"url": self.prometheus.url, "ca_file": str(self.prometheus.ca_file)}}
        targets = [
            (self._vllm("a"), {"namespace": "prod", "pod": "a"}),
            (self._vllm("a"), {"namespace": "prod", "pod": "a", "job": "a-second-monitor"}),
            (self._vllm("b"), {"namespace": "prod", "pod": "b"}),
            (self._vllm("elsewhere"), {"namespace": "test", "pod": "a", "job": "0", "team": ODD_NAME}),
            (self._envoy, {"job": "envoy"}),
            (self._picker, {"job": "picker"}),
        ]
        for running, server in enumerate(self.servers.values(), 1):
            server.running.set(running)
        self.prometheus.set_targets({stack.enter_context(Site(page)).address: labels for page, labels in targets})
        wait_until(lambda: self.prometheus.values("sum(up)") == [len(targets)], "the first scrapes")

    def _vllm(self, name):
        return lambda _: (500, {}, b"") if name in self.failing else self.servers[name].page()

    def _envoy(self, _):
        stats = {"rq_active": 0, "rq_pending_active": 0, "rq_total": 7, "cx_none_healthy": self.unserved["envoy"]}
        lines = [f'envoy_cluster_upstream_{name}{{envoy_cluster_name="chat"}} {n}' for name, n in stats.items()]
        lines.append('envoy_cluster_upstream_rq_active{envoy_cluster_name="other"} 50')
        return "".join(f"{line}\n" for line in lines).encode()

    def _picker(self, _):
        count = self.unserved["inference-gateway"]
        errors = b'inference_objective_request_error_total{error_code="ServiceUnavailable"} %d\n' % count
        return b"inference_extension_info 1\n" + (errors if count else b"")


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as stack:
        yield Cluster(stack)


def finding(pods):
    async def discover(watched, target):
        return [Endpoint(Origin("chat", "llm", f"id-{pod}"), "", target, True, "prod", pod) for pod in pods]

    return discover


def errors(logs):
    return {each.get("reading"): each["error"] for each in logs if each["log_level"] == "warning"}


async def test_each_pod_is_read_once_a_scrape_until_it_fails_or_leaves(cluster):
    pods = ["a", "b"]
    async with scraping(cluster.settings, finding(pods), policy={"max_ttft": "2.5s"}) as scraper:
        await scraper.until(source="id-b", kind="replica", ongoing=2)
        cluster.servers["b"].finish(5, waited_s=4)
        await scraper.until(source="id-b", requests=7, late=5, prompt_tokens=500)

        cluster.failing.add("b")
        await asyncio.to_thread(wait_until, lambda: cluster.prometheus.values('up{pod="b"}') == [0], "b to fail")
        failed_at = time.time()
        await scraper.wait_for(lambda: scraper.events[-1]["ts"] > failed_at + 1)
        assert [each for each in scraper.events if each["source"] == "id-b" and each["ts"] > failed_at] == []

        pods.remove("b")
        await scraper.until(source="id-b", gone=True)
    of_a = [each for each in scraper.events if each["source"] == "id-a"]
    assert {each["ongoing"] for each in of_a} == {1}
    assert len({each["ts"] for each in of_a}) == len(of_a)


async def test_a_spec_may_name_its_replicas_by_any_labels_and_then_has_no_other_pods(cluster):
    inputs = {"sources": [{"match": {"team": ODD_NAME}}]}
    async with scraping(cluster.settings, finding(["a"]), prometheus=inputs) as scraper:
        assert {(each["source"], each["ongoing"]) for each in await scraper.more(2)} == {("a", 3)}


UNUSABLE = {
    "empty": ("no_such_metric", "finds no series"),
    "several": ("up", "wrap it in sum()"),
    "malformed": ("sum(up", "status 400: invalid parameter"),
    "a range": ("up[1m]", "gives a matrix"),
    "NaN": ("0 / 0", "got nan"),
    "negative": ("-1", "from 0 up to"),
}


async def test_any_query_is_a_gauge_and_one_that_gives_no_number_is_silence(cluster):
    gauges = {"running": 'sum(vllm:num_requests_running{namespace="test"}) * 2', "scalar": "1 + 0.5"}
    inputs = {
        "gauges": gauges | {name: query for name, (query, _) in UNUSABLE.items()},
        "sources": [{"match": {"job": "envoy"}, "mapping": "envoi"}, {"match": {"job": "nothing"}}],
    }
    causes = {f"gauges.{name}": cause for name, (_, cause) in UNUSABLE.items()}
    causes |= {"sources[0]": "did you mean envoy?", "sources[1]": "no series has"}
    with capture_logs() as logs:
        async with scraping(cluster.settings, prometheus=inputs) as scraper:
            await scraper.wait_for(lambda: errors(logs).keys() >= causes.keys())
            await scraper.until(source="query:running")
            await scraper.until(source="query:scalar")
            reported = {item for each in scraper.events for item in each["gauges"].items()}
            assert reported == {("running", 6), ("scalar", 1.5)}
            await scraper.apply()
            await scraper.until(source="query:running", gone=True)
    for part, cause in causes.items():
        assert cause in errors(logs)[part]


@pytest.mark.parametrize(
    ("mapping", "match"), [("envoy", {"envoy_cluster_name": "chat"}), ("inference-gateway", {"job": "picker"})]
)
async def test_one_request_at_a_gateway_wakes_a_deployment_from_zero(cluster, mapping, match):
    llm = {"min_replicas": 0, "policy": {}, "prometheus": {"sources": [{"mapping": mapping, "match": match}]}}
    world = World()
    world.deploy(max_replicas=4, initial_replicas=0, **llm)

    def feed(*events):
        for event in events:
            world.metric(**{name: event[name] for name in ("source", "ongoing", "queued", "requests")})
            world.run(5)

    async with scraping(cluster.settings, **llm) as scraper:
        feed(*await scraper.more(2))
        assert world.target() == 0
        cluster.unserved[mapping] += 1
        feed(await scraper.until(requests=scraper.events[-1]["requests"] + 1))
        assert world.target() == 1


async def test_a_server_that_is_not_trusted_is_not_read(cluster):
    with capture_logs() as logs:
        settings = {"prometheus": {"url": cluster.prometheus.url}}
        async with scraping(settings, prometheus={"gauges": {"one": "1"}}) as scraper:
            await scraper.wait_for(lambda: errors(logs))
    assert (scraper.events, "CERTIFICATE_VERIFY_FAILED" in errors(logs)["gauges.one"]) == ([], True)


def reply(result_type, result, **more):
    return json.dumps({"status": "success", "data": {"resultType": result_type, "result": result}, **more}).encode()


def series(name, *ages_s, now):
    return {"metric": {"__name__": f"vllm:{name}", "pod": "a"}, "values": [[now - age, str(age)] for age in ages_s]}


def pod_reply(running, waiting, **more):
    now = time.time()
    found = [series("num_requests_running", *running, now=now), series("num_requests_waiting", *waiting, now=now)]
    return reply("matrix", found, **more)


SILENCES = {
    "empty": (lambda: reply("matrix", []), "no recent series"),
    "stale": (lambda: pod_reply([60], [60]), "old, and stale_after is 30s"),
    "from a clock that is far ahead": (lambda: pod_reply([-600], [-600]), "old, and stale_after is 30s"),
    "half of the load": (lambda: pod_reply([1], []), "found no vllm:num_requests_waiting"),
    "partial, from Thanos": (lambda: pod_reply([1], [1], warnings=["a store is down"]), "partial: a store is down"),
    "partial, from VictoriaMetrics": (lambda: pod_reply([1], [1], isPartial=True), "may be partial"),
    "a sign-in page": (lambda: b"<html>", "not a reply of Prometheus"),
    "a wrong token": (lambda: (401, {}, b""), "status 401"),
}


@pytest.mark.parametrize(("answer", "cause"), SILENCES.values(), ids=SILENCES)
async def test_an_unusable_reply_is_silence(answer, cause):
    with Site(lambda _: answer()) as site, capture_logs() as logs:
        async with scraping({"prometheus": {"url": site.url}}, finding(["a"]), policy={}) as scraper:
            await scraper.wait_for(lambda: errors(logs))
    assert (scraper.events, cause in errors(logs)["Pods"]) == ([], True)


async def test_a_scrape_that_has_half_arrived_waits_and_scrapes_too_far_apart_are_logged():
    with Site(lambda _: pod_reply([602, 2], [602], warnings=["PromQL info: advice"])) as site, capture_logs() as logs:
        llm = {"stale_after": 1000, "policy": {}}
        settings = {"prometheus": {"url": site.url}, "scrape": {"interval": 500}}
        async with scraping(settings, finding(["a"]), **llm) as scraper:
            await scraper.until(ongoing=602, queued=602)
    assert "a sample comes every 600s" in errors(logs)[None]


async def test_the_token_is_read_again_when_its_file_changes(tmp_path):
    (token := tmp_path / "token").write_text("1\n")

    def answer(request):
        assert (request.path, request.headers["X-Scope-OrgID"]) == ("/prometheus/api/v1/query", "team")
        assert request.form == {"query": "a & b", "lookback_delta": "90s"}
        return reply("scalar", [0, request.headers["Authorization"].removeprefix("Bearer ")])

    with Site(answer) as site:
        settings = {"prometheus": {"url": f"{site.url}/prometheus/", "token_file": str(token), "tenant": "team"}}
        async with scraping(settings, prometheus={"gauges": {"token": "a & b"}}) as scraper:
            await scraper.until(gauges={"token": 1})
            token.write_text("2\n")
            await scraper.until(gauges={"token": 2})


MISTAKES = {
    "an address in the spec": ({"url": "http://127.0.0.1:9"}, "unknown field"),
    "no labels": ({"sources": [{"match": {}}]}, "needs a label"),
    "PromQL for a label": ({"sources": [{"match": {'a="b"} or {c': "d"}}]}, "match"),
    "a name that is taken": ({"gauges": {"rate": "1"}}, "choose another name"),
}


@pytest.mark.parametrize(("inputs", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_in_the_spec_is_refused(inputs, cause):
    with pytest.raises(Refused, match=cause):
        parse_spec({"app": "chat", "deployments": {"llm": {"max_replicas": 1, "prometheus": inputs}}})


@pytest.mark.parametrize("url", ["prometheus:9090", "https://me:hunter2@prometheus"])
def test_a_mistake_in_the_url_is_refused_and_not_quoted(url):
    with pytest.raises(Refused, match=r"prometheus.*url") as refusal:
        load_settings(environ={"SETPOINT_PROMETHEUS_URL": url})
    assert "hunter2" not in str(refusal.value)
