"""Three hashes for each partition: its head, its owners' snapshots, and their summaries."""

from collections.abc import Mapping
from importlib.resources import files
from itertools import chain
from typing import Any

from setpoint_adapters.redis.checks import check_server
from setpoint_adapters.redis.server import RedisServer
from setpoint_adapters.settings import Settings
from setpoint_schemas.ports import Commit, Fenced, Finding, Lease, Stored

SCAN_COUNT = 250

# Sent whole each time. They are small, and a restart or a fail-over empties the server's cache of scripts.
_ACQUIRE, _COMMIT, _TRIM = (
    files(__package__).joinpath(f"{name}.lua").read_text() for name in ("acquire", "commit", "trim")
)


class RedisStore:
    """The store on one Redis server or cluster. It connects when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._server = RedisServer(settings)
        self._prefix = settings.prefix

    async def acquire(self, lease: Lease) -> Stored:
        await self._run(_ACQUIRE, lease)
        snapshots = await self._scan(self._key(lease.partition, "snapshots"))
        async with self._server.call() as client:
            head = await client.hgetall(self._key(lease.partition, "head"))
        if head.get(b"fence") != lease.token.encode():
            raise Fenced(f"partition {lease.partition} was acquired by another worker while it was being loaded")
        return Stored(
            number=int(head.get(b"number", 0)),
            checkpoint=head.get(b"checkpoint"),
            outbox=head.get(b"outbox"),
            snapshots=snapshots,
        )

    async def commit(self, lease: Lease, commit: Commit) -> None:
        lists: list[list[Any]] = [
            commit.removed,
            [*chain(*commit.snapshots.items())],
            [*chain(*commit.summaries.items())],
        ]
        head = commit.number, commit.number - 1, commit.checkpoint, int(commit.outbox is not None), commit.outbox or b""
        await self._run(_COMMIT, lease, *head, *map(len, lists), *chain(*lists))

    async def trim(self, lease: Lease, number: int) -> None:
        await self._run(_TRIM, lease, number)

    async def checkpoint(self, partition: int) -> bytes | None:
        async with self._server.call() as client:
            checkpoint: bytes | None = await client.hget(self._key(partition, "head"), "checkpoint")
        return checkpoint

    async def snapshot(self, partition: int, owner: str) -> bytes | None:
        async with self._server.call() as client:
            snapshot: bytes | None = await client.hget(self._key(partition, "snapshots"), owner)
        return snapshot

    async def summaries(self, partition: int) -> Mapping[str, bytes]:
        return await self._scan(self._key(partition, "summaries"))

    async def findings(self) -> list[Finding]:
        """Whether the server will keep what it is given."""
        return await check_server(self._server)

    async def aclose(self) -> None:
        await self._server.aclose()

    async def _run(self, script: str, lease: Lease, *arguments: str | bytes | int) -> None:
        """Run a script under a lease. A script returns 0 when the lease is no longer held."""
        keys = [self._key(lease.partition, name) for name in ("head", "snapshots", "summaries")]
        async with self._server.call() as client:
            done = await client.eval(script, len(keys), *keys, lease.token, *arguments)
        if not done:
            raise Fenced(f"partition {lease.partition} was acquired by another worker, or Redis lost its last commit")

    async def _scan(self, key: str) -> dict[str, bytes]:
        """Read a whole hash in pages, because one large reply would hold up every other client."""
        found: dict[str, bytes] = {}
        cursor = 0
        while True:
            async with self._server.call() as client:
                cursor, page = await client.hscan(key, cursor, count=SCAN_COUNT)
            found |= {owner.decode(): value for owner, value in page.items()}
            if not cursor:
                return found

    def _key(self, partition: int, name: str) -> str:
        return f"{self._prefix}:{{{partition}}}:{name}"  # The braces keep a partition in one slot of a cluster.
