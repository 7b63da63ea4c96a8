"""Draws the chart's CustomResourceDefinitions from the structs. `make docs` rewrites the file."""

import io
import json

from ruamel.yaml import YAML

from setpoint_adapters.kubernetes.definitions import definitions
from support.release import CHART

FILE = CHART / "crds" / "setpoint.yaml"


def drawn():
    text, yaml = io.StringIO(), YAML(typ="safe", pure=True)
    yaml.width, yaml.default_flow_style = 200, False
    yaml.dump_all(json.loads(json.dumps(definitions())), text)  # The copy shares no part, so YAML needs no anchors.
    return f"# `make docs` draws this file from the structs.\n{text.getvalue()}"


if __name__ == "__main__":
    FILE.write_text(drawn())
