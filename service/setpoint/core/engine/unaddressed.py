"""Replies to messages whose addressee does not exist, so that their senders do not wait for ever."""

from setpoint_schemas.events import Event
from setpoint_schemas.messages import BudgetGrant, BudgetRequest


def reply_to(message: Event, now: float) -> Event | None:
    """Tells a deployment that its pool is missing, or a pool that a deployment has left."""
    if isinstance(message, BudgetRequest) and message.want is not None:
        return BudgetGrant(
            ts=now,
            app=message.app,
            deployment=message.deployment,
            pool=message.pool,
            kind="missing",
            version=max(message.obeys, 1),
            answers=message.seq,
        )
    if isinstance(message, BudgetGrant):
        return BudgetRequest(
            ts=now, pool=message.pool, app=message.app, deployment=message.deployment, seq=message.answers
        )
    return None
