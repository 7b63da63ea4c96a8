"""Reading a log in tests, with a deadline."""

import asyncio


class Listener:
    """A member of a group that only takes notes."""

    def __init__(self):
        self.held = set()
        self.calls = []

    async def revoked(self):
        self.held = set()
        self.calls.append("revoked")

    def assigned(self, partitions):
        self.held = set(partitions)
        self.calls.append("assigned")


async def poll_until(condition, *readers, into=None):
    """Returns the records that came meanwhile."""
    records = [] if into is None else into
    async with asyncio.timeout(90):
        while not condition():
            for reader in readers:
                records += [record for batch in (await reader.poll(0.05)).values() for record in batch]
    return records


async def take(reader, count):
    """At least `count` records."""
    records = []
    return await poll_until(lambda: len(records) >= count, reader, into=records)
