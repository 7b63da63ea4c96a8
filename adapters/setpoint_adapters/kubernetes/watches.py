"""One watch for each collection, shared by all who care about an object in it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog

from setpoint_adapters.kubernetes.cluster import Cluster, Unavailable
from setpoint_adapters.kubernetes.objects import Metadata
from setpoint_schemas import Refused

logger = structlog.get_logger()

Listener = Callable[[Metadata], None]

_MAX_PAUSE_S = 30.0


@dataclass
class _SharedWatch:
    task: asyncio.Task[None]
    listeners: list[Listener] = field(default_factory=list)


class Watches:
    """The open watches on one cluster.

    A watch only says which object to read again. Each starts afresh, so it has no version that could expire.
    """

    def __init__(self, cluster: Cluster, renew_after_s: int = 300) -> None:
        self._cluster = cluster
        self._renew_after_s = renew_after_s
        self._shared: dict[tuple[str, str, str], _SharedWatch] = {}

    async def listen(self, path: str, listener: Listener, labels: str = "", fields: str = "") -> None:
        """Call `listener` for each change in a collection, until cancelled."""
        key = path, labels, fields
        if key not in self._shared:
            listeners: list[Listener] = []
            self._shared[key] = _SharedWatch(asyncio.create_task(self._follow(*key, listeners)), listeners)
        shared = self._shared[key]
        shared.listeners.append(listener)
        try:
            await asyncio.shield(shared.task)
        finally:
            shared.listeners.remove(listener)
            if not shared.listeners:
                del self._shared[key]
                shared.task.cancel()
                await asyncio.wait([shared.task])

    async def _follow(self, path: str, labels: str, fields: str, listeners: list[Listener]) -> None:
        pause_s = 1.0
        while True:
            try:
                async for metadata in self._cluster.changes(path, labels, fields, self._renew_after_s):
                    for listener in listeners:
                        listener(metadata)
                pause_s = 1.0
            except (Unavailable, Refused) as error:
                if pause_s < _MAX_PAUSE_S:
                    logger.warning("watch interrupted; polling goes on", path=path, cause=str(error))
                pause_s = min(pause_s * 2, _MAX_PAUSE_S)
            await asyncio.sleep(pause_s)
