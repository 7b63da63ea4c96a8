"""Redis: plain, with a password and TLS, or as a cluster."""

import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import redis

from support.servers.fetch import Unavailable, fetched, program, run
from support.servers.process import HOST, Server, free_port, wait_until
from support.servers.tls import issue_certificates

SLOTS = 16_384

# Redis writes its log before it replies, so what it acknowledged survives `kill`.
DURABLE = {"appendonly": "yes", "appendfsync": "no", "save": ""}


class Redis(Server):
    """`settings` are redis.conf directives."""

    def __init__(self, port: int | None = None, settings: Mapping[str, object] | None = None) -> None:
        self._program = redis_server()
        super().__init__()
        self.port = port or free_port()
        self.address = f"{HOST}:{self.port}"
        self.url = f"redis://{self.address}"
        self._settings = {"port": self.port, **(settings or {})}

    def start(self) -> None:
        start_node(self, "redis", self._program, self._settings)


class SecureRedis(Redis):
    """TLS only. `url` holds neither `password` nor `ca_file`, and a client needs both."""

    password = "redis-test-password"

    def __init__(self) -> None:
        super().__init__()
        self.ca_file, server_file = issue_certificates(self.folder)
        self.url = f"rediss://{self.address}"
        self._settings = {
            "port": 0,
            "tls-port": self.port,
            "tls-cert-file": server_file,
            "tls-key-file": server_file,
            "tls-auth-clients": "no",
            "requirepass": self.password,
        }


class RedisSentinel(Redis):
    """One Sentinel, which knows `primary` as `mymaster` and replaces it after a second of silence."""

    def __init__(self, primary: Redis) -> None:
        super().__init__()
        self._primary = primary

    def start(self) -> None:
        config = self.folder / "sentinel.conf"
        config.write_text(
            f"bind {HOST}\nport {self.port}\ndir {self.folder}\n"
            f"sentinel monitor mymaster {HOST} {self._primary.port} 1\n"
            "sentinel down-after-milliseconds mymaster 1000\nsentinel failover-timeout mymaster 3000\n"
        )
        self.spawn("sentinel", self._program, config, "--sentinel").wait_for_output("+monitor")

    def knows_a_replica(self) -> bool:
        return b"ok" in next(iter(ask(self.port, "SENTINEL", "REPLICAS", "mymaster")), [])


class RedisCluster(Server):
    """Three primaries that share the slots. `url` is the first one's."""

    def __init__(self) -> None:
        self._program = redis_server()
        super().__init__()
        self._bus_ports = {free_port(): free_port() for _ in range(3)}
        self.ports = list(self._bus_ports)
        self.address = f"{HOST}:{self.ports[0]}"
        self.url = f"redis://{self.address}"

    def start(self) -> None:
        for port, bus_port in self._bus_ports.items():
            settings = {"port": port, "cluster-enabled": "yes", "cluster-port": bus_port}
            start_node(self, f"redis-{port}", self._program, settings)
        if b"cluster_slots_assigned:0" in ask(self.ports[0], "CLUSTER", "INFO"):
            self._form()
        wait_until(lambda: all(b"cluster_state:ok" in ask(port, "CLUSTER", "INFO") for port in self.ports), "a cluster")

    def _form(self) -> None:
        count = len(self.ports)
        for index, port in enumerate(self.ports):
            ask(port, "CLUSTER", "ADDSLOTSRANGE", SLOTS * index // count, SLOTS * (index + 1) // count - 1)
            for peer in self.ports[:index]:
                ask(port, "CLUSTER", "MEET", HOST, peer, self._bus_ports[peer])


def ask(port: int, *command: object) -> bytes:
    with redis.Redis(HOST, port, protocol=2) as client:
        return client.execute_command(*command)


def start_node(server: Server, name: str, executable: Path, settings: Mapping[str, object]) -> None:
    data = server.folder / name
    data.mkdir(exist_ok=True)
    directives = {"bind": HOST, "dir": data, **DURABLE, **settings}
    arguments = [word for key, value in directives.items() for word in (f"--{key}", str(value))]
    server.spawn(name, executable, *arguments).wait_for_output("Ready to accept connections")


@cache
def redis_server() -> Path:
    try:
        return program("redis-server")
    except Unavailable:
        if not shutil.which("apt-get"):
            raise
        return fetched("redis-debian", unpack_debian_package) / "redis-server"


def unpack_debian_package(folder: Path) -> None:
    """Unlike installing it, this needs no root and starts no service."""
    folder.mkdir()
    plan = run("apt-get", "install", "--simulate", "--no-install-recommends", "redis-server")
    run("apt-get", "download", *(line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")), cwd=folder)
    for package in folder.glob("*.deb"):
        run("dpkg-deb", "--extract", package, folder)
    libraries = ":".join(f"$here/{path.relative_to(folder)}" for path in folder.glob("**/lib/*-linux-*"))
    launcher = folder / "redis-server"
    launcher.write_text(
        f'#!/bin/sh\nhere=$(dirname "$0")\nLD_LIBRARY_PATH="{libraries}" exec "$here/usr/bin/redis-server" "$@"\n'
    )
    launcher.chmod(0o755)
    run(launcher, "--version")
