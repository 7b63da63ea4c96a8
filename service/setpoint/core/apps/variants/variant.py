"""What the allocator remembers of one variant."""

from math import inf

from msgspec import Struct, field

from setpoint.core.apps.deployment import Deployment
from setpoint.core.apps.variants.mix import Offer
from setpoint.core.policies.predictive import PredictivePolicy
from setpoint.core.policies.predictive.learning import DAY_S
from setpoint.core.policies.predictive.startup import Startup

_KNOWN_S = 600.0  # Of traffic. That is enough to learn what tokens cost.
_TRIAL_S = 1800.0  # A trial that has taught nothing by then is given up for a day.
_FIRST_STARTUP_S = 200.0  # So the first replicas may take ten minutes before others are ordered in their place.


class Variant(Struct):
    count: int | None = None  # Without spares, and before the pool's budget cuts it.
    speed: float = 0.0  # The demand that one replica takes. Zero is unknown.
    unit_price: float = inf  # The price of a replica over its speed, as a mean of about the last hour.
    served_s: float = 0.0
    tried_at: float = -inf
    startup: Startup = field(default_factory=Startup)

    @property
    def known(self) -> bool:
        return self.served_s >= _KNOWN_S and self.speed > 0

    def on_trial(self, now: float) -> bool:
        return not self.known and now < self.tried_at + _TRIAL_S

    def may_be_tried(self, now: float) -> bool:
        return not self.known and now >= self.tried_at + DAY_S

    def offer(self, member: Deployment, speed: float, holds: bool, guess_s: float | None, now: float) -> Offer:
        bounds, fact, count = member.resolver.bounds, member.controller.fact(), self.count or 0
        ready = min(count, count if fact.ready is None else fact.ready)
        if (pin := member.resolver.pin) is not None:
            return Offer(speed, pin.replicas, ready, pin.replicas, pin.replicas, pin.replicas, holds=False)
        obtainable = bounds.high if member.budget.ceiling is None else member.budget.ceiling
        if fact.unschedulable:
            obtainable = min(obtainable, max(ready, (fact.replicas or 0) - fact.unschedulable))
        if self.startup.overdue(_FIRST_STARTUP_S if guess_s is None else guess_s, now):
            obtainable = min(obtainable, ready)
        low = min(bounds.high, max(bounds.low, 1 if self.on_trial(now) else 0))
        starting = ready < min(count, obtainable)
        return Offer(speed, count, ready, low, bounds.high, obtainable, holds or starting)


def policy_of(member: Deployment) -> PredictivePolicy:
    policy = member.resolver.recommender.policy
    assert isinstance(policy, PredictivePolicy)
    return policy
