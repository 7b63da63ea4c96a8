"""Subclasses of aiokafka's clients. No other module touches a private member of that library.

Each change applies to our own clients alone, so a program that imports Setpoint keeps its own aiokafka as it was.
tests/adapters/kafka/test_internals.py fails when the library changes any code that this module relies on.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial
from math import inf
from types import FunctionType, MethodType
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.conn import collect_hosts
from aiokafka.consumer import fetcher
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords, _MemoryRecordsPy

from setpoint_adapters.kafka.brokers import stop_quietly
from setpoint_adapters.kafka.hedging import first_answer

RECHECK_S = 1.0  # How often a request that has no answer asks whether its broker is still in the cluster.
MIN_METADATA_INTERVAL_S = 0.1
_METADATA_CONNECTIONS = "metadata"  # A group of connections of its own, on which nothing waits behind a write.


class _Connections(AIOKafkaClient):  # type: ignore[misc]
    """A client's connections, changed so that a broker which has stopped answering holds up only its own requests.

    The library asks a random broker for metadata, makes one connection at a time, and waits out every request.
    """

    connecting: defaultdict[tuple[int, Any], asyncio.Lock]
    answering: int | None = None  # The broker that last gave metadata.
    asked_at, asked_for = -inf, frozenset[str]()
    _get_conn_lock = nullcontext()

    @classmethod
    def adopt(cls, client: AIOKafkaClient) -> None:
        """Changes the class of a client that was just made, because the library has no argument for it."""
        client.__class__, client.connecting = cls, defaultdict(asyncio.Lock)

    @property
    def hosts(self) -> Any:
        return collect_hosts(self._bootstrap_servers, randomize=False)

    def get_random_node(self) -> Any:
        return self.answering if self.answering in self.nodes() else super().get_random_node()

    def nodes(self) -> list[int]:
        return sorted((broker.nodeId for broker in self.cluster.brokers()), key=lambda node: node != self.answering)

    async def ask_any(self, request: Any) -> Any:
        """Sends a request to the broker that answered last, and to others if that one is slow."""
        ask = partial(super().send, request=request, group=_METADATA_CONNECTIONS)
        self.answering, reply = await first_answer(self.nodes(), ask)
        return reply

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        async with self.while_in_cluster(node_id):
            return await super().send(node_id, request, **options)

    async def _get_conn(self, node_id: int, *, group: Any = ConnectionGroup.DEFAULT, no_hint: bool = False) -> Any:
        if (known := self._conns.get((node_id, group))) and known.connected():
            return known
        with suppress(errors.KafkaConnectionError):
            async with self.while_in_cluster(node_id), self.connecting[node_id, group]:
                return await super()._get_conn(node_id, group=group, no_hint=no_hint)
        return None

    async def _metadata_update(self, cluster_metadata: Any, topics: Collection[str] | None) -> bool:
        if topics is None or not self.nodes():
            return bool(await super()._metadata_update(cluster_metadata, topics))
        if topics == self.asked_for:  # While a partition has no leader, the library asks again without a pause.
            await asyncio.sleep(self.asked_at + MIN_METADATA_INTERVAL_S - time.monotonic())
        self.asked_at, self.asked_for = time.monotonic(), frozenset(topics)
        try:
            metadata = await self.ask_any(MetadataRequest(list(topics), allow_auto_topic_creation=False))
        except (errors.KafkaError, OSError):
            return False
        if metadata.brokers:
            cluster_metadata.update_metadata(metadata)
        return bool(metadata.brokers)

    @asynccontextmanager
    async def while_in_cluster(self, node_id: int) -> AsyncIterator[None]:
        """Ends a wait for a broker once the others say that it has left. By then its partitions have new leaders."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if node_id in self.nodes():
                self.force_metadata_update()
                timer = loop.call_later(RECHECK_S, check)
            else:
                deadline.reschedule(loop.time())

        timer = loop.call_later(RECHECK_S, check)
        try:
            async with asyncio.timeout(None) as deadline:
                yield
        except TimeoutError:
            for (node, _), connection in list(self._conns.items()):
                if node == node_id:
                    connection.close()
            raise errors.KafkaConnectionError(f"broker {node_id} has left the cluster") from None
        finally:
            timer.cancel()


class AdminClient(AIOKafkaAdminClient):  # type: ignore[misc]
    """An admin client that can ask about a topic without creating it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _Connections.adopt(self._client)

    async def topic_metadata(self, names: Sequence[str]) -> list[dict[str, Any]]:
        """The library's own `describe_topics` has a broker create a missing topic, with the wrong settings."""
        reply = await self._client.ask_any(MetadataRequest(list(names), allow_auto_topic_creation=False))
        return list(reply.to_object()["topics"])


