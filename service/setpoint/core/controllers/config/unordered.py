"""Comparing lists whose order means nothing."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

MAX_INEXACT_ITEMS = 100  # Pairing items that differ takes cubic time, so more than this many are compared in order.


def in_order_of(wanted: Any, other: Any, matches: Callable[[Any, Any], bool]) -> Any:
    """Returns the list `other`, with its items moved to the places of the items of `wanted` that they match.

    Anything but two lists of one length is returned as it is, since no order could make those equal.
    """
    if not (isinstance(wanted, list) and isinstance(other, list) and len(wanted) == len(other)):
        return other
    unpaired: defaultdict[bytes, list[Any]] = defaultdict(list)
    for item in other:
        unpaired[_canonical(item)].append(item)
    ordered, gaps = list(wanted), []
    for place, item in enumerate(wanted):
        if equals := unpaired.get(_canonical(item)):
            equals.pop()
        else:
            gaps.append(place)
    rest = [item for items in unpaired.values() for item in items]
    if len(gaps) <= MAX_INEXACT_ITEMS:
        rest = _paired([wanted[place] for place in gaps], rest, matches)
    for place, item in zip(gaps, rest, strict=True):
        ordered[place] = item
    return ordered


def _paired(wanted: list[Any], others: list[Any], matches: Callable[[Any, Any], bool]) -> list[Any]:
    """Reorders `others` so that each matches its item of `wanted`, if any order does, by Kuhn's augmenting paths."""
    candidates = [[index for index, other in enumerate(others) if matches(item, other)] for item in wanted]
    place_of: dict[int, int] = {}

    def fill(place: int, tried: set[int]) -> bool:
        for index in candidates[place]:
            if index not in tried:
                tried.add(index)
                if index not in place_of or fill(place_of[index], tried):
                    place_of[index] = place
                    return True
        return False

    if not all(fill(place, set()) for place in range(len(wanted))):
        return others
    return [others[index] for index in sorted(place_of, key=place_of.__getitem__)]


def _canonical(item: Any) -> bytes:
    return msgspec.json.encode(item, order="sorted")
