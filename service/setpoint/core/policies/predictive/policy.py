"""Decides from what is known, then learns from the reading. That order keeps more load from meaning fewer replicas."""

from math import inf
from typing import Literal

from msgspec import field

from setpoint.core.base.sentence import Sentence
from setpoint.core.policies.base import Policy, PolicyInput, Recommendation, round_up
from setpoint.core.policies.predictive.arrivals import Arrivals
from setpoint.core.policies.predictive.budget import ALIKE_AIM, TOKEN_AIM, ErrorBudget
from setpoint.core.policies.predictive.capacity import Capacity
from setpoint.core.policies.predictive.explanation import describe
from setpoint.core.policies.predictive.forecast import Forecast
from setpoint.core.policies.predictive.learning import HOUR_S, ewma
from setpoint.core.policies.predictive.misses import Misses, miss_rates
from setpoint.core.policies.predictive.replica_health import ReplicaHealth
from setpoint.core.policies.predictive.slowdown import Slowdown
from setpoint.core.policies.predictive.startup import Startup
from setpoint.core.policies.predictive.token_capacity import TokenCapacity, shows_token_costs
from setpoint.core.policies.predictive.token_costs import Traffic
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.times import format_duration

Obstacle = Literal["hardware", "replicas", "maximum", "shortage", "elsewhere"]

INTERVAL_S = 10.0
LAG_S = 40.0  # The forecast aims at a 30 s average, and a decision stands for 10 s.
WARM_UP_S = 120.0  # Nothing is released on less evidence than this.
_RELEASE = 0.2  # Of the start-up time: the slower a replica is to get back, the longer it is kept.
_TOKEN_RELEASE = 1.5  # Work is far noisier than a rate, since a few long prompts make most of it.
_LEAST_TOKEN_RELEASE_S = 180.0  # However quick a start is, bursts of work come minutes apart.
_MOST_JUMP = 10.0  # Times the peak. A real flood is believed a few readings later; one false reading never is.


