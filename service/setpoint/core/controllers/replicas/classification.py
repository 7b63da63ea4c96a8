"""A fleet held against its target: what each replica is there for, and how many of each sort are wanted."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Literal, NamedTuple

from setpoint.core.base.percent import resolve_count_or_percent
from setpoint.core.controllers.replicas.index import ReplicaClass, ReplicaIndex
from setpoint.core.controllers.replicas.lifecycle import Replica
from setpoint.core.controllers.replicas.versions import Versions
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import Market

# current: of the version in force.          held: of another, but below the partition.
# outdated: to be replaced within the budget. moving: to be replaced at once, outside it.
RolloutRole = Literal["current", "held", "outdated", "moving"]
KEPT: tuple[RolloutRole, ...] = ("current", "held")
STAYING: tuple[RolloutRole, ...] = (*KEPT, "outdated")

Loads = Callable[[], Mapping[str, float]]  # By replica. It costs a pass over all sources, so it is asked for late.


class Slice(NamedTuple):
    """Replicas of one kind and standing: `entries[low:high]`, which is never copied."""

    kind: ReplicaClass
    standing: RolloutRole
    entries: list[tuple[int, str]]
    low: int
    high: int

    def downwards(self) -> Iterator[tuple[int, str]]:
        return (self.entries[at] for at in range(self.high - 1, self.low - 1, -1))


def size(batches: Iterable[Slice]) -> int:
    return sum(batch.high - batch.low for batch in batches)


class RolloutView:
    """Costs as much as there are kinds of replica, however many of each. It is void once the roster changes."""

    def __init__(self, roster: ReplicaIndex, versions: Versions, spec: DeploymentSpec, target: int) -> None:
        self.roster, self.versions, self.spec, self.target = roster, versions, spec, target
        self.blue_green = spec.rollout.strategy == "blue_green"
        self.surge, self.unavailable = _budgets(spec, target)
        self.partition = (
            0 if versions.rolled_back else resolve_count_or_percent(spec.rollout.partition, target, math.ceil)
        )
        batches = [batch for kind, entries in roster.index.kinds.items() for batch in self._split(kind, entries)]
        self.active = [batch for batch in batches if batch.kind.state != "stopping"]
        self.stopping = [batch for batch in batches if batch.kind.state == "stopping"]
        self.updating = versions.fallback is not None or any(batch.standing == "outdated" for batch in batches)
        self.base = target if spec.spot is None else min(spec.spot.base_on_demand, target)
        self.cover, self.covered = self._cover()

    def select(self, *standings: RolloutRole, ready: bool | None = None, market: Market | None = None) -> list[Slice]:
        """Among those that are not stopping."""
        return [
            batch
            for batch in self.active
            if batch.standing in standings
            and ready in (None, batch.kind.state == "ready")
            and market in (None, batch.kind.market)
        ]

    def count(self, *standings: RolloutRole, ready: bool | None = None, market: Market | None = None) -> int:
        return size(self.select(*standings, ready=ready, market=market))

    def wanted(self, market: Market) -> int:
        return self.target - self.base if market == "spot" else self.base + self.cover

    @property
    def ceiling(self) -> int:
        """The most that may exist during an update. Spot replicas that are being covered come on top."""
        return self.target + self.surge + self.covered

    def highest(self, batches: list[Slice], count: int) -> list[Replica]:
        entries = heapq.merge(*(batch.downwards() for batch in batches), reverse=True)
        return [self.roster.replicas[name] for _, name in islice(entries, max(count, 0))]

    def victims(self, batches: list[Slice], count: int, loads: Loads) -> list[Replica]:
        """Not ready, then old version, lowest deletion cost, least loaded, highest ordinal."""
        if count <= 0 or not batches:
            return []
        age, load_of = {self.versions.good: 1, self.versions.in_force: 2}, loads()

        def order(replica: Replica) -> tuple[bool, bool, int, float, float, int, str]:
            started, ready = replica.state != "placing", replica.state == "ready"
            cost, load = replica.deletion_cost, load_of[replica.id]
            return started, ready, age.get(replica.version, 0), cost, load, -replica.ordinal, replica.id

        candidates = (self.roster.replicas[name] for batch in batches for _, name in batch.downwards())
        return heapq.nsmallest(count, candidates, key=order)

    def _split(self, kind: ReplicaClass, entries: list[tuple[int, str]]) -> Iterator[Slice]:
        off_spot = kind.market == "spot" and self.spec.spot is None
        if kind.leaving in ("renumber", "pool_changed") or (off_spot and kind.leaving is None):
            yield Slice(kind, "outdated", entries, 0, len(entries))
        elif kind.leaving is not None:
            yield Slice(kind, "moving", entries, 0, len(entries))
        elif kind.version == self.versions.in_force:
            yield Slice(kind, "current", entries, 0, len(entries))
        else:
            edge = bisect_left(entries, (self.partition, ""))
            if edge > 0:
                yield Slice(kind, "held", entries, 0, edge)
            if edge < len(entries):
                yield Slice(kind, "outdated", entries, edge, len(entries))

    def _cover(self) -> tuple[int, int]:
        """How many on-demand replicas stand in for spot ones, and how many spot ones are then not ready."""
        if self.spec.spot is None or not self.spec.spot.fallback:
            return 0, 0
        spot = self.select(*STAYING, "moving", ready=True, market="spot")
        dependable = size(
            batch for batch in spot if batch.standing != "moving" or batch.kind.leaving == "consolidation"
        )
        lacking = self.wanted("spot") - dependable
        excused = self.unavailable if self.count("outdated") else 0
        return (lacking - excused, lacking) if lacking > excused else (0, 0)


def _budgets(spec: DeploymentSpec, target: int) -> tuple[int, int]:
    if spec.rollout.strategy == "blue_green":
        return target, 0
    surge = resolve_count_or_percent(spec.rollout.max_surge, target, math.ceil)
    unavailable = resolve_count_or_percent(spec.rollout.max_unavailable, target, math.floor)
    return surge, unavailable if surge or unavailable else 1  # A share that rounds to nothing must not block it.
