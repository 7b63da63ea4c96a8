"""What every decision of a fixed pool, and of a deployment in one, must leave behind, whatever came before it."""

from contextlib import contextmanager
from unittest.mock import patch

from msgspec.structs import replace

from setpoint.core.apps.app import App
from setpoint.core.apps.budget import Budget
from setpoint.core.engine.owner import Owner
from setpoint.core.pools.budgets import division
from setpoint.core.pools.fixed import FixedPool
from support.budgets import fair_division


@contextmanager
def checking_each_decision():
    """Fails at its end, since a worker would take an exception for a fault of its own and carry on."""
    broken, decide = [], Owner.decide

    def checked(owner, record, now, effects):
        decide(owner, record, now, effects)
        if isinstance(owner.state, FixedPool):
            broken.extend(f"at {now}, {each}" for each in _unfair_grants(owner.state))
        elif isinstance(owner.state, App):
            broken.extend(f"at {now}, {each}" for each in _targets_over_their_grants(owner.state))

    try:
        with patch.object(Owner, "decide", checked):
            yield
    finally:
        assert not broken, broken[0]


def holds_pinned_room(scale, held_before):
    """Whether a target may pass the capacity: a pin set it, or it has only fallen with its load since one did."""
    fell = scale.reason != "budget" and scale.replicas <= (scale.previous or 0)
    return scale.reason == "pin" or (held_before and fell)


def _unfair_grants(pool):
    """A grant is never above the fair part. It is below only while room comes back, or by a loan that is delayed."""
    shares = pool.shares.by_name
    if pool.frozen:
        return
    wants = {name: replace(share.want, replicas=share.wanted) for name, share in shares.items()}
    fair = fair_division(pool.spec.capacity, wants)
    for name, share in shares.items():
        least = min(fair[name], share.want.minimum) if share.lending else fair[name]
        if share.granted > fair[name] or (share.granted < least and not (share.pending or share.want.pinned)):
            yield f"{name} has an unfair grant of {share.granted}: the division of {wants} is {fair}"


def _targets_over_their_grants(app):
    for name, deployment in app.deployments.items():
        grant, target = deployment.budget.grant, deployment.target or 0
        limited = grant and grant.version and grant.replicas is not None
        if limited and target > grant.replicas and not (deployment.resolver.pin or deployment.retiring):
            yield f"{app.name}/{name} keeps {target} replicas over its grant of {grant.replicas}"


def _grant_without_waiting(pool, capacity, now):
    for name, share in pool.shares.by_name.items():
        pool.shares.grant(name, share.due, False, now)


def _never_give_back(budget, target, limit=Budget._limit):
    return None if (granted := limit(budget, target)) is None else max(granted, target or 0)


# Mistakes that a test makes on purpose, as arguments of `setattr`, by the words in which each must be caught.
MISTAKES = {
    "overcommits": (FixedPool, "_grant", _grant_without_waiting),
    "unfair grant": (division, "_minimum", lambda want: 0),
    "over its grant": (Budget, "_limit", _never_give_back),
}
