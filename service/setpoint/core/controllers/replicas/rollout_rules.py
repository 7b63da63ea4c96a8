"""The rules for what to stop and what to start next. They change nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from setpoint.core.controllers.replicas.classification import KEPT, STAYING, Loads, RolloutView, size
from setpoint.core.controllers.replicas.lifecycle import Replica
from setpoint_schemas.values import Market

MARKETS: tuple[Market, ...] = ("on_demand", "spot")


class Stop(NamedTuple):
    replica: Replica
    reason: str


class Start(NamedTuple):
    replicas: int
    market: Market
    reason: str
    version: str | None = None  # Left out, whichever its ordinal calls for.


class StopRules:
    """Each rule may assume that those before it have nothing left to stop."""

    def __init__(self, census: RolloutView, loads: Loads, shrinking: bool) -> None:
        self.census, self.loads, self.shrinking = census, loads, shrinking

    def next_stops(self) -> list[Stop]:
        """Carry them out, take a new census, and ask again."""
        rules = (
            self._lost,
            self._outdated_and_not_ready,
            self._surplus_and_not_ready,
            self._moved,
            self._old_set if self.census.blue_green else self._rolled,
            self._surplus,
            self._over_the_ceiling,
            self._in_the_way,
        )
        return next((stops for rule in rules if (stops := rule())), [])

    def _lost(self) -> list[Stop]:
        lost = [batch for batch in self.census.active if batch.kind.leaving == "gone"]
        return [Stop(replica, "instance_lost") for replica in self.census.highest(lost, size(lost))]

    def _outdated_and_not_ready(self) -> list[Stop]:
        census, versions = self.census, self.census.versions
        batches = census.select("outdated", ready=False)
        if versions.trial_failing:
            batches = [batch for batch in batches if batch.kind.version != versions.good]
        if census.blue_green:  # Only a new set that was itself superseded.
            batches = [
                batch
                for batch in batches
                if batch.kind.state == "placing"
                or (batch.kind.state != "unready" and batch.kind.version != versions.good)
            ]
        return self._replaced(census.highest(batches, size(batches)))

    def _surplus_and_not_ready(self) -> list[Stop]:
        return [stop for market in MARKETS for stop in self._shed(market, ready=False, most=self._excess(market))]

    def _moved(self) -> list[Stop]:
        """Those that must move go once the target is met without them."""
        census = self.census
        if not census.count("moving"):
            return []
        spare = census.count(*STAYING, "moving", ready=True) - census.target
        idle = census.select("moving", ready=False) if spare >= 0 else []
        serving = census.select("moving", ready=True)
        urgent = [batch for batch in serving if batch.kind.leaving != "consolidation"]
        return self._replaced(census.highest(idle, size(idle)) + census.highest(urgent or serving, spare))

    def _rolled(self) -> list[Stop]:
        census = self.census
        spare = census.count(*STAYING, ready=True) - (census.target - census.unavailable)
        # With the markets out of balance, neither may have any to spare, and there is no room to even them out.
        stuck = len(census.roster.replicas) == census.count(*STAYING, ready=True) >= census.ceiling
        for market in MARKETS:
            spare_here = census.count(*STAYING, ready=True, market=market) - census.wanted(market) + census.unavailable
            spare_here = max(spare_here, 1) if stuck else spare_here
            batches, count = census.select("outdated", ready=True, market=market), min(spare, spare_here)
            if batches and count > 0:
                if self.shrinking:
                    return [Stop(replica, "scale_down") for replica in census.victims(batches, count, self.loads)]
                return self._replaced(census.highest(batches, count))
        return []

    def _old_set(self) -> list[Stop]:
        census = self.census
        old = census.select("outdated")
        if census.count(*KEPT, ready=True) >= census.target:
            return self._replaced(census.highest(old, size(old)))
        return [Stop(replica, "scale_down") for replica in census.victims(old, size(old) - census.target, self.loads)]

    def _surplus(self) -> list[Stop]:
        spare = self.census.count(*STAYING, ready=True) - self.census.target
        for market in MARKETS:
            if stops := self._shed(market, ready=True, most=min(spare, self._excess(market))):
                return stops
        return []

    def _over_the_ceiling(self) -> list[Stop]:
        """The target fell during an update, and the budget with it."""
        census = self.census
        over = census.count(*STAYING) - census.ceiling if census.updating else 0
        victims = census.victims(census.select(*STAYING, ready=False), over, self.loads)
        return [Stop(replica, "scale_down") for replica in victims]

    def _in_the_way(self) -> list[Stop]:
        """A stalled version gives up the room that the good one needs. Its budget stays, to pass or fail the trial."""
        census = self.census
        if not census.versions.trial_stalled or (lacking := _lacking_of_good(census)) <= 0:
            return []
        over = census.count(*STAYING) + lacking - census.ceiling
        return [Stop(replica, "last_good") for replica in census.highest(census.select("current", ready=False), over)]

    def _excess(self, market: Market) -> int:
        return self.census.count(*KEPT, market=market) - self.census.wanted(market)

    def _shed(self, market: Market, ready: bool, most: int) -> list[Stop]:
        if most <= 0:
            return []
        census = self.census
        uncovering = market == "on_demand" and census.spec.spot is not None and not self.shrinking
        victims = census.victims(census.select(*KEPT, ready=ready, market=market), most, self.loads)
        return [Stop(replica, "spot_ready" if uncovering else "scale_down") for replica in victims]

    def _replaced(self, replicas: list[Replica]) -> list[Stop]:
        return [Stop(replica, replica.leaving or _update(self.census)) for replica in replicas]


def next_starts(census: RolloutView, growing: bool) -> Iterator[Start]:
    """What is lacking, most needed first, as far as there is room."""
    room = _room(census)
    for start in _lacking(census, growing):
        if (count := min(start.replicas, room)) > 0:
            yield start._replace(replicas=count)
            room -= count


def _room(census: RolloutView) -> int:
    room, stopping = census.ceiling - census.count(*STAYING), size(census.stopping)
    if census.updating:
        return room - stopping
    # Outside an update a slow drain delays nothing, but stops that never finish cannot pile up without end.
    piled_up = max(stopping - max(census.target, census.spec.max_replicas), 0)
    return room + (census.surge == 0) - piled_up  # A move between markets starts one before it stops one.


def _lacking(census: RolloutView, growing: bool) -> Iterator[Start]:
    if census.versions.trial_failing:
        spot_only = census.spec.spot is not None and not census.spec.spot.fallback and census.wanted("spot") > 0
        market: Market = "spot" if spot_only else "on_demand"
        yield Start(_lacking_of_good(census), market, "last_good", census.versions.good)
    reason = _why(census, growing)
    on_demand, spot = (_filled(census, market) for market in MARKETS)
    yield Start(census.base - on_demand, "on_demand", reason)
    yield Start(census.wanted("spot") - spot, "spot", reason)
    yield Start(census.wanted("on_demand") - max(on_demand, census.base), "on_demand", "spot_cover")


def _lacking_of_good(census: RolloutView) -> int:
    serving = census.count("outdated", "held") + (0 if census.blue_green else census.count("current", ready=True))
    return census.target - census.unavailable - serving


def _filled(census: RolloutView, market: Market) -> int:
    """A place below the partition is refilled only once it is free, or the new version would take it over."""
    vacating = [batch for batch in census.stopping if batch.standing == "held" and batch.kind.market == market]
    return census.count(*KEPT, market=market) + size(vacating)


def _why(census: RolloutView, growing: bool) -> str:
    if growing:
        return "scale_up"
    going = [batch for batch in census.active + census.stopping if batch.standing in ("moving", "outdated")]
    if marks := [batch.kind.leaving for batch in going if batch.kind.leaving is not None]:
        return "instance_lost" if "gone" in marks else min(marks)
    return _update(census) if going or census.versions.fallback is not None else "replacement"


def _update(census: RolloutView) -> str:
    return "rollback" if census.versions.rolled_back else "rollout"
