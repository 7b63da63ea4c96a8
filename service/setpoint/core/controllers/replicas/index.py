"""The replicas of one deployment, indexed so that no event or decision has to look at them all."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from math import inf
from typing import NamedTuple, TypeVar

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.controllers.replicas.lifecycle import UNNUMBERED, Leaving, Replica
from setpoint_schemas.replica_status import ReplicaState
from setpoint_schemas.values import Market

K = TypeVar("K")
Entry = TypeVar("Entry", str, tuple[int, str], tuple[float, str])


class ReplicaClass(NamedTuple):
    """What replicas have in common when they differ only in ordinal, deletion cost and load."""

    version: str
    market: Market
    state: ReplicaState
    leaving: Leaving | None

    @classmethod
    def of(cls, replica: Replica) -> "ReplicaClass":
        return cls(replica.version, replica.market, replica.state, replica.leaving)


class _Lookups:
    """Tables derived from the replicas, and never stored. The lists are sorted, so a restart rebuilds them the same."""

    def __init__(self) -> None:
        self.by_class: dict[ReplicaClass, list[tuple[int, str]]] = {}
        self.waiting: dict[ReplicaState, list[tuple[float, str]]] = {}
        self.by_ordinal: dict[int, list[str]] = {}  # An ordinal has two only if the platform already ran two.
        self.ordinals: list[int] = []
        self.by_command: dict[str, str] = {}
        self.states: Counter[ReplicaState] = Counter()

    def add(self, replica: Replica) -> None:
        insort(self.by_class.setdefault(ReplicaClass.of(replica), []), (replica.ordinal, replica.id))
        self.states[replica.state] += 1
        if replica.state != "ready":
            insort(self.waiting.setdefault(replica.state, []), (replica.waiting_since, replica.id))
        if replica.command is not None:
            self.by_command[replica.command] = replica.id
        if replica.ordinal != UNNUMBERED:
            if replica.ordinal not in self.by_ordinal:
                insort(self.ordinals, replica.ordinal)
            insort(self.by_ordinal.setdefault(replica.ordinal, []), replica.id)

    def remove(self, replica: Replica) -> None:
        _remove_entry(self.by_class, ReplicaClass.of(replica), (replica.ordinal, replica.id))
        self.states[replica.state] -= 1
        if replica.state != "ready":
            _remove_entry(self.waiting, replica.state, (replica.waiting_since, replica.id))
        if replica.command is not None:
            del self.by_command[replica.command]
        if replica.ordinal != UNNUMBERED:
            _remove_entry(self.by_ordinal, replica.ordinal, replica.id)
            if replica.ordinal not in self.by_ordinal:
                del self.ordinals[bisect_left(self.ordinals, replica.ordinal)]


class ReplicaIndex(Struct, dict=True, rename=stored_names.REPLICA_INDEX):
    """The replicas by id. A field that the index sorts by may be changed only inside `updating`."""

    replicas: dict[str, Replica] = {}
    generation: int = 0  # Rises with each change that may call for a start or a stop.

    @cached_property
    def _lookups(self) -> _Lookups:
        lookups = _Lookups()
        for replica in self.replicas.values():
            lookups.add(replica)
        return lookups

    def add(self, replica: Replica) -> None:
        self._lookups.add(replica)
        self.replicas[replica.id] = replica
        self.mark_changed()

    def remove(self, replica: Replica) -> None:
        self._lookups.remove(replica)
        del self.replicas[replica.id]
        self.mark_changed()

    @contextmanager
    def updating(self, replica: Replica) -> Iterator[None]:
        self._lookups.remove(replica)
        yield
        self._lookups.add(replica)
        self.mark_changed()

    def set_leaving(self, replica: Replica, leaving: Leaving | None) -> None:
        with self.updating(replica):
            replica.leaving = leaving

    def mark_changed(self) -> None:
        self.generation += 1

    @property
    def by_class(self) -> Mapping[ReplicaClass, list[tuple[int, str]]]:
        """The ordinals and ids of each class, in rising order."""
        return self._lookups.by_class

    def count(self, *states: ReplicaState) -> int:
        return sum(self._lookups.states[state] for state in states)

    def count_by_state(self) -> dict[ReplicaState, int]:
        return {state: count for state, count in sorted(self._lookups.states.items()) if count}

    def versions(self) -> set[str]:
        return {replica_class.version for replica_class in self.by_class}

    def started_by(self, command: str) -> Replica | None:
        """The replica that this command is still starting."""
        name = self._lookups.by_command.get(command)
        return None if name is None else self.replicas[name]

    def longest_waiting(self, state: ReplicaState) -> Replica | None:
        queue = self._lookups.waiting.get(state)
        return self.replicas[queue[0][1]] if queue else None

    def waiting_since(self, state: ReplicaState, version: str) -> float:
        """When the longest wait of a replica of that version began, or infinity if none is in that state."""
        queue = self._lookups.waiting.get(state, ())
        return next((since for since, name in queue if self.replicas[name].version == version), inf)

    def with_ordinal(self, ordinal: int) -> list[Replica]:
        return [self.replicas[name] for name in self._lookups.by_ordinal.get(ordinal, ())]

    def numbered_from(self, lowest: int) -> list[Replica]:
        ordinals = self._lookups.ordinals
        return [replica for each in ordinals[bisect_left(ordinals, lowest) :] for replica in self.with_ordinal(each)]

    def next_ordinal(self, scheme: str, lowest: int = 0) -> int:
        ordinals = self._lookups.ordinals
        if scheme == "monotonic" and ordinals and ordinals[-1] + 1 < UNNUMBERED:
            return max(ordinals[-1] + 1, lowest)
        # Up to the first gap, every ordinal exceeds its position by the same amount.
        first = bisect_left(ordinals, lowest)
        gap = bisect_left(range(len(ordinals)), True, first, key=lambda at: ordinals[at] - at > lowest - first)
        return lowest + gap - first


def _remove_entry(lists: dict[K, list[Entry]], key: K, entry: Entry) -> None:
    entries = lists[key]
    del entries[bisect_left(entries, entry)]
    if not entries:
        del lists[key]
