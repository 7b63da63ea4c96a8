"""Keeps two deployments in proportion, under a shared cap."""

from math import floor, inf

from msgspec import Struct

from setpoint.core.policies.base import round_up
from setpoint_schemas.policies import RatioSpec


class Side(Struct, frozen=True):
    wanted: int
    low: int
    high: int

    def clamp(self, replicas: int) -> int:
        return min(max(replicas, self.low), self.high)


def balance(spec: RatioSpec, numerator: Side, denominator: Side) -> tuple[int, int]:
    """Bounds come first, then the cap, then the ratio. The short side grows before the long side is cut."""
    top, bottom = _in_ratio(spec, numerator, denominator)
    cap = inf if spec.max_total is None else spec.max_total
    if top + bottom <= cap:
        return top, bottom
    room = max(int(cap), numerator.low + denominator.low)
    # Neither side is of any use without the other.
    least_top = max(numerator.low, min(top, 1) if room > max(denominator.low, 1) else 0)
    least_bottom = max(denominator.low, min(bottom, 1) if room > least_top else 0)
    share = round(room * top / (top + bottom))
    top = min(max(share, least_top, room - bottom), room - least_bottom, top)
    return top, room - top


def _in_ratio(spec: RatioSpec, numerator: Side, denominator: Side) -> tuple[int, int]:
    least, most = spec.min_ratio, spec.max_ratio or spec.min_ratio
    top, bottom = numerator.wanted, denominator.wanted
    if top < (needed := round_up(bottom * least)):
        top = numerator.clamp(needed)
        if top < needed:
            bottom = denominator.clamp(max(1, floor(top / least + 1e-9)))
    elif bottom < (needed := round_up(top / most)):
        bottom = denominator.clamp(needed)
        if bottom < needed:
            top = numerator.clamp(max(1, floor(bottom * most + 1e-9)))
    return top, bottom
