"""An app of two variants under steady traffic, whose platform checks that no capacity goes before its replacement."""

from collections import Counter

from msgspec.structs import replace

from setpoint.core.apps.variants import allocator, mix
from setpoint_schemas import events
from support.llm_fleet import LEVEL, Hardware, LlmFleet, Replica

APP = "search"
RPS, STARTUP_S = 10, 30
NEEDED = 4  # With fewer replicas, most requests are slow.
GPUS = 8


def variants_spec(pool, most_cheap):
    """Both serve alike, and only the cheap one is in the pool."""
    either = {"min_replicas": 0, "max_replicas": 20}
    cheap = {"price": 1, "initial_replicas": 1, "max_replicas": most_cheap, "pool": pool, "resources": {"gpu": 1}}
    return {
        "app": APP,
        "policy": {"type": "variants", "startup": STARTUP_S, **LEVEL},
        "deployments": {"cheap": either | cheap, "dear": either | {"price": 4, "initial_replicas": NEEDED + 1}},
    }


class Variants(LlmFleet):
    """The servers alone. Their caller brings them commands, and carries their reports every `STEP_S`."""

    def __init__(self, draw, now):
        self.most_cheap, room = draw.choice([(20, 20), (20, 20), (3, 20), (20, 2)])
        super().__init__({"cheap": Hardware(room=room), "dear": Hardware()})
        self.t, self.replaced, self._reports = now, 0, []
        self.replicas["dear"] = [Replica(f"first-{index}", now) for index in range(NEEDED + 1)]

    def obey(self, scale, now):
        self.t = now
        before, replicas = self._ready_counts(), self.replicas[scale.deployment]
        replicas += [Replica(f"{scale.id}-{index}", now + STARTUP_S) for index in range(len(replicas), scale.replicas)]
        while len(replicas) > scale.replicas:
            self.tell("metric", scale.deployment, source=replicas.pop().name, gone=True)
        if (after := self._ready_counts()).total() < before.total() and scale.reason != "budget":
            self.replaced += scale.deployment == "dear"
            assert after.total() >= NEEDED, f"{scale} leaves too few ready: {after}"

    def reports(self, now):
        """The type and the fields of each event."""
        self.t = now
        for name, ready in self._ready_counts().items():
            count = len(self.replicas[name])
            waiting = max(count - self.hardware[name].room, 0)
            self.tell("scale.observed", name, replicas=count, ready=ready, unschedulable=waiting)
        self._route(RPS)
        reports, self._reports = self._reports, []
        return reports

    def tell(self, kind, /, deployment, **fields):
        event = events.Metric if kind == "metric" else events.ScaleObserved
        self._reports.append((event, {"app": APP, "deployment": deployment, **fields}))

    def unconverged(self, free_gpus):
        """In the end the cheap variant runs all that it can get, and the dear one the rest, with some margin."""
        ready, obtainable = self._ready_counts(), min(free_gpus, self.most_cheap, self.hardware["cheap"].room)
        settled = ready["cheap"] >= obtainable and NEEDED <= ready.total() <= 2 * NEEDED
        return None if settled else f"{ready} are ready, and the cheap variant could get {obtainable}"

    def _ready_counts(self):
        return Counter({name: len(self.ready(name)) for name in self.replicas})


def _mix_without_spilling(offers, demand, slack):
    return mix.cheapest_mix([replace(offer, obtainable=offer.high) for offer in offers], demand, slack)


# Mistakes that a test makes on purpose, as arguments of `setattr`, by the words in which each must be caught.
MISTAKES = {
    "leaves too few ready": (allocator, "cheapest_mix", lambda offers, demand, slack: mix._fill(offers, demand)),
    "could get": (allocator, "cheapest_mix", _mix_without_spilling),
}
