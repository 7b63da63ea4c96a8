"""Each `logs/NAME.jsonl` must give the commands in `logs/NAME.commands.jsonl`, on the fields written there."""

import json
from pathlib import Path

import msgspec
import pytest

from setpoint import Replay

LOGS = sorted(path for path in Path(__file__).with_name("logs").glob("*.jsonl") if ".commands" not in path.suffixes)


def play(log, disturb):
    replay, commands = Replay(), []
    for line in log.read_bytes().splitlines():
        commands += replay.send(line)
        if disturb:
            replay.restart()
            commands += replay.send(line) if json.loads(line)["type"] != "tick" else []
    return msgspec.to_builtins(commands)


@pytest.mark.parametrize("log", LOGS, ids=lambda path: path.stem)
def test_a_log_gives_its_commands(log):
    expected = [json.loads(line) for line in log.with_suffix(".commands.jsonl").read_text().splitlines()]
    commands = play(log, disturb=False)
    fields = [*expected, *commands[len(expected) :]]
    assert [
        {name: command.get(name) for name in each} for command, each in zip(commands, fields, strict=False)
    ] == expected


@pytest.mark.parametrize("log", LOGS, ids=lambda path: path.stem)
def test_a_restart_and_a_repeat_after_every_event_change_nothing(log):
    assert play(log, disturb=True) == play(log, disturb=False)
