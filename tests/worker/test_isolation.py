"""One partition, topic, tenant or flood is in trouble, and the others carry on."""

import asyncio
import threading
from itertools import count

import pytest

from setpoint.runtime.timed_threads import TimedThreads
from setpoint.worker import checkpointer, publisher, rejections, ticker
from setpoint.worker.partition import Partition
from setpoint.worker.policy_calls import RESERVED_THREADS, THREADS
from setpoint_adapters.local_log import LocalReader
from setpoint_schemas import encode
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Apply, Delete, Metric, Pin
from setpoint_schemas.ports import Outgoing, Unreachable
from setpoint_schemas.rejected import Rejected
from support.rig import PARTITIONS, PROMPT, Rig, app, home, virtually


def named(partition, stem="app"):
    return next(name for number in count() if home(name := f"{stem}{number}") == partition)


def sent_to(partition, rig, event):
    return Outgoing(rig.bus.topics.events, None, encode(event), partition=partition)


@virtually
async def test_a_worker_that_starts_beside_an_offline_partition_serves_the_others_and_names_it(rig):
    first, (away, healthy) = await rig.serve(), (named(0), named(1))
    for name in away, healthy:
        await rig.apply(app(name))
    await first.stop()
    rig.log.offline = [0]
    worker = (await rig.serve()).worker
    await rig.load(3, healthy)
    assert isinstance(await rig.submit(Pin, app=healthy, deployment="llm", replicas=7), AcceptedSpec)
    assert rig.targets(healthy) == [3, 7]
    [problem] = worker.why_not_ready()
    assert "partition 0 of setpoint.events is offline" in problem
    rig.log.offline = []
    await rig.load(4, away, seconds=4)
    assert (rig.targets(away), worker.why_not_ready()) == ([4], [])


@virtually
async def test_forwards_to_an_offline_partition_hold_up_no_command_and_a_request_among_them_outlasts_a_crash(rig):
    first, (away, healthy) = await rig.serve(), (named(0), named(1))
    await rig.apply(app(healthy))
    rig.log.offline = [0]
    misplaced = [rig.metric(1, away, f"source-{number}") for number in range(2000)]
    misplaced.append(Apply(ts=rig.now(), spec=app(away, initial_replicas=5)))
    await rig.log.send([sent_to(1, rig, event) for event in misplaced])
    await rig.load(3, healthy)
    assert len(rig.store.slots[1].outbox) < 2 * publisher.MAX_FAILING_BYTES
    await first.kill()
    await rig.serve()
    await rig.load(4, healthy)
    assert rig.targets(healthy) == [3, 4]
    rig.log.offline = []
    await asyncio.sleep(5)
    assert rig.targets(away)[0] == 5
    assert rig.store.slots[1].outbox is None


@virtually
async def test_a_spec_that_cannot_be_published_holds_up_no_command_and_outlasts_a_flush(rig):
    first = await rig.serve()
    await rig.apply(app())
    rig.log.down = ["specs"]
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(max_replicas=4))])
    await rig.load(9, seconds=6)
    assert rig.targets() == [4]
    await first.kill()
    rig.store.slots.clear()
    rig.log.down = []
    await rig.serve()
    await asyncio.sleep(3)
    assert (await rig.bus.specs())["chat"].app.deployments["llm"].max_replicas == 4


@virtually
async def test_rejections_that_cannot_be_written_hold_up_no_command(rig):
    worker = (await rig.serve()).worker
    await rig.apply(app())
    rig.log.down = ["rejected"]
    await rig.log.send([Outgoing(rig.bus.topics.events, b"chat", b"x" * 2000)] * 3000)
    await rig.load(4)
    assert (rig.targets(), worker.runners[home("chat")].lag) == ([4], 0)
    assert worker.why_not_ready()
    rig.log.down = []
    await asyncio.sleep(3)
    assert rig.rejections()[0].cause == "malformed"
    assert worker.why_not_ready() == []


@virtually
async def test_a_flood_of_rejections_is_limited_and_spoils_no_answer_or_recording(rig):
    await rig.serve(rig.keyed(b"k" * 32))
    await rig.apply(app(), rig.keyed(b"k" * 32))
    await rig.bus.publish([Pin(ts=rig.now() + n / 1000, app="chat", deployment="llm", replicas=9) for n in range(1000)])
    assert isinstance(await rig.submit(Pin, rig.keyed(b"k" * 32), app="chat", deployment="no", replicas=1), Rejected)
    await rig.load(3)
    assert len(rig.rejections()) < rejections.BURST + 10
    assert sum(1 + len(each.omitted) for each in rig.rejections()) == 1001
    assert await rig.replayed() == rig.commands()


