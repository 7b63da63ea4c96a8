"""What a replica serves, where the sources count tokens. Demand is then in work: the replicas that it would fill."""

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from setpoint.core.metrics.reading import Reading
from setpoint.core.policies.base import PolicyInput
from setpoint.core.policies.predictive.learning import ewma
from setpoint.core.policies.predictive.safe_load import SafeLoad
from setpoint.core.policies.predictive.strays import Provision
from setpoint.core.policies.predictive.token_costs import TokenCosts, Traffic
from setpoint_schemas.policies import PredictiveSpec

_TRAFFIC_S = 60.0  # The lengths of requests are averaged over this time.
LEAST_REQUEST_S = 20.0  # Two readings. The load of one alone is mostly noise.
_MOST_REQUEST_S = 300.0
_YOUNG_S = 600.0  # Until then, costs change because they were wrong, and not because the servers have changed.
_FIT_S = 60.0  # The time between later fits.
_UNSETTLED_S = 120.0  # The first costs can be wrong severalfold.
_USUAL_REQUESTS = 20  # A reading must hold this many requests for their lengths to outweigh the usual ones.
_LEAST_WORK = 1e-9


class TokenCapacity(Struct, array_like=True):
    costs: TokenCosts = field(default_factory=TokenCosts)
    safe: SafeLoad = field(default_factory=SafeLoad)
    provision: Provision = field(default_factory=Provision)
    traffic: Traffic = Traffic()  # The mean of the last minute that had any.
    slots: float | None = None
    max_tpot: float | None = None
    request_s: float = LEAST_REQUEST_S  # A request meets the load of about this time.
    request_work: float = 1.0  # The seconds of a replica that one request takes.
    work: float = 0.0
    load: float = 0.0
    age_s: float = 0.0
    fitted_s: float = 0.0

    @property
    def rps(self) -> float:
        """The requests a second, of the present lengths, that a replica serves within the level."""
        return self.safe.load / self.request_work

    @property
    def settled(self) -> bool:
        return self.age_s > _UNSETTLED_S

    def request_work_in(self, traffic: Traffic) -> float:
        """The work of one request of some other traffic. Caches differ in size, so a token reads what it last did."""
        if not (traffic.output_tokens and self.traffic.output_tokens):
            return self.request_work
        cache_reads = self.traffic.cache_reads * traffic.output_tokens / self.traffic.output_tokens
        work = self._work(replace(traffic, cache_reads=cache_reads))
        return max(_LEAST_WORK, work / (traffic.requests or 1.0))

    def too_slow_for(self, spec: PredictiveSpec) -> bool:
        """Whether even an empty step passes `max_tpot`, so that no count could keep that limit."""
        return spec.max_tpot is not None and self.costs.step_s >= spec.max_tpot

    def observe(self, spec: PredictiveSpec, inputs: PolicyInput, rate: float | None, elapsed_s: float) -> float:
        """Learns the costs, and returns the work that has arrived. A request not yet served is like the last ones."""
        reading = inputs.reading
        if (served := self._measure(inputs, rate, elapsed_s)) is None:
            served = Traffic()
        elif served.output_tokens:
            memory_s = min(_TRAFFIC_S, self.age_s)
            pairs = zip(astuple(self.traffic), astuple(served), strict=True)
            self.traffic = Traffic(*[ewma(mean, now, elapsed_s, memory_s) for mean, now in pairs])
        self.age_s += elapsed_s
        self.slots, self.max_tpot = reading.slots, spec.max_tpot
        self.work = self._work(served)
        if self.traffic.requests:
            self.request_work = max(_LEAST_WORK, self._work(self.traffic) / self.traffic.requests)
            self.request_s = min(_MOST_REQUEST_S, max(LEAST_REQUEST_S, reading.ongoing / self.traffic.requests))
        else:  # No source counts requests, so each is taken to last as long as it may wait.
            self.request_work = max(0.1, spec.wait_limit) / (self.slots or 1.0)
        if rate is not None:
            usual = _USUAL_REQUESTS / elapsed_s
            each = (self.work + usual * self.request_work) / (served.requests + usual)
            self.work = max(0.0, self.work + (rate - served.requests) * each)
        elif reading.queued > inputs.ready or reading.silent_replicas:
            full = inputs.ready if reading.queued > inputs.ready else inputs.ready * self.safe.load
            self.work = max(self.work, full)
        return self.work

    def record(
        self, inputs: PolicyInput, requests: float, misses: float, allowed: float, elapsed_s: float, *, behind: bool
    ) -> None:
        """Counts a reading's requests under its load. Those that a backlog delays belong to the load that made it."""
        self.provision.observe(self.work, self.request_s, elapsed_s, behind=behind)
        if ready := inputs.ready:
            load = ewma(self.load or self.work / ready, self.work / ready, elapsed_s, self.request_s)
            self.load = max(load, self.load) if behind else load
            stray = inputs.shared.stray if inputs.shared else self.provision.stray
            self.safe.record(self.load, stray, requests, misses, allowed, elapsed_s)

    def fit(self, spec: PredictiveSpec, part: float, owed: float, to_peak: float, peak_price: float) -> None:
        if (elapsed_s := self.age_s - self.fitted_s) < _FIT_S and self.age_s > _YOUNG_S:
            return
        self.fitted_s, work = self.age_s, self._work(self.traffic)
        self.costs.fit()
        if self.age_s <= _YOUNG_S and work and (refitted := self._work(self.traffic)):
            self.safe.curve.rescale(self.load, refitted / work)
        self.safe.fit(1 - spec.objective, part, owed, to_peak, peak_price, max(elapsed_s, 1.0))

    def _work(self, traffic: Traffic) -> float:
        return self.costs.work(traffic, self.slots, self.max_tpot)

    def _measure(self, inputs: PolicyInput, rate: float | None, elapsed_s: float) -> Traffic | None:
        """Records the mean step, and returns what the replicas have served. None was not measured."""
        reading, rates = inputs.reading, inputs.reading.counter_rates
        prompt, output = rates.get("prompt_tokens"), rates.get("output_tokens")
        if prompt is None or output is None:
            return None
        requests = rates.get("started", rates.get("finished", rate or 0.0))
        decoding, prefilling = _in_service(reading)
        cache = reading.gauges["kv_cache"].reported if "kv_cache" in reading.gauges else 0.0
        if not (output and decoding + prefilling):
            return Traffic(requests, prompt, output)
        batch = decoding / (replicas := reading.reporting_replicas or max(1, inputs.ready))
        # A prompt delays the tokens of the requests beside it. With none beside it, only its own first token shows it.
        step_s = (decoding + prefilling * max(0.0, 1 - batch)) / output
        busy = min(1.0, batch + prefilling / replicas)
        self.costs.record(
            step_s, max(1.0, batch), cache / replicas / busy, max(1.0, batch) * prompt / output, elapsed_s
        )
        if not self.age_s:
            self.costs.fit()
        return Traffic(requests, prompt, output, cache / step_s)


def shows_token_costs(reading: Reading) -> bool:
    """Whether a reading has tokens, and the time that they took."""
    rates = reading.counter_rates
    return bool(rates.get("output_tokens") and "prompt_tokens" in rates and any(_in_service(reading)))


def _in_service(reading: Reading) -> tuple[float, float]:
    """The mean numbers of requests that are being decoded and prefilled. Seconds a second are requests, by Little."""
    rates = reading.counter_rates
    decoding, before_first = rates.get("itl_seconds"), rates.get("ttft_seconds")
    if before_first is None:
        decoding = reading.ongoing if decoding is None else decoding
        return decoding, max(0.0, reading.ongoing - decoding)
    prefilling = max(0.0, before_first - reading.queued)
    return max(0.0, reading.ongoing - prefilling) if decoding is None else decoding, prefilling
