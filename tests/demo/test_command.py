import json
import os
import pty
import re
import signal
import socket
import subprocess
import urllib.request
from contextlib import suppress
from urllib.error import HTTPError

import pytest

from setpoint.demo import runner
from support.installation import SETPOINT, Installation

ANY_PORT = "--http", "127.0.0.1:0"


def test_in_a_pipe_it_prints_lines_and_serves_the_dashboard(tmp_path):
    with Installation(tmp_path) as setpoint:
        demo = setpoint.start("demo", *ANY_PORT)
        demo.wait_for_output("Launches the cheapest mix")
        url = re.search(r"http://[^/]+", demo.output)[0]
        assert b"<html" in urllib.request.urlopen(url).read()
        assert json.load(urllib.request.urlopen(f"{url}/api/status/gpu"))
        assert demo.stop() == 0
        assert "\x1b" not in demo.output


def test_the_token_guards_its_api(tmp_path):
    with Installation(tmp_path, http_token="secret") as setpoint:
        demo = setpoint.start("demo", *ANY_PORT)
        demo.wait_for_output("Dashboard: ")
        url = re.search(r"http://[^/]+", demo.output)[0] + "/api/fleet"
        with pytest.raises(HTTPError, match="401"):
            urllib.request.urlopen(url)
        demo.wait_for_output("Launches the cheapest mix")
        assert json.load(urllib.request.urlopen(urllib.request.Request(url, None, {"Authorization": "Bearer secret"})))


def test_on_a_terminal_ctrl_c_restores_the_screen_and_leaves_the_story():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "LINES": "30", "PYTHONUTF8": "1"}
    shown = b""
    with subprocess.Popen(
        [*SETPOINT, "demo", "--duration", "2m", *ANY_PORT], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
    ) as demo:
        os.close(theirs)
        while b"Launches" not in shown:
            shown += os.read(ours, 65_536)
        demo.send_signal(signal.SIGINT)
        with suppress(OSError):  # The terminal closes with the program.
            while more := os.read(ours, 65_536):
                shown += more
    os.close(ours)
    during, after = shown.decode().split("\x1b[?1049l")
    assert demo.returncode == 0
    assert "What happens" in during
    assert "1/8 A cold start" in after
    assert "Traceback" not in after


async def test_it_takes_a_free_port_when_its_own_is_taken_and_ends_on_time(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        monkeypatch.setattr(runner, "DEFAULT_ADDRESS", address)
        await runner.run_demo(duration_s=0.1, speed=8, seed=0, address=None)
    assert re.search(r"Dashboard: http://([^/]+)", capsys.readouterr().out)[1] != address
