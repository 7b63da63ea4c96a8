"""Faults of one broker in three. They come one at a time, so that any silence of a quiet app is theirs."""

import asyncio
import os
import signal
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import pairwise

from aiokafka.admin import AIOKafkaAdminClient

from setpoint_schemas import decode_command

FAULT_S = 30  # Past the brokers' session of 9 s, and past every time-out of a client.
RECOVERY_S = 10
TIMEOUT_S = 180


@dataclass
class Episode:
    """One fault. A partition is healthy if the broker led neither its events nor its commands."""

    kind: str
    began_at: float
    ended_at: float
    healthy: list[str]
    affected: list[str]


class BrokerFaults:
    def __init__(self, cluster, topics, quiet):
        self.episodes = []
        self._cluster, self._topics, self._quiet = cluster, topics, quiet

    async def run(self, draw):
        for fault in self.no_fault, self.cut_link, self.freeze_broker, self.move_leaders:
            leaders = await self._leaders()
            node = draw.choice([each for each in self._cluster.nodes if each.number in set().union(*leaders.values())])
            affected = [app for partition, app in self._quiet.items() if node.number in leaders[partition]]
            affected = [] if fault == self.no_fault else affected
            print(time.strftime("%X"), fault.__name__.replace("_", " "), flush=True)
            began_at = time.time()
            await fault(node)
            await asyncio.sleep(RECOVERY_S)
            healthy = [app for app in self._quiet.values() if app not in affected]
            self.episodes.append(Episode(fault.__name__, began_at, time.time(), healthy, affected))

    async def no_fault(self, node):
        """The noisy tenant alone."""
        await asyncio.sleep(RECOVERY_S)

    async def cut_link(self, node):
        """No client reaches the broker, but the other brokers do, so it stays the leader of its partitions."""
        node.link.cut()
        await asyncio.sleep(FAULT_S)
        node.link.mend()

    async def freeze_broker(self, node):
        os.kill(node.processes[0].pid, signal.SIGSTOP)
        await asyncio.sleep(FAULT_S)
        os.kill(node.processes[0].pid, signal.SIGCONT)

    async def move_leaders(self, node):
        """A clean restart. The broker hands its partitions over, and gets them back."""
        await asyncio.to_thread(node.stop)
        await asyncio.to_thread(node.start)

    async def _leaders(self):
        """The brokers that lead each partition's events and commands, once every replica is in sync."""
        admin = AIOKafkaAdminClient(bootstrap_servers=self._cluster.address)
        async with asyncio.timeout(TIMEOUT_S), AsyncExitStack() as stack:
            stack.push_async_callback(admin.close)
            await admin.start()
            while True:
                topics = await admin.describe_topics([self._topics.events, self._topics.commands])
                found = [partition for topic in topics for partition in topic["partitions"]]
                if all(each["leader"] == each["replicas"][0] and len(each["isr"]) == 3 for each in found):
                    return {at: {each["leader"] for each in found if each["partition"] == at} for at in self._quiet}
                await asyncio.sleep(1)


def silences(episodes, commands):
    """For each fault, the longest time without a command of any healthy app, and of any affected one."""
    decided = [decode_command(value) for value in set(commands)]

    def longest(episode, apps):
        start, end = episode.began_at, episode.ended_at
        times = [sorted(each.ts for each in decided if each.owner == app and start < each.ts < end) for app in apps]
        gaps = [later - earlier for own in times for earlier, later in pairwise([start, *own, end])]
        return round(max(gaps), 1) if gaps else None

    return {
        each.kind: {"healthy": longest(each, each.healthy), "affected": longest(each, each.affected)}
        for each in episodes
    }
