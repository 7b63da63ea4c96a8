"""Replicas whose trouble is their own: a stuck queue, a hung engine, or one that is still warming up."""

from msgspec import Struct
from msgspec.structs import replace

from setpoint.core.metrics.reading import Measure, Reading, ReplicaReading
from setpoint.core.policies.base import PolicyInput

_LASTING_S = 60.0  # One long prompt can hold up a sound replica for this long, plus twice the limit on waiting.


class ReplicaHealth(Struct, array_like=True):
    """A replica is behind if its queue cannot start in time, or if most of its requests miss a limit.

    While at most half of the replicas are behind, their queues say nothing of the fleet. Those that stay behind are
    `troubled`: none of their figures counts but their arrivals, and others are ordered in their place.
    """

    behind_s: dict[str, float] = {}
    troubled: tuple[str, ...] = ()

    def set_aside(self, inputs: PolicyInput, timely_queue: float, limit_s: float, elapsed_s: float) -> PolicyInput:
        """Returns the inputs as the sound replicas alone would give them. One replica can start `timely_queue`."""
        reading, rates = inputs.reading, inputs.reading.counter_rates
        misses = max(reading.late_rate or 0.0, rates.get("slow", 0.0))
        few_misses = 4 * misses * reading.reporting_replicas <= (reading.rate.reported if reading.rate else 0.0)
        if reading.reporting_replicas < 2 or (reading.replica_queued <= timely_queue and few_misses):
            self.reset_windows()
            return inputs
        replicas = inputs.replicas()
        behind = [name for name, replica in replicas.items() if _is_behind(replica, timely_queue)]
        self.behind_s, self.troubled = {name: self.behind_s.get(name, 0.0) + elapsed_s for name in behind}, ()
        if not behind or 2 * len(behind) > len(replicas):
            return inputs
        self.troubled = tuple(name for name in behind if self.behind_s[name] > _LASTING_S + 2 * limit_s)
        queued = sum(replicas[name].queued or 0.0 for name in behind)
        reading = replace(
            reading, queued=max(0.0, reading.queued - queued), replica_queued=reading.replica_queued - queued
        )
        for name in self.troubled:
            reading = _without(reading, replicas[name])
        return replace(inputs, reading=reading, ready=max(min(1, inputs.ready), inputs.ready - len(self.troubled)))

    def reset_windows(self) -> None:
        if self.behind_s:
            self.behind_s, self.troubled = {}, ()


def _is_behind(replica: ReplicaReading, timely_queue: float) -> bool:
    rates = replica.rates
    misses = max(rates.get("late", 0.0), rates.get("slow", 0.0))
    return (replica.queued or 0.0) > timely_queue or 2 * misses > rates.get(
        "requests", rates.get("finished", misses * 2)
    )


def _without(reading: Reading, replica: ReplicaReading) -> Reading:
    own, gauges = replica.rates, reading.gauges
    if "kv_cache" in gauges:
        cache = max(0.0, gauges["kv_cache"].reported - replica.gauges.get("kv_cache", 0.0))
        gauges = gauges | {"kv_cache": Measure(cache, cache)}
    return replace(
        reading,
        ongoing=max(0.0, reading.ongoing - (replica.ongoing or 0.0)),
        late_rate=reading.late_rate and max(0.0, reading.late_rate - own.get("late", 0.0)),
        gauges=gauges,
        counter_rates={name: max(0.0, rate - own.get(name, 0.0)) for name, rate in reading.counter_rates.items()},
        reporting_replicas=reading.reporting_replicas - 1,
    )
