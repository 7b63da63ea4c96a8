"""What every policy is given, and what it answers."""

from math import ceil, inf
from typing import Any

from msgspec import Struct, field

from setpoint.core.base.sentence import Text
from setpoint.core.metrics.aggregation import MetricSources
from setpoint.core.metrics.reading import Reading, ReplicaReading


class SharedLoad(Struct, frozen=True, gc=False):
    """The load of all of an app's `variants` together. One variant's own load is as much the router's doing."""

    stray: float | None  # The demand over what was provided for it.
    to_peak: float  # The highest demand yet seen, over the one that is provided for.
    owed: float  # The level is the app's, so the variants have one debt.
    on_time: float
    peak_price: float  # The most that it has lately cost any variant to keep the level.


class PolicyInput(Struct, frozen=True, gc=False):
    """A deployment at the moment of a decision. Counts leave out a rollout's surge and `overprovision`'s spares."""

    now: float
    reading: Reading
    target: int
    ready: int
    min_replicas: int
    max_replicas: int
    cold: bool = False  # There is no target yet, or the deployment is waking. The policy must answer with no delay.
    waking: bool = False  # Load has met a target of zero.
    in_control: bool = True  # False in shadow mode and under a pin, where a recommendation changes nothing that runs.
    _sources: MetricSources = field(default_factory=MetricSources)
    _fresh_since: float = -inf
    shared: SharedLoad | None = None

    def replicas(self) -> dict[str, ReplicaReading]:
        """Each reporting replica's own figures, by the name of its source. Each call is a pass over all sources."""
        return self._sources.replicas(self._fresh_since)


class Recommendation(Struct, frozen=True, gc=False):
    """The count to have now, before bounds, and why. While a delay runs, `wanted` would follow at `until`."""

    replicas: int
    detail: Text  # One sentence, without its full stop.
    wanted: int | None = None
    until: float | None = None


class Policy(Struct, tag_field="type"):
    """A rule for how many replicas a reading needs. A subclass's tag is the `type` of its settings in a spec."""

    def interval_s(self, spec: Any) -> float:
        """The time between decisions."""
        raise NotImplementedError

    def recommend(self, spec: Any, inputs: PolicyInput) -> Recommendation | None:
        """Makes one decision. Returns None when the reading lacks what this policy needs."""
        raise NotImplementedError

    def reads_rate(self, spec: Any) -> bool:
        """Whether it sizes by a counter of requests, which may leave some out, and does not check that itself."""
        return False

    def reset_windows(self) -> None:
        """Starts delays and windows again, because the metrics broke off."""
        raise NotImplementedError


def round_up(replicas: float) -> int:
    """A ceiling that forgives floating point, so that 2.1 / 0.3 is 7."""
    return ceil((replicas if replicas < 1e12 else 1e12) - 1e-9)
