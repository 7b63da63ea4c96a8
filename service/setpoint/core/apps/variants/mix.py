"""How many replicas of each variant cover a demand."""

from collections.abc import Sequence
from math import floor

from msgspec import Struct

from setpoint.core.policies.base import round_up


class Offer(Struct, frozen=True, gc=False):
    """One variant at a decision. Counts leave out spares."""

    speed: float  # The demand that one replica takes.
    count: int
    ready: int
    low: int
    high: int
    obtainable: int  # The most replicas that its pool and its platform will give.
    holds: bool  # It may not shrink now.

    @property
    def most(self) -> int:
        return min(self.high, self.obtainable)


def cheapest_mix(offers: Sequence[Offer], demand: float, slack: float) -> list[int]:
    """The count of each offer. The offers come cheapest first, and a count falls only by more than `slack`."""
    needed, generous = _fill(offers, demand), _fill(offers, demand + slack)
    counts = [max(least, min(offer.count, most)) for offer, least, most in zip(offers, needed, generous, strict=True)]
    spare = sum(min(offer.ready, offer.high) * offer.speed for offer in offers) - demand
    for place, offer in reversed(list(enumerate(offers))):
        ready = min(offer.ready, offer.high)
        if offer.holds:
            counts[place] = max(counts[place], min(offer.count, offer.high))
        elif counts[place] < ready:
            leaving = min(ready - counts[place], max(0, floor(spare / offer.speed + 1e-9)))
            counts[place], spare = ready - leaving, spare - leaving * offer.speed
    return counts


def _fill(offers: Sequence[Offer], demand: float) -> list[int]:
    """Each variant asks for all that is left, so that its pool knows of it. What it cannot get spills over."""
    left, counts = demand - sum(min(offer.low, offer.obtainable) * offer.speed for offer in offers), []
    for offer in offers:
        counted = min(offer.low, offer.obtainable)
        count = min(offer.high, max(offer.low, counted + round_up(left / offer.speed)))
        left -= (min(count, offer.obtainable) - counted) * offer.speed
        counts.append(count)
    return counts
