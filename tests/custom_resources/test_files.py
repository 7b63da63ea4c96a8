"""Custom resources and their definitions on the command line."""

import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from support import definitions
from support.cli import setpoint

EXAMPLE = Path(__file__).parents[2] / "deploy/examples/scaledapp.yaml"


def test_the_charts_definitions_are_those_that_the_command_prints():
    printed = json.loads(setpoint("schema", "crds").stdout)["items"]
    assert list(YAML(typ="safe").load_all(definitions.FILE)) == printed, "run `make docs`"


def test_an_object_is_validated_but_left_to_kubectl_to_apply():
    assert "app chat is valid" in setpoint("validate", "-f", EXAMPLE).stdout
    assert "a ScaledApp is applied with kubectl" in setpoint("apply", "-f", EXAMPLE).stderr


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("max_replicas", "maxReplicas", "did you mean max_replicas?"),
        ("kind: ScaledApp", "kind: ScaledApps", "did you mean ScaledApp?"),
        ("  name: chat", "  namespace: prod", "metadata.name: this field is required"),
        ("  deployments:", "  app: search\n  deployments:", "metadata.name gives the name"),
    ],
)
def test_a_wrong_object_is_refused_with_the_cause(tmp_path, right, wrong, cause):
    (path := tmp_path / "chat.yaml").write_text(EXAMPLE.read_text().replace(right, wrong))
    done = setpoint("validate", "-f", path)
    assert (done.exit_code, cause in done.stderr) == (1, True)
