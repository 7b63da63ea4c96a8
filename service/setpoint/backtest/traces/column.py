"""A column whose cells could be read in two ways, such as 01/02/2026 or 1.234."""

from array import array
from collections.abc import Callable

import numpy as np

from setpoint.backtest.traces.trace import Floats
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

Read = Callable[[object], float]


class Column:
    """Follows every convention until a cell rules it out. If those that are left disagree, the user must choose."""

    def __init__(self, conventions: dict[str, Read], option: str, plain: Callable[[object], float | None]) -> None:
        """`plain` is a quick way with the cells on which all conventions agree."""
        self._conventions = {name: (read, array("d")) for name, read in conventions.items()}
        self._option, self._plain = option, plain
        self._doubt: tuple[str, object] | None = None  # The first cell that they read differently.
        self._settled = ""

    def add(self, place: str, cell: object) -> None:
        if (value := self._plain(cell)) is not None:
            for _, values in self._conventions.values():
                values.append(value)
            return
        causes = {}
        for name, (read, values) in self._conventions.items():
            try:
                values.append(read(cell))
            except Refused as cause:
                causes[name] = cause
        if len(causes) == len(self._conventions):
            raise Refused(f"{place}: {shown(cell)} {next(iter(causes.values()))}{self._settled}")
        for name in causes:
            del self._conventions[name]
            self._settled = f" (going by {shown(cell)} at {place}, the file is not {self._option} {name})"
        if self._doubt is None and len({values[-1] for _, values in self._conventions.values()}) > 1:
            self._doubt = place, cell

    @property
    def doubtful_cell(self) -> object:
        return self._doubt[1] if self._doubt and len(self._conventions) > 1 else None

    def choose(self, convention: str) -> None:
        self._conventions = {convention: self._conventions[convention]}

    def values(self) -> Floats:
        if self._doubt and len(self._conventions) > 1:
            place, cell = self._doubt
            choices = " or ".join(f"{self._option} {name}" for name in self._conventions)
            raise Refused(f"{place}: {shown(cell)} can be read in two ways, and no row settles it; give {choices}")
        return np.frombuffer(next(iter(self._conventions.values()))[1])
