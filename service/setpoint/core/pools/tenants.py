"""The pool's side of the talk with deployments: which replica has which room."""

from collections.abc import Iterator, Sequence
from math import inf

from msgspec import Struct

from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.demands import ABANDONED_S, WITHDRAWN_S
from setpoint.core.pools.instances import Instance, Instances
from setpoint.core.pools.shapes import Shape
from setpoint_schemas.messages import RESEND_S, Claim, ClaimPage, Grant, Notice, PlacementPage

URGENCY: tuple[Notice | None, ...] = (None, "consolidation", "evicted", "interrupted", "gone")
ASK_AFTER_S = 2 * RESEND_S

Kind = tuple[tuple[Shape, int], ...]  # The members of one replica.


class Page(Struct):
    app: str
    deployment: str
    number: int
    seq: int
    heard_at: float
    kind: Kind
    replicas: list[str] = []
    told_at: float = 0.0
    shortage: str | None = None
    blocked: bool = False

    def key_of(self, replica: str) -> str:
        return f"{self.app}/{self.deployment}/{replica}"


class Tenant(Struct, omit_defaults=True):
    """One replica. Its seats may change until it is granted them, and never after."""

    page: str
    seats: list[str] = []  # An instance for each member; "" where that is not known.
    cloud_ids: tuple[str, ...] = ()
    notice: Notice | None = None


