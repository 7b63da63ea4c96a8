import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from support.cli import setpoint

START = 1_767_571_200
TRAFFIC = "time,count\n" + "".join(
    f"{START + 60 * minute},{count}\n" for minute, count in enumerate([600, 620, 580, 900, 1500, 1400, 700, 600] * 2)
)
SPEC = """
app: chat
deployments:
  llm:
    mode: shadow
    control: replicas
    pool: gpu
    resources: {gpu: 1}
    min_replicas: 2
    max_replicas: 40
    policy: {capacity_rps: 5, max_wait: 1s, startup: 30s}
  embed:
    max_replicas: 9
    schedules: [{cron: "8 0 * * *", duration: 1h, min_replicas: 9}]
    policy: {type: custom, name: three, downscale_delay: 0, timeout: 10s}
  rank:
    max_replicas: 9
    policy: {type: hpa, metrics: [{name: kv_cache, target: 0.8}]}
"""


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "traffic.csv").write_text(TRAFFIC)
    (tmp_path / "chat.yaml").write_text(SPEC)
    (tmp_path / "constant.py").write_text("def three(ctx):\n    print(ctx.now)\n    return 3, {}\n")


def backtest(*options):
    result = setpoint("backtest", "traffic.csv", "--json", *options)
    assert result.exit_code == 0, result.stderr
    document = json.loads(result.stdout)
    return document, {row["name"]: row for row in document["results"]}


def test_a_trace_is_all_that_it_needs_and_it_says_what_it_assumed():
    result = setpoint("backtest", "-", stdin=TRAFFIC)
    assert result.exit_code == 0
    assert "13,800 requests in 16m from 2026-01-05T00:00:00Z" in result.stdout
    assert "1 a second, for each replica (default; --capacity)" in result.stdout
    assert "So short a trace says little" in result.stdout
    table = result.stdout.split("─\n")[1].split("\n\n")[0].splitlines()
    assert [row.split()[0] for row in table] == ["predictive", "hpa", "kpa", "ray", "skypilot", "fixed", "lower"]
    assert result.stderr == ""


def test_a_narrow_terminal_gets_whole_words_and_whole_figures(monkeypatch):
    piped = setpoint("backtest", "traffic.csv", "--only", "ray").stdout
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "50"}.items():
        monkeypatch.setenv(name, value)
    shown = re.sub(r"\x1b\[[\d;]*m", "", setpoint("backtest", "traffic.csv", "--only", "ray").stdout)
    assert [word for word in shown.split() if "─" not in word] == [word for word in piped.split() if "─" not in word]
    assert max(map(len, shown.rpartition("\n\n")[2].splitlines())) <= 50


def test_a_spec_in_the_place_of_the_trace_is_pointed_to_its_option():
    assert "goes after --spec" in setpoint("backtest", "chat.yaml").stderr


def test_options_reach_the_model():
    document, rows = backtest("--capacity", 25, "--price", 30, "--startup", "1m30s", "--only", "ray")
    assert list(rows) == ["ray", "fixed", "lower bound"]
    assert (rows["fixed"]["setting"], rows["fixed"]["cost"]) == ("always 1", 8)
    assert rows["ray"]["policy"] == {"type": "ray", "target_ongoing_requests": 175}
    assert document["model"]["startup"] == 90
    assert {"capacity_rps", "price", "startup"}.isdisjoint(document["assumed"])


def test_a_spec_describes_the_service_and_runs_as_if_it_were_active():
    document, rows = backtest("--spec", "chat.yaml", "--deployment", "chat/llm", "--max-wait", 1)
    settings = {"capacity_rps": 5, "max_wait": 1, "startup": 30, "min_replicas": 2, "max_replicas": 40}
    assert settings.items() <= document["model"].items()
    assert rows["chat.yaml"]["changes"] > 0
    assert rows["chat.yaml"]["replica_hours"] == rows["predictive"]["replica_hours"]


def test_a_custom_policy_runs_with_its_spec_or_alone():
    common = ("--policy", "three=constant:three", "--only", "", "--capacity", 10)
    _, rows = backtest(*common, "--spec", "chat.yaml", "--deployment", "chat/embed")
    assert list(rows) == ["chat.yaml", "fixed", "lower bound"]
    assert rows["chat.yaml"]["replica_hours"] == pytest.approx((3 * 8 + 9 * 8) / 60, abs=0.005)
    assert backtest(*common)[1]["three"]["replica_hours"] == pytest.approx(3 * 16 / 60)


