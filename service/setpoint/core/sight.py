"""Why the actuator cannot look at a deployment or a pool, in its own words."""

from msgspec import Struct

from setpoint_schemas.conditions import Condition
from setpoint_schemas.events import ObserveResult

_MAX_ERROR_CHARS = 500


class Sight(Struct, gc=False):
    trouble: Condition | None = None

    def take(self, result: ObserveResult, now: float) -> None:
        since = self.trouble.since if self.trouble else now
        message = f"The actuator said: {(result.error or '')[:_MAX_ERROR_CHARS]}"
        self.trouble = None if result.error is None else Condition("ObserveFailed", since, message)

    def conditions(self) -> list[Condition]:
        return [self.trouble] if self.trouble else []
