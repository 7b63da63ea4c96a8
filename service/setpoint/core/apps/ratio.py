"""The `ratio` allocator, which keeps two deployments in proportion under a shared cap."""

from collections.abc import Mapping
from math import floor, inf

from msgspec import Struct

from setpoint.core.apps.deployment import Deployment
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.policies.base import round_up
from setpoint.core.target.resolver import TargetChange
from setpoint_schemas.policies import RatioSpec


class Side(Struct, frozen=True):
    """The count that one of the two deployments wants, and its bounds."""

    wanted: int
    low: int
    high: int

    def clamp(self, replicas: int) -> int:
        return min(max(replicas, self.low), self.high)


class RatioAllocator(Struct, frozen=True):
    """Sets the targets of a ratio's two deployments.

    A deployment with a policy or a pin leads. One with neither follows the other, once that has a target.
    """

    spec: RatioSpec

    def includes(self, deployment: str) -> bool:
        return deployment in (self.spec.numerator, self.spec.denominator)

    def allocate(
        self,
        members: Mapping[str, Deployment],
        wanted: Mapping[str, TargetChange | None],
        ticks: Mapping[str, DeploymentTick],
    ) -> Mapping[str, TargetChange | None]:
        spec = self.spec
        names, in_grace_period = (spec.numerator, spec.denominator), ticks[spec.numerator].in_grace_period
        follower_holds = in_grace_period or any(_leads_without_metrics(members[name]) for name in names)
        top, bottom = (_side(members[name], wanted[name], in_grace_period, follower_holds) for name in names)
        if top is None or bottom is None:
            return {name: _alone(members[name], wanted[name]) for name in names}
        counts = balance(spec, top, bottom)
        capped = sum(counts) == spec.max_total
        changes: dict[str, TargetChange | None] = {}
        for name, count in zip(names, counts, strict=True):
            own = wanted[name] if _leads(members[name]) else None
            if own is not None and own.replicas == count and own.reason != "bounds":
                changes[name] = own
            elif count == members[name].wanted:
                changes[name] = None
            else:
                rule = f"cap of {spec.max_total} on both" if capped else "ratio"
                outcome = f"{rule} makes it {counts[0]} {spec.numerator} to {counts[1]} {spec.denominator}"
                detail = f"{own.detail}; the {outcome}" if own else f"The {outcome}"
                limited_by = None if own and own.replicas == count else "max_total" if capped else "ratio"
                changes[name] = TargetChange(count, "ratio", detail, limited_by)
        return changes


def balance(spec: RatioSpec, numerator: Side, denominator: Side) -> tuple[int, int]:
    """The two counts. Bounds come first, then the cap, then the ratio."""
    top, bottom = _in_ratio(spec, numerator, denominator)
    cap = inf if spec.max_total is None else spec.max_total
    if top + bottom <= cap:
        return top, bottom
    room = max(int(cap), numerator.low + denominator.low)
    # Each side keeps one replica if it can, because neither is of any use without the other.
    least_top = max(numerator.low, min(top, 1) if room > max(denominator.low, 1) else 0)
    least_bottom = max(denominator.low, min(bottom, 1) if room > least_top else 0)
    share = round(room * top / (top + bottom))
    top = min(max(share, least_top, room - bottom), room - least_bottom, top)
    return top, room - top


def _in_ratio(spec: RatioSpec, numerator: Side, denominator: Side) -> tuple[int, int]:
    """Grows the short side, and cuts the long side only where the short one is at its maximum."""
    least, most = spec.min_ratio, spec.max_ratio or spec.min_ratio
    top, bottom = numerator.wanted, denominator.wanted
    if top < (needed := round_up(bottom * least)):
        top = numerator.clamp(needed)
        if top < needed:
            bottom = denominator.clamp(max(1, floor(top / least + 1e-9)))
    elif bottom < (needed := round_up(top / most)):
        bottom = denominator.clamp(needed)
        if bottom < needed:
            top = numerator.clamp(max(1, floor(bottom * most + 1e-9)))
    return top, bottom


def _leads(deployment: Deployment) -> bool:
    return deployment.spec.policy is not None or deployment.resolver.pin is not None


def _leads_without_metrics(deployment: Deployment) -> bool:
    resolver = deployment.resolver
    return deployment.spec.policy is not None and resolver.pin is None and resolver.recommender.recommendation is None


def _alone(deployment: Deployment, own: TargetChange | None) -> TargetChange | None:
    """The target while the other side has none. A follower takes its first target, and keeps to its bounds."""
    if own is None or _leads(deployment):
        return own
    if (target := deployment.wanted) is None:
        return own if own.reason in ("initial", "adopted") else None
    bounds = deployment.resolver.bounds
    if (count := min(max(target, bounds.low), bounds.high)) == target:
        return None
    return TargetChange(count, "bounds", f"It stood at {target}, outside its bounds of {bounds.low} to {bounds.high}")


def _side(deployment: Deployment, own: TargetChange | None, in_grace_period: bool, follower_holds: bool) -> Side | None:
    """None for a leader that has no target yet. A side that `holds` may grow, but not shrink."""
    resolver, reading = deployment.resolver, deployment.resolver.recommender.reading
    if resolver.pin is not None:
        return Side(resolver.pin.replicas, resolver.pin.replicas, resolver.pin.replicas)
    low, high = resolver.bounds.low, resolver.bounds.high
    if not _leads(deployment):
        wanted = max(low, int(reading is not None and reading.busy)) + deployment.spec.overprovision
        holds = follower_holds
    elif own is not None:
        wanted, holds = own.replicas, in_grace_period or reading is None
    else:
        return None
    present = own.replicas if own and deployment.wanted is None else deployment.wanted or 0
    return Side(min(max(wanted, present) if holds else wanted, high), low, high)
