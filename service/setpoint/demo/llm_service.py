"""Users of an LLM, a router, and a batching server for each ready replica. The servers are the backtest's model."""

from collections.abc import Iterator, Mapping
from itertools import count
from random import Random

from setpoint.backtest.hardware import Hardware
from setpoint.backtest.models.server import Latencies, Request, Samples, Server
from setpoint.demo.specs import MAX_TPOT_S, MAX_TTFT_S
from setpoint_adapters.simulated import Cloud
from setpoint_schemas.events import SERVING_COUNTERS, Metric

OUTPUT_TOKENS = 200
SCRAPE_S = 5


class LlmService:
    """One app. `hardware` names each of its deployments, and the router sends a request to the least loaded server."""

    def __init__(self, app: str, hardware: Mapping[str, Hardware], cloud: Cloud, seed: int) -> None:
        self.rps = 0.0
        self.prompt_tokens = 0.0
        self._app, self._hardware, self._cloud = app, hardware, cloud
        self._servers: dict[str, list[Server]] = {deployment: [] for deployment in hardware}
        self._latencies = Latencies(MAX_TTFT_S, MAX_TPOT_S)
        self._random, self._serials, self._second = Random(seed), count(), 0

    def serve_a_second(self, now: float) -> list[Metric]:
        """Returns the metrics that a scraper would send for this second."""
        metrics = list(self._resize(now))
        self._route([server for servers in self._servers.values() for server in servers])
        self._second += 1
        for deployment, servers in self._servers.items():
            for server in servers:
                server.advance(self._second)
                if self._second % SCRAPE_S == 0:
                    metrics.append(self._scrape(deployment, server, now))
        # Only a backtest reads the samples, and they would grow for as long as the demo runs.
        self._latencies.wait = self._latencies.ttft = self._latencies.tpot = Samples()
        return metrics

    def _resize(self, now: float) -> Iterator[Metric]:
        for deployment, servers in self._servers.items():
            ready = self._cloud.deployment(self._app, deployment).ready(now)
            while len(servers) < ready:
                servers.append(Server(f"replica-{next(self._serials)}", self._hardware[deployment], self._latencies))
            while len(servers) > ready:
                name = servers.pop().name
                yield Metric(ts=now, app=self._app, deployment=deployment, source=name, kind="replica", gone=True)

    def _route(self, servers: list[Server]) -> None:
        random, arrived = self._random, float(self._second)
        while self.rps and servers and (arrived := arrived + random.expovariate(self.rps)) < self._second + 1:
            for server in servers:
                server.advance(arrived)
            prompt, output = (round(mean * random.uniform(0.5, 1.5)) for mean in (self.prompt_tokens, OUTPUT_TOKENS))
            request = Request(next(self._serials), arrived, prompt, output)
            min(servers, key=Server.routing_load).submit(request, arrived)

    def _scrape(self, deployment: str, server: Server, now: float) -> Metric:
        return Metric(
            ts=now,
            app=self._app,
            deployment=deployment,
            source=server.name,
            kind="replica",
            queued=len(server.queue),
            gauges={"kv_cache": server.kv_share},
            **{name: getattr(server, name) for name in ("ongoing", "requests", "late", *SERVING_COUNTERS)},
        )
