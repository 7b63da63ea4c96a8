"""From a page of metrics to a `metric` event."""

from itertools import pairwise
from random import Random

import pytest
from msgspec.structs import replace
from prometheus_client.openmetrics.exposition import generate_latest as openmetrics

from setpoint_adapters.metric_formats.built_in import VLLM
from setpoint_adapters.metric_formats.endpoints import pod_url, static_endpoints
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.pages import PageTranslator
from setpoint_adapters.metric_formats.prometheus import read_page
from setpoint_adapters.metric_formats.settings import Target
from setpoint_adapters.metric_formats.translator import LatencyLimits, Origin
from setpoint_schemas import Refused
from support.metric_formats import Vllm
from support.world import World

ORIGIN = Origin("shop", "api", "pod")


def reader(mapping=VLLM):
    translator = PageTranslator(ORIGIN, [mapping])

    def read(page, max_wait=2, **limits):
        return translator.read(read_page(page, mapping.names), 1, LatencyLimits(max_wait, **limits))

    return read


def busy_server():
    server = Vllm()
    server.running.set(8)
    server.waiting.set(3)
    server.kv_cache.set(0.5)
    server.finish(90)
    server.finish(10, waited_s=4)
    server.queue_time.observe(0, exemplar={"trace_id": "abc"})
    return server


SPELLINGS = {
    "as served": Vllm.page,
    "OpenMetrics, with an exemplar": lambda server: openmetrics(server.registry, escaping="allow-utf-8"),
    "a BOM and CRLF": lambda server: b"\xef\xbb\xbf" + server.page().replace(b"\n", b"\r\n"),
    "indented": lambda server: server.page().replace(b"\n", b"\n \t"),
    "an older name for the cache": lambda server: server.page().replace(b"kv_cache", b"gpu_cache"),
    "a fault in another metric": lambda server: server.page() + b'other{a="\xff 1 2 3\n',
    "a label that looks like an exemplar": lambda server: server.page().replace(b'"m"', b'"a # {b} c"'),
}


@pytest.mark.parametrize("spelling", SPELLINGS.values(), ids=SPELLINGS)
def test_vllm(spelling):
    metric = reader()(spelling(busy_server()))
    assert (metric.kind, metric.ongoing, metric.queued, metric.requests) == ("replica", 8, 3, 111)
    assert metric.gauges == {"kv_cache": 0.5}


def test_engines_are_summed_and_their_caches_averaged():
    page = busy_server().page()
    metric = reader()(page + page.replace(b'engine="0"', b'engine="1"').replace(b" 0.5\n", b" 0.25\n"))
    assert (metric.ongoing, metric.requests, metric.gauges) == (16, 222, {"kv_cache": 0.375})


def after(change, mapping=VLLM, **limits):
    """The report that follows a change to a server that was idle at the scrape before."""
    read, server = reader(mapping), Vllm()
    read(server.page(), **limits)
    change(server)
    return read(server.page(), **limits)


def mostly_prompt(server):
    server.finish(90)
    server.finish(10, waited_s=4, tpot_s=0.5)


LATE = [(0.1, 10), (2, 10), (3.5, pytest.approx(2.3, abs=0.1)), (5, 0), (60, 0), (None, None)]


@pytest.mark.parametrize(("max_wait", "late"), LATE)
def test_late_is_read_off_the_histogram(max_wait, late):
    assert after(mostly_prompt, max_wait=max_wait).late == late


def test_the_limits_on_tokens_pick_their_own_histograms():
    metric = after(mostly_prompt, max_wait=60, max_ttft=2.5, max_tpot=0.1)
    assert (metric.late, metric.slow, metric.started, metric.finished) == (10, 10, 100, 100)
    assert (metric.prompt_tokens, metric.output_tokens) == (10_000, 200)
    assert (metric.ttft_seconds, metric.itl_seconds) == (90 * 0.25 + 10 * 4.25, 90 * 0.0625 + 10 * 0.5)


def test_without_first_tokens_a_long_wait_is_still_late():
    assert after(mostly_prompt, replace(VLLM, ttft=None), max_wait=60, max_ttft=2).late == 10


def test_a_refused_request_has_arrived_and_is_late():
    metric = after(lambda server: (server.finish(10), server.refused.inc(30)), max_ttft=2.5)
    assert (metric.requests, metric.late, metric.finished) == (40, 30, 10)


