"""Answers an operator's questions from the store alone, so that they work with no worker and no Kafka."""

import asyncio
from itertools import chain

from setpoint.console.cache import Cache
from setpoint.console.explanation import Explanation, explain_deployment, explain_pool
from setpoint.console.freshness import warning
from setpoint.console.incidents import describe_incidents
from setpoint.console.overview import Overview, Row, overview, rows_of
from setpoint.console.trend import Trend, trend_of
from setpoint.core.apps.app import App
from setpoint.storage.reader import StateReader, StoredOwner
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert, suggest
from setpoint_schemas.errors import shown
from setpoint_schemas.pool_status import PoolStatus
from setpoint_schemas.ports import Clock, Store
from setpoint_schemas.status import AppStatus, Status
from setpoint_schemas.values import Name

ROWS_PER_YIELD = 1000
MAX_SUGGESTED_FROM = 500  # Finding the nearest name takes too long among more.


class NotFound(Refused):
    """No app, deployment or pool has that name."""


class StatusQueries:
    """The queries behind `status`, `explain` and the dashboard. An answer comes with a warning when it is old."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._clock = clock
        self._reader = StateReader(store)
        self._overviews = Cache(self._read_overview, clock)
        self._owners = Cache(self._read_owner, clock)

    async def overview(self) -> Overview:
        return await self._overviews.get(None)

    async def status(self, name: str) -> tuple[Status, str | None]:
        """Returns an owner's status document, and the warning if it is old."""
        stored, warned = await self._find(name)
        return stored.status, warned

    async def explain(self, name: str) -> Explanation:
        """Explains `APP/DEPLOYMENT`, an app's only deployment, or a pool."""
        owner, _, deployment = name.rstrip("/").partition("/")
        status, warned = await self.status(owner)
        if isinstance(status, PoolStatus) and not deployment:
            return explain_pool(status, self._clock.now(), warned)
        app, deployment = _deployment_of(status, deployment)
        pool, pool_warned = await self._pool(app.deployments[deployment].pool)
        if pool_warned and not warned:
            warned = f"Of its pool: {pool_warned}"
        return explain_deployment(app, deployment, pool, self._clock.now(), warned)

    async def trend(self, app: str, deployment: str) -> Trend:
        stored, _ = await self._find(app)
        status, deployment = _deployment_of(stored.status, deployment)
        assert isinstance(stored.owner.state, App)
        return trend_of(stored.owner.state.deployments[deployment], status.deployments[deployment].learned)

    async def _find(self, name: str) -> tuple[StoredOwner, str | None]:
        try:
            convert(name, Name)
        except Refused:
            raise NotFound(f"{shown(name)} is not the name of an app or a pool") from None
        stored, warned = await self._owners.get(name)
        if stored is not None:
            return stored, warned
        listed = await self.overview()
        owners = sorted({row.name.partition("/")[0] for row in (*listed.deployments, *listed.pools)} - {name})
        hint = suggest(name, owners) if len(owners) <= MAX_SUGGESTED_FROM else "`setpoint status` lists them"
        raise NotFound(f"there is no app or pool {name}; {hint}" + (f" ({listed.warning})" if listed.warning else ""))

    async def _pool(self, name: str | None) -> tuple[PoolStatus | None, str | None]:
        stored, warned = await self._owners.get(name) if name else (None, None)
        return (stored.status, warned) if stored and isinstance(stored.status, PoolStatus) else (None, None)

    async def _read_owner(self, name: str) -> tuple[StoredOwner | None, str | None]:
        now, stored = self._clock.now(), await self._reader.get(name)
        return stored, warning([stored.heartbeat], now) if stored else None

    async def _read_overview(self, _: None) -> Overview:
        now, heartbeats = self._clock.now(), await self._reader.heartbeats()
        rows: list[Row] = []
        for row in chain.from_iterable(map(rows_of, await self._reader.summaries())):
            rows.append(row)
            if len(rows) % ROWS_PER_YIELD == 0:
                await asyncio.sleep(0)
        return overview(rows, now, warning(heartbeats, now), list(describe_incidents(heartbeats, now)))


def _deployment_of(status: Status, name: str) -> tuple[AppStatus, str]:
    if isinstance(status, PoolStatus):
        raise NotFound(f"{status.pool} is a pool, and has no deployments")
    known = list(status.deployments)
    if name in known or (not name and len(known) == 1):
        return status, name or known[0]
    asked = f"has no deployment {shown(name)}" if name else "is an app: name one of its deployments, as APP/DEPLOYMENT"
    raise NotFound(f"{status.app} {asked}; {suggest(name, known[:MAX_SUGGESTED_FROM])}")
