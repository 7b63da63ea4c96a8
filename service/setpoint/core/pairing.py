"""Applies an app's `ratio` policy to what its two deployments propose."""

from setpoint.core.deployment import Deployment
from setpoint.core.goal import Proposal
from setpoint.core.policies.ratio import Side, balance
from setpoint_schemas.policies import RatioSpec


def paired(
    spec: RatioSpec, deployments: dict[str, Deployment], proposals: dict[str, Proposal | None], cautious: bool
) -> dict[str, Proposal | None]:
    """One with no policy of its own follows the other. Nothing moves until each one that leads has a target."""
    names = (spec.numerator, spec.denominator)
    sides = [_side(deployments[name], proposals[name], cautious) for name in names]
    if sides[0] is None or sides[1] is None:
        return {name: proposals[name] if _leads(deployments[name]) else None for name in names}
    counts = balance(spec, sides[0], sides[1])
    capped = sum(counts) == spec.max_total
    rule = f"the cap of {spec.max_total} on both" if capped else "the ratio"
    said = f"{rule} makes it {counts[0]} {spec.numerator} to {counts[1]} {spec.denominator}"
    adjusted: dict[str, Proposal | None] = {}
    for name, count in zip(names, counts, strict=True):
        own = proposals[name] if _leads(deployments[name]) else None
        if own is not None and own.replicas == count and own.reason != "bounds":
            adjusted[name] = own
        else:
            detail = f"{own.detail}; {said}" if own else said[0].upper() + said[1:]
            limited_by = None if own and own.replicas == count else "max_total" if capped else "ratio"
            adjusted[name] = Proposal(count, "ratio", detail, limited_by) if count != deployments[name].target else None
    return adjusted


def _leads(deployment: Deployment) -> bool:
    return deployment.spec.policy is not None or deployment.goal.pin is not None


def _side(deployment: Deployment, proposal: Proposal | None, cautious: bool) -> Side | None:
    goal, reading = deployment.goal, deployment.goal.advisor.reading
    if goal.pin is not None:
        return Side(goal.pin.replicas, goal.pin.replicas, goal.pin.replicas)
    low, high = goal.bounds.low, goal.bounds.high
    if _leads(deployment):
        if proposal is None:
            return None
        wanted, holds = proposal.replicas, cautious or reading is None
    else:
        wanted, holds = max(low, int(reading is not None and reading.busy)) + deployment.spec.overprovision, cautious
    return Side(min(max(wanted, deployment.target or 0) if holds else wanted, high), low, high)
