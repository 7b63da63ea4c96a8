"""The requests a second that one replica serves, where no source counts tokens."""

from math import inf

from msgspec import Struct

from setpoint.core.policies.base import PolicyInput
from setpoint.core.policies.predictive.learning import HOUR_S, WEEK_S, ewma
from setpoint_schemas.policies import PredictiveSpec

_LEAST_FACTOR = 0.1  # Any lower is a stall, which no number of replicas would cure.
_CLOSE = 0.9  # A tenth is within the noise of these measures.
_EVIDENCE_REQUESTS = 100.0  # A count of this many is good to about a tenth.
_MEANS_S = 120.0
_SPELL_S = 600.0  # Long enough to tell that requests have become quicker again.
_RELAPSE = 60.0  # When the queue comes back, the correction is kept this many times as long as it stayed away.
_PATIENCE_S = 1200.0  # A guess that the user gave is doubted only after so long with no queue.
_PROBE_S = 1800.0  # A rise by e in this time is so slow that a queue shows before its requests are late.


class Capacity(Struct, array_like=True):
    """`factor` corrects the first guess, `stated_rps`. There are three kinds of evidence.

    Once a replica has been seen full, it serves its `slots` in the time that a request takes, by Little's law. While
    requests queue, the replicas serve all that they can; that only lowers the factor, because requests that give up
    would pass for requests served, and it fades. While all requests are on time, the factor creeps up until a queue
    shows.
    """

    stated_rps: float = 0.0
    factor: float = 1.0
    memory_s: float = HOUR_S
    queued_at: float = 0.0
    slots: float = 0.0
    mean_rate: float = 0.0  # Of the requests served.
    mean_ongoing: float = 0.0
    load: float | None = None
    queued: float = 0.0
    settled_ongoing: float = 0.0  # This and the next are averages over the time that a request takes.
    settled_ready: float = 0.0
    behind: bool = False
    calm_s: float = 0.0  # The time since a request last queued or was late.
    probing: bool = False

    @property
    def rps(self) -> float:
        return self.stated_rps * self.factor

    def guess(self, spec: PredictiveSpec, inputs: PolicyInput) -> None:
        """Takes `capacity_rps`. Without that, the replicas that run are taken to be just enough for the first rate."""
        if spec.capacity_rps is not None:
            if spec.capacity_rps != self.stated_rps:
                self.stated_rps, self.factor = spec.capacity_rps, 1.0
        elif self.stated_rps:
            self.stated_rps, self.factor = self.rps, 1.0  # With no guess to go back to, nothing fades.
        elif (rate := inputs.reading.rate) is None:
            self.stated_rps = float(not inputs.reading.rate_pending)
        else:
            self.stated_rps = rate.reported / max(1, min(inputs.ready, inputs.reading.ongoing or inf))

    def observe(self, spec: PredictiveSpec, inputs: PolicyInput, rate: float, backlog: float, elapsed_s: float) -> None:
        reading, served = inputs.reading, self._served(inputs, elapsed_s)
        if self.factor > _CLOSE:
            self.memory_s, self.queued_at = HOUR_S, inputs.now
        was_behind, self.behind = self.behind, _is_behind(spec, inputs, rate, backlog)
        service_s = max(elapsed_s, reading.ongoing / (max(1, inputs.ready) * self.rps))
        self.settled_ongoing = ewma(self.settled_ongoing, reading.ongoing, elapsed_s, service_s)
        self.settled_ready = min(inputs.ready, ewma(self.settled_ready, inputs.ready, elapsed_s, service_s))
        self.calm_s = 0.0 if reading.queued or reading.late_rate else self.calm_s + elapsed_s
        self.slots = reading.slots or 0.0
        if self.probing and not self.calm_s:  # The limit is found, and lies a little below what is being served.
            found = _CLOSE * rate / (max(1, inputs.ready) * self.stated_rps)
            least = _CLOSE if spec.capacity_rps is None else 1.0
            self.factor, self.probing = min(self.factor, max(found, least)), False
        if served is not None:
            self._average(served, reading.ongoing, max(_MEANS_S, 4 * service_s), elapsed_s)
        if self.behind and was_behind:
            self.memory_s = min(WEEK_S, max(self.memory_s, _RELAPSE * (inputs.now - self.queued_at)))
            self.queued_at = inputs.now
            # Replicas that have just come, or just filled up, have finished nothing yet.
            settled = self.settled_ready >= _CLOSE * inputs.ready and self.settled_ongoing >= _CLOSE * reading.ongoing
            if settled and served is not None:
                self._measure(served, elapsed_s)
        elif served is not None:
            self._follow(spec, inputs, elapsed_s)
        else:
            self._fade(self.memory_s, elapsed_s)
        self.load, self.queued = None if reading.load is None else reading.load.reported, reading.queued

    def reset_windows(self) -> None:
        self.load, self.behind, self.calm_s = None, False, 0.0

    def _served(self, inputs: PolicyInput, elapsed_s: float) -> float | None:
        reading = inputs.reading
        if reading.rate is None or reading.load is None or self.load is None or reading.silent_replicas:
            return None
        return reading.rate.reported - (reading.load.reported - self.load) / elapsed_s

    def _average(self, served: float, ongoing: float, memory_s: float, elapsed_s: float) -> None:
        memory_s = min(HOUR_S, max(memory_s, _EVIDENCE_REQUESTS / self.mean_rate)) if self.mean_rate > 0 else 0.0
        self.mean_rate = ewma(self.mean_rate, served, elapsed_s, memory_s)
        self.mean_ongoing = ewma(self.mean_ongoing, ongoing, elapsed_s, memory_s)

    def _measure(self, served: float, elapsed_s: float) -> None:
        stated_rps = self.settled_ready * self.stated_rps
        evidence_s = max(elapsed_s, _EVIDENCE_REQUESTS / (stated_rps * self.factor))
        factor = ewma(self.factor, served / stated_rps, elapsed_s, evidence_s)
        self.factor = min(max(1.0, self.factor), max(_LEAST_FACTOR, factor))

    def _follow(self, spec: PredictiveSpec, inputs: PolicyInput, elapsed_s: float) -> None:
        """Moves the factor while the replicas keep up."""
        slot_rps = self.mean_rate / self.mean_ongoing if self.mean_rate > 0 and self.mean_ongoing > 0 else 0.0
        full_rps, patience_s = self.slots * slot_rps, _PATIENCE_S if spec.capacity_rps else _MEANS_S
        if full_rps and full_rps < (_CLOSE if self.factor <= 1 else 1.0) * self.rps:
            self.factor = max(_LEAST_FACTOR, full_rps / self.stated_rps)
        elif self.factor < 1:
            self._fade(_SPELL_S if _CLOSE * full_rps > self.rps else self.memory_s, elapsed_s)
        elif self.calm_s > patience_s and (not full_rps or _CLOSE * full_rps > self.rps):
            # A fleet that is mostly spare puts no figure to the test, and silence is no proof of punctuality.
            tested = 2 * self.mean_rate > (inputs.ready - 1) * self.rps > 0
            if tested and (inputs.reading.late_rate is not None or spec.capacity_rps is None):
                self.factor, self.probing = self.factor * (1 + elapsed_s / _PROBE_S), True

    def _fade(self, memory_s: float, elapsed_s: float) -> None:
        if self.factor < 1:
            self.factor = self.factor ** (memory_s / (memory_s + elapsed_s))
            self.factor = 1.0 if self.factor > 0.99 else self.factor


def _is_behind(spec: PredictiveSpec, inputs: PolicyInput, rate: float, backlog: float) -> bool:
    """Requests are waiting too long, by any sign: the backlog alone trusts the very figure that is in doubt."""
    reading = inputs.reading
    if not (reading.queued and inputs.ready) or reading.silent_replicas:
        return False
    return backlog > 0 or 2 * (reading.late_rate or 0.0) > rate or reading.queued > rate * spec.wait_limit
