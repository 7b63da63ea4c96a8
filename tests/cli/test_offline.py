"""`replay`, `validate` and `schema`, and what all commands share."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import jsonschema
import msgspec
import pytest
import typer

from setpoint import Replay
from setpoint.cli.main import app
from setpoint_adapters.files.specs import read_specs
from support.cli import setpoint
from support.installation import SETPOINT
from support.servers import free_port

EXAMPLES = Path(__file__).parents[2] / "examples"
LOGS = sorted(each for each in (Path(__file__).parents[1] / "logs").glob("*.jsonl") if ".commands" not in each.suffixes)

POLICY = {"type": "ray", "upscale_delay_s": 10, "look_back_period_s": 0}
SPEC = {"app": "chat", "deployments": {"llm": {"max_replicas": 9, "initial_replicas": 1, "policy": POLICY}}}
APPLY = json.dumps({"type": "apply", "ts": 100, "spec": SPEC})
METRIC = json.dumps({"type": "metric", "ts": 101, "app": "chat", "deployment": "llm", "source": "edge", "ongoing": 12})
LOG = f"{APPLY}\n{METRIC}\n"


def counts(result):
    return [json.loads(line)["replicas"] for line in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("options", "expected"), [([], [1]), (["--until", "1970-01-01T00:02:00Z"], [1, 6]), (["--until", 99], [])]
)
def test_replay_ends_at_the_last_event_or_where_it_is_told(options, expected):
    result = setpoint("replay", "-", *options, stdin=gzip.compress(LOG.encode()))
    assert (result.exit_code, result.stderr, counts(result)) == (0, "", expected)


def test_replay_names_a_bad_line_and_goes_on():
    result = setpoint("replay", "-", "--until", 120, stdin=f"{APPLY}\n\n\x1b[2J\n{METRIC}\n")
    assert (result.exit_code, counts(result)) == (1, [1, 6])
    assert result.stderr.startswith("setpoint: standard input: line 3: not valid JSON")


@pytest.mark.parametrize(
    ("ts", "place", "cause"),
    [
        (4e9, 3, "more than a year after"),
        (4e9, 2, "ahead of the lines"),
        (10_900, 1, "ahead of the lines"),
        (10_900, 0, "ahead of the lines"),
    ],
)
def test_replay_skips_a_line_whose_time_is_far_ahead(ts, place, cause):
    lines = [APPLY, METRIC, METRIC.replace("101", "120")]
    lines.insert(place, METRIC.replace("101", str(ts)))
    result = setpoint("replay", "-", stdin="\n".join(lines))
    assert (result.exit_code, counts(result)) == (1, [1, 6])
    assert f"line {place + 1}: ts: " in result.stderr
    assert cause in result.stderr


def test_replay_follows_a_log_across_a_long_pause():
    later = [METRIC.replace("101", str(ts)) for ts in (10_900, 10_915)]
    result = setpoint("replay", "-", stdin="\n".join([APPLY, *later]))
    assert (result.exit_code, counts(result)) == (0, [1, 6])


def test_replay_tries_another_spec_in_place_of_the_logs(tmp_path):
    (spec := tmp_path / "spec.json").write_text(json.dumps(SPEC).replace('"max_replicas": 9', '"max_replicas": 4'))
    assert counts(setpoint("replay", "-", "--spec", spec, "--until", 120, stdin=LOG)) == [1, 4]


def test_replay_says_when_no_spec_names_the_events():
    assert "as no spec names their app" in setpoint("replay", "-", stdin=METRIC).stderr


def test_replay_runs_a_custom_policy():
    log = LOG.replace(json.dumps(POLICY), '{"type": "custom", "name": "mine", "upscale_delay": 0}')
    assert counts(setpoint("replay", "-", "--policy", "mine=support.policies:by_load", stdin=log)) == [1, 2]


def test_replay_stops_quietly_when_its_reader_does(tmp_path):
    pins = [{"type": "pin", "ts": 200 + n, "app": "chat", "deployment": "llm", "replicas": n} for n in range(3000)]
    (log := tmp_path / "log").write_text("\n".join([APPLY, *map(json.dumps, pins)]))
    with subprocess.Popen([*SETPOINT, "replay", log], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_validate_names_every_spec_that_is_wrong():
    result = setpoint("validate", "-f", "-", stdin="app: a\n---\npool: b\nmax_instance: 1\n")
    assert (result.exit_code, result.stderr.splitlines()) == (
        1,
        [
            "setpoint: standard input, document 1: deployments: this field is required",
            "setpoint: standard input, document 2: max_instance: unknown field; did you mean max_instances?",
        ],
    )


def test_a_users_text_cannot_drive_the_terminal():
    assert "\x1b" not in setpoint("validate", "-f", "-", stdin='{"app": "a", "\\u001b[2J": 1}').stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["replay", "missing.jsonl"], "missing.jsonl: no such file"),
        (["replay", "."], ".: is a directory"),
        (["replay", "-", "--until", "noon"], "--until: expected Unix seconds"),
        (["replay", "-", "--policy", "mine"], "--policy: expected NAME=MODULE:ATTR"),
        (["replay", "-", "--policy", "mine=nowhere:f"], "policy mine: cannot load nowhere:f"),
        (["validate", "-f", "missing.yaml"], "missing.yaml: no such file"),
    ],
    ids=str,
)
def test_bad_arguments_get_one_line(arguments, message):
    result = setpoint(*arguments, stdin="")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert result.stderr.startswith(f"setpoint: {message}")


@pytest.fixture(scope="module")
def validators():
    schemas = json.loads(setpoint("schema").stdout)
    del schemas["asyncapi"]
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)
    return {name: jsonschema.Draft202012Validator(schema) for name, schema in schemas.items()}


def test_the_spec_schema_takes_the_examples_and_refuses_a_typing_error(validators):
    for document in read_specs(EXAMPLES / "chat.yaml"):
        validators["spec"].validate(document.written)
        assert not validators["spec"].is_valid(document.written | {"polcy": None})


@pytest.mark.parametrize("log", LOGS, ids=lambda path: path.stem)
def test_the_schemas_describe_what_goes_in_and_comes_out(validators, log):
    replay, owners = Replay(), set()
    for event in map(json.loads, log.read_text().splitlines()):
        validators["event"].validate(event)
        for command in replay.send(event):
            validators["command"].validate(msgspec.json.decode(msgspec.json.encode(command)))
            owners.add(command.owner)
    for owner in owners:
        validators["status"].validate(replay.status(owner))


def test_every_reference_in_the_asyncapi_document_resolves():
    text = setpoint("schema", "asyncapi", "--prefix", "acme").stdout
    document = json.loads(text)
    assert document["channels"]["events"]["address"] == "acme.events"
    references = {line.split('"')[3] for line in text.splitlines() if '"$ref"' in line}
    assert len(references) > 30
    for reference in references:
        found = document
        for step in reference.removeprefix("#/").split("/"):
            found = found[step]


def leaves(command, path=()):
    children = getattr(command, "commands", None)
    return [leaf for name, child in children.items() for leaf in leaves(child, (*path, name))] if children else [path]


@pytest.mark.parametrize("path", leaves(typer.main.get_command(app)), ids=" ".join)
def test_every_command_has_help_with_an_example(path):
    result = setpoint(*path, "--help")
    assert result.exit_code == 0
    assert f"setpoint {' '.join(path)}" in result.stdout.partition("Example")[2]


@pytest.mark.parametrize("group", [(), ("actuate",), ("rollout",)], ids=str)
def test_no_summary_of_a_command_is_cut_short(group):
    listed = setpoint(*group, "--help").stdout.partition("Commands:")[2]
    assert listed
    assert "..." not in listed


def test_a_missing_redis_is_named_in_plain_words():
    address = f"127.0.0.1:{free_port()}"
    result = setpoint("status", "--redis", f"redis://{address}")
    assert (result.exit_code, result.stderr) == (1, f"setpoint: Redis at {address}: connection refused\n")


@pytest.mark.parametrize("command", ["demo --http 127.0.0.1:0", "backtest - --only hpa"])
def test_a_closed_pipe_ends_a_command_that_draws_as_quietly(command):
    unread, pipe = os.pipe()
    os.close(unread)
    trace = b"time,count\n2026-01-05 08:00,60\n2026-01-05 08:01,90\n"
    result = subprocess.run(
        [*SETPOINT, *command.split()], input=trace, stdout=pipe, stderr=subprocess.PIPE, timeout=120
    )
    os.close(pipe)
    assert (result.returncode, result.stderr) == (141, b"")


def test_version():
    assert setpoint("--version").stdout.startswith("setpoint 0.")


def test_the_shell_completes_commands(monkeypatch):
    for name, value in {"_SETPOINT_COMPLETE": "complete_bash", "COMP_WORDS": "setpoint val", "COMP_CWORD": "1"}.items():
        monkeypatch.setenv(name, value)
    assert setpoint().stdout == "validate\n"
