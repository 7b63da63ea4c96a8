"""Keeps a borrower from starting replicas again and again in room that its owner leaves free only for moments."""

from math import inf

from msgspec import Struct

from setpoint.core.base.timing import backoff_s

FIRST_HOLD_S = 60.0
MAX_HOLD_S = 600.0
SHORT_LOAN_S = 600.0  # A loan that is taken back within this time was hardly worth a start.
RESET_S = 1800.0  # With no loan or offer taken back for this long, room is lent at once again.


class Lending(Struct, omit_defaults=True):
    """One borrower's recent loans. After a short one, room must stay free for a while before it is lent again."""

    kept: int  # The replicas that were left to it when room was last taken back, or that it has been lent since.
    taken_at: float
    lent_at: float = -inf
    short_loans: int = 0
    offered: int = 0  # The least that it has been entitled to since `offered_at`.
    offered_at: float = inf

    @property
    def due_at(self) -> float:
        """When the room that is on offer will be lent."""
        return self.offered_at + (backoff_s(FIRST_HOLD_S, self.short_loans, MAX_HOLD_S) if self.short_loans else 0)

    def lend_at_once(self, entitled: int, now: float) -> None:
        if entitled > self.kept:
            self.kept, self.lent_at, self.offered_at = entitled, now, inf

    def take_back(self, kept: int, now: float) -> None:
        self.short_loans += now < self.lent_at + SHORT_LOAN_S
        self.kept, self.taken_at, self.lent_at, self.offered_at = kept, now, -inf, inf

    def lend(self, entitled: int, now: float) -> int:
        """How much of its entitlement the borrower gets now."""
        if entitled <= self.kept:
            if self.offered_at < inf:
                self.taken_at, self.offered_at = now, inf
            return entitled
        if self.offered_at == inf:
            self.offered, self.offered_at = entitled, now
        self.offered = min(self.offered, entitled)
        if now >= self.due_at:
            self.kept, self.lent_at = self.offered, now
            self.offered, self.offered_at = entitled, now if entitled > self.kept else inf
        return self.kept
