"""The short form of `make chaos`: every kind of fault once. Then its evidence is falsified, to test the checker."""

import json
import logging
from dataclasses import replace

import msgspec
import pytest

from benchmarks.chaos.checker import findings
from benchmarks.chaos.report import report
from benchmarks.chaos.run import run
from setpoint.storage.formats import SNAPSHOT
from setpoint_schemas import decode_command, encode

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("aiokafka"), "propagate", False)  # Its retries would bury a failure.
        return run(tmp_path_factory.mktemp("chaos"), seed=14, rounds=1, cells=1)


@pytest.fixture
def evidence(outcome):
    return replace(outcome[1], errors=[], unconverged=[])


def found(evidence, **falsified):
    return {kind: examples for kind, examples in findings(replace(evidence, **falsified))[0].items() if examples}


def test_no_fault_loses_a_command_or_leaks_an_instance(outcome, capsys):
    status = report(*outcome)
    printed = capsys.readouterr().out
    result = json.loads(printed.splitlines()[-1])
    assert (status, result["lost"], result["conflicting"], result["leaked"]) == (0, 0, 0, 0), printed
    assert result["faults"] == len(result["kinds"]) == 7
    kinds = {decode_command(value).type for value in outcome[1].commands}
    assert kinds >= {"scale", "replica.start", "replica.stop", "instance.launch", "instance.terminate"}


@pytest.mark.parametrize("pick", [min, max], ids=["before the flush", "after it"])
def test_a_missing_command_is_lost(evidence, pick):
    missing = pick(evidence.commands, key=lambda value: decode_command(value).seq)
    assert found(evidence, commands=[each for each in evidence.commands if each != missing]) == {"lost": [missing]}


def test_a_second_command_with_one_id_conflicts(evidence):
    first = min(map(decode_command, evidence.commands), key=lambda command: command.seq)
    forged = encode(msgspec.structs.replace(first, reason="forged"))
    assert found(evidence, commands=[*evidence.commands, forged]) == {"stray": [forged], "conflicting": [first.id]}


def test_a_stored_state_that_the_log_does_not_give_has_diverged(evidence):
    partition, stored = next((at, each) for at, each in enumerate(evidence.last) if "ray-0" in each.snapshots)
    emptied = SNAPSHOT.encode(msgspec.structs.replace(SNAPSHOT.decode(stored.snapshots["ray-0"]), state=None))
    last = list(evidence.last)
    last[partition] = msgspec.structs.replace(stored, snapshots=stored.snapshots | {"ray-0": emptied})
    [difference] = found(evidence, last=last)["diverged"]
    assert difference.startswith("ray-0 ")


def test_an_instance_that_is_left_running_fails_the_run(outcome, capsys):
    faults, evidence = outcome
    assert report(faults, replace(evidence, left_running=["i-1"])) == 1
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["leaked"] == 1