def test_tuning_lets_a_peer_meet_the_objective():
    assert not backtest("--only", "skypilot")[1]["skypilot"]["meets_objective"]
    assert backtest("--only", "ray", "--tune", "--startup", 0)[1]["ray"]["meets_objective"]
    assert not backtest("--only", "ray", "--startup", 0)[1]["ray"]["meets_objective"]


def test_it_says_so_when_nothing_meets_the_objective():
    assert backtest("--max-replicas", 2)[0]["best"] is None
    assert "Nothing meets the objective" in setpoint("backtest", "traffic.csv", "--max-replicas", 2).stdout


def test_a_limit_on_tokens_models_llm_servers_beside_their_rivals(tmp_path):
    rows = "".join(f"{START + second + second**2 % 7 / 7},{500 + second},50\n" for second in range(200))
    (tmp_path / "traffic.csv").write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n" + rows)
    document, rows = backtest("--max-ttft", "2.5s", "--max-tpot", "100ms", "--hardware", "llama3-8b-h100")
    assert list(rows) == ["predictive", "keda", "llm-d", "dynamo", "fixed"]
    assert rows["predictive"]["policy"] == {"type": "predictive", "max_ttft": 2.5, "max_tpot": 0.1, "objective": 0.99}
    assert (document["model"]["prompt_tokens"], document["model"]["output_tokens"]) == (599.5, 50)
    assert rows["fixed"]["tpot_s"]["p50"] == pytest.approx(0.0068, abs=1e-4)
    text = setpoint("backtest", "traffic.csv", "--max-tpot", "10ms", "--only", "llm-d").stdout
    assert "because only 0.00% of the requests would be on time even on an idle replica" in text
    assert "are our models of their algorithms" in text
    assert "token counts are used only with --max-ttft" in backtest("--only", "")[0]["trace"]["notes"][-1]


def test_a_spec_with_a_limit_on_tokens_models_llm_servers(tmp_path):
    (tmp_path / "chat.yaml").write_text(SPEC.replace("max_wait: 1s", "max_ttft: 3s"))
    (tmp_path / "traffic.csv").write_text(f"time,count\n{START},60\n{START + 60},90\n")
    document, _ = backtest("--spec", "chat.yaml", "--deployment", "chat/llm", "--only", "", "--prompt-tokens", 50)
    assert {"max_ttft": 3, "max_tpot": None, "prompt_tokens": 50}.items() <= document["model"].items()
    assert {"hardware", "output_tokens"} <= set(document["assumed"])
    _, rows = backtest("--spec", "chat.yaml", "--deployment", "chat/rank", "--only", "", "--max-ttft", 3)
    assert rows["chat.yaml"]["meets_objective"]


def test_the_example_needs_no_file():
    document = json.loads(setpoint("backtest", "--example", "--only", "", "--json", "--jobs", 1).stdout)
    assert document["trace"]["seconds"] == 2 * 86_400
    assert document["best"] == "fixed"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--example", "either a TRACE, or --example"),
        ("--capacity nan", "--capacity: expected from"),
        ("--objective 99", "--objective: expected from 0.01 to 0.999999, got 99"),
        ("--startup soon", "--startup: expected"),
        ("--warm-up 1d", "--warm-up: no requests come after the first 1d"),
        ("--min-replicas 5 --max-replicas 2", "5 is above the maximum of 2"),
        ("--only keda", "keda scales LLM servers; give --max-ttft"),
        ("--max-ttft 2s --capacity 4", "--capacity does not apply to LLM servers"),
        ("--max-tpot 0", "--max-tpot: expected from 0.001"),
        ("--only rey", "did you mean ray?"),
        ("--timezone Paris", "--timezone: expected a name such as Europe/Paris"),
        ("--html absent/report.html", "a folder that exists"),
        ("--html traffic.csv", "would replace traffic.csv"),
        ("--spec chat.yaml", "chat.yaml: it holds 3 deployments"),
        ("--spec chat.yaml --deployment chat/rank", "the gauge kv_cache"),
        ("--spec chat.yaml --deployment chat/embed --jobs 2", "policy three: every call fails"),
    ],
)
def test_a_mistake_gets_one_line(options, message):
    result = setpoint("backtest", "traffic.csv", *options.split())
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_progress_shows_on_a_terminal_and_stays_out_of_the_json():
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "setpoint", "backtest", "traffic.csv", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as child:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        assert json.load(child.stdout)["trace"]["requests"] == 13_800
    assert b"Backtesting" in shown
    assert b"100%" in shown
