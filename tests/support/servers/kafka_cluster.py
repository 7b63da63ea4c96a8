"""Three Kafka nodes, each a broker and a controller, whose clients reach them over links that can be cut."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from support.servers.kafka import Kafka
from support.servers.process import HOST, free_port

NODES = 3


class Link:
    """A TCP relay. While it is cut it passes nothing and closes nothing, as a network that drops packets does."""

    def __init__(self, target_port: int, loop: asyncio.AbstractEventLoop) -> None:
        self.port = free_port()
        self._target_port, self._loop, self._open = target_port, loop, asyncio.Event()
        self._open.set()
        asyncio.run_coroutine_threadsafe(asyncio.start_server(self._relay, HOST, self.port), loop).result()

    def cut(self) -> None:
        self._loop.call_soon_threadsafe(self._open.clear)

    def mend(self) -> None:
        self._loop.call_soon_threadsafe(self._open.set)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            target_reader, target_writer = await asyncio.open_connection(HOST, self._target_port)
            await asyncio.gather(self._copy(reader, target_writer), self._copy(target_reader, writer))
        writer.close()

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await reader.read(1 << 18):
                await self._open.wait()
                writer.write(data)
                await writer.drain()
        writer.close()


class Node(Kafka):
    """A node talks to the others directly, and to clients through its `link`."""

    def __init__(self, number: int, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self.number, self.link = number, Link(self.port, loop)
        self.address = f"{HOST}:{self.link.port}"
        self._listeners["INTERNAL"] = f"{HOST}:{free_port()}"
        self.voter = f"{number}@{self._listeners['CONTROLLER']}"

    def join(self, voters: list[str]) -> None:
        advertised = self._listeners | {"PLAINTEXT": self.address}
        self._settings = {
            "node.id": self.number,
            "controller.quorum.voters": ",".join(voters),
            "advertised.listeners": ",".join(f"{name}://{address}" for name, address in advertised.items()),
            "listener.security.protocol.map": ",".join(f"{name}:PLAINTEXT" for name in advertised),
            "inter.broker.listener.name": "INTERNAL",
            "offsets.topic.replication.factor": NODES,
            "leader.imbalance.check.interval.seconds": 5,  # So that leaders soon move back to a node that returns.
        }
        self.start()


class KafkaCluster:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="kafka-links", daemon=True).start()
        self.nodes = [Node(number, self._loop) for number in range(1, NODES + 1)]
        self.address = ",".join(node.address for node in self.nodes)

    def __enter__(self) -> Self:
        voters = [node.voter for node in self.nodes]
        try:
            with ThreadPoolExecutor(NODES) as threads:  # No node has started until there is a quorum.
                list(threads.map(lambda node: node.join(voters), self.nodes))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.__exit__()
        self._loop.call_soon_threadsafe(self._loop.stop)
