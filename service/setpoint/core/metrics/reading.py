"""A deployment's traffic at one moment, as policies see it: summed over its fresh sources, and for each replica."""

from msgspec import Struct

from setpoint.core.base import stored_names


class Measure(Struct, frozen=True, gc=False, array_like=True, rename=stored_names.MEASURE):
    """A sum over sources. `imputed` also counts each silent ready replica, as loaded like the mean of the others."""

    reported: float
    imputed: float

    def for_sizing(self, capacity: float) -> float:
        """The value to size by, given what the present count can take, so that silence neither shrinks nor grows it."""
        return self.reported if self.reported >= capacity else min(self.imputed, capacity)


class Reading(Struct, frozen=True, gc=False):
    """The sums. None was not measured, which is not zero. A rate is the mean since the reading before."""

    load: Measure | None
    rate: Measure | None
    ongoing: float
    queued: float
    late_rate: float | None
    gauges: dict[str, Measure]
    silent_replicas: int
    rate_pending: bool  # Whether some source has reported its `requests` only once so far.
    counter_rates: dict[str, float] = {}  # The rates of all other counters, by name.
    reporting_replicas: int = 0
    replica_queued: float = 0.0  # The part of `queued` that waits at replicas.
    reports_ongoing: bool = True
    slots: float | None = None  # The requests that a full replica holds, once one has been seen full.
    least_replicas: int = 0  # What the requests in service need.

    @property
    def ttft_s(self) -> float | None:
        """The mean time to the first token."""
        rates = self.counter_rates
        return rates["ttft_seconds"] / rates["started"] if rates.get("started") and "ttft_seconds" in rates else None

    @property
    def tpot_s(self) -> float | None:
        """The mean time between tokens."""
        rates = self.counter_rates
        gaps = rates.get("output_tokens", 0.0) - rates.get("started", 0.0)
        return rates["itl_seconds"] / gaps if gaps > 0 and "itl_seconds" in rates else None

    @property
    def busy(self) -> bool:
        """Whether there is work, so that at least one replica is needed."""
        load, rate, rates = self.load, self.rate, self.counter_rates
        if rates and (rates.get("prompt_tokens") or rates.get("output_tokens")):
            return True
        if load is None and rate is None:
            return any(gauge.reported > 0 for gauge in self.gauges.values())
        return (load is not None and load.reported > 0) or (rate is not None and rate.reported > 0)

    @property
    def idle(self) -> bool:
        """Whether there is proof that there is no work."""
        return not self.busy and (self.load is not None or self.rate is not None or bool(self.gauges))

    def measure(self, name: str) -> Measure | None:
        """The load, the rate or a gauge."""
        return self.load if name == "load" else self.rate if name == "rate" else self.gauges.get(name)


class ReplicaReading(Struct, frozen=True, gc=False):
    """One replica's own figures. `rates` has each counter that it reports, `requests` and `late` included."""

    ongoing: float | None
    queued: float | None
    gauges: dict[str, float]
    rates: dict[str, float]

    @property
    def load(self) -> float:
        return (self.ongoing or 0.0) + (self.queued or 0.0)
