"""The replicas sorted against a target: the part that each plays in a rollout, and how many of each are wanted."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Literal, NamedTuple

from setpoint.core.base.percent import resolve_count_or_percent
from setpoint.core.controllers.replicas.index import ReplicaClass, ReplicaIndex
from setpoint.core.controllers.replicas.lifecycle import Leaving, Replica
from setpoint.core.controllers.replicas.versions import Versions
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.specs import DeploymentSpec
from setpoint_schemas.values import Market

RolloutRole = Literal[
    "current",  # Of the version in force.
    "held",  # Of another version, but below the rollout's partition.
    "outdated",  # To be replaced within `max_surge` and `max_unavailable`.
    "moving",  # To be replaced at once, outside those budgets.
]
KEPT: tuple[RolloutRole, ...] = ("current", "held")
BUDGETED: tuple[RolloutRole, ...] = (*KEPT, "outdated")  # The replicas that a rollout's budgets count.

# Each replica's load, by id. The loads cost a pass over all sources, so they are fetched only when needed.
Loads = Callable[[], Mapping[str, float]]


class Slice(NamedTuple):
    """The replicas of one class that have one rollout role: `entries[low:high]`, which is never copied."""

    version: str
    market: Market
    state: ReplicaState
    leaving: Leaving | None
    rollout_role: RolloutRole
    entries: list[tuple[int, str]]
    low: int
    high: int

    def descending(self) -> Iterator[tuple[int, str]]:
        return (self.entries[at] for at in range(self.high - 1, self.low - 1, -1))


def size(slices: Iterable[Slice]) -> int:
    return sum(each.high - each.low for each in slices)


class RolloutView:
    """The replicas in slices, with the budgets for one target. A view is valid only until the index changes."""

    def __init__(self, index: ReplicaIndex, versions: Versions, spec: DeploymentSpec, target: int) -> None:
        self.index, self.versions, self.spec, self.target = index, versions, spec, target
        self.blue_green = spec.rollout.strategy == "blue_green"
        self.surge, self.unavailable = _budgets(spec, target)
        self.partition = (
            0 if versions.rolled_back else resolve_count_or_percent(spec.rollout.partition, target, math.ceil)
        )
        slices = [each for key, entries in index.by_class.items() for each in self._split(key, entries)]
        self.active = [each for each in slices if each.state != "stopping"]
        self.stopping = [each for each in slices if each.state == "stopping"]
        self.updating = versions.fallback is not None or any(each.rollout_role == "outdated" for each in slices)
        self.base_on_demand = target if spec.spot is None else min(spec.spot.base_on_demand, target)
        self._cover, self._covered = self._spot_cover()

    def select(self, *roles: RolloutRole, ready: bool | None = None, market: Market | None = None) -> list[Slice]:
        """The slices that match, among those that are not stopping."""
        return [
            each
            for each in self.active
            if each.rollout_role in roles and ready in (None, each.state == "ready") and market in (None, each.market)
        ]

    def count(self, *roles: RolloutRole, ready: bool | None = None, market: Market | None = None) -> int:
        return size(self.select(*roles, ready=ready, market=market))

    def wanted(self, market: Market) -> int:
        return self.target - self.base_on_demand if market == "spot" else self.base_on_demand + self._cover

    @property
    def ceiling(self) -> int:
        """The most replicas that may exist during an update. Spot replicas that are being covered come on top."""
        return self.target + self.surge + self._covered

    def highest(self, slices: list[Slice], count: int | None = None) -> list[Replica]:
        """The replicas of these slices from the highest ordinal down: all of them, or the first `count`."""
        entries = heapq.merge(*(each.descending() for each in slices), reverse=True)
        return [self.index.replicas[name] for _, name in islice(entries, None if count is None else max(count, 0))]

    def first_to_stop(self, slices: list[Slice], count: int, loads: Loads) -> list[Replica]:
        """A scale-down's choice: not ready, then old version, lowest deletion cost, least loaded, highest ordinal."""
        if count <= 0 or not slices:
            return []
        newness, load_of = {self.versions.good: 1, self.versions.in_force: 2}, loads()

        def rank(replica: Replica) -> tuple[bool, bool, int, float, float, int, str]:
            started, ready = replica.state not in ("placing", "unschedulable"), replica.state == "ready"
            cost, load = replica.deletion_cost, load_of[replica.id]
            return started, ready, newness.get(replica.version, 0), cost, load, -replica.ordinal, replica.id

        candidates = (self.index.replicas[name] for each in slices for _, name in each.descending())
        return heapq.nsmallest(count, candidates, key=rank)

    def _split(self, key: ReplicaClass, entries: list[tuple[int, str]]) -> Iterator[Slice]:
        off_spot = key.market == "spot" and self.spec.spot is None
        if key.leaving in ("renumber", "pool_changed") or (off_spot and key.leaving is None):
            yield Slice(*key, "outdated", entries, 0, len(entries))
        elif key.leaving is not None:
            yield Slice(*key, "moving", entries, 0, len(entries))
        elif key.version == self.versions.in_force:
            yield Slice(*key, "current", entries, 0, len(entries))
        else:
            edge = bisect_left(entries, (self.partition, ""))
            if edge > 0:
                yield Slice(*key, "held", entries, 0, edge)
            if edge < len(entries):
                yield Slice(*key, "outdated", entries, edge, len(entries))

    def _spot_cover(self) -> tuple[int, int]:
        """How many on-demand replicas stand in for spot ones, and how many spot ones are then not ready."""
        if self.spec.spot is None or not self.spec.spot.fallback:
            return 0, 0
        spot = self.select(*BUDGETED, "moving", ready=True, market="spot")
        dependable = size(each for each in spot if each.rollout_role != "moving" or each.leaving == "consolidation")
        missing = self.wanted("spot") - dependable
        allowed = self.unavailable if self.count("outdated") else 0
        return (missing - allowed, missing) if missing > allowed else (0, 0)


def _budgets(spec: DeploymentSpec, target: int) -> tuple[int, int]:
    """`max_surge` and `max_unavailable` as counts. Shares that both round to zero must not block the rollout."""
    if spec.rollout.strategy == "blue_green":
        return target, 0
    surge = resolve_count_or_percent(spec.rollout.max_surge, target, math.ceil)
    unavailable = resolve_count_or_percent(spec.rollout.max_unavailable, target, math.floor)
    return surge, unavailable if surge or unavailable else 1