class PredictivePolicy(Policy, tag="predictive"):
    """Demand, and so the forecast and `held`, is in requests a second. Once `tokens` is set, it is in work."""

    forecast: Forecast = field(default_factory=Forecast)
    budget: ErrorBudget = field(default_factory=ErrorBudget)
    startup: Startup = field(default_factory=Startup)
    capacity: Capacity = field(default_factory=Capacity)
    arrivals: Arrivals = field(default_factory=Arrivals)
    held: float = field(default=0.0, name="held_rps")
    decided_at: float | None = None
    watched_s: float = 0.0
    idle_s: float = 0.0
    tokens: TokenCapacity | None = None
    slowdown: Slowdown = field(default_factory=Slowdown)
    health: ReplicaHealth = field(default_factory=ReplicaHealth)
    demand: float = 0.0  # At the last reading.
    misses: Misses = Misses()  # At the last reading.
    extra: float = 0.0  # The replicas that were last added for a backlog, and in place of troubled ones.
    obstacle: Obstacle | None = None  # Why the level is being missed, where more replicas are not the answer.
    obstacle_since: float = inf

    @property
    def replica_rps(self) -> float:
        """The requests a second that one replica serves within the level. Zero is not known yet."""
        return self.tokens.rps if self.tokens else min(self.capacity.rps, self.slowdown.limit_rps)

    @property
    def replica_demand(self) -> float:
        """The demand that one replica takes within the level."""
        return self.tokens.safe.load if self.tokens else self.replica_rps

    def request_demand(self, traffic: Traffic) -> float:
        """The demand that one request of some other traffic would be here."""
        return self.tokens.request_work_in(traffic) if self.tokens else 1.0

    def futile(self, spec: PredictiveSpec) -> bool:
        """Whether more replicas would not keep the level."""
        return (
            self.tokens.safe.futility.proved or self.tokens.too_slow_for(spec) if self.tokens else self.slowdown.futile
        )

    def most_growth(self, spec: PredictiveSpec) -> float:
        """How many times the ready replicas may be wanted. The first token costs are too doubtful to buy much on."""
        if self.tokens is None or self.tokens.settled:
            return inf
        return 1.0 if self.budget.on_time >= spec.objective else 2.0

    def hold(self, spec: PredictiveSpec, forecast: Forecast, held: float, startup_s: float, elapsed_s: float) -> float:
        """The demand to provide for. From `held` it rises at once to the forecast and its margin, and falls slowly."""
        if self.tokens:  # The safe load already allows for the usual surprises, so one error is margin enough.
            wanted = max(forecast.cover(forecast.recent_error), forecast.surge)
            release_s = max(_LEAST_TOKEN_RELEASE_S, _TOKEN_RELEASE * startup_s)
        else:
            margin = self.budget.margin(forecast.error, startup_s + LAG_S, 1 - spec.objective)
            wanted, release_s = forecast.cover(margin), _RELEASE * startup_s
        return max(wanted, ewma(held, wanted, elapsed_s, release_s))

    def slack(self, forecast: Forecast) -> float:
        """The demand by which the need must fall below a count before that count is given up."""
        return forecast.recent_error / 2 if self.tokens else forecast.error

    def interval_s(self, spec: PredictiveSpec) -> float:
        return INTERVAL_S

    def recommend(self, spec: PredictiveSpec, inputs: PolicyInput) -> Recommendation | None:
        before = inputs.now - INTERVAL_S if self.decided_at is None else self.decided_at
        elapsed_s = max(0.001, inputs.now - before)
        if self.tokens is None:
            self.capacity.guess(spec, inputs)
        timely_queue = max(1.0 if self.tokens else 0.0, self.replica_rps * spec.wait_limit)
        sound = self.health.set_aside(inputs, max(1.0, timely_queue), spec.wait_limit, elapsed_s)
        backlog = max(0.0, sound.reading.queued - sound.ready * timely_queue)
        if (demand := self._demand(spec, sound, backlog, elapsed_s)) is None:
            self.reset_windows()
            return None
        self.decided_at, self.demand, self.extra = inputs.now, demand, 0.0
        self.watched_s += elapsed_s
        self.idle_s = self.idle_s + elapsed_s if inputs.reading.idle and not self._waking(inputs) else 0.0
        self.forecast.observe(demand, elapsed_s)
        recommendation = self._size(spec, inputs, backlog, elapsed_s)
        if inputs.in_control:
            self.startup.observe(inputs.target, inputs.ready, before, inputs.now)
        else:
            self.startup.reset_windows()
        self._learn(
            spec, inputs, sound, demand / self.tokens.request_work if self.tokens else demand, backlog, elapsed_s
        )
        self.forecast.learn(self.startup.seconds(spec.startup) + LAG_S, elapsed_s)
        return recommendation

    def reset_windows(self) -> None:
        self.decided_at, self.watched_s, self.idle_s = None, 0.0, 0.0
        self.obstacle, self.obstacle_since = None, inf
        for part in self.forecast, self.startup, self.capacity, self.health:
            part.reset_windows()

    def _demand(self, spec: PredictiveSpec, inputs: PolicyInput, backlog: float, elapsed_s: float) -> float | None:
        reading = inputs.reading
        rate = None if reading.rate is None else reading.rate.for_sizing(inputs.target * self.replica_rps)
        if self.tokens is None and shows_token_costs(reading):
            self.tokens, self.forecast, self.held, self.watched_s = TokenCapacity(), Forecast(), 0.0, 0.0
        if self.tokens:
            if rate is None and "output_tokens" not in reading.counter_rates:
                return None
            demand = self.tokens.observe(spec, inputs, rate, elapsed_s)
            if shared := inputs.shared:
                part = self.budget.part_of(shared.on_time, 1 - spec.objective)
                self.tokens.fit(spec, part, shared.owed, shared.to_peak, shared.peak_price)
            else:
                self.tokens.fit(
                    spec, 1.0, self.budget.owed, self.forecast.to_peak(self.held), self.tokens.safe.peak_price
                )
            if not self.forecast.age_s:  # The count that was found is the best guess, until the traffic shows better.
                self.held = inputs.ready * self.replica_demand
        elif rate is not None:
            demand = rate
        elif (
            reading.rate_pending
            or (guess := self.arrivals.infer(spec, inputs, self.capacity, backlog, elapsed_s)) is None
        ):
            return None
        else:
            demand = guess
        if not (self.forecast.age_s and self.replica_demand):
            return demand
        replica_demand = self.replica_demand if self.tokens else self.capacity.stated_rps
        return min(demand, _MOST_JUMP * max(self.forecast.peak, max(1, inputs.target) * replica_demand))

    def _waking(self, inputs: PolicyInput) -> bool:
        """Whether the first replica is still starting. Its callers may have given up, but they will be back."""
        return inputs.target > 0 and not inputs.ready and inputs.now - self.startup.supplied_at < HOUR_S

    def _size(self, spec: PredictiveSpec, inputs: PolicyInput, backlog: float, elapsed_s: float) -> Recommendation:
        forecast, tokens, reading = self.forecast, self.tokens, inputs.reading
        startup_s = self.startup.seconds(spec.startup)
        self.held = self.hold(spec, forecast, self.held, startup_s, elapsed_s)
        # Waking makes requests late, so misses also lengthen the time for which the last replica is kept.
        patience_s = (1 + self.budget.margin_gain) * max(WARM_UP_S, startup_s)
        if self.idle_s and (self.idle_s >= patience_s or not inputs.target):
            return Recommendation(0, f"No requests for {format_duration(self.idle_s)}")
        if not (replica_demand := self.replica_demand):
            return Recommendation(max(1, inputs.target), "No request has shown yet what a replica serves")
        # Whatever has been learned, a surge of more work than there are replicas is an overload.
        need = max(tokens.safe.replicas(self.held), forecast.surge) if tokens else self.held / replica_demand
        if not tokens and spec.capacity_rps is None and reading.reports_ongoing:
            # A guess made on a trickle is far too low, and no replica serves less than one request at a time.
            need = min(need, 2 * max(1.0, self.capacity.mean_ongoing, reading.ongoing + reading.queued))
        need = min(need, self.most_growth(spec) * max(1, inputs.ready))
        self.extra = self._to_drain(inputs, backlog, startup_s + LAG_S) + len(self.health.troubled)
        need += self.extra
        needed = max(1, round_up(need))
        slack = self.slack(forecast)
        enough = tokens.safe.replicas(self.held + slack) + self.extra if tokens else need + slack / replica_demand
        kept = self._kept(spec, inputs, enough, backlog)
        expected = min(forecast.expected, self.held)
        detail = Sentence(
            describe,
            (expected, startup_s, self.held - expected, backlog, replica_demand),
            tokens and (tokens.traffic, *tokens.costs.seconds),
            (needed, kept, len(self.health.troubled)),
            self.budget.on_time,
            reading.rate is None,
        )
        return Recommendation(max(needed, kept), detail)

    def _to_drain(self, inputs: PolicyInput, backlog: float, horizon_s: float) -> float:
        """The replicas to add for a backlog."""
        if not backlog:
            return 0.0
        if self.tokens:
            more = backlog * self.tokens.request_work / horizon_s
        else:  # Triple the count to clear it at once. Only a backlog that would outlast a start-up is worth more.
            most_rps = max(2 * self.forecast.current, self.replica_rps, backlog / horizon_s)
            more = min(backlog / INTERVAL_S, most_rps) / self.replica_rps
        # Requests stay in the queue of the replica that they reached. New replicas can only take its new arrivals.
        return min(more, inputs.ready) if 2 * inputs.reading.replica_queued > inputs.reading.queued else more

    def _kept(self, spec: PredictiveSpec, inputs: PolicyInput, enough: float, backlog: float) -> int:
        """The count below which the target may not fall yet."""
        # Work measures the requests in service directly, unless it is their number that fills a replica.
        in_service = 0 if self.tokens and not self.tokens.slots else inputs.reading.least_replicas
        if inputs.cold:
            return min(inputs.ready, in_service)
        starting = (
            inputs.in_control and inputs.ready < inputs.target and not self.startup.overdue(spec.startup, inputs.now)
        )
        if starting or self.watched_s <= WARM_UP_S:
            return inputs.target
        return min(inputs.target, max(round_up(enough), inputs.ready if backlog else in_service))

    def _learn(
        self,
        spec: PredictiveSpec,
        inputs: PolicyInput,
        sound: PolicyInput,
        rate: float,
        backlog: float,
        elapsed_s: float,
    ) -> None:
        """`sound` is `inputs` without the replicas whose trouble is their own."""
        tokens, budget, allowed = self.tokens, self.budget, 1 - spec.objective
        late_rate, slow_rate = miss_rates(spec, inputs.reading, rate, backlog)
        budget.record(rate, late_rate, slow_rate, elapsed_s, allowed)
        if sound is not inputs:
            late_rate, slow_rate = miss_rates(spec, sound.reading, rate, backlog)
        if tokens and tokens.too_slow_for(spec):
            slow_rate = 0.0
        miss_rate, obstacle = max(late_rate, slow_rate), self._obstacle(spec, inputs)
        self.obstacle = obstacle if budget.recent_excess > 0 else None
        self.obstacle_since = min(self.obstacle_since, inputs.now) if self.obstacle else inf
        # A wider margin is no cure for a limit or a shortage, or for the count that the policy found when it began.
        begun = self.forecast.age_s > WARM_UP_S + self.startup.seconds(spec.startup)
        steering = inputs.in_control and obstacle not in ("maximum", "shortage")
        curable = not tokens.safe.futility.proved if tokens else begun and obstacle != "elsewhere"
        self.misses = Misses(rate, late_rate, slow_rate, steering and curable)
        if self.misses.preventable:
            budget.update(rate, late_rate, slow_rate, elapsed_s, allowed, TOKEN_AIM if tokens else ALIKE_AIM)
        if tokens:
            # Each limit has a budget of its own, so the one that is missed most sets the load.
            missed = slow_rate if budget.slow_rate > budget.late_rate and not tokens.too_slow_for(spec) else late_rate
            tokens.record(
                sound, max(rate, missed) * elapsed_s, missed * elapsed_s, allowed, elapsed_s, behind=backlog > 0
            )
            # On average, half of the slack is there to be used.
            provided = self.held + self.slack(self.forecast) / 2
            tokens.provision.order(provided, self.startup.seconds(spec.startup) / INTERVAL_S)
        elif self.capacity.rps:
            self.capacity.observe(spec, sound, self.forecast.current, backlog, elapsed_s)
            self.arrivals.observe(sound, self.capacity)
            if miss_rate <= allowed * rate:
                self.slowdown.relax(elapsed_s)
            elif steering and rate and inputs.ready >= max(1, inputs.target) and not inputs.reading.queued:
                self.slowdown.observe(rate / inputs.ready, miss_rate / rate, elapsed_s)
            else:
                self.slowdown.missing_s = 0.0

    def _obstacle(self, spec: PredictiveSpec, inputs: PolicyInput) -> Obstacle | None:
        if inputs.ready >= inputs.max_replicas:
            return "maximum"
        if inputs.in_control and self.startup.overdue(spec.startup, inputs.now):
            return "shortage"
        if self.tokens and self.tokens.too_slow_for(spec):
            return "hardware"
        if self.health.troubled:
            return "replicas"
        return "elsewhere" if self.futile(spec) else None
