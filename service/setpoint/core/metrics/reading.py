"""A deployment's traffic at one moment, over all its fresh sources."""

from msgspec import Struct


class Measure(Struct, frozen=True, gc=False, array_like=True):
    """`seen` was reported. `assumed` also counts each silent ready replica as loaded like the mean of the others."""

    seen: float
    assumed: float

    def against(self, capacity: float) -> float:
        """The value to size by, given what the present count can take: silence neither shrinks nor grows it."""
        return self.seen if self.seen >= capacity else min(self.assumed, capacity)


class Reading(Struct, frozen=True):
    """None was not measured, which is not zero. Rates are means since the reading before."""

    load: Measure | None
    rate: Measure | None
    ongoing: float
    queued: float
    late_rate: float | None
    gauges: dict[str, Measure]
    silent_replicas: int
    rate_pending: bool  # A counter has been reported only once so far.

    @property
    def busy(self) -> bool:
        """There is work, so at least one replica is needed."""
        if self.load is None and self.rate is None:
            return any(gauge.seen > 0 for gauge in self.gauges.values())
        return (self.load is not None and self.load.seen > 0) or (self.rate is not None and self.rate.seen > 0)

    @property
    def idle(self) -> bool:
        """There is proof that there is no work."""
        return not self.busy and (self.load is not None or self.rate is not None or bool(self.gauges))

    def measure(self, name: str) -> Measure | None:
        return self.load if name == "load" else self.rate if name == "rate" else self.gauges.get(name)
