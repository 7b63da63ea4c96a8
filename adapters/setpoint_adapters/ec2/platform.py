"""Launches, terminates and lists the instances of pools."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

import structlog
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore.exceptions import BotoCoreError, ClientError, NoRegionError
from msgspec.structs import replace

from setpoint_adapters.ec2.api import NOT_FOUND, PAGE_SIZE, Declined, Ec2Api
from setpoint_adapters.ec2.instances import (
    Instance,
    launch_parameters,
    launch_token,
    pool_tags,
    status_of,
    tags_of,
    zone_of,
)
from setpoint_schemas import Refused
from setpoint_schemas.commands import Command, InstanceDrain, InstanceLaunch, InstanceTerminate
from setpoint_schemas.events import Event, InstanceStatus, LaunchFailed, TerminateFailed
from setpoint_schemas.ports import Unreachable
from setpoint_schemas.ports.platform import Observation, Platform, Watched, WatchedPool

LISTING_LAG_S = 300.0
_TOKEN_USED = ("IdempotentInstanceTerminated", "IdempotentParameterMismatch")

logger = structlog.get_logger()


@asynccontextmanager
async def open_ec2(
    *, installation: str, region: str | None = None, endpoint_url: str | None = None
) -> AsyncIterator["Ec2"]:
    """Connect to EC2. Credentials, and whatever is left out here, are found as the AWS command line finds them."""
    # Few attempts: EC2 sends a lack of capacity as a server error, which botocore would keep retrying.
    config = AioConfig(connect_timeout=5, read_timeout=20, retries={"mode": "standard", "total_max_attempts": 2})
    session = get_session()
    region = region or os.environ.get("AWS_REGION") or None  # botocore reads only AWS_DEFAULT_REGION.
    async with AsyncExitStack() as stack:
        try:
            if await session.get_credentials() is None:
                raise Refused("found no AWS credentials: give this process a role, or set AWS_PROFILE")
            opening = session.create_client("ec2", region_name=region, endpoint_url=endpoint_url, config=config)
            client = await stack.enter_async_context(opening)
        except NoRegionError:
            raise Refused("found no AWS region: pass --region, or set AWS_REGION") from None
        except (BotoCoreError, ClientError, ValueError) as error:
            raise Refused(f"cannot use EC2: {error}") from None
        yield Ec2(Ec2Api(client), installation)


class Ec2(Platform):
    """The `Platform` for pools on EC2."""

    def __init__(self, api: Ec2Api, installation: str) -> None:
        self._api = api
        self._installation = installation
        # This process's launches and terminations, for as long as EC2's listings may lag behind them.
        self._recent_changes: dict[str, InstanceStatus] = {}
        self._zones: defaultdict[str, dict[str, str]] = defaultdict(dict)  # For each pool, by instance.

    def serves(self, watched: Watched) -> bool:
        return isinstance(watched, WatchedPool)

    async def carry_out(self, command: Command, now: float) -> Sequence[Event]:
        self._recent_changes = {
            cloud_id: change for cloud_id, change in self._recent_changes.items() if now - change.ts < LISTING_LAG_S
        }
        match command:
            case InstanceLaunch():
                return await self._launch(command, now)
            case InstanceDrain():
                status = await self._find(command, now)
                return [status if status.status == "terminated" else replace(status, status="drained")]
            case InstanceTerminate():
                return [await self._terminate(command, now)]
        raise Refused(f"EC2 cannot carry out {command.type}")

    async def observe(self, watched: Watched, now: float) -> Observation:
        assert isinstance(watched, WatchedPool)
        pool = watched.pool
        try:
            listed = await self._api.describe(
                {f"tag:{key}": value for key, value in pool_tags(self._installation, pool).items()}
            )
        except Unreachable as error:
            # In one zone's outage EC2 fails every listing, and still answers for the instances of the other zones.
            if not (found := await self._look_up_known(pool)):
                raise
            return Observation([status_of(each, pool, now) for each in found], error=str(error))
        statuses = {each["InstanceId"]: status_of(each, pool, now) for each in listed}
        for cloud_id in await self._reclaiming(listed):
            if cloud_id in statuses and statuses[cloud_id].status != "terminated":
                statuses[cloud_id] = replace(statuses[cloud_id], status="interrupted")
        for cloud_id, change in self._recent_changes.items():
            recent = change.pool == watched.pool and now - change.ts < LISTING_LAG_S
            if recent and (cloud_id not in statuses or change.status == "terminated"):
                statuses[cloud_id] = replace(change, ts=now)
        live = [cloud_id for cloud_id, status in statuses.items() if status.status != "terminated"]
        zones = self._zones[pool] | {each["InstanceId"]: zone_of(each) for each in listed}
        self._zones[pool] = {cloud_id: zones.get(cloud_id, "") for cloud_id in live}
        return Observation(list(statuses.values()), live)

    async def _look_up_known(self, pool: str) -> list[Instance]:
        """Looks up the instances that were last listed or launched, zone by zone, and leaves out what fails."""
        by_zone: defaultdict[str, list[str]] = defaultdict(list)
        for cloud_id, zone in self._zones[pool].items():
            by_zone[zone].append(cloud_id)
        pages = [ids[at : at + PAGE_SIZE] for ids in by_zone.values() for at in range(0, len(ids), PAGE_SIZE)]
        replies = await asyncio.gather(*map(self._api.look_up, pages), return_exceptions=True)
        return [each for reply in replies if isinstance(reply, list) for each in reply if self._belongs(each, pool)]

    async def _launch(self, command: InstanceLaunch, now: float) -> list[Event]:
        """Launch each node type, whatever becomes of the others."""
        launches = (self._launch_type(command, name, now) for name, count in command.shape.items() if count)
        events: list[Event] = []
        for outcome in await asyncio.gather(*launches, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            events += outcome
        return events

    async def _launch_type(self, command: InstanceLaunch, node_type: str, now: float) -> list[Event]:
        def failed(code: str, message: str, count: int | None = None) -> LaunchFailed:
            return LaunchFailed(
                ts=now,
                id=launch_token(self._installation, command, node_type),  # Counts add up, so a repeat must not count.
                pool=command.pool,
                request_id=command.request_id,
                node_type=node_type,
                count=count,
                code=code,
                message=message,
            )

        try:
            statuses = await self._run_once(command, node_type, now)
        except Refused as error:
            return [failed("InvalidTemplate", f"node_types.{node_type}.template: {error}")]
        except Declined as error:
            # A token that was used before is no fault of the node type, and the listing reports what it launched.
            return [] if error.code in _TOKEN_USED else [failed(error.code, error.message)]
        wanted = command.shape[node_type]
        if len(statuses) >= wanted:
            return [*statuses]
        shortfall = f"EC2 launched {len(statuses)} of {wanted}"
        return [*statuses, failed("InsufficientInstanceCapacity", shortfall, wanted - len(statuses))]

    async def _run_once(self, command: InstanceLaunch, node_type: str, now: float) -> list[InstanceStatus]:
        """Launch one node type. A repeat has the same client token, so EC2 answers it with the same instances."""
        instances = await self._api.run(launch_parameters(self._installation, command, node_type))
        statuses = [
            replace(status_of(each, command.pool, now), node_type=node_type, request_id=command.request_id)
            for each in instances
        ]
        self._zones[command.pool] |= {each["InstanceId"]: zone_of(each) for each in instances}
        self._recent_changes = {status.cloud_id: status for status in statuses} | self._recent_changes
        return statuses

    async def _terminate(self, command: InstanceTerminate, now: float) -> Event:
        try:
            status = await self._find(command, now)
            if status.status != "terminated":
                await self._api.terminate(command.cloud_id)
        except Declined as error:
            if error.code == NOT_FOUND:
                raise _not_listed(command.cloud_id) from None
            return TerminateFailed(
                ts=now, pool=command.pool, cloud_id=command.cloud_id, code=error.code, message=error.message
            )
        self._recent_changes[command.cloud_id] = replace(status, status="terminated")
        return self._recent_changes[command.cloud_id]

    async def _find(self, command: InstanceDrain | InstanceTerminate, now: float) -> InstanceStatus:
        """The status of a command's instance. Raises `Refused` for an instance that is not this pool's."""
        cloud_id, pool = command.cloud_id, command.pool
        listed = await self._api.look_up([cloud_id])
        for instance in listed:
            if instance["InstanceId"] == cloud_id and self._belongs(instance, pool):
                return status_of(instance, pool, now)
        if (change := self._recent_changes.get(cloud_id)) and change.pool == pool:
            return replace(change, ts=now)
        if listed:
            raise Refused(f"{cloud_id} is not tagged for the pool {pool} of {self._installation}")
        raise _not_listed(cloud_id)

    def _belongs(self, instance: Instance, pool: str) -> bool:
        return pool_tags(self._installation, pool).items() <= tags_of(instance).items()

    async def _reclaiming(self, listed: Sequence[Instance]) -> Collection[str]:
        if not any(each.get("InstanceLifecycle") == "spot" and each["State"]["Name"] == "running" for each in listed):
            return ()
        try:
            return await self._api.reclaiming()
        except (Declined, Unreachable) as error:  # The listing must get through without the notices.
            logger.warning("cannot read spot interruption notices", error=str(error))
            return ()


def _not_listed(cloud_id: str) -> Unreachable:
    """The error for an unlisted instance, which may be new: EC2 lists a launch only after a while."""
    return Unreachable(f"EC2 does not list {cloud_id} yet")
