"""Child processes that cannot outlive their parent, and what all the servers share."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from random import SystemRandom
from typing import Self, TypeVar

T = TypeVar("T")

HOST = "127.0.0.1"

# The parent holds the other end of stdin. However it dies, `read` returns and the child's group is killed.
TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" </dev/null 3<&-'

# Below the ephemeral range, so that no outgoing connection takes a port while its server is down.
_ports = iter(SystemRandom().sample(range(10_000, 32_000), 22_000))


def free_port() -> int:
    return next(port for port in _ports if is_free(port))


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError:
            return False
        return True


def wait_until(condition: Callable[[], T], what: str, timeout: float = 120) -> T:
    """Poll until `condition` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(0.05)
    return result


class Process:
    """A running command whose output is appended to `log`."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._child = subprocess.Popen(
                ["sh", "-c", TETHER, "sh", *command],
                cwd=log.parent,
                env=env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self.pid = self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    @property
    def output(self) -> str:
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def wait_until(self, ready: Callable[[], object]) -> None:
        """Wait for `ready`; fail with the output if the process exits or takes too long."""
        try:
            wait_until(lambda: ready() or not self.running, f"{self.log.stem} to be ready")
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.output[-4000:]}") from None
        self.check()

    def check(self) -> None:
        if not self.running:
            raise ChildProcessError(f"{self.log.stem} exited with {self._child.returncode}:\n{self.output[-4000:]}")

    def wait_for_output(self, text: str) -> None:
        self.wait_until(lambda: text in self.output)

    def stop(self) -> int:
        """Send SIGTERM, and return the exit status."""
        self._child.terminate()
        try:
            return self._child.wait(timeout=60)
        finally:
            self.kill()

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        self._child.stdin.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Server:
    """After `stop` or `kill`, `start` brings it back on the same ports and data. Leaving `with` deletes the data."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"setpoint-{type(self).__name__.lower()}-"))
        self.processes: list[Process] = []

    def start(self) -> None:
        """Return once it is serving."""
        raise NotImplementedError

    def stop(self) -> None:
        while self.processes:
            self.processes.pop().stop()

    def kill(self) -> None:
        while self.processes:
            self.processes.pop().kill()

    def spawn(self, name: str, *command: str | Path) -> Process:
        self.processes.append(Process(command, self.folder / f"{name}.log"))
        return self.processes[-1]

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
