"""Every example in the manual is run or validated, and every link and reference table is current."""

import ast
import importlib
import json
import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
import typer

from setpoint.cli.main import app
from setpoint.core.apps.admission import validate_spec
from setpoint_adapters.files.documents import read_documents
from setpoint_adapters.settings_loader import load_settings
from setpoint_schemas import decode_command, decode_event, encode
from setpoint_schemas.codec import EVENT_TYPES
from setpoint_schemas.policies import AppPolicySpec, DeploymentPolicySpec
from setpoint_schemas.specs import DeploymentSpec
from support import reference
from support.cli import setpoint

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *reference.PAGES]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FIGURE = re.compile(r"\d+(?:[,.]\d+)*%?")
NEED_NO_SERVER = ("validate", "replay", "schema")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(language):
    found = [
        pytest.param(block[2], id=f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}")
        for page in PAGES
        for text in [page.read_text()]
        for block in FENCED.finditer(text)
        if block[1] == language
    ]
    return pytest.mark.parametrize("block", found)


@blocks("yaml")
def test_yaml_is_a_spec_a_part_of_one_or_settings(block, tmp_path):
    (path := tmp_path / "example.yaml").write_text(block)
    for document in read_documents(path):
        if document.get("kind") == "ScaledApp":
            validate_spec(document["spec"] | {"app": document["metadata"]["name"]})
        elif document.keys() & {"deployments", "node_types", "capacity", "node_selector"}:
            validate_spec(document)
        elif set(document) <= set(DeploymentSpec.__struct_fields__) and "url" not in document.get("prometheus", ()):
            usual = {"max_replicas": 100, "policy": {"capacity_rps": 1}}
            validate_spec({"app": "chat", "deployments": {"llm": usual | document}})
        else:
            load_settings(path)


@blocks("json")
def test_json_is_an_event_or_a_command_with_no_unknown_field(block):
    for line in block.splitlines():
        written = json.loads(line)
        message = (decode_event if written["type"] in EVENT_TYPES else decode_command)(line.encode())
        assert set(written) == set(json.loads(encode(message)))


@blocks("python")
def test_python_runs_or_at_least_imports_what_exists(block):
    if "Replay(" in block:
        exec(block, {})
    tree = compile(block, "example", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("setpoint", "support")):
            assert {each.name for each in node.names} <= set(dir(importlib.import_module(node.module)))


@blocks("sh")
def test_commands_exist_with_those_options(block, monkeypatch):
    monkeypatch.chdir(ROOT)
    targets = re.findall(r"^([a-z%-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(re.split(r" [|>&]", line)[0], comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        match words:
            case ["make", target, *_]:
                assert target in targets or (ROOT / f"benchmarks/{target.removeprefix('bench-')}.py").exists()
            case [program, *arguments] if program.endswith("setpoint"):
                check_command(arguments)


def check_command(arguments):
    command, rest = typer.main.get_command(app), arguments
    while hasattr(command, "commands") and not rest[0].startswith("-"):
        command, rest = command.commands[rest[0]], rest[1:]
    given = command.make_context("setpoint", list(rest)).params
    files = [each for each in arguments if re.search(r"\.(jsonl|yaml|gz)$", each)]
    assert all(Path(each).exists() for each in files if each.startswith(("examples/", "deploy/")))
    if arguments[0] == "backtest":
        assert (given["trace"] is None) == given["example"]
    if arguments[0] in NEED_NO_SERVER and all(Path(each).exists() for each in files):
        result = setpoint(*arguments)
        assert (result.exit_code, result.stderr) == (0, "")


@each_page
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCED.sub("", page.read_text())):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            assert anchor in sections(target), link


def sections(page):
    """The text under each heading, with its subsections, by the heading's anchor."""
    text = FENCED.sub("", page.read_text())
    found = {}
    for heading in re.finditer(r"^(#+) (.*)", text, re.MULTILINE):
        anchor = re.sub(r"[^\w -]", "", heading[2]).lower().replace(" ", "-")
        found[anchor] = re.split(rf"(?m)^#{{1,{len(heading[1])}}} ", text[heading.end() :])[0]
    return found


def test_each_figure_in_the_readme_stands_in_the_section_that_it_links_to():
    rows = [row for row in sections(PAGES[0])["measured"].splitlines() if row.startswith("| [")]
    assert rows
    for row in rows:
        name, anchor, claim = re.fullmatch(r"\| \[.*?\]\((.*?)#(.*?)\) \|(.*)\|", row).groups()
        assert set(FIGURE.findall(claim)) <= set(FIGURE.findall(sections(ROOT / name)[anchor])), row


@each_page
def test_reference_tables_are_current(page):
    assert page.read_text() == reference.redrawn(page.read_text()), "run: make docs"


def test_every_field_of_a_policy_is_in_the_reference():
    text = (ROOT / "docs/policies.md").read_text()
    specs = get_args(DeploymentPolicySpec | AppPolicySpec)
    assert [name for spec in specs for name in spec.__struct_encode_fields__ if f"\n| `{name}` |" not in text] == []


def test_the_readme_shows_the_spec_that_it_runs():
    assert f"```yaml\n{(ROOT / 'examples/shadow.yaml').read_text()}```" in PAGES[0].read_text()


def test_the_readme_lists_every_page():
    assert [page.name for page in reference.PAGES if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_every_public_event_is_in_the_reference():
    text = (ROOT / "docs/events.md").read_text()
    assert [name for name in EVENT_TYPES if f"`{name}`" not in text] == []
