"""Whether an installation's servers are set up as Setpoint needs them."""

import asyncio
from collections.abc import AsyncIterator, Iterator

from setpoint_adapters.bus import pinned_partitions
from setpoint_adapters.kafka.admin import TopicState, misconfigurations
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_log, open_store
from setpoint_schemas import Refused
from setpoint_schemas.errors import counted
from setpoint_schemas.ports import Finding, Topic, Unreachable
from setpoint_schemas.topics import Topics

_SERVE = "start `setpoint serve` with the same --kafka and --prefix"


async def check_installation(settings: Settings) -> list[Finding]:
    """Check Kafka, Redis and signing, or else the state folder, for `setpoint doctor`."""
    if settings.state:
        return await _collected(settings.state, _check_store(settings))
    kafka, redis = await asyncio.gather(
        _collected(f"Kafka at {','.join(settings.brokers)}", _check_kafka(settings)),
        _collected(f"Redis at {settings.redis_address}", _check_store(settings)),
    )
    return [*kafka, *redis, _check_signing(settings)]


async def _collected(server: str, checks: AsyncIterator[Finding]) -> list[Finding]:
    """The findings of one server. An error ends the checks, and becomes the last finding."""
    findings = []
    try:
        async for finding in checks:
            findings.append(finding)
    except Unreachable as error:
        findings.append(Finding(server, "error", error.cause, "check the address, and that the server runs"))
    except Refused as error:
        findings.append(Finding(server, "error", str(error).removeprefix(f"{server}: ")))
    return findings


async def _check_kafka(settings: Settings) -> AsyncIterator[Finding]:
    topics = Topics(settings.prefix)
    wanted = topics.wanted(settings.partitions)
    async with open_log(settings) as log:
        found = await log.admin.describe([topic.name for topic in wanted])
        for topic in wanted:
            for finding in _check_topic(topic, found.get(topic.name)):
                yield finding
        if alone := [name for name, state in found.items() if state.replication == 1]:
            text = f"{len(alone)} topics have one replica, so losing a broker loses records"
            yield Finding("replication", "warning", text, "add brokers, then run kafka-reassign-partitions.sh")
        if topics.events in found and (pinned := await pinned_partitions(log, topics)):
            yield _check_partitions(pinned, found[topics.events].partitions)
        for name in dict.fromkeys(route.topic for route in settings.ingest):
            if await log.partitions(name):
                yield Finding(name, "ok", "a foreign topic to ingest")
            else:
                yield Finding(name, "error", "there is no such topic", "create it, or mend `ingest` in the config file")
        if workers := await log.admin.members(topics.workers):
            yield Finding("workers", "ok", f"{workers} in the group {topics.workers}")
        else:
            yield Finding("workers", "error", f"none in the group {topics.workers}", _SERVE)


def _check_topic(topic: Topic, state: TopicState | None) -> Iterator[Finding]:
    if state is None:
        yield Finding(topic.name, "error", "there is no such topic", f"{_SERVE}: it creates the topics")
    elif wrong := misconfigurations(topic, state):
        yield from wrong
    elif state.offline:
        text = f"no broker leads partition {', '.join(map(str, state.offline))}"
        yield Finding(topic.name, "error", text, "start the brokers that hold its replicas")
    else:
        facts = [counted(state.partitions, "partition")]
        facts += ["on the broker's clock"] * topic.append_time + ["compacted"] * topic.compacted
        yield Finding(topic.name, "ok", ", ".join(facts))


def _check_partitions(pinned: int, found: int) -> Finding:
    text = f"owners are spread over {pinned}, and the events topic has {found}"
    if found < pinned:
        return Finding("partitions", "error", text, f"run kafka-topics.sh --alter --partitions {pinned} on it")
    if found > pinned:
        remedy = f"have producers hash over {pinned} partitions, so that workers need not forward their events"
        return Finding("partitions", "warning", text, remedy)
    return Finding("partitions", "ok", text)


async def _check_store(settings: Settings) -> AsyncIterator[Finding]:
    async with open_store(settings) as store:
        for finding in await store.findings():
            yield finding


def _check_signing(settings: Settings) -> Finding:
    if settings.signing_key:
        return Finding("signing", "ok", "a key is set")
    text = "no key is set, so whoever may write metrics may also change specs"
    return Finding("signing", "warning", text, "set signing_key on workers, actuators and operators' machines")
