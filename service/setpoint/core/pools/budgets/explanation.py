"""Why each deployment got what it did."""

from collections.abc import Iterable
from functools import cached_property
from heapq import nlargest, nsmallest

from setpoint.core.pools.budgets.division import counted_shape, room_left
from setpoint.core.pools.budgets.shares import Share, Shares
from setpoint.core.pools.packing.resources import Amounts, total, units
from setpoint_schemas import pool_status
from setpoint_schemas.errors import counted

MAX_LISTED = 200
MAX_NAMED = 3


class Explainer:
    """Puts a division into words. `frozen` is the reason why no grant may change, if there is one."""

    def __init__(self, shares: Shares, capacity: Amounts, frozen: str | None = None) -> None:
        self._shares, self._capacity, self._frozen = shares.by_name, capacity, frozen
        self._holders: dict[str, dict[str, int]] = {}

    def cause_of(self, name: str) -> str:
        """Why a deployment is granted less than it wants."""
        share, capacity = self._shares[name], self._capacity
        shape = counted_shape(share.want, capacity)
        if self._frozen is not None:
            return self._frozen
        if not shape.needs:
            return f"it needs none of the resources that the pool counts ({', '.join(capacity)})"
        if not shape.times_in(capacity, 1):
            return f"one replica needs {shape}, which is more than the whole pool has"
        if share.granted is not None and share.granted < share.due:
            return f"room is being taken back from {self._named(self._over, name)}"
        if share.due < share.entitled:
            return "there is room, but it was twice taken back soon after it was lent, so it must first stay free"
        scarcest, _ = min(shape.needs, key=lambda need: self._left[need[0]] // need[1])
        if holders := self._named(self._holders_of(scarcest), name):
            return f"the rest is held by {holders}"
        return "that is all that the pool has"

    def division(self, fixed: bool, shadow: bool) -> pool_status.Division:
        def granted(share: Share) -> int | None:
            return share.due if shadow else share.granted

        def given(share: Share) -> int:
            return share.wanted if (count := granted(share)) is None else count

        def row(name: str, share: Share) -> pool_status.Share:
            want = share.want
            return pool_status.Share(
                deployment=name,
                priority=want.priority,
                weight=want.weight,
                resources=want.resources,
                pinned=want.pinned,
                minimum=want.minimum,
                wanted=share.wanted,
                granted=granted(share),
                held=share.held,
                reason=self.cause_of(name) if given(share) < share.wanted else "it has all that it wants",
            )

        shares = self._shares
        listed = nsmallest(
            MAX_LISTED, shares.items(), key=lambda it: (given(it[1]) >= it[1].wanted, -it[1].want.priority, it[0])
        )
        return pool_status.Division(
            fixed=fixed,
            capacity=dict.fromkeys(self._capacity, 0.0) | units(self._capacity),
            wanted=self.resources_of((share, share.wanted) for share in shares.values()),
            granted=self.resources_of((share, given(share)) for share in shares.values()),
            deployments=len(shares),
            shares=[row(name, share) for name, share in listed],
        )

    def resources_of(self, replicas: Iterable[tuple[Share, int]]) -> dict[str, float]:
        return total([room_left(dict.fromkeys(self._capacity, 0), ((share.want, -count) for share, count in replicas))])

    @cached_property
    def _left(self) -> Amounts:
        return room_left(self._capacity, ((share.want, _taken(share)) for share in self._shares.values()))

    def _holders_of(self, resource: str) -> dict[str, int]:
        if resource not in self._holders:
            takers = ((name, _taken(it)) for name, it in self._shares.items() if it.want.resources.get(resource))
            self._holders[resource] = self._largest_first({name: count for name, count in takers if count})
        return self._holders[resource]

    @cached_property
    def _over(self) -> dict[str, int]:
        holdings = ((name, max(it.held, it.reserved), it.due) for name, it in self._shares.items())
        return self._largest_first({name: held for name, held, due in holdings if held > due})

    def _largest_first(self, replicas: dict[str, int]) -> dict[str, int]:
        """The same counts, beginning with the few that take the most of the pool."""

        def size(name: str) -> float:
            needs = counted_shape(self._shares[name].want, self._capacity).needs
            return replicas[name] * max((need / max(self._capacity[of], 1) for of, need in needs), default=0.0)

        return dict.fromkeys(nlargest(MAX_NAMED + 1, replicas, key=size), 0) | replicas

    def _named(self, replicas: dict[str, int], but: str) -> str:
        others = (name for name in replicas if name != but)
        named = [self._described(name, replicas[name]) for _, name in zip(range(MAX_NAMED), others, strict=False)]
        more = len(replicas) - (but in replicas) - len(named)
        return ", ".join(named) + (f" and {more:,} more" if more else "")

    def _described(self, name: str, replicas: int) -> str:
        want = self._shares[name].want
        basis = "pinned" if want.pinned else "its minimum" if replicas <= want.minimum else f"priority {want.priority}"
        return f"{name} ({counted(replicas, 'replica')}, {basis})"


def _taken(share: Share) -> int:
    """The replicas that a share has in the division. A pin is run in full, even where it does not fit."""
    return share.wanted if share.want.pinned else share.entitled
