"""A deployment's side of the talk with its pools.

Claims travel in small pages, and a message states all of one page. So a change costs one page, whatever the size of
the fleet, and a message that is lost, repeated or overtaken is put right by the next one.
"""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct

from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.base.timing import next_seq
from setpoint_schemas.commands import Place
from setpoint_schemas.messages import RESEND_S, Claim, ClaimPage, Need, Notice, PlacementPage
from setpoint_schemas.specs import Role
from setpoint_schemas.values import Market

PAGE_MEMBERS = 64
RETRY_S = 5.0
FAREWELL_S = 120.0  # How long a pool that may no longer exist is told that a page is closed.


class Requirements(Struct, frozen=True):
    """What one replica needs, and from where."""

    pool: str
    needs: tuple[Need, ...]
    market: Market | None
    covered: bool = False  # Others stand in for it, so it can wait for a type that was not just reclaimed.

    @classmethod
    def of(
        cls,
        pool: str,
        resources: dict[str, float],
        roles: dict[str, Role],
        market: Market | None,
        covered: bool = False,
    ) -> "Requirements":
        needs = tuple(Need(name, role.count, role.resources) for name, role in sorted(roles.items()))
        return cls(pool, needs or (Need(None, 1, resources),), market, covered)

    def members(self) -> Iterator[tuple[str | None, int]]:
        return ((need.role, index) for need in self.needs for index in range(need.count))


class _Held(Struct, array_like=True):
    cloud_ids: tuple[str, ...]
    adopted: bool
    notice: Notice | None = None


class _Page(Struct):
    want: Requirements
    held: dict[str, _Held] = {}
    sent_seq: int = 0
    heard_seq: int = 0
    closed_at: float | None = None
    shortage: str | None = None
    blocked: bool = True  # Until its pool says otherwise.

    @property
    def full(self) -> bool:
        return len(self.held) * sum(need.count for need in self.want.needs) >= PAGE_MEMBERS


