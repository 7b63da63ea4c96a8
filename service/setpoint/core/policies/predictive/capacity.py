"""What one replica really serves, which shows only while requests are queueing."""

from msgspec import Struct

from setpoint.core.policies.base import Situation
from setpoint.core.policies.predictive.learning import DAY_S, HOUR_S, blend
from setpoint.core.reading import Reading
from setpoint_schemas.policies import PredictiveSpec

_MOST_WRONG = 4.0  # Further off than this is a stall or a flood of errors, and says nothing of capacity.
_SETTLE_S = 30.0  # New replicas finish nothing at first, and draining ones still do.
_EVIDENCE_S = 60.0
_EVIDENCE_REQUESTS = 100.0  # Fewer are too noisy to go by.


class Capacity(Struct, array_like=True):
    """`factor` corrects `capacity_rps`. `service_s` turns requests in service into a rate, where none is counted."""

    stated_rps: float = 0.0
    factor: float = 1.0
    service_s: float | None = None
    load: float | None = None
    queued: float = 0.0
    ready: int = 0
    full_s: float = 0.0

    def rps(self, spec: PredictiveSpec) -> float:
        return spec.capacity_rps * (self.factor if spec.capacity_rps == self.stated_rps else 1.0)

    def backlog(self, spec: PredictiveSpec, situation: Situation) -> float:
        """The queued requests that the ready replicas cannot start in time."""
        return max(0.0, situation.reading.queued - situation.ready * self.rps(spec) * spec.max_wait)

    def infer_rate(self, spec: PredictiveSpec, situation: Situation, elapsed_s: float) -> float | None:
        """Arrivals are what is served, by Little's law, plus the growth of the queue."""
        reading = situation.reading
        if reading.load is None:
            return None
        # Until it is known, take a request to last `max_wait`: a load that clears in that time cannot be late.
        service_s = self.service_s or max(1.0, spec.max_wait)
        unheard = reading.load.against(situation.target * self.rps(spec) * service_s) - reading.load.seen
        served = (reading.ongoing + unheard) / service_s
        if self.backlog(spec, situation):
            served = max(served, situation.ready * self.rps(spec))
        growth = 0.0 if self.load is None else (reading.queued - self.queued) / elapsed_s
        return max(0.0, served + growth)

    def observe(self, spec: PredictiveSpec, situation: Situation, elapsed_s: float) -> None:
        if spec.capacity_rps != self.stated_rps:
            self.stated_rps, self.factor = spec.capacity_rps, 1.0
        reading, ready = situation.reading, situation.ready
        full = ready == self.ready and ready and not reading.silent_replicas and self.backlog(spec, situation)
        self.full_s = self.full_s + elapsed_s if full else 0.0
        # A bad hour must not be paid for for ever.
        self.factor = blend(self.factor, 1.0, elapsed_s, DAY_S)
        if reading.rate is not None and self.full_s >= _SETTLE_S:
            self._measure(reading, reading.rate.seen, elapsed_s)
        elif reading.rate is None and full and reading.ongoing:
            self.service_s = min(HOUR_S, reading.ongoing / (ready * self.rps(spec)))
        self.load = None if reading.load is None else reading.load.seen
        self.queued, self.ready = reading.queued, ready

    def interrupt(self) -> None:
        self.load, self.full_s = None, 0.0

    def _measure(self, reading: Reading, rate: float, elapsed_s: float) -> None:
        if reading.load is None or self.load is None:
            return
        stated_rps = self.ready * self.stated_rps
        factor = (rate - (reading.load.seen - self.load) / elapsed_s) / stated_rps
        if 1 / _MOST_WRONG <= factor <= _MOST_WRONG:
            self.factor = blend(self.factor, factor, elapsed_s, max(_EVIDENCE_S, _EVIDENCE_REQUESTS / stated_rps))
