"""The request rate, where no source counts requests and only the load is known."""

from msgspec import Struct

from setpoint.core.policies.base import PolicyInput
from setpoint.core.policies.predictive.capacity import Capacity
from setpoint.core.policies.predictive.learning import HOUR_S
from setpoint_schemas.policies import PredictiveSpec


class Arrivals(Struct, array_like=True):
    """How long a request takes shows only when the replicas are full."""

    service_s: float | None = None

    def infer(self, spec: PredictiveSpec, inputs: PolicyInput, capacity: Capacity, elapsed_s: float) -> float | None:
        """Arrivals are what is served, by Little's law, plus the growth of the queue."""
        reading, replica_rps = inputs.reading, capacity.rps(spec)
        if reading.load is None:
            return None
        # Until it is known, take a request to last `max_wait`: a load that clears in that time cannot be late.
        service_s = self.service_s or max(1.0, spec.max_wait)
        unheard = reading.load.for_sizing(inputs.target * replica_rps * service_s) - reading.load.reported
        served = (reading.ongoing + unheard) / service_s
        if capacity.backlog(spec, inputs):
            served = max(served, inputs.ready * replica_rps)
        growth = 0.0 if capacity.load is None else (reading.queued - capacity.queued) / elapsed_s
        return max(0.0, served + growth)

    def observe(self, spec: PredictiveSpec, inputs: PolicyInput, capacity: Capacity) -> None:
        if capacity.behind and inputs.reading.ongoing:
            self.service_s = min(HOUR_S, inputs.reading.ongoing / (inputs.ready * capacity.rps(spec)))
