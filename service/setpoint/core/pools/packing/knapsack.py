"""The cheapest counts of several sizes that add up to a total, by branch and bound."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

MAX_STEPS = 5_000


class Item(NamedTuple):
    size: int
    price: float
    most: int


def cheapest_counts(items: Sequence[Item], total: int, slots: int, below: float) -> list[int] | None:
    """The count of each item, at most `slots` in all, or None if no choice was found that costs less than `below`."""
    ranked = sorted(range(len(items)), key=lambda index: (items[index].price / items[index].size, -items[index].size))
    unit_prices = [items[index].price / items[index].size for index in ranked] + [inf]
    counts, best, steps = [0] * len(items), None, 0

    def choose(rank: int, left: int, free: int, spent: float) -> None:
        nonlocal best, below, steps
        item = items[ranked[rank]]
        for count in range(min(-(-left // item.size), item.most, free), -1, -1):
            rest, paid, steps = left - count * item.size, spent + count * item.price, steps + 1
            if steps > MAX_STEPS or (rest > 0 and paid + rest * unit_prices[rank + 1] >= below):
                break  # Fewer of this item would only leave more to items of worse value.
            counts[ranked[rank]] = count
            if rest > 0:
                choose(rank + 1, rest, free - count, paid)
            elif paid < below:
                best, below = list(counts), paid
        counts[ranked[rank]] = 0

    choose(0, total, slots, 0.0)
    return best
