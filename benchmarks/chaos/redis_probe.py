"""Direct access to Redis, for the faults and the checker."""

from contextlib import asynccontextmanager

from redis.asyncio import Redis

from setpoint_schemas.ports import Stored


class RedisProbe:
    def __init__(self, url, partitions):
        self._url = url
        self._partitions = range(partitions)

    async def copy(self, *, then_flush=False):
        """The state of every partition at one instant. With `then_flush`, Redis is emptied in the same transaction."""
        async with self._connected() as client, client.pipeline(transaction=True) as atomic:
            for partition in self._partitions:
                atomic.hgetall(_key(partition, "head")).hgetall(_key(partition, "snapshots"))
            if then_flush:
                atomic.flushall()
            replies = await atomic.execute()
        return [_stored(*replies[2 * partition : 2 * partition + 2]) for partition in self._partitions]

    async def drop_outbox(self, partition):
        async with self._connected() as client:
            await client.hdel(_key(partition, "head"), "outbox")

    @asynccontextmanager
    async def holding_writes(self):
        async with self._connected() as client:
            await client.client_pause(5000, all=False)
            yield
            await client.client_unpause()

    def _connected(self):
        return Redis.from_url(self._url, protocol=2, socket_timeout=60)


def _key(partition, name):
    return f"setpoint:{{{partition}}}:{name}"


def _stored(head, snapshots):
    owners = {owner.decode(): snapshot for owner, snapshot in snapshots.items()}
    return Stored(checkpoint=head.get(b"checkpoint"), outbox=head.get(b"outbox"), snapshots=owners)