@virtually
async def test_a_spec_whose_starts_come_to_36_mb_fits_in_commits_that_a_small_store_takes(rig, monkeypatch):
    async def small(lease, commit):
        if len(commit.outbox or b"") + sum(map(len, commit.snapshots.values())) > 2_000_000:
            raise Unreachable("OOM command not allowed")
        await asyncio.sleep(0.05)
        await take(lease, commit)

    take, loud = rig.store.commit, named(home("chat"), "loud")
    monkeypatch.setattr(rig.store, "commit", small)
    await rig.serve()
    await rig.apply(app())
    one = {"control": "replicas", "min_replicas": 150, "max_replicas": 150, "template": {"x": "y" * 30_000}}
    await rig.apply({"app": loud, "deployments": {f"d{number}": one for number in range(8)}})
    await rig.load(3, seconds=1)
    await rig.submit(Delete, app=loud)
    starts = len(rig.commands("replica.start"))
    await rig.load(4)
    assert rig.targets() == [3, 4]
    assert 0 < starts == len(rig.commands("replica.start")) < 1200


@virtually
async def test_a_stop_saves_many_owners_in_commits_of_bounded_size(rig, monkeypatch):
    async def counted(lease, commit):
        sizes.append(len(commit.snapshots))
        await take(lease, commit)

    running, names, sizes, take = await rig.serve(), [f"app{number}" for number in range(30)], [], rig.store.commit
    await rig.bus.publish([Apply(ts=rig.now(), spec=app(name, initial_replicas=1)) for name in names])
    await asyncio.sleep(3)
    monkeypatch.setattr(checkpointer, "MAX_COMMIT_BYTES", 1)
    monkeypatch.setattr(rig.store, "commit", counted)
    await rig.bus.publish([rig.metric(1, name) for name in names])
    await asyncio.sleep(0.01)
    await running.stop()
    assert max(sizes) == 1
    assert all([(await rig.status(name)).deployments["llm"].inputs.fresh_sources for name in names])


@virtually
async def test_a_worker_that_cannot_fold_all_that_comes_keeps_its_decisions_recent(rig, monkeypatch):
    """Folding a metric is made to cost 10 ms, so the worker can fold half of the 200 that come each second."""

    def costly(self, event, *arguments, **options):
        debts.append(0.01 * isinstance(event, Metric))
        return fold(self, event, *arguments, **options)

    async def paying(self, timeout_s):
        owed, debts[:] = sum(debts), []
        await asyncio.sleep(owed)
        return await poll(self, timeout_s)

    debts, fold, poll = [], Partition.fold, LocalReader.poll
    monkeypatch.setattr(ticker, "BUSY_RECORDS", 100)
    monkeypatch.setattr(Partition, "fold", costly)
    monkeypatch.setattr(LocalReader, "poll", paying)
    await rig.serve()
    await rig.apply(app(max_replicas=99, policy=PROMPT | {"target_ongoing_requests": 200}))
    for second in range(60):
        await rig.bus.publish([rig.metric(second, source=f"s{number}") for number in range(200)])
        await asyncio.sleep(1)
    assert rig.targets()[-1] >= 50
    assert "WorkerBehind" in [each.type for each in (await rig.status()).conditions]
    await rig.load(1, seconds=70)
    assert "WorkerBehind" not in [each.type for each in (await rig.status()).conditions]
    assert await rig.replayed() == rig.commands()


@virtually
async def test_a_partition_that_stays_through_a_rebalance_is_not_loaded_again(rig):
    first = await rig.serve()
    before = dict(first.worker.runners)
    second = await rig.serve()
    await second.kill()
    await asyncio.sleep(1)
    kept = [number for number, runner in first.worker.runners.items() if runner is before[number]]
    assert (sorted(first.worker.runners), kept) == (list(range(PARTITIONS)), [0, 2])
    for number in range(PARTITIONS):
        await rig.apply(app(named(number), initial_replicas=2))
        assert rig.targets(named(number)) == [2]


def custom(name, function, deployments):
    policy = {"type": "custom", "name": function, "upscale_delay": 0, "interval": 1}
    return {"app": name, "deployments": {each: {"max_replicas": 9, "policy": policy} for each in deployments}}


@pytest.mark.parametrize("noisy_apps", [1, 3])
async def test_slow_policies_of_some_apps_leave_threads_for_another(noisy_apps, monkeypatch):
    """In real time, because the point is that threads run beside the event loop."""
    run = TimedThreads.run
    monkeypatch.setattr(TimedThreads, "run", lambda threads, caller, work, _: run(threads, caller, work, 300))
    released, entered, deployments = threading.Event(), [], [f"d{number}" for number in range(200)]
    policies = {"slow": lambda ctx: entered.append(ctx) or (released.wait(), None), "quick": lambda ctx: (3, None)}
    async with Rig.open() as rig, asyncio.timeout(120):
        try:
            await rig.serve(policies=policies)
            for name in [f"loud{number}" for number in range(noisy_apps)]:
                await rig.apply(custom(name, "slow", deployments))
                await rig.bus.publish(
                    Metric(ts=rig.now(), app=name, deployment=each, source="edge", ongoing=1) for each in deployments
                )
            while len(entered) < THREADS - RESERVED_THREADS:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            await rig.apply(custom("chat", "quick", ["llm"]))
            await rig.bus.publish([rig.metric(1)])
            while rig.targets() != [3]:  # noqa: ASYNC110
                await asyncio.sleep(0.02)
            assert len(entered) < THREADS
        finally:
            released.set()
