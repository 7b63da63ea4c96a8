"""The model of LLM servers against sums done by hand, and the rivals on it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from setpoint.backtest.candidates import Candidate, rival
from setpoint.backtest.hardware import HARDWARE, Hardware, parse_hardware
from setpoint.backtest.loop import best_fixed, run, run_fixed
from setpoint.backtest.models.fleet import Fleet
from setpoint.backtest.models.server import Latencies, Request, Server
from setpoint.backtest.scenario import MAX_LLM_SERVERS, build_scenario
from setpoint.backtest.traces.trace import Requests, Trace
from setpoint_schemas import Refused, decode_event, encode

START = 1_767_571_200
SIMPLE = Hardware("simple", base_ms=10, sequence_ms=1, kv_token_ms=0, prompt_token_ms=0.1, kv_tokens=100_000)


def scenario_of(requests, seconds=120, hardware=SIMPLE, **options):
    times, prompts, outputs = map(np.array, zip(*sorted(requests), strict=True))
    arrivals = np.bincount(times.astype(int), minlength=seconds).astype(float)
    trace = Trace("test", START, arrivals, [], Requests(times.astype(float), prompts, outputs))
    return build_scenario(trace, {"hardware": hardware, **options})


def scrape(fleet, second):
    fleet.advance(second)
    return {metric.source: decode_event(encode(metric)) for metric in fleet.metrics(START + second, "chat", "llm")}


def ignore(share):
    pass


def test_a_request_alone_reads_its_prompt_in_chunks_and_then_decodes():
    score = run_fixed(scenario_of([(1, 3000, 101)]), 1).score
    assert score.ttft_s["p50"] == pytest.approx(2 * 0.010 + 3000 * 0.0001)
    assert score.tpot_s["p50"] == pytest.approx(0.011)


def test_tokens_slow_down_as_the_cache_grows():
    score = run_fixed(scenario_of([(1, 1000, 1001)], hardware=replace(SIMPLE, kv_token_ms=0.01)), 1).score
    assert score.tpot_s["p50"] == pytest.approx(0.011 + 1500 * 0.00001, abs=1e-4)


def test_a_batch_slows_every_request_though_none_queues():
    scenario = scenario_of([(1, 10, 1000)] * 40, max_tpot=0.04)
    alone, shared = run_fixed(scenario, 1).score, run_fixed(scenario, 2).score
    assert (alone.tpot_s["p50"], shared.tpot_s["p50"]) == pytest.approx((0.05, 0.03), abs=1e-3)
    assert (alone.ttft_on_time, alone.tpot_on_time, alone.on_time) == (1, 0, 0)
    assert best_fixed(scenario)[0] == 2


def test_each_replica_reports_its_own_counters_as_a_scrape_would():
    fleet = Fleet(scenario_of([(1, 1000, 101), (1, 2000, 2001)], max_ttft=0.15, max_tpot=0.01), 2)
    short, long = scrape(fleet, 10).values()
    assert (short.kind, short.requests, short.started, short.finished, short.ongoing) == ("replica", 1, 1, 1, 0)
    assert (short.prompt_tokens, short.output_tokens, short.late, short.slow) == (1000, 101, 0, 1)
    assert (short.ttft_seconds, short.itl_seconds) == pytest.approx((0.11, 1.1))
    assert (long.finished, long.ongoing, long.queued, long.late, long.slow) == (0, 1, 0, 1, 0)
    assert long.output_tokens == pytest.approx((9 - 0.21) / 0.011, abs=2)
    assert (short.gauges, long.gauges) == ({"kv_cache": 0}, {"kv_cache": (2000 + long.output_tokens) / 100_000})


def test_a_queue_stays_on_its_replica_when_another_becomes_ready():
    fleet = Fleet(scenario_of([(1, 10, 1000)] * 5, hardware=replace(SIMPLE, max_sequences=1), startup=5), 1)
    fleet.replicas.scale(2, now=0)
    assert [(each.ongoing, each.queued) for each in scrape(fleet, 10).values()] == [(1, 4), (0, 0)]


def test_a_replica_is_paid_for_until_it_has_drained_and_is_then_gone_once():
    fleet = Fleet(scenario_of([(0, 10, 2001)] * 2), 2)
    fleet.advance(5)
    fleet.replicas.scale(1, now=5)
    assert [scrape(fleet, second)["replica-2"].gone for second in (10, 30)] == [False, True]
    assert list(scrape(fleet, 120)) == ["replica-1"]
    assert fleet.outcome().score.replica_hours * 3600 == pytest.approx(120 + 22, abs=2)


def test_a_client_that_gives_up_is_late():
    fleet = Fleet(scenario_of([(1, 10, 7000)] * 2, hardware=replace(SIMPLE, max_sequences=1), max_ttft=1), 1)
    (page,) = scrape(fleet, 120).values()
    assert (page.requests, page.started, page.late, page.queued) == (2, 1, 1, 0)
    assert fleet.outcome().score.on_time == 0.5


def test_the_router_holds_requests_and_reports_them_while_no_replica_is_ready():
    fleet = Fleet(scenario_of([(1, 10, 10)], min_replicas=0, startup=20), 0)
    assert scrape(fleet, 5)["router"].queued == 1
    fleet.replicas.scale(1, now=5)
    fleet.advance(120)
    assert fleet.outcome().score.ttft_s["p50"] == pytest.approx(24.011)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.floats(0, 3), st.integers(1, 300), st.integers(1, 300)), min_size=1, max_size=20))
def test_every_token_is_counted_once_however_often_the_cache_overflows(requests):
    fleet = Fleet(scenario_of(requests, hardware=replace(SIMPLE, kv_tokens=600), max_ttft=600), 1)
    (page,) = scrape(fleet, 120).values()
    _, prompts, outputs = zip(*requests, strict=True)
    assert (page.started, page.finished, page.gauges["kv_cache"]) == (len(requests), len(requests), 0)
    assert (page.prompt_tokens, page.output_tokens) == (sum(prompts), sum(outputs))


@pytest.mark.parametrize("kv_tokens", [100_000, 1500])
def test_iterations_that_are_summed_take_as_long_as_those_run_one_by_one(kv_tokens):
    hardware = replace(SIMPLE, kv_token_ms=0.01, kv_tokens=kv_tokens, max_batch_tokens=256)
    lengths = np.random.default_rng(0).integers(1, 400, (30, 2)).tolist()

    def latencies_with(step_s):
        server = Server("replica", hardware, latencies := Latencies(600, None))
        for second in range(120):
            if second < len(lengths):
                server.submit(Request(second, second, *lengths[second]), second)
            for until in np.arange(second, second + 1, step_s):
                server.advance(until + step_s)
        assert server.finished == len(lengths)
        return [*latencies.ttft.seconds, *latencies.tpot.seconds]

    assert latencies_with(step_s=1) == pytest.approx(latencies_with(step_s=1 / 128))


def test_the_search_for_a_fixed_count_stops_where_replicas_no_longer_help():
    scenario = scenario_of([(second, 100 if second % 4 else 50_000, 10) for second in range(0, 120, 3)], max_ttft=1)
    count, outcome = best_fixed(scenario)
    assert (count, outcome.score.on_time, scenario.attainable_share()) == (2, 0.75, 0.75)


@pytest.mark.parametrize(
    ("name", "metric"),
    [("keda", "tokens"), ("keda", "load"), ("llm-d", ""), ("dynamo", "throughput"), ("dynamo", "load")],
)
def test_a_rival_follows_longer_prompts_at_the_same_rate_up_and_down(name, metric):
    requests = [(second, 12_000 if 300 <= second < 900 else 200, 100) for second in range(2100)]
    scenario = scenario_of(requests, 2100, replace(SIMPLE, prompt_token_ms=0.2), startup=30, max_ttft=5, max_tpot=0.1)
    replicas = run(scenario, rival(name, metric, 0.7, scenario.model), {}, ignore).curves.replicas
    before, during, after = replicas[9], replicas[29], replicas[-1]
    assert during >= 3
    assert max(before, after) < during


def test_a_policy_cannot_ask_for_more_servers_than_are_simulated():
    candidate = Candidate("greedy", "", {"min_replicas": 10**5, "max_replicas": 10**5})
    assert run(scenario_of([(1, 10, 10)], 60), candidate, {}, ignore).score.peak_replicas == MAX_LLM_SERVERS


def test_hardware_is_a_name_or_figures_or_both():
    assert parse_hardware("Llama3-8B-H100") == HARDWARE["llama3-8b-h100"]
    adjusted = parse_hardware("llama3-8b-h100, kv_tokens=1e5")
    assert (adjusted.base_ms, adjusted.kv_tokens) == (6.7, 100_000)
    own = parse_hardware("base_ms=10,sequence_ms=1,kv_token_ms=0,prompt_token_ms=0.1,kv_tokens=100000")
    assert replace(own, name="simple") == SIMPLE


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("llama3-8b-h10", "did you mean llama3-8b-h100"),
        ("base_ms=7", "sequence_ms"),
        ("llama3-8b-h100,base_ms=fast", "expected a figure"),
        ("llama3-8b-h100,base_ms=nan", "base_ms"),
        ("llama3-8b-h100,bas_ms=1", "did you mean base_ms"),
        ("llama3-8b-h100,max_sequences=4096", "above max_batch_tokens"),
    ],
)
def test_wrong_hardware_is_refused(written, message):
    with pytest.raises(Refused, match=f"--hardware: .*{message}"):
        parse_hardware(written)
