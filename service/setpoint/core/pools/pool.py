"""A pool of cloud instances."""

from msgspec import Struct

from setpoint.core.turn import Turn
from setpoint_schemas.events import Event
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.specs import PoolSpec


class Pool(Struct, tag="pool"):
    spec: PoolSpec
    created_at: float
    deleting: bool = False

    @property
    def gone(self) -> bool:
        """It was deleted, and nothing is left to stop."""
        return self.deleting

    def apply(self, spec: PoolSpec, now: float) -> None:
        self.spec, self.deleting = spec, False

    def delete(self, now: float) -> None:
        self.deleting = True

    def fold(self, event: Event, now: float) -> bool:
        """Returns whether it calls for a tick. Repeated and outdated reports have been filtered out."""
        return False

    def decide(self, turn: Turn) -> None:
        """`turn` already carries the pool's name."""

    def status(self, now: float) -> PoolStatus:
        spec = self.spec
        return PoolStatus(pool=spec.pool, as_of=now, mode=spec.mode, deleting=self.deleting, conditions=[], waiting=[])
