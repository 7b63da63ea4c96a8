from setpoint.core.engine.owner import dump
from support.replicas import ReplicaWorld

DAY_S = 86_400
HOUR_S = 3600


def test_state_does_not_grow_in_a_month_of_churn():
    """Every six hours brings a new version and new config keys; one version in three fails, and replicas crash."""
    world, sizes = ReplicaWorld(), []
    for release in range(30 * 4):
        version = f"v{release:03}"
        world.broken = {version} if release % 3 == 2 else set()
        world.manage(3, version, template={"image": version}, config={version: 1})
        world.tell("config.observed", config={version: 1})
        world.run(120, step=5)
        for _ in range(6):
            for name in world.live:
                world.metric(name, ongoing=1)
            world.report(world.at(0), "failed")
            world.run(20, step=10)
            world.run(HOUR_S - 40, step=HOUR_S - 40)
        sizes.append(len(dump(world.replay._driver.engine.owner("shop"))))
    assert world.t == 30 * DAY_S
    assert len(world.sent("replica.start")) > 1000
    assert max(sizes[-28:]) <= 1.02 * max(sizes[28:56])