def test_a_stream_that_its_client_closed_has_arrived_and_ended():
    metric = after(lambda server: (server.finish(3), server.start(9), server.running.set(2), server.waiting.set(1)))
    assert (metric.requests, metric.started, metric.finished) == (13, 12, 10)


@pytest.mark.parametrize("sigma", [0.4, 0.6, 1.0])
def test_a_limit_between_buckets_is_estimated_and_said_to_be(sigma):
    """One request in twenty is over 2 s. A straight line between the bounds would count several times as many."""
    translator, server, random, late = PageTranslator(ORIGIN, [VLLM]), Vllm(), Random(1), 0
    for _ in range(100):
        metric = translator.read(read_page(server.page(), VLLM.names), 1, LatencyLimits(max_ttft=2))
        counted = late
        for ttft_s in (2 * random.lognormvariate(-1.645 * sigma, sigma) for _ in range(50)):
            server.start(1, ttft_s)
            late += ttft_s > 2
    assert metric.late == pytest.approx(counted, rel=0.15)
    assert translator.approximation == "vllm:time_to_first_token_seconds has no bucket at 2s, only at 1s and 2.5s"
    translator.read(read_page(server.page(), VLLM.names), 1, LatencyLimits(max_ttft=2.5))
    assert translator.approximation is None


def test_a_new_max_wait_makes_no_old_request_late():
    read, server = reader(), busy_server()
    assert [read(server.page(), max_wait).late for max_wait in (5, 2)] == [0, 0]
    server.finish(1, waited_s=4)
    assert read(server.page(), 2).late == 1


def federated(**servers):
    return b"".join(each.page().replace(b"{", b'{instance="%b",' % name.encode()) for name, each in servers.items())


def test_pods_that_fail_return_restart_or_join_on_one_page_add_only_their_own_requests():
    read, a, b, old, restarted = reader(), busy_server(), busy_server(), busy_server(), Vllm()
    pages = [{"b": b}, {}, {"b": b}, {"b": restarted}, {"b": restarted, "c": old}]
    finished = []
    for others in pages:
        for server in a, b, old:
            server.finish(6)
        restarted.finish(1)
        finished.append(read(federated(a=a, **others)).finished)
    assert [later - earlier for earlier, later in pairwise(finished)] == [6, 6 + 12, 6 + 4, 6 + 1]


def test_one_engine_that_resets_leaves_the_other_counted_once():
    read, first, second = reader(), busy_server(), busy_server()
    before = read(first.page() + second.page().replace(b'engine="0"', b'engine="1"'))
    first.finish(5)
    assert read(first.page() + Vllm().page().replace(b'engine="0"', b'engine="1"')).finished == before.finished + 5


def test_a_series_that_dips_was_not_reset():
    read = reader(MetricMapping(requests="hits"))
    pages = [b'hits{code="200"} %d\nhits{code="500"} 5' % hits for hits in (1000, 999, 1009)]
    assert [read(page).requests for page in pages] == [1005, 1005, 1015]


def test_new_labels_on_every_series_are_no_new_requests():
    read, server = reader(), busy_server()
    assert read(server.page()).requests == read(server.page().replace(b'"m"', b'"renamed"')).requests


def test_a_second_scraper_agrees_with_one_that_saw_the_server_restart():
    first, restarted = reader(), Vllm()
    first(busy_server().page())
    restarted.finish(7)
    assert first(restarted.page()) == reader()(restarted.page())


def rates(server, *changes):
    """What a worker makes of a scrape after each change, ten seconds apart."""
    world, read, seen = World(), reader(), []
    world.deploy(max_replicas=9, policy={"capacity_rps": 10})
    for change in (lambda: None, *changes):
        server = change() or server
        metric = read(server.page())
        world.metric(ongoing=metric.ongoing, queued=metric.queued, requests=metric.requests)
        world.run(10, step=10)
        world.replay.advance(world.epoch + world.t - 0.01)
        seen.append(world.status()["inputs"]["rate"])
    return seen[1:]


def test_a_growing_queue_counts_as_arrivals():
    server = busy_server()
    assert rates(server, lambda: server.finish(20), lambda: server.waiting.inc(50)) == [2, 5]


def test_aborted_requests_are_no_restart_and_hide_no_later_arrivals():
    server = busy_server()
    server.finish(2000)
    server.waiting.set(50)
    assert rates(server, lambda: server.finish(20), lambda: server.waiting.set(0), lambda: server.finish(30)) == [
        2,
        2,
        3,
    ]


