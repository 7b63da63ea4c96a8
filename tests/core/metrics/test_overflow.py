"""A producer that invents a name for each report must not crowd out the real sources."""

from itertools import count

import pytest

from setpoint.core.engine.engine import Engine
from setpoint_schemas.events import Apply, Metric
from support.policies import policies
from support.world import EPOCH

SPEC = {"app": "shop", "deployments": {"api": {"policy": policies()["ray"], "max_replicas": 50}}}


def fold(engine, second, source, ongoing=0):
    engine.fold(Metric(ts=EPOCH + second, app="shop", deployment="api", source=source, ongoing=ongoing), EPOCH + second)


def conditions(engine):
    return [each.type for each in engine.status("shop").conditions]


@pytest.mark.parametrize(("names_per_s", "repeats"), [(1500, 1), (150, 2)])
def test_steady_sources_count_whether_they_began_before_a_flood_or_during_it(names_per_s, repeats):
    engine, names = Engine(), count()
    engine.fold(Apply(ts=EPOCH, spec=SPEC), EPOCH)
    for second in range(30):
        if second % 5 == 0:
            for gateway in ("old", "new") if second >= 10 else ("old",):
                fold(engine, second, gateway, 100)
        for name in [f"job-{next(names)}" for _ in range(names_per_s if second > 5 else 0)]:
            for repeat in range(repeats):
                fold(engine, second + repeat / 1000, name)
        engine.tick(EPOCH + second + 0.5)
    assert engine.status("shop").deployments["api"].inputs.load == 200
    assert "TooManySources" in conditions(engine)
    assert engine.dropped["excess"] > 0
    assert len(engine.snapshot("shop")) < 150_000

    for second in range(30, 65):
        fold(engine, second, "old", 100)
        engine.tick(EPOCH + second)
    assert "TooManySources" not in conditions(engine)
