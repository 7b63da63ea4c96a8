"""A user's code inside a worker."""

import asyncio
import threading

import pytest

from setpoint.core.engine.engine import Engine
from setpoint_schemas.events import Apply, Metric
from setpoint_schemas.messages import PolicyAnswer
from support.rig import Rig, app, virtually
from support.world import EPOCH


def custom(**policy):
    prompt = {"upscale_delay": 0, "downscale_delay": 0, "interval": 1}
    return app(initial_replicas=1, policy={"type": "custom", "name": "mine", **prompt, **policy})


@pytest.fixture
def released():
    event = threading.Event()
    yield event
    event.set()


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_other_owners_are_served_while_a_policy_runs(released):
    """In real time, because the point is that its thread runs beside the event loop."""
    entered = threading.Event()

    def slow(ctx):
        entered.set()
        released.wait()
        return 3, None

    async with Rig.open() as rig:
        await rig.serve(policies={"mine": slow})
        await rig.apply(custom(timeout=10))
        await rig.bus.publish([rig.metric(1)])
        await until(entered.is_set)
        await rig.apply(app("embed", initial_replicas=2))
        await until(lambda: rig.targets("embed"))
        assert not [record for record in rig.records("events") if b"policy.answer" in record.value]
        released.set()
        await until(lambda: rig.targets() == [1, 3])


@virtually
async def test_a_policy_that_hangs_changes_nothing_on_this_worker_or_the_next(rig, released):
    policies = {"mine": lambda ctx: released.wait() and (3, None)}
    for _ in range(2):
        running = await rig.serve(policies=policies)
        await rig.apply(custom(timeout=0.25))
        await rig.load(1, seconds=5)
        [failure] = [each for each in (await rig.status()).conditions if each.type == "PolicyFailed"]
        assert "time-out" in failure.message
        await running.kill()
    assert rig.targets() == [1]
    released.set()
    await rig.serve(policies=policies)
    await rig.load(1, seconds=15)
    assert rig.targets() == [1, 3]
    assert await rig.replayed() == rig.commands(), "a recording holds the answers, and needs no policy"


@virtually
async def test_an_answer_that_is_lost_is_asked_for_again(rig):
    def cut_off(ctx):
        rig.log.down = [] if calls else ["events"]
        calls.append(ctx.now)
        return 3, None

    calls = []
    await rig.serve(policies={"mine": cut_off})
    await rig.apply(custom())
    await rig.load(1, seconds=1)
    rig.log.down = []
    await rig.load(1, seconds=5)
    assert rig.targets() == [1]
    await rig.load(1, seconds=20)
    assert rig.targets() == [1, 3]


def test_a_policy_whose_calls_get_no_answer_says_so_until_one_comes():
    engine, calls = Engine(), []
    engine.fold(Apply(ts=EPOCH, spec=custom(timeout=1)), EPOCH)
    for at in range(int(EPOCH), int(EPOCH) + 13):
        engine.fold(Metric(ts=at, app="chat", deployment="llm", source="edge", ongoing=1), at)
        calls += engine.tick(at).calls
    assert [(each.type, each.since) for each in engine.status("chat").conditions] == [("PolicyDelayed", EPOCH + 11)]
    engine.fold(PolicyAnswer(ts=at, app="chat", deployment="llm", call=calls[-1].call), at)
    assert engine.status("chat").conditions == []
