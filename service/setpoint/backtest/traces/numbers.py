"""Counts and rates, as people and spreadsheets write them."""

import re
from functools import partial
from math import isnan, nan
from unicodedata import normalize

from setpoint.backtest.traces.column import Column
from setpoint.backtest.traces.trace import MAX_REQUESTS
from setpoint_schemas import Refused

_MISSING = {"", "nan", "null", "none"}
_SPACES = " '\u2019"
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # Before the fraction, and between thousands.
_SPELLINGS = {
    name: re.compile(rf"\+?(\d*|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+)(?:[{point}](\d*))?(e[-+]?\d{{1,3}})?")
    for name, (point, group) in _MARKS.items()
}
_NOT_A_NUMBER = f"is not a number from 0 to {MAX_REQUESTS:.0e}"


def number_column(decimal: str | None) -> Column:
    """A missing value is read as NaN."""
    return Column({name: partial(_read, name) for name in _MARKS if decimal in (None, name)}, "--decimal", _plain)


def _plain(cell: object) -> float | None:
    if cell is None or (isinstance(cell, str) and cell.strip().lower() in _MISSING):
        return nan
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return float(cell) if 0 <= cell <= MAX_REQUESTS or (isinstance(cell, float) and isnan(cell)) else None
    return None


def _read(decimal: str, cell: object) -> float:
    match = _SPELLINGS[decimal].fullmatch(normalize("NFKC", cell).strip().lower()) if isinstance(cell, str) else None
    if match is None or not (match[1] or match[2]):
        raise Refused(_NOT_A_NUMBER)
    whole = re.sub(r"\D", "", match[1])
    if (value := float(f"{whole}.{match[2] or 0}{match[3] or ''}")) > MAX_REQUESTS:
        raise Refused(_NOT_A_NUMBER)
    return value
