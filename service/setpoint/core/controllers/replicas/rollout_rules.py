"""The rules for which replicas to stop and to start next. They read a `RolloutView` and change nothing."""

from collections.abc import Iterator
from typing import NamedTuple

from setpoint.core.controllers.replicas.classification import BUDGETED, KEPT, Loads, RolloutView, Slice, size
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
    version: str | None = None  # Left out, each replica gets the version that its ordinal calls for.


class StopRules:
    """The reasons to stop a replica, by precedence. Each rule may assume that the earlier ones found nothing."""

    def __init__(self, view: RolloutView, loads: Loads, shrinking: bool) -> None:
        self.view, self.loads, self.shrinking = view, loads, shrinking

    def next_stops(self) -> list[Stop]:
        """The stops of the first rule that has any. The caller carries them out, and asks again with a new view."""
        rules = (
            self._instance_lost,
            self._outdated_and_not_ready,
            self._surplus_and_not_ready,
            self._moved,
            self._blue_green_step if self.view.blue_green else self._rolling_step,
            self._surplus,
            self._over_the_ceiling,
            self._blocking_the_good_version,
        )
        return next((stops for rule in rules if (stops := rule())), [])

    def _instance_lost(self) -> list[Stop]:
        lost = [each for each in self.view.active if each.leaving == "gone"]
        return [Stop(replica, "instance_lost") for replica in self.view.highest(lost)]

    def _outdated_and_not_ready(self) -> list[Stop]:
        view, good = self.view, self.view.versions.good
        slices = view.select("outdated", ready=False)
        if view.versions.trial_failing:
            slices = [each for each in slices if each.version != good]
        if view.blue_green:  # The old set stays whole. Only a new set that was itself superseded goes early.
            slices = [
                each for each in slices if each.state == "placing" or (each.state != "unready" and each.version != good)
            ]
        return self._replace(view.highest(slices))

    def _surplus_and_not_ready(self) -> list[Stop]:
        return [stop for market in MARKETS for stop in self._trim(market, ready=False, most=self._surplus_in(market))]

    def _moved(self) -> list[Stop]:
        """Replicas that must move are stopped once the target is met without them."""
        view = self.view
        if not view.count("moving"):
            return []
        surplus = view.count(*BUDGETED, "moving", ready=True) - view.target
        not_ready = view.select("moving", ready=False) if surplus >= 0 else []
        ready = view.select("moving", ready=True)
        urgent = [each for each in ready if each.leaving != "consolidation"]
        return self._replace(view.highest(not_ready) + view.highest(urgent or ready, surplus))

    def _rolling_step(self) -> list[Stop]:
        view = self.view
        allowed = view.count(*BUDGETED, ready=True) - (view.target - view.unavailable)
        # With the markets out of balance, neither may be allowed a stop, while the ceiling allows no start.
        deadlocked = len(view.index.replicas) == view.count(*BUDGETED, ready=True) >= view.ceiling
        for market in MARKETS:
            allowed_here = view.count(*BUDGETED, ready=True, market=market) - view.wanted(market) + view.unavailable
            count = min(allowed, max(allowed_here, 1) if deadlocked else allowed_here)
            slices = view.select("outdated", ready=True, market=market)
            if slices and count > 0:
                return self._scale_down(slices, count) if self.shrinking else self._replace(view.highest(slices, count))
        return []

    def _blue_green_step(self) -> list[Stop]:
        view = self.view
        old = view.select("outdated")
        if view.count(*KEPT, ready=True) >= view.target:
            return self._replace(view.highest(old))
        return self._scale_down(old, size(old) - view.target)

    def _surplus(self) -> list[Stop]:
        surplus = self.view.count(*BUDGETED, ready=True) - self.view.target
        for market in MARKETS:
            if stops := self._trim(market, ready=True, most=min(surplus, self._surplus_in(market))):
                return stops
        return []

    def _over_the_ceiling(self) -> list[Stop]:
        """The target fell during an update, and the ceiling with it."""
        view = self.view
        over = view.count(*BUDGETED) - view.ceiling if view.updating else 0
        return self._scale_down(view.select(*BUDGETED, ready=False), over)

    def _blocking_the_good_version(self) -> list[Stop]:
        """A stalled version gives up what the good one needs. It keeps its surge, to pass or fail the trial."""
        view = self.view
        if not view.versions.trial_stalled or (missing := _missing_of_good_version(view)) <= 0:
            return []
        over = view.count(*BUDGETED) + missing - view.ceiling
        return [Stop(replica, "last_good") for replica in view.highest(view.select("current", ready=False), over)]

    def _surplus_in(self, market: Market) -> int:
        return self.view.count(*KEPT, market=market) - self.view.wanted(market)

    def _trim(self, market: Market, ready: bool, most: int) -> list[Stop]:
        if most <= 0:
            return []
        ends_cover = market == "on_demand" and self.view.spec.spot is not None and not self.shrinking
        slices = self.view.select(*KEPT, ready=ready, market=market)
        return self._scale_down(slices, most, "spot_ready" if ends_cover else "scale_down")

    def _scale_down(self, slices: list[Slice], count: int, reason: str = "scale_down") -> list[Stop]:
        return [Stop(replica, reason) for replica in self.view.first_to_stop(slices, count, self.loads)]

    def _replace(self, replicas: list[Replica]) -> list[Stop]:
        return [Stop(replica, replica.leaving or _update_reason(self.view)) for replica in replicas]