def test_aborts_on_a_young_server_are_no_restart_either():
    server = busy_server()
    server.waiting.set(500)
    assert rates(server, lambda: server.finish(20), lambda: server.waiting.set(0)) == [2, 0]


def test_a_restart_counts_from_zero():
    server, restarted = busy_server(), Vllm()
    restarted.finish(10)
    assert rates(server, lambda: server.finish(20), lambda: restarted) == [2, 1]


PART = b"vllm:num_requests_waiting 1\n"
UNUSABLE = {
    "empty": (b"", "found no vllm:num_requests_running"),
    "a web page": (b"<html>Sign in</html>", "found no"),
    "half of the load": (PART, "found no vllm:num_requests_running"),
    "negative": (PART + b"vllm:num_requests_running -1", "from 0 up to"),
    "NaN": (PART + b"vllm:num_requests_running NaN", "from 0 up to"),
    "cut short": (PART + b'vllm:num_requests_running{engine="', "not in Prometheus's text format"),
    "a long line": (b'vllm:num_requests_running{a="%b"} 1' % (b"x" * 5000), "the limit is 4096"),
    "too many series": (PART * 2001, "limit of 2000 series"),
    "too much text": (b'vllm:num_requests_running{a="%b"} 1\n' % (b"x" * 4000) * 200, "limit of 512 KB"),
}


@pytest.mark.parametrize(("page", "cause"), UNUSABLE.values(), ids=UNUSABLE)
def test_an_unusable_page_is_refused_and_never_read_as_zero(page, cause):
    with pytest.raises(Refused, match=cause):
        reader()(page)


def test_a_mapping_of_ones_own():
    mapping = MetricMapping(
        kind="gateway",
        ongoing='conns{route="chat", state!="idle"}',
        requests="renamed_total | hits_total",
        gauges={"hottest": "max(heat)", "mean": "avg(latency)"},
    )
    page = b"""conns{route="chat",state="busy"} 2
    conns{route="chat"} 3 1700000000000
    conns{route="chat",state="idle"} 100
    conns{route="other"} 100
    hits_total 7
    heat{gpu="0"} 60
    heat{gpu="1"} 70
    latency NaN"""
    metric = reader(mapping)(page)
    assert (metric.kind, metric.ongoing, metric.queued, metric.requests) == ("gateway", 5, None, 7)
    assert metric.gauges == {"hottest": 70}


@pytest.mark.parametrize("written", ["rate(hits[1m])", "a - b", "a +", 'a{b=~"c"}', "avg(a", "a{b=c}"])
def test_promql_is_refused(written):
    with pytest.raises(Refused, match="expected a metric such as"):
        MetricMapping(ongoing=written)


POD_URLS = {
    "vLLM's own port": ({}, {}, {}, "http://10.0.0.1:8000/metrics"),
    "the only port": ({}, {"web": 81}, {}, "http://10.0.0.1:81/metrics"),
    "the one named metrics": ({}, {"http": 80, "metrics": 90}, {}, "http://10.0.0.1:90/metrics"),
    "annotations": ({}, {"http": 80}, {"port": "9", "path": "m", "scheme": "https"}, "https://10.0.0.1:9/m"),
    "the target first": ({"port": "side", "path": "/p"}, {"side": 7}, {"port": "9"}, "http://10.0.0.1:7/p"),
    "a path cannot change the host": ({}, {}, {"path": "@other/"}, "http://10.0.0.1:8000/@other/"),
}


@pytest.mark.parametrize(("target", "ports", "notes", "url"), POD_URLS.values(), ids=POD_URLS)
def test_where_a_pod_is_scraped(target, ports, notes, url):
    annotations = {f"prometheus.io/{name}": text for name, text in notes.items()}
    assert pod_url(Target(app="a", deployment="d", **target), "10.0.0.1", ports, annotations) == url


@pytest.mark.parametrize("port", ["none", "0", "70000", "80@other", "²"])
def test_a_port_that_is_not_one(port):
    with pytest.raises(Refused, match="has no port"):
        pod_url(Target(app="a", deployment="d"), "::1", {}, {"prometheus.io/port": port})


def test_an_address_listed_twice_counts_once():
    urls = "http://a:1", "http://a:1/", "http://a:1/metrics", "http://a:1/metrics/", "http://a:1/second"
    found = static_endpoints([Target(app="a", deployment="d", urls=urls)])
    assert [each.origin.source for each in found] == ["a:1", "a:1/second"]