class Tenants(Struct):
    pages: dict[str, Page] = {}
    all: dict[str, Tenant] = {}
    waiting: dict[str, None] = {}  # Not granted yet, oldest first.
    unlocated: set[str] = set()  # Adopted, and nobody knows where they run.
    strangers: dict[str, list[str]] = {}  # Those on instances that have not been reported yet, by cloud id.
    untold: set[str] = set()

    def kind(self, key: str) -> Kind:
        return self.pages[self.all[key].page].kind

    def take(self, message: ClaimPage, instances: Instances, now: float) -> bool:
        """Returns whether anything changed. The page is answered either way."""
        name = f"{message.app}/{message.deployment}/{message.page}"
        if name not in self.pages:
            shapes = (Shape.of(need.resources, message.market, True, message.covered) for need in message.needs)
            kind = tuple(zip(shapes, (need.count for need in message.needs), strict=True))
            self.pages[name] = Page(message.app, message.deployment, message.page, -1, now, kind)
        page = self.pages[name]
        if message.seq <= page.seq:
            return False
        self.untold.add(name)
        claims = message.claims if page.kind else {}
        dropped = [page.key_of(replica) for replica in page.replicas if replica not in claims]
        self._drop(dropped, instances, now)
        page.seq, page.heard_at, page.replicas = message.seq, now, list(claims)
        news = [self._take_claim(name, replica, claim, instances, now) for replica, claim in claims.items()]
        return bool(dropped) or any(news)

    def expire(self, instances: Instances, listening_since: float, now: float) -> float:
        """Close the pages of apps that are no more. Returns when to look again."""
        ends = []
        for page in (page for page in self.pages.values() if page.replicas):
            if now < (end := max(page.heard_at, listening_since) + ABANDONED_S):
                ends.append(end)
            else:
                self._drop([page.key_of(replica) for replica in page.replicas], instances, now)
                page.replicas = []
        return min(ends, default=inf)

    def seat(self, key: str, seats: Sequence[Instance | None], now: float) -> None:
        self.all[key].seats = [instance.id if instance else "" for instance in seats]
        for shape, instance in zip(members(self.kind(key)), seats, strict=True):
            if instance is not None:
                instance.hold(instance.tenants, key, shape, 1, now)

    def unseat(self, key: str, instances: Instances, now: float) -> None:
        tenant = self.all[key]
        for shape, seat in zip(members(self.kind(key)), tenant.seats, strict=False):
            if (instance := instances.live.get(seat)) is not None:
                instance.hold(instance.tenants, key, shape, -1, now)
        tenant.seats = []

    def reseat(self, key: str, seats: Sequence[Instance | None], instances: Instances, now: float) -> None:
        if [instance and instance.id for instance in seats] != self.all[key].seats:
            self.unseat(key, instances, now)
            self.seat(key, seats, now)

    def found(self, cloud_id: str, instances: Instances, now: float) -> None:
        """An instance was adopted: it may be where some replicas said they were."""
        for key in self.strangers.pop(cloud_id, []):
            self.reseat(key, [instances.find(where) for where in self.all[key].cloud_ids], instances, now)

    def lost(self, cloud_id: str) -> None:
        for key in self.strangers.pop(cloud_id, []):
            self._notify(key, "gone")

    def settle(self, instances: Instances, now: float) -> None:
        """Pass on what happened to instances. A replica that was only waiting for one looks for room again."""
        changed = [instances.live[name] for name in sorted(instances.changed) if name in instances.live]
        for instance in (*instances.unsettled, *changed):
            for key in filter(self.all.__contains__, list(instance.tenants)):
                tenant, ended = self.all[key], instance.id not in instances.live
                if instance.id not in tenant.seats:
                    continue
                if key in self.waiting:
                    if ended or not instance.offers_room:
                        self.unseat(key, instances, now)
                elif ended:
                    self._notify(key, "gone")
                elif tenant.notice != "gone":
                    notices = (instances.live[seat].notice for seat in tenant.seats if seat in instances.live)
                    self._notify(key, max(notices, key=URGENCY.index))
        instances.unsettled, instances.changed = [], set()

    def grant(self, instances: Instances) -> None:
        for key in list(self.waiting):
            tenant = self.all[key]
            seats = [instances.live[seat] for seat in tenant.seats]
            if seats and all(instance.state == "running" for instance in seats):
                tenant.cloud_ids = tuple(instance.cloud_id or "" for instance in seats)
                del self.waiting[key]
                self.untold.add(tenant.page)

    def explain(self, name: str, shortage: str, blocked: bool) -> None:
        """What a page's waiting replicas wait for. They are `blocked` unless it is only a boot."""
        page = self.pages[name]
        if (page.shortage, page.blocked) != (shortage, blocked):
            page.shortage, page.blocked = shortage, blocked
            self.untold.add(name)

    def waiting_pages(self) -> list[str]:
        return list(dict.fromkeys(self.all[key].page for key in self.waiting))

    def answer(self, pool: str, tick: PoolTick) -> None:
        """A page that is not heard of is sent again, so that an app which has forgotten it can say so."""
        for name, page in list(self.pages.items()):
            if name in self.untold or (page.replicas and tick.now >= page.told_at + ASK_AFTER_S):
                self._tell(page, pool, tick)
            if page.replicas:
                tick.requeue_at(page.told_at + ASK_AFTER_S)
            elif tick.now >= page.heard_at + WITHDRAWN_S:
                del self.pages[name]
        self.untold = set()

    def _tell(self, page: Page, pool: str, tick: PoolTick) -> None:
        tenants = ((replica, self.all[page.key_of(replica)]) for replica in page.replicas)
        grants = {replica: Grant(it.cloud_ids, it.notice) for replica, it in tenants if it.cloud_ids}
        page.told_at, short = tick.now, len(grants) < len(page.replicas)
        message = PlacementPage(
            ts=tick.now,
            app=page.app,
            deployment=page.deployment,
            pool=pool,
            page=page.number,
            seq=tick.next_seq(),
            answers=page.seq,
            grants=grants,
            shortage=f"pool {pool}: {page.shortage or 'room is being looked for'}" if short else None,
            blocked=short and page.blocked,
        )
        tick.send_message(message)

    def _take_claim(self, name: str, replica: str, claim: Claim, instances: Instances, now: float) -> bool:
        page = self.pages[name]
        key = page.key_of(replica)
        known = self.all.get(key)
        cloud_ids = claim.cloud_ids if len(claim.cloud_ids) == sum(count for _, count in page.kind) else ()
        if known is not None:
            if known.page == name and cloud_ids in ((), known.cloud_ids):
                return False
            if known.page != name:  # Its app lost its state, and has adopted it.
                self.pages[known.page].replicas.remove(replica)
                cloud_ids = cloud_ids or (known.cloud_ids if self.kind(key) == page.kind else ())
            self._remove(key, instances, now)
        self.all[key] = Tenant(name, cloud_ids=cloud_ids)
        if cloud_ids:
            self._locate(key, instances, now)
        elif claim.adopted:
            self.unlocated.add(key)
        else:
            self.waiting[key] = None
        return True

    def _locate(self, key: str, instances: Instances, now: float) -> None:
        cloud_ids = self.all[key].cloud_ids
        self.seat(key, [instances.find(cloud_id) for cloud_id in cloud_ids], now)
        for cloud_id in dict.fromkeys(cloud_ids):
            if (instance := instances.find(cloud_id)) is None:
                self.strangers.setdefault(cloud_id, []).append(key)
            else:
                instances.changed.add(instance.id)

    def _drop(self, keys: list[str], instances: Instances, now: float) -> None:
        """Those that shared a queued instance with them look for room again: they may fit on a cheaper type."""
        seats = dict.fromkeys(seat for key in keys for seat in self.all[key].seats)
        for key in keys:
            self._remove(key, instances, now)
        for instance in (instances.live[seat] for seat in seats if seat in instances.live):
            for key in list(instance.tenants) if instance.state == "queued" else ():
                self.unseat(key, instances, now)

    def _remove(self, key: str, instances: Instances, now: float) -> None:
        self.unseat(key, instances, now)
        for cloud_id in self.strangers.keys() & self.all.pop(key).cloud_ids:
            self.strangers[cloud_id].remove(key)
            if not self.strangers[cloud_id]:
                del self.strangers[cloud_id]
        self.waiting.pop(key, None)
        self.unlocated.discard(key)

    def _notify(self, key: str, notice: Notice | None) -> None:
        tenant = self.all[key]
        if tenant.notice != notice:
            tenant.notice = notice
            self.untold.add(tenant.page)


def members(kind: Kind) -> Iterator[Shape]:
    return (shape for shape, count in kind for _ in range(count))
