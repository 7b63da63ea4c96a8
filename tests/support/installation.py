"""One installation of Setpoint on real servers, driven through its command line as a user would."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from itertools import count
from pathlib import Path

from setpoint.client import Producer, Unreachable
from support.servers import Process, free_port, wait_until

SETPOINT = [sys.executable, "-m", "setpoint"]


class Installation(ExitStack):
    """`settings` become `SETPOINT_*` variables. Leaving `with` kills what was started."""

    def __init__(self, folder: Path, **settings: object) -> None:
        super().__init__()
        self.folder = folder
        self.settings = {"partitions": 3, "session_timeout": 3, **settings}
        self._numbers = count(1)

    def environment(self, **changed: object) -> dict[str, str]:
        return os.environ | {f"SETPOINT_{name.upper()}": str(text) for name, text in (self.settings | changed).items()}

    def attempt(self, *arguments: object, stdin: str = "", **changed: object) -> subprocess.CompletedProcess[str]:
        command = [*SETPOINT, *map(str, arguments)]
        options = {"env": self.environment(**changed), "cwd": self.folder, "timeout": 240}
        return subprocess.run(command, input=stdin, capture_output=True, text=True, **options)

    def run(self, *arguments: object, stdin: str = "", **changed: object) -> str:
        done = self.attempt(*arguments, stdin=stdin, **changed)
        assert done.returncode == 0, f"setpoint {arguments[0]} exited with {done.returncode}: {done.stderr}"
        return done.stdout

    def send(self, *events: dict) -> None:
        """Far cheaper than a command, but it waits only for the topics, and not for a worker's answer."""

        async def sent() -> bool:
            with suppress(Unreachable):
                async with self.producer() as producer:
                    await producer.send(*events)
                    return True
            return False

        wait_until(lambda: asyncio.run(sent()), "the events topic")

    def apply(self, *specs: dict) -> None:
        self.send(*({"type": "apply", "spec": spec} for spec in specs))

    def producer(self) -> Producer:
        return Producer(**{name: self.settings.get(name) for name in ("kafka", "prefix", "signing_key")})

    def documents(self, *arguments: object) -> list[dict]:
        return [json.loads(line) for line in self.run(*arguments).splitlines()]

    def start(self, *arguments: object, **changed: object) -> Process:
        log = self.folder / f"{arguments[0]}-{next(self._numbers)}.log"
        return self.enter_context(Process([*SETPOINT, *map(str, arguments)], log, self.environment(**changed)))

    def serve(self, **changed: object) -> Process:
        return self.start("serve", "--http", f"127.0.0.1:{free_port()}", **changed)


def fetch(process: Process, path: str, post: str | None = None) -> tuple[int, str]:
    """The status and the text of a page of a process that was started with `--http`, or of its answer to `post`."""
    process.wait_for_output('"listening"')
    url = next(json.loads(line)["url"] for line in process.output.splitlines() if '"listening"' in line)
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.request("GET" if post is None else "POST", path, post)
        response = connection.getresponse()
        return response.status, response.read().decode()
