"""Applies an app's `ratio` policy to what its two deployments propose."""

from setpoint.core.apps.deployment import Deployment
from setpoint.core.policies.ratio import Side, balance
from setpoint.core.target.resolver import TargetChange
from setpoint_schemas.policies import RatioSpec


def paired(
    spec: RatioSpec,
    deployments: dict[str, Deployment],
    proposals: dict[str, TargetChange | None],
    in_grace_period: bool,
) -> dict[str, TargetChange | None]:
    """One with no policy of its own follows the other, once that has a target."""
    names = (spec.numerator, spec.denominator)
    unguided = in_grace_period or any(_silent(deployments[name]) for name in names)
    sides = [_side(deployments[name], proposals[name], in_grace_period, unguided) for name in names]
    if sides[0] is None or sides[1] is None:
        return {name: _alone(deployments[name], proposals[name]) for name in names}
    counts = balance(spec, sides[0], sides[1])
    capped = sum(counts) == spec.max_total
    rule = f"the cap of {spec.max_total} on both" if capped else "the ratio"
    said = f"{rule} makes it {counts[0]} {spec.numerator} to {counts[1]} {spec.denominator}"
    adjusted: dict[str, TargetChange | None] = {}
    for name, count in zip(names, counts, strict=True):
        own = proposals[name] if _leads(deployments[name]) else None
        if own is not None and own.replicas == count and own.reason != "bounds":
            adjusted[name] = own
        else:
            detail = f"{own.detail}; {said}" if own else said[0].upper() + said[1:]
            limited_by = None if own and own.replicas == count else "max_total" if capped else "ratio"
            adjusted[name] = (
                TargetChange(count, "ratio", detail, limited_by) if count != deployments[name].target else None
            )
    return adjusted


def _leads(deployment: Deployment) -> bool:
    return deployment.spec.policy is not None or deployment.goal.pin is not None


def _silent(deployment: Deployment) -> bool:
    """It leads by a policy that has nothing to go on."""
    goal = deployment.goal
    return deployment.spec.policy is not None and goal.pin is None and goal.advisor.advice is None


def _alone(deployment: Deployment, proposal: TargetChange | None) -> TargetChange | None:
    """With nobody to follow yet, a follower takes its first target and keeps to its bounds."""
    if proposal is None or _leads(deployment):
        return proposal
    if (target := deployment.target) is None:
        return proposal if proposal.reason in ("initial", "adopted") else None
    bounds = deployment.goal.bounds
    if (count := min(max(target, bounds.low), bounds.high)) == target:
        return None
    return TargetChange(count, "bounds", f"It stood at {target}, outside its bounds of {bounds.low} to {bounds.high}")


def _side(deployment: Deployment, proposal: TargetChange | None, in_grace_period: bool, unguided: bool) -> Side | None:
    goal, reading = deployment.goal, deployment.goal.advisor.reading
    if goal.pin is not None:
        return Side(goal.pin.replicas, goal.pin.replicas, goal.pin.replicas)
    low, high = goal.bounds.low, goal.bounds.high
    if _leads(deployment):
        if proposal is None:
            return None
        wanted, holds = proposal.replicas, in_grace_period or reading is None
    else:
        wanted, holds = max(low, int(reading is not None and reading.busy)) + deployment.spec.overprovision, unguided
    standing = proposal.replicas if proposal and deployment.target is None else deployment.target or 0
    return Side(min(max(wanted, standing) if holds else wanted, high), low, high)
