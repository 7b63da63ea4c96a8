"""What one replica really serves, which shows only while requests are queueing."""

from msgspec import Struct

from setpoint.core.policies.base import PolicyInput
from setpoint.core.policies.predictive.learning import HOUR_S, WEEK_S, ewma
from setpoint_schemas.policies import PredictiveSpec

_LEAST_FACTOR = 0.1  # Any lower is a stall, which no number of replicas would cure.
_CLOSE = 0.9  # A tenth is within the noise of these measures.
_EVIDENCE_REQUESTS = 100.0  # A count of this many is good to about a tenth.
_SPELL_S = 600.0  # Long enough to tell that requests have become quicker again.
_RELAPSE = 60.0  # When the queue comes back, the correction is kept this many times as long as it stayed away.


class Capacity(Struct, array_like=True):
    """`factor` corrects `capacity_rps`, and only downwards: requests that give up would pass for requests served.

    With enough replicas nothing shows whether it still holds. So it fades, the more slowly the more often it is needed,
    but fast when requests take less time than they did.
    """

    stated_rps: float = 0.0
    factor: float = 1.0
    memory_s: float = HOUR_S
    queued_at: float = 0.0
    slots: float = 0.0  # The requests that a full replica had in service.
    mean_rate: float = 0.0
    mean_ongoing: float = 0.0
    load: float | None = None
    queued: float = 0.0
    settled_ongoing: float = 0.0  # This and the next are averages over the time that a request takes.
    settled_ready: float = 0.0
    behind: bool = False

    def rps(self, spec: PredictiveSpec) -> float:
        stated_rps = spec.capacity_rps or 1.0
        return stated_rps * (self.factor if stated_rps == self.stated_rps else 1.0)

    def backlog(self, spec: PredictiveSpec, inputs: PolicyInput) -> float:
        """The queued requests that the ready replicas cannot start in time."""
        return max(0.0, inputs.reading.queued - inputs.ready * self.rps(spec) * spec.max_wait)

    def observe(self, spec: PredictiveSpec, inputs: PolicyInput, rate: float, elapsed_s: float) -> None:
        reading = inputs.reading
        if (spec.capacity_rps or 1.0) != self.stated_rps:
            self.stated_rps, self.factor = spec.capacity_rps or 1.0, 1.0
        if self.factor < 1:
            self._fade(inputs, rate, elapsed_s)
        if self.factor > _CLOSE:
            self.memory_s, self.queued_at = HOUR_S, inputs.now
        was_behind, self.behind = self.behind, self._is_behind(spec, inputs, rate)
        service_s = max(elapsed_s, reading.ongoing / (max(1, inputs.ready) * self.rps(spec)))
        self.settled_ongoing = ewma(self.settled_ongoing, reading.ongoing, elapsed_s, service_s)
        self.settled_ready = min(inputs.ready, ewma(self.settled_ready, inputs.ready, elapsed_s, service_s))
        if self.behind and was_behind:
            self.memory_s = min(WEEK_S, max(self.memory_s, _RELAPSE * (inputs.now - self.queued_at)))
            self.queued_at = inputs.now
            # Replicas that have just come, or just filled up, have finished nothing yet.
            if self.settled_ready >= _CLOSE * inputs.ready and self.settled_ongoing >= _CLOSE * reading.ongoing:
                self._measure(inputs, elapsed_s)
        self.load, self.queued = None if reading.load is None else reading.load.reported, reading.queued

    def reset_windows(self) -> None:
        self.load, self.behind = None, False

    def _fade(self, inputs: PolicyInput, rate: float, elapsed_s: float) -> None:
        if not self.behind:
            self.mean_rate = ewma(self.mean_rate, rate, elapsed_s, _SPELL_S)
            self.mean_ongoing = ewma(self.mean_ongoing, inputs.reading.ongoing, elapsed_s, _SPELL_S)
        # By Little's law, a replica serves its slots in the time that a request takes.
        quicker = _CLOSE * self.slots * self.mean_rate > self.factor * self.stated_rps * self.mean_ongoing
        memory_s = _SPELL_S if quicker else self.memory_s
        self.factor **= memory_s / (memory_s + elapsed_s)

    def _is_behind(self, spec: PredictiveSpec, inputs: PolicyInput, rate: float) -> bool:
        """Requests are waiting too long, by any sign: the backlog alone trusts the very figure that is in doubt."""
        reading = inputs.reading
        if not (reading.queued and inputs.ready) or reading.silent_replicas:
            return False
        mostly_late = 2 * (reading.late_rate or 0.0) > rate
        return mostly_late or reading.queued > rate * spec.max_wait or self.backlog(spec, inputs) > 0

    def _measure(self, inputs: PolicyInput, elapsed_s: float) -> None:
        reading, stated_rps = inputs.reading, self.settled_ready * self.stated_rps
        if reading.rate is None or reading.load is None or self.load is None:
            return
        served_rps = reading.rate.reported - (reading.load.reported - self.load) / elapsed_s
        evidence_s = max(elapsed_s, _EVIDENCE_REQUESTS / (stated_rps * self.factor))
        self.factor = min(1.0, max(_LEAST_FACTOR, ewma(self.factor, served_rps / stated_rps, elapsed_s, evidence_s)))
        self.slots = reading.ongoing / self.settled_ready
        self.mean_rate, self.mean_ongoing = stated_rps * self.factor, reading.ongoing
