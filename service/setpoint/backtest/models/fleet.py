"""LLM servers behind a router, which sends each request to the shortest queue, or else to the emptiest cache."""

from collections import deque
from collections.abc import Iterator
from itertools import count

import numpy as np
from msgspec.structs import replace

from setpoint.backtest.models.server import Latencies, Request, Samples, Server
from setpoint.backtest.models.service import Replicas
from setpoint.backtest.outcome import Outcome, chart_starts, counts_by_second, measure, percentiles
from setpoint.backtest.scenario import Scenario
from setpoint.backtest.traces.trace import Floats
from setpoint_schemas.events import Metric

_DRAIN_STEP_S = 3600


class Fleet:
    """The `Service` of LLM servers.

    A scale-down takes the newest server, which is paid for until its requests end. While no server is ready, the router
    holds the requests.
    """

    def __init__(self, scenario: Scenario, replicas: int) -> None:
        model = scenario.model
        assert model.hardware is not None
        assert scenario.trace.requests is not None
        self.hardware, self.traffic = model.hardware, scenario.trace.requests
        self.replicas = Replicas(replicas, model.startup)
        self.latencies = Latencies(model.max_ttft, model.max_tpot)
        self.ready: list[Server] = []
        self.held: deque[Request] = deque()
        self.requests = 0
        self._scenario, self._now = scenario, 0
        self._serials = count(1)
        self._draining: list[Server] = []
        self._gone: list[str] = []  # The servers that have ended since the last report.
        self._gone_tokens = 0
        self._draining_by_second = np.zeros(scenario.trace.seconds)
        self._resize()

    @property
    def servers(self) -> list[Server]:
        return self.ready + self._draining

    @property
    def tokens(self) -> int:
        """The tokens read and generated so far."""
        return self._gone_tokens + sum(server.prompt_tokens + server.output_tokens for server in self.servers)

    def advance(self, until: int) -> None:
        self._resize()
        while self._now < until:
            end = self.replicas.next_ready(until)
            self._route(end)
            for server in self.ready:
                server.advance(end)
            if self._draining:
                self._drain(end)
            self._now = end
            self.replicas.advance(end)
            self._resize()

    def metrics(self, ts: float, app: str, deployment: str) -> Iterator[Metric]:
        """A scrape of each server. The router reports too where the count may be zero, since only it can wake one."""
        model = self._scenario.model
        for server in self.servers:
            yield Metric(
                ts=ts,
                app=app,
                deployment=deployment,
                source=server.name,
                kind="replica",
                ongoing=server.ongoing,
                queued=len(server.queue),
                requests=server.requests,
                started=server.started,
                finished=server.finished,
                late=None if model.max_ttft is None else server.late,
                slow=None if model.max_tpot is None else server.slow,
                prompt_tokens=server.prompt_tokens,
                output_tokens=server.output_tokens,
                ttft_seconds=server.ttft_seconds,
                itl_seconds=server.itl_seconds,
                gauges={"kv_cache": server.kv_share},
            )
        while self._gone:
            yield Metric(ts=ts, app=app, deployment=deployment, source=self._gone.pop(), kind="replica", gone=True)
        if model.min_replicas == 0 or not self.ready:
            yield Metric(
                ts=ts, app=app, deployment=deployment, source="router", queued=len(self.held), requests=self.requests
            )

    def outcome(self) -> Outcome:
        """The requests in progress at the end are served first, at no cost."""
        scenario, latencies = self._scenario, self.latencies
        for server in self.servers:
            while server.queue or server.ongoing:
                server.advance(server.clock + _DRAIN_STEP_S)
        while self.held:
            latencies.abandon(self.held.popleft())
        wait, ttft, tpot = (self._by_request(each) for each in (latencies.wait, latencies.ttft, latencies.tpot))
        first = np.searchsorted(self.traffic.times, scenario.model.warm_up)
        scored_tpot = tpot[first:][~np.isnan(tpot[first:])]
        ttft_on_time = float(np.mean(ttft[first:] <= latencies.max_ttft))
        tpot_on_time = float(np.mean(scored_tpot <= latencies.max_tpot)) if len(scored_tpot) else 0.0
        total, _ = counts_by_second(scenario, self.replicas.history)
        outcome = measure(
            scenario,
            self.replicas.history,
            paid=total + self._draining_by_second,
            on_time=min(ttft_on_time, tpot_on_time),
            waits=wait[first:],
            latency_s={"ttft": self._chart(ttft), "tpot": self._chart(tpot)},
        )
        score = replace(
            outcome.score,
            ttft_on_time=round(ttft_on_time, 6),
            tpot_on_time=round(tpot_on_time, 6),
            ttft_s=percentiles(ttft[first:], digits=3),
            tpot_s=percentiles(scored_tpot, digits=4) if len(scored_tpot) else None,
        )
        return replace(outcome, score=score)

    def _resize(self) -> None:
        while len(self.ready) > self.replicas.ready:
            self._draining.append(self.ready.pop())
        while len(self.ready) < self.replicas.ready:
            self.ready.append(Server(f"replica-{next(self._serials)}", self.hardware, self.latencies))

    def _route(self, until: int) -> None:
        """The hot loop. A server is brought up to date only when it gets a request, or when its load has changed."""
        traffic, first, servers = self.traffic, self.requests, self.ready
        self.requests = last = int(traffic.times.searchsorted(until))
        columns = (column[first:last].tolist() for column in (traffic.times, traffic.prompts, traffic.outputs))
        self.held.extend(map(Request, range(first, last), *columns))
        while self.held and self.held[0].arrived < self._now - self.latencies.patience_s:
            self.latencies.abandon(self.held.popleft())
        if not servers or not self.held:
            return
        loads, changes = [server.routing_load() for server in servers], [server.next_change() for server in servers]
        for request in self.held:
            now = max(request.arrived, self._now)
            while (earliest := min(changes)) < now:
                index = changes.index(earliest)
                server = servers[index]
                server.advance(now)
                loads[index], changes[index] = server.routing_load(), server.next_change()
            index = loads.index(min(loads))
            server = servers[index]
            server.submit(request, now)
            loads[index], changes[index] = server.routing_load(), server.clock
        self.held.clear()

    def _drain(self, until: int) -> None:
        for second in range(self._now, until):
            self._draining_by_second[second] += sum(bool(server.queue or server.ongoing) for server in self._draining)
            for server in self._draining:
                server.advance(second + 1)
        for server in [server for server in self._draining if not (server.queue or server.ongoing)]:
            self._draining.remove(server)
            self._gone.append(server.name)
            self._gone_tokens += server.prompt_tokens + server.output_tokens

    def _by_request(self, samples: Samples) -> Floats:
        """The samples in the order of arrival, with NaN for a request that has none."""
        seconds = np.full(len(self.traffic.times), np.nan)
        seconds[np.asarray(samples.requests)] = samples.seconds
        return seconds

    def _chart(self, latencies: Floats) -> list[float | None]:
        """For each interval of a chart, the latency that the objective's share of its arrivals did not pass."""
        objective, points = self._scenario.model.objective, list[float | None]()
        for interval in np.split(latencies, self.traffic.times.searchsorted(chart_starts(self._scenario)[1:])):
            known = np.sort(interval[~np.isnan(interval)])
            points.append(round(float(known[int(objective * len(known))]), 4) if len(known) else None)
        return points
