"""A deployment's requests to its pools. Each replica has one claim, which the pool answers with a placement.

Claims travel in small pages, and a message states all of one page. So a change costs one page, whatever the number of
replicas, and a message that is lost, repeated or overtaken is put right by the next one.
"""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct, field

from setpoint.core.base import stored_names
from setpoint.core.base.tick_context import DeploymentTick
from setpoint.core.base.timing import next_seq
from setpoint.core.controllers.replicas.suspects import Suspects
from setpoint_schemas.commands import Place
from setpoint_schemas.messages import RESEND_S, RETRY_S, Claim, ClaimPage, Need, Notice, PlacementPage
from setpoint_schemas.specs import Role
from setpoint_schemas.values import Market

PAGE_MEMBERS = 64
CLOSE_RETRY_S = 120.0  # How long a pool that may no longer exist is told that a page is closed.


class Requirements(Struct, frozen=True):
    """What one replica needs, and from where."""

    pool: str
    needs: tuple[Need, ...]
    market: Market | None
    covered: bool = False  # Others stand in for the replica, so it can wait for a type that was not just reclaimed.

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


class _Claim(Struct, array_like=True):
    cloud_ids: tuple[str, ...]
    adopted: bool
    notice: Notice | None = None


class _Page(Struct, rename=stored_names.CLAIM_PAGE):
    """The claims of replicas that have the same requirements. A page that has become empty is closed for good."""

    requirements: Requirements
    claims: dict[str, _Claim] = {}
    sent_seq: int = 0
    answer_seq: int = 0
    closed_at: float | None = None
    shortage: str | None = None
    blocked: bool = True  # Until the pool says that the wait is only for a boot.

    @property
    def full(self) -> bool:
        return len(self.claims) * sum(need.count for need in self.requirements.needs) >= PAGE_MEMBERS


