"""Counts a partition's faults and rejections, for the metrics and for the heartbeat."""

from msgspec.structs import replace

from setpoint.storage.formats import INCIDENT_MEMORY_S, Incidents
from setpoint.worker.telemetry import instruments


class IncidentCounter:
    def __init__(self) -> None:
        self._incidents = Incidents()
        self._faulted = self._rejected = False

    def count_fault(self) -> None:
        instruments.faults.add(1)
        self._faulted = True

    def count_rejection(self, cause: str) -> None:
        instruments.rejections.add(1, {"cause": cause})
        self._rejected = True

    def as_of(self, now: float) -> Incidents:
        """Returns the incidents so far. Those since the last call are taken to have happened `now`."""
        known = self._incidents
        if self._faulted:
            known = replace(known, faulted_at=now)
        if self._rejected:
            continued = now - known.rejected_at <= INCIDENT_MEMORY_S
            known = replace(known, rejected_at=now, rejecting_since=known.rejecting_since if continued else now)
        self._incidents, self._faulted, self._rejected = known, False, False
        return known
