"""What every policy is given, and what it answers."""

from math import ceil
from typing import Any

from msgspec import Struct

from setpoint.core.metrics.reading import Reading


class PolicyInput(Struct, frozen=True):
    """Counts leave out the spares of `overprovision` and a rollout's surge."""

    now: float
    reading: Reading
    target: int
    ready: int
    min_replicas: int
    max_replicas: int
    cold: bool = False  # There is no target yet, or load has met a target of zero: answer with no delay.
    waking: bool = False  # The second of those two.
    obeyed: bool = True  # False in shadow mode and under a pin, where advice changes nothing that runs.


class Recommendation(Struct, frozen=True):
    """`replicas` is the target to have now, before bounds. While a delay runs, `wanted` would follow at `until`."""

    replicas: int
    detail: str
    wanted: int | None = None
    until: float | None = None


class Policy(Struct, tag_field="type"):
    """A policy's fields are its memory, which is stored. Its settings come with each call, and may have changed.

    Bounds, pins, spares, staleness, and the rule that only a measured zero reaches zero are applied around it.
    """

    def interval_s(self, spec: Any) -> float:
        """The time between decisions."""
        raise NotImplementedError

    def advise(self, spec: Any, inputs: PolicyInput) -> Recommendation | None:
        """None when the reading lacks what this policy needs. `detail` is one sentence, without its full stop."""
        raise NotImplementedError

    def interrupt(self) -> None:
        """The metrics broke off, so delays and windows start again."""
        raise NotImplementedError


def round_up(replicas: float) -> int:
    """A ceiling that forgives floating point, so that 2.1 / 0.3 is 7."""
    return ceil(min(replicas, 1e12) - 1e-9)
