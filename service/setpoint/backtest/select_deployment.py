"""Selects the one deployment to backtest, from a recording or a spec that may hold many."""

from collections.abc import Collection

from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.errors import shown


def select_deployment(names: Collection[str], wanted: str | None) -> str:
    if wanted is None and len(names) == 1:
        return next(iter(names))
    if wanted is None:
        raise Refused(f"it holds {len(names)} deployments, {shown(sorted(names))}; give --deployment APP/DEPLOYMENT")
    if wanted not in names:
        raise Refused(f"it holds no deployment {shown(wanted)}; {suggest(wanted, names)}")
    return wanted
