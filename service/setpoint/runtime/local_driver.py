"""Drives an engine without a broker."""

from collections.abc import Callable

from setpoint.core.base.policy_call import PolicyCall
from setpoint.core.engine.engine import ROUTINE_TICK, Engine
from setpoint.runtime.policy_runner import Policies, PolicyRunner
from setpoint_schemas.commands import Command
from setpoint_schemas.messages import BudgetRequest, PolicyAnswer, Tick


class LocalDriver:
    """Ticks an engine, and folds back at once what a worker would send through the log.

    That is the owners' messages to each other, and the answers of custom policies. `on_fault` receives the name of an
    owner whose decision raised, and the error. `on_answer` sees each answer before the engine does.
    """

    def __init__(
        self,
        policies: Policies,
        on_fault: Callable[[str, BaseException], None],
        on_answer: Callable[[PolicyCall, PolicyAnswer], None] = lambda call, answer: None,
    ) -> None:
        self.engine = Engine()
        self.commands: list[Command] = []  # Commands wait here until `drain`, so that an exception loses none.
        self._runner = PolicyRunner(policies)
        self._on_fault, self._on_answer = on_fault, on_answer

    def tick(self, at: float, record: Tick = ROUTINE_TICK) -> None:
        engine = self.engine
        effects = engine.tick(at, record)
        self.commands += effects.commands
        for fault in effects.faults:
            self._on_fault(fault.owner, fault.error)
        for message in effects.messages:
            engine.fold(message, engine.clock)
        for call in effects.calls:
            answer = self._runner.answer(call, engine.clock)
            self._on_answer(call, answer)
            engine.fold(answer, engine.clock)
        if effects.calls:  # A policy's answer belongs to the tick that asked for it.
            self.tick(at, record)
        if any(isinstance(each, BudgetRequest) and each.want and not each.obeys for each in effects.messages):
            self.tick(at, record)  # So does a pool's first answer: one tick gives it, and the next sets the target.
            self.tick(at, record)

    def run_until(self, until: float) -> None:
        """Runs every tick that is due up to and including `until`, each at its own time."""
        while (due := self.engine.next_due()) <= until:
            self.tick(due)

    def drain(self) -> list[Command]:
        """Returns the commands made since the last call."""
        commands, self.commands = self.commands, []
        return commands
