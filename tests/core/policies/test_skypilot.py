from support.world import World


def skypilot(first, **spec):
    world = World(obeys=True)
    policy = {"type": "skypilot", "target_qps_per_replica": 2.5}
    world.deploy(**{"policy": policy, "min_replicas": 0, "max_replicas": 50, "initial_replicas": first, **spec})
    return world


def test_it_waits_five_minutes_to_grow_and_twenty_to_shrink():
    world = skypilot(1)
    world.steady(600, 10, step=5)
    world.steady(1500, 2, step=5)
    assert world.changes() == [(0, 1), (306.5, 4), (1816.5, 1)]


def test_it_sizes_on_the_last_minute_when_the_delay_ends():
    world = skypilot(1)
    world.steady(240, 50, step=5)
    world.steady(120, 5, step=5)
    assert world.targets() == [1, 2]


def test_from_zero_it_takes_no_delay():
    world = skypilot(0)
    world.steady(60, 0, step=5)
    world.steady(10, 10, step=5)
    assert world.changes() == [(0, 0), (60, 4)]


def test_no_delay_runs_against_a_bound():
    world = skypilot(2, max_replicas=2)
    world.steady(600, 10, step=5)
    world.deploy(policy={"type": "skypilot", "target_qps_per_replica": 2.5}, max_replicas=50)
    world.steady(600, 10, step=5)
    assert world.changes() == [(0, 2), (901.5, 4)]


def test_a_counter_that_resets_loses_no_rate():
    world = skypilot(4)
    world.run(3000, lambda: world.metric(requests=10 * (world.t % 100 + 5)), step=5)
    assert world.targets() == [4]
