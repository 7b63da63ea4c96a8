"""The replicas of one deployment, indexed so that no event or decision has to look at them all."""

from bisect import bisect_left, insort
from collections import Counter
from functools import cached_property
from math import inf
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from setpoint.core.controllers.replicas.lifecycle import UNNUMBERED, Leaving, Replica
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.values import Market

K = TypeVar("K")


class ReplicaClass(NamedTuple):
    """Replicas of one kind differ only in ordinal, cost and load."""

    version: str
    market: Market
    state: ReplicaState
    leaving: Leaving | None


class Index:
    """Never stored. Its lists are sorted, so it is the same after a restart as before."""

    def __init__(self) -> None:
        self.kinds: dict[ReplicaClass, list[tuple[int, str]]] = {}
        self.waiting: dict[ReplicaState, list[tuple[float, str]]] = {}
        self.holders: dict[int, list[str]] = {}  # More than one only if the platform already ran two.
        self.ordinals: list[int] = []
        self.commands: dict[str, str] = {}
        self.states: Counter[ReplicaState] = Counter()

    def add(self, replica: Replica) -> None:
        insort(self.kinds.setdefault(_kind(replica), []), (replica.ordinal, replica.id))
        self.states[replica.state] += 1
        if replica.state != "ready":
            insort(self.waiting.setdefault(replica.state, []), (replica.waiting_since, replica.id))
        if replica.command is not None:
            self.commands[replica.command] = replica.id
        if replica.ordinal != UNNUMBERED:
            if replica.ordinal not in self.holders:
                insort(self.ordinals, replica.ordinal)
            insort(self.holders.setdefault(replica.ordinal, []), replica.id)

    def remove(self, replica: Replica) -> None:
        _take_out(self.kinds, _kind(replica), (replica.ordinal, replica.id))
        self.states[replica.state] -= 1
        if replica.state != "ready":
            _take_out(self.waiting, replica.state, (replica.waiting_since, replica.id))
        if replica.command is not None:
            del self.commands[replica.command]
        if replica.ordinal != UNNUMBERED:
            _take_out(self.holders, replica.ordinal, replica.id)
            if replica.ordinal not in self.holders:
                del self.ordinals[bisect_left(self.ordinals, replica.ordinal)]


class ReplicaIndex(Struct, dict=True):
    replicas: dict[str, Replica] = {}
    edition: int = 0  # Rises with each change.

    @cached_property
    def index(self) -> Index:
        index = Index()
        for replica in self.replicas.values():
            index.add(replica)
        return index

    def add(self, replica: Replica) -> None:
        self.index.add(replica)
        self.replicas[replica.id] = replica
        self.touch()

    def remove(self, replica: Replica) -> None:
        self.index.remove(replica)
        del self.replicas[replica.id]
        self.touch()

    def change(self, replica: Replica, **fields: Any) -> None:
        self.index.remove(replica)
        for name, value in fields.items():
            setattr(replica, name, value)
        self.index.add(replica)
        self.touch()

    def touch(self) -> None:
        self.edition += 1

    def count(self, *states: ReplicaState) -> int:
        return sum(self.index.states[state] for state in states)

    def versions(self) -> set[str]:
        return {kind.version for kind in self.index.kinds}

    def longest_waiting(self, state: ReplicaState) -> Replica | None:
        queue = self.index.waiting.get(state)
        return self.replicas[queue[0][1]] if queue else None

    def waiting_since(self, state: ReplicaState, version: str) -> float:
        """For the one of that version that has waited longest. Infinite if none waits."""
        queue = self.index.waiting.get(state, ())
        return next((since for since, name in queue if self.replicas[name].version == version), inf)

    def holding(self, ordinal: int) -> list[Replica]:
        return [self.replicas[name] for name in self.index.holders.get(ordinal, ())]

    def numbered_from(self, lowest: int) -> list[Replica]:
        ordinals = self.index.ordinals
        return [replica for ordinal in ordinals[bisect_left(ordinals, lowest) :] for replica in self.holding(ordinal)]

    def next_ordinal(self, scheme: str, lowest: int = 0) -> int:
        ordinals = self.index.ordinals
        if scheme == "monotonic" and ordinals and ordinals[-1] + 1 < UNNUMBERED:
            return max(ordinals[-1] + 1, lowest)
        # Up to the first gap, an ordinal exceeds its position by the same amount.
        first = bisect_left(ordinals, lowest)
        gap = bisect_left(range(len(ordinals)), True, first, key=lambda at: ordinals[at] - at > lowest - first)
        return lowest + gap - first


def _kind(replica: Replica) -> ReplicaClass:
    return ReplicaClass(replica.version, replica.market, replica.state, replica.leaving)


def _take_out(lists: dict[K, list[Any]], key: K, entry: Any) -> None:
    entries = lists[key]
    del entries[bisect_left(entries, entry)]
    if not entries:
        del lists[key]