def next_starts(view: RolloutView, growing: bool) -> Iterator[Start]:
    """The missing replicas, most needed first, as far as the ceiling allows."""
    headroom = _headroom(view)
    for start in _missing(view, growing):
        if (count := min(start.replicas, headroom)) > 0:
            yield start._replace(replicas=count)
            headroom -= count


def _headroom(view: RolloutView) -> int:
    headroom, stopping = view.ceiling - view.count(*BUDGETED), size(view.stopping)
    if view.updating:
        return headroom - stopping
    # Outside an update a slow drain delays nothing, but stops that never finish must not pile up without end.
    piled_up = max(stopping - max(view.target, view.spec.max_replicas), 0)
    return headroom + (view.surge == 0) - piled_up  # A move between markets starts one before it stops one.


def _missing(view: RolloutView, growing: bool) -> Iterator[Start]:
    if view.versions.trial_failing:
        spot_only = view.spec.spot is not None and not view.spec.spot.fallback and view.wanted("spot") > 0
        market: Market = "spot" if spot_only else "on_demand"
        yield Start(_missing_of_good_version(view), market, "last_good", view.versions.good)
    reason = _start_reason(view, growing)
    on_demand, spot = (_occupied(view, market) for market in MARKETS)
    yield Start(view.base_on_demand - on_demand, "on_demand", reason)
    yield Start(view.wanted("spot") - spot, "spot", reason)
    yield Start(view.wanted("on_demand") - max(on_demand, view.base_on_demand), "on_demand", "spot_cover")


def _missing_of_good_version(view: RolloutView) -> int:
    serving = view.count("outdated", "held") + (0 if view.blue_green else view.count("current", ready=True))
    return view.target - view.unavailable - serving


def _occupied(view: RolloutView, market: Market) -> int:
    """How much of the target is accounted for in one market.

    A held replica counts until it has ended. A replacement started sooner would get an ordinal above the partition,
    and so the new version.
    """
    vacating = [each for each in view.stopping if each.rollout_role == "held" and each.market == market]
    return view.count(*KEPT, market=market) + size(vacating)


def _start_reason(view: RolloutView, growing: bool) -> str:
    if growing:
        return "scale_up"
    replaced = [each for each in view.active + view.stopping if each.rollout_role in ("moving", "outdated")]
    if reasons := [each.leaving for each in replaced if each.leaving is not None]:
        return "instance_lost" if "gone" in reasons else min(reasons)
    return _update_reason(view) if replaced or view.versions.fallback is not None else "replacement"


def _update_reason(view: RolloutView) -> str:
    return "rollback" if view.versions.rolled_back else "rollout"
