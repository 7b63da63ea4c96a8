"""Where a load would go: into free room first, then onto the cheapest new instances that the limits allow."""

from collections import Counter
from collections.abc import Collection
from math import inf

from msgspec import Struct

from setpoint.core.pools.catalogue import Catalogue
from setpoint.core.pools.instances import MAX_INSTANCES, Instance
from setpoint.core.pools.mix import EPSILON, Allowance, Load, Offer, Purchase, cheapest_mix, held
from setpoint.core.pools.room import Room, Seats
from setpoint.core.pools.shapes import Amounts, Shape
from setpoint.core.pools.state import PoolState


class Proposal(Struct, frozen=True):
    seats: dict[Shape, Seats]
    purchases: list[Purchase]
    unmet: Load


class Buyer:
    def __init__(self, pool: PoolState, now: float) -> None:
        self.pool, self.now, self.catalogue = pool, now, Catalogue(pool.spec)
        self.uncovered = set[Shape]()  # Said to be covered, but there is no room for the cover.

    def can_wait(self, shape: Shape) -> bool:
        return shape.covered and shape not in self.uncovered

    def allowance(self) -> Allowance:
        """An instance counts against the limits from when it is queued until it is gone."""
        spec, instances = self.pool.spec, self.pool.instances
        budget = inf if spec.max_hourly_cost is None else spec.max_hourly_cost - instances.hourly_cost
        slots = min(spec.max_instances, MAX_INSTANCES) - len(instances.live)
        return Allowance(slots, budget, dict(Counter(instance.node_type for instance in instances)))

    def offers(self, shapes: Collection[Shape] = ()) -> list[Offer]:
        """The types that are not in backoff."""
        return [
            Offer(
                name,
                node_type.price,
                self.catalogue.capacity[name],
                MAX_INSTANCES if node_type.max is None else node_type.max,
                self.catalogue.guests(name, shapes),
            )
            for name, node_type in self.pool.spec.node_types.items()
            if not self.pool.failures.resting(name, self.now)
        ]

    def propose(self, wanted: Load, instances: list[Instance], urgent: bool = True) -> Proposal:
        """Changes nothing. Only what is `urgent`, and has no cover, goes back to a type that was just reclaimed."""
        seats, unmet = Room(self.pool, self.catalogue, instances).take_all(wanted)
        if not unmet:
            return Proposal(seats, [], {})
        offers, allowance = self.offers(unmet), self.allowance()
        trusted = [offer for offer in offers if not self.pool.failures.shunned(offer.node_type, self.now)]
        purchases = self._spread(cheapest_mix(unmet, trusted, allowance), trusted, instances)
        if urgent and len(trusted) < len(offers):
            exposed = {shape: count for shape, count in (unmet - held(purchases)).items() if not self.can_wait(shape)}
            purchases += cheapest_mix(exposed, offers, allowance.after(purchases))
        return Proposal(seats, purchases, unmet - held(purchases))

    def accept(self, proposal: Proposal, reason: str) -> list[Instance]:
        """Queue its purchases, and add their room to its seats. Returns the new instances."""
        bought = []
        for purchase in proposal.purchases:
            for _ in range(purchase.count):
                bought.append(self.queue(purchase.offer, reason))
                for shape, count in purchase.load.items():
                    proposal.seats[shape].append((bought[-1], count))
        return bought

    def queue(self, offer: Offer, reason: str) -> Instance:
        return self.pool.instances.queue(offer.node_type, offer.price, reason, self.now)

    def _spread(self, mix: list[Purchase], offers: list[Offer], instances: list[Instance]) -> list[Purchase]:
        """Trade each spot instance for the least used type that would do as well, so that one wave takes fewer."""
        spec = self.pool.spec
        spot = {offer.node_type: offer for offer in offers if spec.node_types[offer.node_type].market == "spot"}
        left, fleet, spread = self.allowance().after(mix), Counter(it.node_type for it in instances), []
        for purchase in mix:
            dearest = purchase.offer.price * (1 + spec.spot_spread) + EPSILON
            alike = [offer for offer in spot.values() if offer.price <= dearest and _holds(offer, purchase.load)]
            if purchase.offer.node_type not in spot or len(alike) < 2:
                spread.append(purchase)
                fleet[purchase.offer.node_type] += purchase.count
                continue
            counts = Counter[str]()
            for _ in range(purchase.count):
                left.spend(purchase.offer, -1)
                open_to = [offer for offer in alike if left.most(offer)] or [purchase.offer]
                choice = min(open_to, key=lambda it: (fleet[it.node_type] + counts[it.node_type], it.price))
                left.spend(choice, 1)
                counts[choice.node_type] += 1
            fleet.update(counts)
            spread += [Purchase(spot[name], count, purchase.load) for name, count in counts.items()]
        return spread


def _holds(offer: Offer, load: Load) -> bool:
    total = Amounts()
    for shape, count in load.items():
        shape.add_to(total, count)
    return load.keys() <= offer.hosts and all(amount <= offer.capacity[name] for name, amount in total.items())
