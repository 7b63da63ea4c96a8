"""Tells an instance that kills its replicas from a version that cannot start.

After two failed starts on one instance, the next replica is placed elsewhere. If that one turns ready, the instance was
at fault. If the version fails on several instances, the version is.
"""

from collections.abc import Collection
from math import inf

from msgspec import Struct

from setpoint.core.controllers.replicas.lifecycle import Replica

FAILURES_TO_AVOID = 2
MAX_SUSPECTS = 2  # Placements. A version that fails in more is itself at fault.
FORGET_S = 1800.0


class _Suspect(Struct):
    """A placement in which replicas of one version have failed to start."""

    cloud_ids: tuple[str, ...]
    version: str
    failed_at: float
    failures: int = 0  # Those that were counted against the version.
    avoided_at: float = inf
    faulty: bool = False


class Suspects(Struct):
    placements: list[_Suspect] = []
    version_blamed_until: float = -inf

    def avoided(self, now: float) -> tuple[str, ...]:
        return tuple(name for each in self._recent(now) if each.avoided_at < inf for name in each.cloud_ids)

    def faulty(self, now: float) -> tuple[str, ...]:
        """The instances to replace. A group that spans several does not tell which of them is at fault."""
        return tuple(each.cloud_ids[0] for each in self._recent(now) if each.faulty and len(each.cloud_ids) == 1)

    def record_failure(self, replica: Replica, cloud_ids: Collection[str], now: float) -> bool:
        """Records a failed start, and returns whether it counts against the version."""
        where, self.placements = tuple(sorted(set(cloud_ids))), self._recent(now)
        if not where or now < self.version_blamed_until:
            return True
        suspect = next((it for it in self.placements if (it.cloud_ids, it.version) == (where, replica.version)), None)
        if suspect is None:
            if sum(not it.faulty for it in self.placements) >= MAX_SUSPECTS:
                self.placements, self.version_blamed_until = [it for it in self.placements if it.faulty], now + FORGET_S
                return True
            self.placements.append(suspect := _Suspect(where, replica.version, now))
        suspect.failed_at = now
        if suspect.faulty or replica.commanded_at <= suspect.avoided_at < inf:
            return False  # The version must first have had a try elsewhere, if the pool has room for one.
        suspect.failures += 1
        if suspect.failures == FAILURES_TO_AVOID:
            suspect.avoided_at = now
        return True

    def record_ready(self, version: str, cloud_ids: Collection[str], now: float) -> int:
        """Records a start that worked. Returns how many of the version's failures this shows to be an instance's."""
        self.placements = [it for it in self._recent(now) if it.faulty or set(it.cloud_ids) != set(cloud_ids)]
        self.version_blamed_until = -inf
        proven = [it for it in self.placements if it.version == version and it.avoided_at < inf and not it.faulty]
        for suspect in proven:
            suspect.faulty, suspect.failed_at = True, now
        return sum(suspect.failures for suspect in proven)

    def _recent(self, now: float) -> list[_Suspect]:
        return [each for each in self.placements if now < each.failed_at + FORGET_S]
