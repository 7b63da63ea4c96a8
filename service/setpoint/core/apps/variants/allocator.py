"""Forecasts the variants' demand together, ranks them by price, and sets their targets."""

from collections.abc import Mapping
from math import inf

from msgspec import Struct, field
from msgspec.structs import astuple

from setpoint.core.apps.deployment import Deployment
from setpoint.core.apps.variants.mix import Offer, cheapest_mix
from setpoint.core.apps.variants.variant import Variant, policy_of
from setpoint.core.base.sentence import Sentence
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.policies.base import SharedLoad
from setpoint.core.policies.predictive import PredictivePolicy
from setpoint.core.policies.predictive.budget import TOKEN_AIM, ErrorBudget
from setpoint.core.policies.predictive.forecast import Forecast
from setpoint.core.policies.predictive.learning import HOUR_S, ewma
from setpoint.core.policies.predictive.policy import INTERVAL_S, LAG_S, WARM_UP_S
from setpoint.core.policies.predictive.strays import Provision
from setpoint.core.policies.predictive.token_capacity import LEAST_REQUEST_S
from setpoint.core.policies.predictive.token_costs import Traffic
from setpoint.core.target.resolver import TargetChange
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.specs import AppSpec

_CHEAPER = 0.8  # A variant takes another's place only at this share of its price, since a move pays for both a while.
_FIRST_TRIAL_S = 600.0
_GAP_S = 6 * INTERVAL_S
_SOME_DEMAND = 1e-6  # Of one replica.


