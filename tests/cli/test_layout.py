import re
import sys

import pytest

from setpoint.cli.screens.layout import labelled, table

SENTENCE = "The forecast is 58.68 requests a second in 43s, plus a margin of 21.94, which at 10 a replica needs 9. " * 2


def drawn():
    lines = [labelled("Why", SENTENCE)]
    for lead in ("4m ago", "x" * 55):
        lines += table(["DECIDED", "DETAIL"], [(lead, SENTENCE)])
    return re.sub(r"\x1b\[\d+m", "", "\n".join(lines))


@pytest.mark.parametrize("columns", [66, 80, 120])
def test_a_terminal_gets_whole_words_within_its_width(monkeypatch, columns):
    piped = drawn()
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert max(map(len, drawn().splitlines())) <= columns
    assert drawn().split() == piped.split()


def test_a_pipe_gets_a_line_for_each_thing():
    assert drawn().count(SENTENCE.rstrip()) == 3