class PlacementRequests(Struct):
    """Call `claim` and `release` at any time, `fold` for each `PlacementPage`, and `send` at the end of every turn."""

    app: str
    deployment: str
    pages: dict[int, _Page] = {}
    page_of: dict[str, int] = {}
    last_page: int = 0
    roomy: set[int] = set()
    changed: set[int] = set()
    unanswered: set[int] = set()
    strays: dict[int, str] = {}  # Pages that a pool holds and this side has forgotten, with that pool's name.
    retry_at: float = -inf
    resend_at: float = -inf

    def __contains__(self, replica: str) -> bool:
        return replica in self.page_of

    @property
    def empty(self) -> bool:
        """Nothing is claimed, and the pools know it."""
        return not self.pages and not self.strays

    @property
    def blocked(self) -> bool:
        """Some replica waits for more than a boot."""
        return any(page.blocked for page in self.pages.values() if page.held)

    def claim(self, replica: str, want: Requirements, now: float) -> None:
        """Ask for room for a replica that has not started."""
        self._add(replica, want, _Held((), adopted=False), now)

    def adopt(self, replica: str, want: Requirements, placement: Sequence[Place] | None, now: float) -> None:
        """Account for a replica that already runs, at the placement that its actuator reports, if any."""
        where = {(place.role, place.index): place.cloud_id for place in placement or ()}
        cloud_ids = tuple(where.get(member, "") for member in want.members())
        known = all(0 < len(cloud_id) <= 253 for cloud_id in cloud_ids)
        self._add(replica, want, _Held(cloud_ids if known else (), adopted=True), now)

    def release(self, replica: str) -> None:
        """Give its room back, once it is no longer live. It need not have a claim."""
        if (number := self.page_of.pop(replica, None)) is not None:
            del self.pages[number].held[replica]
            self.changed.add(number)
            self.roomy.add(number)

    def placement(self, replica: str) -> list[Place] | None:
        """None until every member has a place on a running instance. After that it never changes."""
        page = self.pages[self.page_of[replica]]
        places = zip(page.want.members(), page.held[replica].cloud_ids, strict=False)
        return [Place(role=role, index=index, cloud_id=cloud_id) for (role, index), cloud_id in places] or None

    def notice(self, replica: str) -> Notice | None:
        """Why it cannot stay. The pool may take back `consolidation`, and any other notice may turn into `gone`."""
        number = self.page_of.get(replica)
        return None if number is None else self.pages[number].held[replica].notice

    def shortage(self, replica: str) -> str:
        """What a replica with no placement is waiting for."""
        page = self.pages[self.page_of[replica]]
        return page.shortage or f"pool {page.want.pool} has not answered"

    def fold(self, answer: PlacementPage) -> list[str]:
        """Returns the replicas whose placement or notice changed. Any answer calls for a turn."""
        page = self.pages.get(answer.page)
        if page is None:
            if answer.grants or answer.shortage:
                self.strays[answer.page] = answer.pool
            return []
        if answer.seq <= page.heard_seq:
            return []
        page.heard_seq, page.shortage, page.blocked = answer.seq, answer.shortage, answer.blocked
        if answer.answers >= page.sent_seq:
            self.unanswered.discard(answer.page)
            if page.closed_at is not None:
                self._forget(answer.page)
        news = []
        for replica, grant in sorted(answer.grants.items()):
            held = page.held.get(replica)
            if held is None or held.cloud_ids not in ((), grant.cloud_ids):
                continue  # A pool that lost its state learns the real place from the next message.
            if (held.cloud_ids, held.notice) != (grant.cloud_ids, grant.notice):
                held.cloud_ids, held.notice = grant.cloud_ids, grant.notice
                news.append(replica)
        return news

    def send(self, tick: DeploymentTick) -> None:
        due, self.changed = self.changed, set()
        if tick.now >= self.resend_at:
            due, self.resend_at = set(self.pages), tick.now + RESEND_S
        if tick.now >= self.retry_at or not self.unanswered:
            due, self.retry_at = due | self.unanswered, tick.now + RETRY_S
        for number in sorted(due):
            self._send_page(number, tick)
        if not tick.recovering:  # Until then, a stray page may hold replicas that have yet to be adopted.
            for number, pool in sorted(self.strays.items()):
                self._tell(number, _Page(Requirements(pool, (), None)), tick)
            self.strays = {}
        if self.pages:
            tick.requeue_at(min(self.resend_at, self.retry_at if self.unanswered else inf))

    def _add(self, replica: str, want: Requirements, held: _Held, now: float) -> None:
        self.release(replica)
        number = min((number for number in self.roomy if self.pages[number].want == want), default=None)
        if number is None:
            number = self.last_page = next_seq(self.last_page, now)
            self.pages[number] = _Page(want)
            self.roomy.add(number)
        self.pages[number].held[replica] = held
        self.page_of[replica] = number
        self.changed.add(number)
        if self.pages[number].full:
            self.roomy.remove(number)

    def _send_page(self, number: int, tick: DeploymentTick) -> None:
        page = self.pages[number]
        if not page.held and page.closed_at is None:
            page.closed_at = tick.now
            self.roomy.discard(number)
        self._tell(number, page, tick)
        self.unanswered.add(number)
        if page.closed_at is not None and tick.now >= page.closed_at + FAREWELL_S:
            self._forget(number)

    def _tell(self, number: int, page: _Page, tick: DeploymentTick) -> None:
        page.sent_seq = tick.next_seq()
        message = ClaimPage(
            ts=tick.now,
            pool=page.want.pool,
            app=self.app,
            deployment=self.deployment,
            page=number,
            seq=page.sent_seq,
            needs=page.want.needs,
            market=page.want.market,
            covered=page.want.covered,
            claims={replica: Claim(held.cloud_ids, held.adopted) for replica, held in sorted(page.held.items())},
        )
        tick.send_message(message)

    def _forget(self, number: int) -> None:
        del self.pages[number]
        self.unanswered.discard(number)
