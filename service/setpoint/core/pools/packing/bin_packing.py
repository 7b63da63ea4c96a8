"""The cheapest mix of new instances that holds a demand.

This is vector bin packing with prices, which is NP-hard. Each shape is given a shadow price, and the instance whose
contents have the highest value for its price is bought, as often as those contents recur. The shadow prices are then
corrected to what each shape turned out to cost, and the search is repeated. Last, pairs of instances are repacked
where their contents fit on something cheaper. A single shape, which is the usual case, is then solved exactly.
The work depends on the number of shapes and types, not on the counts, and is capped.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from heapq import heappop, heappush
from itertools import combinations_with_replacement, islice
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from setpoint.core.pools.packing.knapsack import Item, cheapest_counts
from setpoint.core.pools.packing.resources import Amounts, ResourceShape

ROUNDS = 8
CANDIDATES = 12  # How many shapes are considered for one instance at a time.
EFFORT = 150_000  # How many shapes are considered in all, after which the best mix so far is taken.
# Multiples of the highest price that are added to each instance's, when the quota of instances runs out.
SURCHARGES = (0.1, 1.0, 100.0)
EPSILON = 1e-9

ShapeCounts = dict[ResourceShape, int]


class Offer(Struct, frozen=True):
    """A node type that may be bought: at most `headroom` instances in all, each able to hold any of `shapes`."""

    node_type: str
    price: float
    capacity: Amounts
    headroom: int
    shapes: frozenset[ResourceShape]


class Purchase(Struct, frozen=True):
    """`count` instances of one offer, each of which holds `contents`."""

    offer: Offer
    count: int
    contents: ShapeCounts


class Quota(Struct):
    """How many more instances, and how much more hourly cost, a pool's limits allow."""

    instances: int
    hourly_cost: float = inf
    bought: dict[str, int] = {}

    def most(self, offer: Offer) -> int:
        most = min(self.instances, offer.headroom - self.bought.get(offer.node_type, 0))
        if offer.price * most > self.hourly_cost + EPSILON and offer.price > 0:
            most = int((self.hourly_cost + EPSILON) // offer.price)
        return max(0, most)

    def spend(self, offer: Offer, count: int) -> None:
        self.instances -= count
        self.hourly_cost -= offer.price * count
        self.bought[offer.node_type] = self.bought.get(offer.node_type, 0) + count

    def after(self, purchases: Iterable[Purchase]) -> "Quota":
        left = replace(self, bought=dict(self.bought))
        for purchase in purchases:
            left.spend(purchase.offer, purchase.count)
        return left


def cost(purchases: Iterable[Purchase]) -> float:
    return sum(purchase.offer.price * purchase.count for purchase in purchases)


def cheapest_mix(wanted: ShapeCounts, offers: Sequence[Offer], quota: Quota) -> list[Purchase]:
    """The cheapest purchases found that hold as much of `wanted` as the quota allows."""
    offers = [offer for offer in offers if quota.most(offer)]
    wanted = {shape: count for shape, count in wanted.items() if any(shape in offer.shapes for offer in offers)}
    return _Search(wanted, offers, quota).run() if wanted else []


class _Search:
    """One run of the heuristic that the module describes."""

    def __init__(self, wanted: ShapeCounts, offers: Sequence[Offer], quota: Quota) -> None:
        self.wanted, self.offers, self.quota = wanted, offers, quota
        self.shares = [{s: s.share_of(offer.capacity) for s in wanted if s in offer.shapes} for offer in offers]
        self.effort = 0
        self.surcharge = EPSILON
        self.base_price = self.shadow_price = self._least_costs()

    def run(self) -> list[Purchase]:
        best = self._rounds()
        if self._unmet(best):
            highest = max(offer.price for offer in self.offers) or 1.0
            for surcharge in SURCHARGES:
                self.surcharge = surcharge * highest
                self.shadow_price = self._least_costs()
                best = min(best, self._rounds(), key=self._rank)
        self.surcharge, self.shadow_price = EPSILON, self.base_price
        while (better := self._repack_a_pair(best)) is not None:
            best = better
        return self._exact(best) if len(self.wanted) == 1 else best

    def _exact(self, best: list[Purchase]) -> list[Purchase]:
        ((shape, left),) = self.wanted.items()
        offers, quota = [offer for offer in self.offers if shape in offer.shapes], self.quota
        items = [Item(shape.times_in(offer.capacity, left), offer.price, quota.most(offer)) for offer in offers]
        below = quota.hourly_cost + EPSILON if self._unmet(best) else cost(best) - EPSILON
        if (counts := cheapest_counts(items, left, quota.instances, below)) is None:
            return best
        mix = []
        for offer, item, count in zip(offers, items, counts, strict=True):
            full, part = divmod(taken := min(left, item.size * count), item.size)
            mix += [Purchase(offer, n, {shape: each}) for n, each in ((full, item.size), (1, part)) if n and each]
            left -= taken
        return mix

    def _least_costs(self) -> dict[ResourceShape, float]:
        shadow_price = dict.fromkeys(self.wanted, inf)
        for offer, shares in zip(self.offers, self.shares, strict=True):
            for shape, share in shares.items():
                shadow_price[shape] = min(shadow_price[shape], (offer.price + self.surcharge) * share)
        return shadow_price

    def _unmet(self, mix: list[Purchase]) -> float:
        met = packed(mix)
        return sum((count - met[shape]) * self.base_price[shape] for shape, count in self.wanted.items())

    def _rank(self, mix: list[Purchase]) -> tuple[float, float]:
        return self._unmet(mix), round(cost(mix), 9)

    def _rounds(self) -> list[Purchase]:
        mixes = [self._greedy(self.wanted, self.quota)]
        while len(mixes) < ROUNDS and len(self.wanted) > 1 and self.effort < EFFORT / 2:
            self._correct_prices(mixes[-1])
            mixes.append(self._greedy(self.wanted, self.quota))
        return min(mixes, key=self._rank)

    def _correct_prices(self, mix: list[Purchase]) -> None:
        """Moves each shadow price halfway to the share of the cost that fell on its shape."""
        paid = dict.fromkeys(self.wanted, 0.0)
        for purchase in mix:
            markup = (purchase.offer.price + self.surcharge) / self._value_of(purchase.contents)
            for shape, count in purchase.contents.items():
                paid[shape] += self.shadow_price[shape] * markup * count * purchase.count
        met = packed(mix)
        self.shadow_price = {
            s: (shadow_price + paid[s] / met[s]) / 2 if met[s] else shadow_price
            for s, shadow_price in self.shadow_price.items()
        }

    def _value_of(self, contents: ShapeCounts) -> float:
        return sum(self.shadow_price[shape] * count for shape, count in contents.items())

    def _greedy(self, wanted: ShapeCounts, quota: Quota, first: int | None = None) -> list[Purchase]:
        """Buys the offer of best value until nothing is left, beginning with one instance of offer `first`."""
        left, quota, mix = dict(wanted), quota.after([]), []

        def buy(index: int, contents: ShapeCounts, most: int) -> None:
            offer = self.offers[index]
            if contents and (count := min(most, quota.most(offer), *(left[s] // n for s, n in contents.items()))):
                mix.append(Purchase(offer, count, contents))
                quota.spend(offer, count)
                for shape, each in contents.items():
                    left[shape] -= each * count

        if first is not None:
            buy(first, self._contents(first, left), 1)
        # An offer's value only falls as demand is met, so an offer is valued again only at the top of the heap.
        heap: list[tuple[float, float, int, ShapeCounts]] = [
            (-inf, 0.0, index, {}) for index in range(len(self.offers))
        ]
        while heap:
            *_, index, contents = heappop(heap)
            buy(index, contents, quota.instances)
            offer = self.offers[index]
            if quota.most(offer) and (contents := self._contents(index, left)):
                value = round(self._value_of(contents) / (offer.price + self.surcharge), 6)
                heappush(heap, (-value, offer.price, index, contents))
        return mix

    def _contents(self, index: int, left: ShapeCounts) -> ShapeCounts:
        """The most valuable contents found for one instance of an offer, by filling the instance in a few ways."""
        shares, capacity = self.shares[index], self.offers[index].capacity
        shapes = [shape for shape, count in left.items() if count and shape in shares]
        shapes.sort(key=lambda shape: (-round(self.shadow_price[shape] / shares[shape], 9), -shares[shape]))
        self.effort += len(shapes)
        leaders = sorted(shapes[:CANDIDATES], key=shares.__getitem__, reverse=True)[:2] if len(shapes) > 1 else []
        candidates = [self._fill(capacity, shapes, left, leader) for leader in (None, *leaders)]
        return max(candidates, key=self._value_of)

    def _fill(
        self, capacity: Amounts, shapes: list[ResourceShape], left: ShapeCounts, leader: ResourceShape | None
    ) -> ShapeCounts:
        """Fills an instance with `leader` first, then with the shapes of most value for the free room they use."""
        free, contents = dict(capacity), Counter[ResourceShape]()
        if leader is not None:
            contents[leader] = leader.times_in(free, left[leader])
            leader.add_to(free, -contents[leader])
        waiting, fits = iter(shapes), dict[ResourceShape, int]()
        while True:
            fits = {s: fit for s in fits if (fit := s.times_in(free, left[s] - contents[s]))}
            more = ((s, fit) for s in waiting if (fit := s.times_in(free, left[s] - contents[s])))
            fits.update(islice(more, CANDIDATES - len(fits)))
            if not fits:
                return dict(contents)
            self.effort += len(fits)
            shape = max(fits, key=lambda shape: self.shadow_price[shape] / _share_of_free(shape, free))
            count = fits[shape] if len(fits) == 1 else max(1, fits[shape] // 3)
            contents[shape] += count
            shape.add_to(free, -count)

    def _repack_a_pair(self, mix: list[Purchase]) -> list[Purchase] | None:
        """A cheaper mix that differs from `mix` in two instances, or in that change repeated."""
        choices = [(index,) for index in reversed(range(len(mix)))]
        for indexes in (*choices, *combinations_with_replacement(reversed(range(len(mix))), 2)):
            taken = Counter(indexes)
            repeats = min(mix[index].count // count for index, count in taken.items())
            if self.effort > EFFORT:
                break
            if not repeats:
                continue
            old = [replace(mix[index], count=count) for index, count in taken.items()]
            new = self._cheaper(old, self.quota.after(mix).after(_times(old, -1)))
            for times in (repeats, 1) if new else ():
                kept = [replace(bought, count=bought.count - taken[i] * times) for i, bought in enumerate(mix)]
                if self._allowed(result := [bought for bought in kept if bought.count] + _times(new, times)):
                    return result
        return None

    def _cheaper(self, old: list[Purchase], quota: Quota) -> list[Purchase]:
        contents, limit = packed(old), cost(old) - EPSILON
        firsts = [index for index, offer in enumerate(self.offers) if offer.price < limit]
        tries = (self._greedy(contents, quota, first) for first in firsts if self.effort < EFFORT)
        return min((new for new in tries if cost(new) < limit and packed(new) == contents), key=cost, default=[])

    def _allowed(self, mix: list[Purchase]) -> bool:
        left = self.quota.after(mix)
        return left.instances >= 0 and all(left.bought.get(o.node_type, 0) <= o.headroom for o in self.offers)


def packed(mix: Iterable[Purchase]) -> Counter[ResourceShape]:
    """How many of each shape a mix holds."""
    total = Counter[ResourceShape]()
    for purchase in mix:
        for shape, count in purchase.contents.items():
            total[shape] += count * purchase.count
    return total


def _times(mix: list[Purchase], times: int) -> list[Purchase]:
    return [replace(purchase, count=purchase.count * times) for purchase in mix]


def _share_of_free(shape: ResourceShape, free: Mapping[str, int]) -> float:
    return sum(amount / free[name] for name, amount in shape.needs)
