"""Checks that Redis will keep what it is given. They read INFO, because managed services block CONFIG."""

from collections.abc import Iterator
from typing import Any

from redis.asyncio import RedisCluster

from setpoint_adapters.redis.server import RedisServer
from setpoint_schemas.ports import Finding

OLDEST_VERSION = 7
FULL_SHARE = 0.9


async def check_server(server: RedisServer) -> list[Finding]:
    async with server.call() as client:
        if not isinstance(client, RedisCluster):
            return list(_check_node(server.name, await client.info(), clustered=False))
        await client.initialize()
        infos = {node.name: await client.info(target_nodes=node) for node in client.get_primaries()}
    return [each for name, info in sorted(infos.items()) for each in _check_node(f"Redis at {name}", info, True)]


def _check_node(name: str, info: dict[str, Any], clustered: bool) -> Iterator[Finding]:
    version = str(info.get("redis_version", "0"))
    if int(version.partition(".")[0]) < OLDEST_VERSION:
        yield Finding(name, "error", f"version {version} is too old", f"upgrade to Redis {OLDEST_VERSION} or later")
    if info.get("cluster_enabled") and not clustered:
        yield Finding(name, "error", "it is one node of a cluster", "set redis_cluster to true")
    if info.get("role") == "slave":
        yield Finding(name, "error", "it is a replica, and takes no writes", "set redis to the primary's address")
    yield from _check_memory(name, info)
    if info.get("aof_enabled"):
        yield Finding(name, "ok", "it keeps an append-only file")
    else:
        text = "it keeps no append-only file, so a restart loses recent state"
        yield Finding(name, "warning", text, "set `appendonly yes` in redis.conf")


def _check_memory(name: str, info: dict[str, Any]) -> Iterator[Finding]:
    policy, limit = str(info.get("maxmemory_policy")), info.get("maxmemory")
    if limit and policy.startswith("allkeys"):
        text = f"maxmemory-policy is {policy}, which evicts Setpoint's state"
        yield Finding(name, "error", text, "set `maxmemory-policy noeviction` in redis.conf")
    else:
        yield Finding(name, "ok", "it does not evict Setpoint's state")
    if limit and (share := info.get("used_memory", 0) / limit) > FULL_SHARE:
        yield Finding(name, "warning", f"it uses {share:.0%} of maxmemory, where commits stop", "raise maxmemory")
