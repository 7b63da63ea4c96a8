"""The request rate, where no source counts requests and only the load is known."""

from msgspec import Struct

from setpoint.core.policies.base import PolicyInput
from setpoint.core.policies.predictive.capacity import Capacity
from setpoint.core.policies.predictive.learning import HOUR_S
from setpoint_schemas.policies import PredictiveSpec

_CREEP_S = 4 * HOUR_S


class Arrivals(Struct, array_like=True):
    """How long a request takes shows only when the replicas are full."""

    service_s: float | None = None
    unseen_rps: float | None = None  # What is served, where the sources report a queue and nothing in service.

    def infer(
        self, spec: PredictiveSpec, inputs: PolicyInput, capacity: Capacity, backlog: float, elapsed_s: float
    ) -> float | None:
        """Arrivals are what is served, by Little's law, plus the growth of the queue."""
        reading, replica_rps = inputs.reading, capacity.rps
        if reading.load is None:
            return None
        growth = 0.0 if capacity.load is None else (reading.queued - capacity.queued) / elapsed_s
        if not reading.reports_ongoing:
            return self._from_queue(inputs, replica_rps, backlog, growth, elapsed_s)
        # Until it is known, take a request to last as long as it may wait: a load that clears so soon cannot be late.
        service_s = self.service_s or max(1.0, spec.wait_limit)
        unheard = reading.load.for_sizing(inputs.target * replica_rps * service_s) - reading.load.reported
        served = (reading.ongoing + unheard) / service_s
        if backlog:
            served = max(served, inputs.ready * replica_rps)
        return max(0.0, served + growth)

    def observe(self, inputs: PolicyInput, capacity: Capacity) -> None:
        if capacity.behind and inputs.reading.ongoing:
            self.service_s = min(HOUR_S, inputs.reading.ongoing / (inputs.ready * capacity.rps))

    def _from_queue(
        self, inputs: PolicyInput, replica_rps: float, backlog: float, growth: float, elapsed_s: float
    ) -> float:
        """A short queue shows only that the replicas keep up, so the rate is lowered slowly until a queue shows it."""
        most = inputs.ready * replica_rps
        if backlog and not inputs.cold:
            self.unseen_rps = max(0.0, most + growth)
        elif inputs.reading.idle or self.unseen_rps is None:
            self.unseen_rps = 0.0 if inputs.reading.idle else max(0.8 * most, growth)
        else:
            self.unseen_rps /= 1 + elapsed_s / _CREEP_S
        return self.unseen_rps
