"""A program written against a release keeps working. public_api.json is the released API: never take from it."""

import json
from pathlib import Path

import pytest

from support.public_api import public_api

RELEASED = json.loads(Path(__file__).with_name("public_api.json").read_text())


def accepts_every_call(now, released):
    """Whether parameters have only been appended with defaults, or given defaults."""
    positional = [
        [each.rstrip("?") for each in side if "=" not in each and "**" not in each] for side in (now, released)
    ]
    kept = all(each in now or f"{each}?" in now for each in released)
    required = all(each in released for each in now if not each.endswith("?") and not each.startswith("*"))
    return kept and required and positional[0][: len(positional[1])] == positional[1]


def test_every_released_name_is_at_its_path_and_takes_the_released_arguments():
    now = public_api()
    assert RELEASED.keys() - now.keys() == set()
    changed = {path: now[path] for path, old in RELEASED.items() if old and not accepts_every_call(now[path], old)}
    assert changed == {}


@pytest.mark.parametrize(
    ("now", "compatible"),
    [
        (["a", "b?", "c?", "k=?", "new=?"], True),
        (["a", "c?", "b?", "k="], False),
        (["a", "b", "k="], False),
        (["a", "b?", "k=", "new="], False),
        (["a", "b?"], False),
    ],
)
def test_a_breaking_change_is_told_from_an_addition(now, compatible):
    assert accepts_every_call(now, ["a", "b?", "k="]) is compatible
