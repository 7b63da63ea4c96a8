from math import inf
from random import Random

from setpoint.core.engine.timers import Timers


def test_owners_come_due_in_order_of_time_and_name_however_often_they_are_moved():
    random, timers, expected = Random(1), Timers(), {}
    for now in range(200):
        for _ in range(random.choice([1, 10, 300])):
            name = f"owner-{random.randrange(20)}"
            expected[name] = random.choice([inf, now + random.randrange(4), now + random.uniform(0, 500)])
            timers.set(name, expected[name])
        assert timers.earliest() == min(expected.values())
        due = [name for at, name in sorted((at, name) for name, at in expected.items()) if at <= now + 1]
        assert timers.pop_due(now + 1) == due
        expected |= dict.fromkeys(due, inf)