class PlacementRequests(Struct, rename=stored_names.PLACEMENT_REQUESTS):
    """All of a deployment's claims. They may change at any time, and `send` tells the pools at the end of each tick."""

    app: str = ""  # The controller sets both names.
    deployment: str = ""
    pages: dict[int, _Page] = {}
    page_of: dict[str, int] = {}
    last_page: int = 0
    pages_with_space: set[int] = set()
    dirty_pages: set[int] = set()
    unanswered_pages: set[int] = set()
    orphaned_pages: dict[int, str] = {}  # The pool of each page that it holds and this side has forgotten.
    retry_at: float = -inf
    resend_at: float = -inf
    suspects: Suspects = field(default_factory=Suspects)

    @property
    def empty(self) -> bool:
        """Whether nothing is claimed, and the pools know it."""
        return not self.pages and not self.orphaned_pages

    @property
    def blocked(self) -> bool:
        """Whether some replica waits for more than a boot."""
        return any(page.blocked for page in self.pages.values() if page.claims)

    def claim(self, replica: str, requirements: Requirements, now: float) -> None:
        """Asks for room for a replica that has not started."""
        self._add(replica, requirements, _Claim((), adopted=False), now)

    def adopt(self, replica: str, requirements: Requirements, placement: Sequence[Place] | None, now: float) -> None:
        """Accounts for a replica that already runs, at the placement that its actuator reports, if any."""
        where = {(place.role, place.index): place.cloud_id for place in placement or ()}
        cloud_ids = tuple(where.get(member, "") for member in requirements.members())
        known = all(0 < len(cloud_id) <= 253 for cloud_id in cloud_ids)
        self._add(replica, requirements, _Claim(cloud_ids if known else (), adopted=True), now)

    def release(self, replica: str) -> None:
        """Gives back the room of a replica that has ended, if it had a claim."""
        if (number := self.page_of.pop(replica, None)) is not None:
            del self.pages[number].claims[replica]
            self.dirty_pages.add(number)
            self.pages_with_space.add(number)

    def placement(self, replica: str) -> list[Place]:
        """Where each member is. The list is empty with no claim or until all have a place, and then never changes."""
        if replica not in self.page_of:
            return []
        page = self.pages[self.page_of[replica]]
        places = zip(page.requirements.members(), page.claims[replica].cloud_ids, strict=False)
        return [Place(role=role, index=index, cloud_id=cloud_id) for (role, index), cloud_id in places]

    def pool_of(self, replica: str) -> str | None:
        number = self.page_of.get(replica)
        return None if number is None else self.pages[number].requirements.pool

    def cloud_ids(self, replica: str) -> list[str]:
        return [place.cloud_id for place in self.placement(replica)]

    def notice(self, replica: str) -> Notice | None:
        """Why a replica cannot stay. The pool may withdraw `consolidation`, and any notice may turn into `gone`."""
        number = self.page_of.get(replica)
        return None if number is None else self.pages[number].claims[replica].notice

    def shortage(self, replica: str) -> str:
        """What a replica with no placement is waiting for."""
        page = self.pages[self.page_of[replica]]
        return page.shortage or f"pool {page.requirements.pool} has not answered"

    def fold(self, answer: PlacementPage) -> list[str]:
        """Records a pool's answer. Returns the replicas whose placement or notice changed."""
        page = self.pages.get(answer.page)
        if page is None:
            if answer.grants or answer.shortage:
                self.orphaned_pages[answer.page] = answer.pool
            return []
        if answer.seq <= page.answer_seq:
            return []
        page.answer_seq, page.shortage, page.blocked = answer.seq, answer.shortage, answer.blocked
        if answer.answers >= page.sent_seq:
            self.unanswered_pages.discard(answer.page)
            if page.closed_at is not None:
                self._remove_page(answer.page)
        changed = []
        for replica, grant in sorted(answer.grants.items()):
            claim = page.claims.get(replica)
            if claim is None or claim.cloud_ids not in ((), grant.cloud_ids):
                continue  # A pool that lost its state learns the real place from the next message.
            if (claim.cloud_ids, claim.notice) != (grant.cloud_ids, grant.notice):
                claim.cloud_ids, claim.notice = grant.cloud_ids, grant.notice
                changed.append(replica)
        return changed

    def send(self, tick: DeploymentTick) -> None:
        due, self.dirty_pages = self.dirty_pages, set()
        if tick.now >= self.resend_at:
            due, self.resend_at = set(self.pages), tick.now + RESEND_S
        if tick.now >= self.retry_at or not self.unanswered_pages:
            due, self.retry_at = due | self.unanswered_pages, tick.now + RETRY_S
        for number in sorted(due):
            self._send_page(number, tick)
        if not tick.recovering:  # Until then, an orphaned page may hold replicas that have yet to be adopted.
            for number, pool in sorted(self.orphaned_pages.items()):
                self._send_message(number, _Page(Requirements(pool, (), None)), tick)
            self.orphaned_pages = {}
        if self.pages:
            tick.requeue_at(min(self.resend_at, self.retry_at if self.unanswered_pages else inf))

    def _add(self, replica: str, requirements: Requirements, claim: _Claim, now: float) -> None:
        self.release(replica)
        number = min(
            (number for number in self.pages_with_space if self.pages[number].requirements == requirements),
            default=None,
        )
        if number is None:
            number = self.last_page = next_seq(self.last_page, now)
            self.pages[number] = _Page(requirements)
            self.pages_with_space.add(number)
        self.pages[number].claims[replica] = claim
        self.page_of[replica] = number
        self.dirty_pages.add(number)
        if self.pages[number].full:
            self.pages_with_space.remove(number)

    def _send_page(self, number: int, tick: DeploymentTick) -> None:
        page = self.pages[number]
        if not page.claims and page.closed_at is None:
            page.closed_at = tick.now
            self.pages_with_space.discard(number)
        self._send_message(number, page, tick)
        self.unanswered_pages.add(number)
        if page.closed_at is not None and tick.now >= page.closed_at + CLOSE_RETRY_S:
            self._remove_page(number)

    def _send_message(self, number: int, page: _Page, tick: DeploymentTick) -> None:
        page.sent_seq = tick.next_seq()
        message = ClaimPage(
            ts=tick.now,
            pool=page.requirements.pool,
            app=self.app,
            deployment=self.deployment,
            page=number,
            seq=page.sent_seq,
            needs=page.requirements.needs,
            market=page.requirements.market,
            covered=page.requirements.covered,
            claims={replica: Claim(claim.cloud_ids, claim.adopted) for replica, claim in sorted(page.claims.items())},
            avoid=self.suspects.avoided(tick.now),
            faulty=self.suspects.faulty(tick.now),
        )
        tick.send_message(message)

    def _remove_page(self, number: int) -> None:
        del self.pages[number]
        self.unanswered_pages.discard(number)
