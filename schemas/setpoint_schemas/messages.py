"""The events that workers write for themselves, so that the log alone explains every decision."""

from typing import Annotated

from setpoint_schemas.events import Event
from setpoint_schemas.values import Name, Sample, Seq, doc


class Tick(Event, frozen=True, kw_only=True, tag="tick"):
    """Time has reached `ts`."""

    @property
    def from_worker(self) -> bool:
        return True


class PolicyAnswer(Event, frozen=True, kw_only=True, tag="policy.answer"):
    """What a custom policy returned, or why it did not."""

    app: Name
    deployment: Annotated[Name | None, doc("Left out for the app's own policy.")] = None
    call: Annotated[Seq, doc("Which call this answers.")]
    replicas: Annotated[dict[Name, Sample], doc("The counts that it wants.")] = {}
    states: Annotated[dict[Name, bytes], doc("Its state for each deployment.")] = {}
    error: Annotated[str | None, doc("Why the call failed.")] = None

    @property
    def owner(self) -> str:
        return self.app

    @property
    def from_worker(self) -> bool:
        return True


AnyMessage = Tick | PolicyAnswer
