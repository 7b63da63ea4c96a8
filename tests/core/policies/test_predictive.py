"""The predictive policy in closed loop. A replica serves 1 request a second, so a rate is also a count."""

import re
from math import sin

import msgspec
import pytest

from setpoint.core.metrics.reading import Measure, Reading
from setpoint.core.policies.base import PolicyInput
from setpoint.core.policies.predictive import PredictivePolicy
from setpoint_schemas.policies import PredictiveSpec
from support.service import Service
from support.world import World

MINUTE, HOUR = 60, 3600
UNITS = {"h": HOUR, "m": MINUTE, "s": 1}


def waves(t):
    return 10 + 5 * sin(t / 600)


def detail(world):
    return world.sent()[-1]["detail"]


def learned_startup_s(service):
    written = re.search(r" in (\w+),", detail(service))[1]
    return sum(int(amount) * UNITS[unit] for amount, unit in re.findall(r"(\d+)([hms])", written))


class TestTheLevel:
    @pytest.mark.parametrize("withheld", [(), ("late",)], ids=["with a late counter", "without"])
    def test_it_is_kept_with_little_to_spare(self, withheld):
        period = Service(13, withheld=withheld).serve(3 * HOUR, waves)
        assert period.on_time >= 0.99
        assert period.mean < 13.5

    @pytest.mark.parametrize("withheld", [(), ("late",)], ids=["with a late counter", "without"])
    def test_late_requests_widen_the_margin(self, withheld):
        def bursts(t):
            return 12 if t % (10 * MINUTE) > 9 * MINUTE else 4

        told, blind = Service(6, withheld=withheld), Service(6, withheld=("late", "queued", "ongoing"))
        for service in told, blind:
            service.serve(3 * HOUR, bursts)
        widened, unchanged = told.serve(HOUR, bursts), blind.serve(HOUR, bursts)
        assert widened.on_time > 0.98
        assert unchanged.on_time < 0.9

    def test_a_stricter_objective_buys_more(self):
        lax, strict = (Service(13, policy={"objective": share}).serve(HOUR, waves) for share in (0.9, 0.999))
        assert lax.mean + 1 < strict.mean
        assert lax.on_time >= 0.9
        assert strict.on_time >= 0.999

    def test_it_is_kept_on_the_load_alone(self):
        service = Service(13, withheld=("requests", "late"))
        assert service.serve(HOUR, waves).on_time >= 0.99
        assert detail(service).endswith("no source counts requests, so the rate is a guess.")

    @pytest.mark.parametrize("hindrance", [{"most": 100}, {"supply": 100}], ids=["at the maximum", "in a shortage"])
    def test_lateness_that_no_margin_could_cure_leaves_none_behind(self, hindrance):
        def margin_after(most=1000, supply=1000):
            world = World()
            world.deploy(policy={"capacity_rps": 1}, max_replicas=most, initial_replicas=100)
            for step in range(360):
                target = world.target() or 100
                world.tell("scale.observed", replicas=target, ready=min(target, supply))
                world.metric(requests=1000 * step + step // 12 % 2 * 300, late=500 * step)
                world.run(10, step=10)
            return float(re.search(r"margin of ([\d.]+)", str(world.status()))[1])

        assert 1.5 * margin_after(**hindrance) < margin_after()


class TestTheFirstMinutes:
    def test_nothing_is_released_on_two_minutes_of_evidence(self):
        service = Service(40)
        assert service.serve(2 * MINUTE, 10).least == 40
        period = service.serve(12 * MINUTE, 10)
        assert period.on_time >= 0.99
        assert service.replicas <= 14

    def test_too_few_replicas_are_made_up_at_the_first_rate(self):
        service = Service(1)
        assert service.serve(20, 20).most >= 20
        assert service.serve(5 * MINUTE, 20).most <= 4 * 20
        period = service.serve(10 * MINUTE, 20)
        assert period.on_time >= 0.99
        assert period.most <= 26


class TestFaultyMetrics:
    def test_a_gap_holds_the_count_and_is_not_taken_for_a_lull(self):
        service = Service(13)
        service.serve(20 * MINUTE, 10)
        service.serve(30, 10, silent=True)
        before = service.replicas
        gap = service.serve(HOUR, 10, silent=True)
        assert gap.least == gap.most == before
        assert service.serve(2 * MINUTE - 10, 10).least >= before
        period = service.serve(20 * MINUTE, 10)
        assert period.on_time >= 0.99
        assert period.most <= 14

    def test_traffic_that_rose_during_a_gap_is_met(self):
        service = Service(7)
        service.serve(20 * MINUTE, 5)
        service.serve(5 * MINUTE, 15, silent=True)
        service.serve(5 * MINUTE, 15)
        assert service.serve(20 * MINUTE, 15).on_time >= 0.99

    def test_one_absurd_count_is_soon_forgotten(self):
        service = Service(13)
        service.serve(HOUR, 10)
        service.requests += 10**12
        assert service.serve(30 * MINUTE, 10).most < 100
        assert service.serve(10 * MINUTE, 10).most <= 18


class TestNearZero:
    def test_it_sleeps_when_idle_and_wakes_at_once(self):
        service = Service(3, min_replicas=0)
        service.serve(10 * MINUTE, 2)
        assert service.serve(5 * MINUTE, 0).least >= 1
        service.serve(10 * MINUTE, 0)
        assert service.replicas == 0
        assert detail(service).startswith("No requests for ")
        assert service.serve(HOUR, 0).most == 0
        assert service.serve(10, 3).most >= 1
        service.serve(3 * MINUTE, 3)
        assert service.serve(10 * MINUTE, 3).on_time >= 0.99

    def test_a_trickle_teaches_it_to_stay_awake(self):
        service = Service(1, min_replicas=0)
        assert service.serve(8 * HOUR, 1 / 300).least == 0
        period = service.serve(4 * HOUR, 1 / 300)
        assert period.mean > 0.95
        assert period.most == 1

    def test_a_batch_is_worked_off_though_nothing_more_arrives(self):
        service = Service(1)
        service.serve(10 * MINUTE, 0.2)
        service.serve(5, 1000)
        service.serve(5 * MINUTE, 0)
        assert not service.queue


class TestSize:
    def test_one_replica_is_left_alone(self):
        period = Service(1).serve(2 * HOUR, 0.3)
        assert period.on_time >= 0.99
        assert period.most == 1

    def test_a_thousand_replicas_need_few_spares(self):
        service = Service(1100)
        period = service.serve(12 * MINUTE, 1000)
        assert period.on_time >= 0.99
        assert 1000 < service.replicas < 1070


class TestWrongCapacity:
    @pytest.mark.parametrize(
        ("options", "most_queued"),
        [({}, None), ({"startup_s": 5}, None), ({"withheld": ("late",)}, None), ({}, 30)],
        ids=["plain", "quick start-up", "no late counter", "short queue"],
    )
    def test_twice_the_truth_is_corrected(self, options, most_queued):
        service = Service(6, policy={"capacity_rps": 2}, most_queued=most_queued, **options)
        service.serve(2 * HOUR, 10)
        period = service.serve(2 * HOUR, 10)
        assert period.on_time >= 0.98
        assert period.mean < 14
        assert float(re.search(r"at ([\d.]+) a replica", detail(service))[1]) == pytest.approx(1, abs=0.25)

    def test_half_the_truth_costs_double_and_no_more(self):
        period = Service(26, policy={"capacity_rps": 0.5}).serve(HOUR, 10)
        assert period.on_time >= 0.99
        assert period.mean < 2 * 12.5

    def test_a_queue_does_not_last_even_at_ten_times_the_truth(self):
        service = Service(2, policy={"capacity_rps": 10})
        service.serve(30 * MINUTE, 10)
        assert service.serve(HOUR, 10).on_time >= 0.9

    def test_requests_turned_away_do_not_pass_for_capacity(self):
        service = Service(7, most_queued=30)
        service.serve(20 * MINUTE, 5)
        service.serve(5 * MINUTE, 20)
        assert service.serve(20 * MINUTE, 20).on_time >= 0.99

    def test_replicas_that_have_only_just_come_do_not_count_as_slow(self):
        world = World()
        world.deploy(policy={"capacity_rps": 1}, max_replicas=500, initial_replicas=100)
        for step, ready in enumerate([20] * 12 + [100] * 2):
            world.tell("scale.observed", replicas=world.target() or 100, ready=ready)
            world.metric(requests=300 * step, ongoing=200, queued=100 * step)
            world.run(10, step=10)
        assert set(re.findall(r"at ([\d.]+) a replica", str(world.status()))) == {"1"}

    def test_a_slow_spell_is_forgotten(self):
        service = Service(7)
        service.serve(20 * MINUTE, 5)
        service.service_s *= 3
        service.serve(10 * MINUTE, 5)
        assert service.replicas >= 15
        service.service_s /= 3
        service.serve(HOUR, 5)
        assert service.replicas <= 8


class TestStartUp:
    @pytest.mark.parametrize(("true_s", "guess"), [(30, "10m"), (300, None), (300, "10s")])
    def test_it_is_learned_whatever_the_guess(self, true_s, guess):
        service = Service(13, startup_s=true_s, policy={"startup": guess})
        service.serve(2 * HOUR, waves)
        assert learned_startup_s(service) == pytest.approx(true_s, abs=15)

    def test_a_shortage_is_not_taken_for_a_habit(self):
        service = Service(13, most_queued=100)
        service.serve(HOUR, waves)
        service.most_ready = service.ready = 5
        service.serve(30 * MINUTE, 15)
        service.most_ready = None
        service.serve(15 * MINUTE, 15)
        assert learned_startup_s(service) < 2 * MINUTE
        assert service.serve(15 * MINUTE, 15).on_time >= 0.99


class TestState:
    def test_a_restart_changes_no_decision(self):
        def commands(restarting):
            service = Service(4, min_replicas=0, policy={"capacity_rps": 2})
            each = service.replay.restart if restarting else None
            for minutes, rps, silent in [(20, waves, False), (2, 5, True), (20, 0, False), (10, 5, False)]:
                service.serve(minutes * MINUTE, rps, silent, each)
            return service.commands

        undisturbed = commands(restarting=False)
        assert len(undisturbed) > 20
        assert commands(restarting=True) == undisturbed

    @pytest.mark.parametrize("scale", [1e-4, 1, 1e12])
    @pytest.mark.parametrize("startup_s", [0, 3600])
    def test_it_stays_small_and_sane_at_any_scale(self, scale, startup_s):
        policy, spec = PredictivePolicy(), PredictiveSpec(capacity_rps=scale, startup=startup_s)
        target = 10
        for now in range(0, 12 * HOUR, 10):
            rps = scale * waves(now) * (now % 7000 < 6000)
            reading = Reading(None, Measure(rps, rps), 0, 0, None, {}, 0, rate_pending=False)
            target = policy.recommend(spec, PolicyInput(now, reading, target, target, 0, 1000)).replicas
            assert target <= 100
        assert len(msgspec.msgpack.encode(policy)) < 2500


class TestTheDetail:
    def test_it_gives_the_forecast_the_margin_and_the_share_on_time(self):
        world = World(obeys=True)
        world.deploy(policy={"capacity_rps": 10, "startup": "90s"}, max_replicas=50, initial_replicas=1)
        world.steady(20, 100)
        assert world.target() == 12
        assert detail(world) == (
            "The forecast is 100.00 requests a second in 1m30s, plus a margin of 15.76, which at 10 a replica "
            "needs 12, with 100.0% on time."
        )

    def test_it_says_when_more_are_kept_than_are_needed(self):
        service = Service(40)
        service.serve(MINUTE, 10)
        assert re.search(r"needs 1\d \(40 stay until the fall is sure\)", str(service.status()))

    def test_it_names_a_backlog_and_the_share_on_time(self):
        service = Service(1)
        service.serve(MINUTE, 20)
        assert re.search(r"and a backlog of \d+, .* with \d\d\.\d% on time", detail(service))
