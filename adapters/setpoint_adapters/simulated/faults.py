"""How slow and how unreliable the simulated cloud is, and the random draws that decide each case."""

from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

Span = tuple[float, float]

FAULTS = ("shortage", "partial-fill", "stuck-boot", "failed-start", "failed-termination", "lost-reply")
LISTED_AFTER_END_S = 60.0
REMEMBERED_S = 3600.0


@dataclass(kw_only=True)
class FaultProfile:
    """The cloud's delays and odds of failure.

    By default nothing fails. Any field may be changed during a run, and applies from the next command.
    """

    # Seconds, drawn evenly between the two.
    boot_s: Span = (20, 40)
    start_s: Span = (5, 15)
    stop_s: Span = (1, 3)
    config_s: Span = (1, 3)

    # Odds from 0 to 1. The first two are drawn for each node type of a launch.
    shortage: float = 0
    partial_fill: float = 0
    stuck_boot: float = 0
    failed_start: float = 0
    failed_termination: float = 0
    lost_reply: float = 0

    spot_lifetime_s: float | None = None  # The mean. None is for ever.
    notice_s: float = 120
    quota: int | None = None  # Live instances in all.
    capacity: dict[str, int] = field(default_factory=dict)  # Live instances of a node type.
    bad_versions: set[str] = field(default_factory=set)

    def add_fault(self, written: str) -> None:
        name, _, odds = written.replace("_", "-").partition("=")
        with suppress(ValueError):
            if name in FAULTS and 0 <= float(odds) <= 1:
                return setattr(self, name.replace("-", "_"), float(odds))
        raise Refused(f"expected a fault such as shortage=0.3, from {', '.join(FAULTS)}; got {shown(written)}")


def around(mean_s: float) -> Span:
    return mean_s * 0.5, mean_s * 1.5


@dataclass(frozen=True)
class FaultSampler:
    """A source of random draws. Each depends on the seed and its subject, so the order of calls changes nothing."""

    seed: int

    def random_for(self, *subject: object) -> Random:
        return Random(repr((self.seed, *subject)))