class VariantsAllocator(Struct):
    """Demand is in the unit of the `reference` variant's policy: work on its hardware, or else requests a second."""

    level: PredictiveSpec
    variants: dict[str, Variant] = {}
    ranking: list[str] = []  # The cheapest first.
    reference: tuple[str, bool] | None = None  # A variant's name, and whether its policy counts tokens.
    forecast: Forecast = field(default_factory=Forecast)
    held: float = 0.0
    provision: Provision = field(default_factory=Provision)
    budget: ErrorBudget = field(default_factory=ErrorBudget)
    observed_at: float = -inf
    watched_s: float = 0.0

    def apply(self, level: PredictiveSpec, spec: AppSpec) -> None:
        prices = {name: each.price for name, each in spec.deployments.items() if each.price is not None}
        self.level, self.variants = level, {name: self.variants.get(name) or Variant() for name in prices}
        kept = [name for name in self.ranking if name in prices]
        self.ranking = kept + sorted(prices.keys() - kept, key=lambda name: (prices[name], name))

    def includes(self, deployment: str) -> bool:
        return deployment in self.variants

    def allocate(
        self,
        members: Mapping[str, Deployment],
        wanted: Mapping[str, TargetChange | None],
        ticks: Mapping[str, DeploymentTick],
    ) -> Mapping[str, TargetChange | None]:
        tick, changes = next(iter(ticks.values())), dict(wanted)
        heard = {name: each for name, each in members.items() if each.resolver.recommender.recommendation is not None}
        if heard and tick.now >= self.observed_at + 0.95 * INTERVAL_S:
            self._observe(members, heard, tick.now)
        names = [name for name in self.ranking if heard and self._takes_part(name, members[name], wanted[name], heard)]
        if names and self.reference:
            changes |= self._divide({name: members[name] for name in names}, heard, wanted, tick)
        for name, member in members.items():
            self.variants[name].count = member.resolver.base
        return changes

    def _takes_part(
        self, name: str, member: Deployment, own: TargetChange | None, heard: Mapping[str, Deployment]
    ) -> bool:
        """A variant whose replicas are silent keeps its count. Its traffic is unseen, so its replicas are left out."""
        if own is None or own.reason in ("initial", "adopted") or self.variants[name].count is None:
            return False
        return name in heard or not (self.variants[name].count and member.controller.fact().ready)

    def _observe(self, members: Mapping[str, Deployment], heard: Mapping[str, Deployment], now: float) -> None:
        """Learns each variant's speed for the present traffic, and forecasts the demand."""
        if (elapsed_s := now - self.observed_at) > _GAP_S:
            elapsed_s, self.watched_s = INTERVAL_S, 0.0
            self.forecast.reset_windows()
        self.observed_at, self.watched_s = now, self.watched_s + elapsed_s
        for name, member in members.items():
            ready, count = member.controller.fact().ready, self.variants[name].count or 0
            self.variants[name].startup.observe(count, count if ready is None else ready, now - elapsed_s, now)
        policies = {name: policy_of(member) for name, member in members.items()}
        busiest = max(heard, key=lambda name: self.variants[name].count or 0)
        if (reference := self._choose_reference(policies, busiest)) is None:
            return
        mixes = [astuple(tokens.traffic) for name in heard if (tokens := policies[name].tokens) and tokens.work]
        traffic = Traffic(*map(sum, zip(*mixes, strict=True)))
        unit, demand = reference.request_demand(traffic), 0.0
        for name, policy in policies.items():
            variant, scale = self.variants[name], unit / policy.request_demand(traffic)
            # The first readings of a variant can be wrong severalfold, and a guess from its price is safer.
            trusted = policy is reference or variant.served_s >= WARM_UP_S
            variant.speed = _usable_demand(policy, policies[busiest]) * scale if trusted else 0.0
            if name in heard and policy.demand:
                demand += policy.demand * scale
                variant.served_s += elapsed_s * bool(members[name].controller.fact().ready != 0)
        startup_s = self.variants[busiest].startup.seconds(self.level.startup)
        self.forecast.observe(demand, elapsed_s)
        self.held = policies[busiest].hold(self.level, self.forecast, self.held, startup_s, elapsed_s)
        self._share_load(heard, busiest, demand, startup_s, elapsed_s)
        self.forecast.learn(startup_s + LAG_S, elapsed_s)
        if demand:
            self._rank(members, policies[busiest], elapsed_s)
            self._start_trials(members, now)

    def _share_load(
        self, heard: Mapping[str, Deployment], busiest: str, demand: float, startup_s: float, elapsed_s: float
    ) -> None:
        """Tells each policy how far the demand of all is from the plan, and what all of them owe."""
        policies, allowed = [policy_of(member) for member in heard.values()], 1 - self.level.objective
        rate, late_rate, slow_rate, preventable = map(
            sum, zip(*(astuple(each.misses) for each in policies), strict=True)
        )
        self.budget.record(rate, late_rate, slow_rate, elapsed_s, allowed)
        if preventable:
            self.budget.update(rate, late_rate, slow_rate, elapsed_s, allowed, TOKEN_AIM)
        policy = policy_of(heard[busiest])
        request_s = policy.tokens.request_s if policy.tokens else LEAST_REQUEST_S
        self.provision.observe(demand, request_s, elapsed_s, behind=False)
        # A mix is rounded up, so on average half a replica is there to be used, with half of the slack.
        spare = (self.variants[busiest].speed + policy.slack(self.forecast)) / 2
        self.provision.order(self.held + spare, startup_s / INTERVAL_S)
        price = max((each.tokens.safe.peak_price for each in policies if each.tokens), default=0.0)
        shared = SharedLoad(
            self.provision.stray, self.forecast.to_peak(self.held), self.budget.owed, self.budget.on_time, price
        )
        for member in heard.values():
            member.resolver.shared = shared

    def _choose_reference(self, policies: Mapping[str, PredictivePolicy], busiest: str) -> PredictivePolicy | None:
        """Keeps the reference while its unit stands. A new unit starts the forecast again."""
        units = [(name, bool(policies[name].tokens)) for name in (busiest, *policies) if policies[name].replica_rps]
        if self.reference not in units:
            self.reference, self.forecast, self.held = units[0] if units else None, Forecast(), 0.0
            self.provision = Provision()
            for variant in self.variants.values():
                variant.unit_price = inf
        return policies[self.reference[0]] if self.reference else None

    def _rank(self, members: Mapping[str, Deployment], busiest: PredictivePolicy, elapsed_s: float) -> None:
        """Known variants go first, by price, and those that cannot keep the level last. The unknown go by count."""
        keys = {}
        for name, variant in self.variants.items():
            if variant.known:  # Speed beyond the whole demand is worth nothing.
                tokens = policy_of(members[name]).tokens
                speed = variant.speed
                if tokens:
                    speed *= tokens.safe.steady_load / _usable_demand(policy_of(members[name]), busiest)
                price = (members[name].spec.price or 0.0) / min(speed, self.held or inf)
                before = variant.unit_price
                variant.unit_price = price if before == inf else ewma(before, price, elapsed_s, HOUR_S)
                keys[name] = 2 * policy_of(members[name]).futile(self.level), variant.unit_price
            else:
                keys[name] = 1, 1 / (1 + (variant.count or 0))
        for place in range(len(self.ranking) - 1):
            first, second = self.ranking[place : place + 2]
            if (keys[second][0], keys[second][1] / _CHEAPER) < keys[first]:
                self.ranking[place : place + 2] = second, first

    def _start_trials(self, members: Mapping[str, Deployment], now: float) -> None:
        """An unknown variant keeps one replica until it is known. Those that have none are tried one at a time."""
        for name in self.ranking:
            variant, trying = self.variants[name], any(each.on_trial(now) for each in self.variants.values())
            its_turn = self.forecast.age_s > _FIRST_TRIAL_S and not trying and members[name].resolver.bounds.high
            if variant.may_be_tried(now) and (variant.count or its_turn):
                variant.tried_at = now

    def _divide(
        self,
        members: Mapping[str, Deployment],
        heard: Mapping[str, Deployment],
        wanted: Mapping[str, TargetChange | None],
        tick: DeploymentTick,
    ) -> dict[str, TargetChange]:
        """Sets the base of each of these members, which come cheapest first, and returns their targets."""
        reporting, demand, slack = heard.values(), 0.0, 0.0
        busy = any(each.resolver.pin or each.resolver.wanted(each.spec) > each.spec.overprovision for each in reporting)
        for variant in () if busy else self.variants.values():
            variant.tried_at = -inf  # A trial without traffic teaches nothing, so it waits for some.
        offers = {name: self._offer(name, member, members, tick) for name, member in members.items()}
        if busy:
            extra = sum(policy_of(heard[name]).extra * offers[name].speed for name in offers if name in heard)
            growth = max(policy_of(each).most_growth(self.level) for each in reporting)
            held = min(self.held, growth * (sum(offer.ready * offer.speed for offer in offers.values()) or inf))
            demand = max(held + extra, _SOME_DEMAND * max(offer.speed for offer in offers.values()))
            slack = max(policy_of(each).slack(self.forecast) for each in reporting)
        counts = dict(zip(offers, cheapest_mix(list(offers.values()), demand, slack), strict=True))
        changes = {}
        for name, member in members.items():
            offer, own, resolver = offers[name], wanted[name], member.resolver
            others = [other for other in offers if other != name]
            resolver.spills_over = any(counts[other] < offers[other].most for other in others)
            if resolver.pin is not None or own is None:
                continue
            count = counts[name]
            if count and not any(counts[other] or offers[other].count for other in others):
                count = max(count, min(offer.count, resolver.base or 0))  # Alone, it keeps what its own policy would.
            resolver.base, trial = count, count == 1 and self.variants[name].on_trial(tick.now)
            target = resolver.with_spares(member.spec, count)
            detail = Sentence(_describe, name, demand / offer.speed, tuple(counts.items()), count, trial)
            changes[name] = TargetChange(target, "variants", detail, None if target == own.replicas else "variants")
        return changes

    def _offer(self, name: str, member: Deployment, members: Mapping[str, Deployment], tick: DeploymentTick) -> Offer:
        variant, holds = self.variants[name], tick.in_grace_period or self.watched_s <= WARM_UP_S
        speed = variant.speed or self._guess_speed(member, members)
        return variant.offer(member, speed, holds, self.level.startup, tick.now)

    def _guess_speed(self, member: Deployment, members: Mapping[str, Deployment]) -> float:
        """An unknown variant is taken to give as much for its price as the best known one, and to be no faster."""
        best = next((name for name in members if self.variants[name].speed), None)
        if best is None:
            return self.held or 1.0
        return self.variants[best].speed * min(1.0, (member.spec.price or 1.0) / (members[best].spec.price or 1.0))


def _usable_demand(policy: PredictivePolicy, busiest: PredictivePolicy) -> float:
    """A router loads all replicas about alike, so none gets a higher load than the busiest variant may have."""
    if policy.tokens and busiest.tokens:
        return min(policy.replica_demand, busiest.replica_demand)
    return policy.replica_demand


def _describe(name: str, need: float, mix: tuple[tuple[str, int], ...], count: int, trial: bool) -> str:
    counts = ", ".join(f"{count if each == name else others} {each}" for each, others in mix)
    purpose = f"; one {name} is on trial, to learn its speed" if trial else ""
    return f"The forecast would take {need:.1f} of {name} alone, and the cheapest mix is {counts}{purpose}"
