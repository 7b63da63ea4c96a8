"""An attribute may be renamed freely, so long as its stored name stays."""

import msgspec
import pytest

from formats.specimen import HERE
from formats.stored_names import stored_paths
from setpoint.core.engine.owner import FORMAT, Owner


def test_every_field_keeps_its_stored_name_and_position():
    released = (HERE / "names" / f"{FORMAT}.txt").read_text().split()
    lost = sorted(set(released) - set(stored_paths(Owner)))
    assert len(released) > 300
    assert lost == [], "map the attribute's new name to its stored one in core/base/stored_names.py"


@pytest.mark.parametrize(("rename", "expected"), [(None, ["/0:history"]), ({"history": "trend"}, ["/0:trend"])])
def test_a_renamed_attribute_is_noticed_unless_it_is_mapped(rename, expected):
    assert stored_paths(msgspec.defstruct("Stored", [("history", int)], array_like=True, rename=rename)) == expected