class ProducerClient(AIOKafkaProducer):  # type: ignore[misc]
    """A producer that can be discarded while the brokers are down."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _Connections.adopt(self.client)

    async def abort(self) -> None:
        """Fail all queued records and disconnect. `stop` would first wait for acknowledgements that may never come."""
        self._closed = True
        try:
            # The sender closes first, because it dies of a KeyError if it retries a batch that has failed.
            await stop_quietly(self._sender.close())
        finally:
            queue = self._message_accumulator
            # A batch that awaits a retry would raise as it takes itself out of this set.
            queue._pending_batches.update(*queue._batches.values())
            queue.fail_all(errors.ProducerClosed())
        await stop_quietly(self.client.close())


class ConsumerClient(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer that survives errors in its background tasks, and reads records with any header name."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _Connections.adopt(self._client)

    async def start(self) -> None:
        await super().start()
        self._fetcher._proc_fetch_request = _with_tolerant_parser(self._fetcher._proc_fetch_request)

    async def abort(self) -> None:
        """Stop. If `stop` times out it leaves tasks and connections behind, so those are closed too."""
        await stop_quietly(self.stop())
        await stop_quietly(self._fetcher.close())
        await stop_quietly(self._client.close())

    def set_fetch_thresholds(self, min_bytes: int, max_wait_ms: int) -> None:
        """Change `fetch_min_bytes` and `fetch_max_wait_ms`, which the library takes only at construction."""
        self._fetcher._fetch_min_bytes, self._fetcher._fetch_max_wait_ms = min_bytes, max_wait_ms

    def request_rejoin(self) -> None:
        """Ask for a rebalance. The public way, to subscribe anew, ends the coordinator's task if a broker is down."""
        self._coordinator.request_rejoin()

    def restart_fetcher(self) -> Exception | None:
        """If an error has ended the fetching task, which is otherwise for good, restart it and return the error."""
        if not (ended := self._fetcher._fetch_task).done():
            return None
        self._fetcher._pending_tasks -= {task for task in self._fetcher._pending_tasks if task.done()}
        self._fetcher._fetch_task = asyncio.create_task(self._fetcher._fetch_requests_routine())
        return _error_of(ended)

    def restart_coordinator(self) -> Exception | None:
        """The same as `restart_fetcher`, for the task that keeps a group's membership."""
        if not (ended := self._coordinator._coordination_task).done():
            return None
        self.request_rejoin()
        self._coordinator._coordination_task = asyncio.create_task(self._coordinator._coordination_routine())
        return _error_of(ended)


def _error_of(ended: asyncio.Task[None]) -> Exception:
    cause = None if ended.cancelled() else ended.exception()
    return cause if isinstance(cause, Exception) else errors.KafkaError("one of the client's tasks has ended")


def _with_tolerant_parser(method: MethodType) -> Callable[..., Awaitable[bool]]:
    """A copy of one fetcher's method, which parses with the classes below.

    Brokers accept header names that are not UTF-8, and aiokafka raises on them at every fetch, so one such record
    would stop its partition for good. The library has no hook for its parser: the method finds it among the globals
    of its module. The copy runs the same code with globals of its own.
    """
    names = vars(fetcher) | {"MemoryRecords": _FastParser, "PartitionRecords": _TolerantRecords}
    return MethodType(FunctionType(method.__func__.__code__, names), method.__self__)


class _FastParser:
    """The compiled parser, which does not give its bytes back."""

    def __init__(self, data: bytes) -> None:
        self.data, parser = data, MemoryRecords(data)
        self.has_next, self.next_batch, self.size_in_bytes = parser.has_next, parser.next_batch, parser.size_in_bytes


class _TolerantRecords(fetcher.PartitionRecords):  # type: ignore[misc]
    _records: Any

    def _unpack_records(self) -> Iterator[ConsumerRecord]:
        try:
            yield from super()._unpack_records()
        except UnicodeDecodeError:
            self._records, unread = _SlowParser(self._records.data), self.next_fetch_offset
            yield from (record for record in super()._unpack_records() if record.offset >= unread)


class _SlowParser(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> "_SlowBatch":
        batch = _SlowBatch(self._next_slice)
        self._cache_next()
        return batch


class _SlowBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> Any:
        records = super().__iter__()  # This call decompresses the buffer.
        self._buffer = _LenientBytes(self._buffer)
        return records


class _LenientBytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        return _LenientBytes(found) if isinstance(index, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)
