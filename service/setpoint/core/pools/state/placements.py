"""The placements of managed replicas: which instances each has, and what its deployment is told."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from setpoint.core.base import stored_names
from setpoint.core.base.tick_context import PoolTick
from setpoint.core.pools.packing.resources import ResourceShape
from setpoint.core.pools.state.expiry import may_forget, withdraw_abandoned
from setpoint.core.pools.state.registry import Instance, InstanceRegistry
from setpoint_schemas.messages import RESEND_S, Claim, ClaimPage, Grant, Notice, PlacementPage

URGENCY: tuple[Notice | None, ...] = (None, "consolidation", "evicted", "interrupted", "gone")
ASK_AFTER_S = 2 * RESEND_S

GroupShape = tuple[tuple[ResourceShape, int], ...]  # The shapes of one replica's members, with the count of each.


class Page(Struct, rename=stored_names.PLACEMENT_PAGE):
    """The latest `ClaimPage` of one number from one deployment."""

    app: str
    deployment: str
    number: int
    seq: int
    received_at: float
    group: GroupShape
    replicas: list[str] = []
    answered_at: float = 0.0
    shortage: str | None = None
    blocked: bool = False
    avoid: tuple[str, ...] = ()

    def key_of(self, replica: str) -> str:
        return f"{self.app}/{self.deployment}/{replica}"


class Placement(Struct, omit_defaults=True, rename=stored_names.PLACEMENT):
    """Where one replica is. Its instances may change until the placement is granted, and never after."""

    page: str
    instance_ids: list[str] = []  # The instance of each member, or "" where that is not known.
    cloud_ids: tuple[str, ...] = ()
    notice: Notice | None = None


class Placements(Struct, rename=stored_names.PLACEMENTS):
    """The claims of all deployments. A replica's key is `app/deployment/replica`."""

    pages: dict[str, Page] = {}
    by_key: dict[str, Placement] = {}
    waiting: dict[str, None] = {}  # The replicas that have no grant yet, oldest first.
    unlocated: set[str] = set()  # Adopted replicas whose instances are unknown.
    unreported: dict[str, list[str]] = {}  # The replicas on instances that no actuator has reported yet, by cloud id.
    dirty_pages: set[str] = set()

    def group_of(self, key: str) -> GroupShape:
        return self.pages[self.by_key[key].page].group

    def avoided_by(self, key: str) -> tuple[str, ...]:
        """The cloud ids of the instances that the replica should get only if there is no other room."""
        return self.pages[self.by_key[key].page].avoid

    def record(self, message: ClaimPage, instances: InstanceRegistry, now: float) -> bool:
        """Records a page of claims, and returns whether anything changed. The page is answered either way."""
        name = f"{message.app}/{message.deployment}/{message.page}"
        if name not in self.pages:
            shapes = (ResourceShape.of(need.resources, message.market, True, message.covered) for need in message.needs)
            group = tuple(zip(shapes, (need.count for need in message.needs), strict=True))
            self.pages[name] = Page(message.app, message.deployment, message.page, -1, now, group)
        page = self.pages[name]
        if message.seq <= page.seq:
            return False
        self.dirty_pages.add(name)
        claims = message.claims if page.group else {}
        dropped = [page.key_of(replica) for replica in page.replicas if replica not in claims]
        self._drop(dropped, instances, now)
        page.seq, page.received_at, page.replicas = message.seq, now, list(claims)
        news = [self._record_claim(name, replica, claim, instances, now) for replica, claim in claims.items()]
        page.avoid = message.avoid
        blamed = [it for it in map(instances.find, message.faulty) if it is not None and not it.faulty]
        for instance in blamed:
            instance.faulty = True
        return bool(dropped or blamed) or any(news)

    def expire(self, instances: InstanceRegistry, gap_at: float, now: float) -> float:
        """Closes the abandoned pages, and returns when to look again."""

        def close(page: Page) -> None:
            self._drop([page.key_of(replica) for replica in page.replicas], instances, now)
            page.replicas = []

        return withdraw_abandoned((page for page in self.pages.values() if page.replicas), close, gap_at, now)

    def assign(self, key: str, assignments: Sequence[Instance | None], now: float) -> None:
        self.by_key[key].instance_ids = [instance.id if instance else "" for instance in assignments]
        for shape, instance in zip(members(self.group_of(key)), assignments, strict=True):
            if instance is not None:
                instance.reserve(instance.replicas, key, shape, 1, now)

    def unassign(self, key: str, instances: InstanceRegistry, now: float) -> None:
        placement = self.by_key[key]
        for shape, instance_id in zip(members(self.group_of(key)), placement.instance_ids, strict=False):
            if (instance := instances.live.get(instance_id)) is not None:
                instance.reserve(instance.replicas, key, shape, -1, now)
        placement.instance_ids = []

    def reassign(
        self, key: str, assignments: Sequence[Instance | None], instances: InstanceRegistry, now: float
    ) -> None:
        if [instance and instance.id for instance in assignments] != self.by_key[key].instance_ids:
            self.unassign(key, instances, now)
            self.assign(key, assignments, now)

    def instance_found(self, cloud_id: str, instances: InstanceRegistry, now: float) -> None:
        """Assigns a newly adopted instance to the replicas that were said to run on it."""
        for key in self.unreported.pop(cloud_id, []):
            self.reassign(key, [instances.find(where) for where in self.by_key[key].cloud_ids], instances, now)

    def instance_lost(self, cloud_id: str) -> None:
        """Tells the replicas on an unreported instance that the instance is gone."""
        for key in self.unreported.pop(cloud_id, []):
            self._notify(key, "gone")

    def follow_instances(self, instances: InstanceRegistry, now: float) -> None:
        """Passes changes of instances on to their replicas. A replica with no grant yet looks for room again."""
        changed = [instances.live[name] for name in sorted(instances.changed) if name in instances.live]
        for instance in (*instances.ended_in_use, *changed):
            for key in filter(self.by_key.__contains__, list(instance.replicas)):
                placement, ended = self.by_key[key], instance.id not in instances.live
                if instance.id not in placement.instance_ids:
                    continue
                if key in self.waiting:
                    if ended or not instance.offers_room:
                        self.unassign(key, instances, now)
                elif ended:
                    self._notify(key, "gone")
                elif placement.notice != "gone":
                    notices = (
                        instances.live[instance_id].notice
                        for instance_id in placement.instance_ids
                        if instance_id in instances.live
                    )
                    self._notify(key, max(notices, key=URGENCY.index))
        instances.ended_in_use, instances.changed = [], set()

    def grant(self, instances: InstanceRegistry) -> None:
        """Grants each waiting replica whose instances all run."""
        for key in list(self.waiting):
            placement = self.by_key[key]
            assignments = [instances.live[instance_id] for instance_id in placement.instance_ids]
            if assignments and all(instance.state == "running" for instance in assignments):
                placement.cloud_ids = tuple(instance.cloud_id or "" for instance in assignments)
                del self.waiting[key]
                self.dirty_pages.add(placement.page)

    def ask_to_move(self, keys: list[str], move: bool) -> None:
        """Asks for some replicas of an instance that stays to be replaced, or withdraws that."""
        for key in keys:
            self._notify(key, "consolidation" if move else None)

    def explain(self, name: str, shortage: str, blocked: bool) -> None:
        """Records what a page's replicas wait for. They are `blocked` unless they wait only for a boot."""
        page = self.pages[name]
        if (page.shortage, page.blocked) != (shortage, blocked):
            page.shortage, page.blocked = shortage, blocked
            self.dirty_pages.add(name)

    def waiting_pages(self) -> list[str]:
        return list(dict.fromkeys(self.by_key[key].page for key in self.waiting))

    def answer(self, pool: str, tick: PoolTick) -> None:
        """Answers the pages that changed, and those not heard of lately, which their app may have forgotten."""
        for name, page in list(self.pages.items()):
            if name in self.dirty_pages or (page.replicas and tick.now >= page.answered_at + ASK_AFTER_S):
                self._send_answer(page, pool, tick)
            if page.replicas:
                tick.requeue_at(page.answered_at + ASK_AFTER_S)
            elif may_forget(page, tick.now):
                del self.pages[name]
        self.dirty_pages = set()

    def _send_answer(self, page: Page, pool: str, tick: PoolTick) -> None:
        placements = ((replica, self.by_key[page.key_of(replica)]) for replica in page.replicas)
        grants = {replica: Grant(it.cloud_ids, it.notice) for replica, it in placements if it.cloud_ids}
        page.answered_at, short = tick.now, len(grants) < len(page.replicas)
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

    def _record_claim(self, name: str, replica: str, claim: Claim, instances: InstanceRegistry, now: float) -> bool:
        page = self.pages[name]
        key = page.key_of(replica)
        known = self.by_key.get(key)
        cloud_ids = claim.cloud_ids if len(claim.cloud_ids) == sum(count for _, count in page.group) else ()
        if known is not None:
            if known.page == name and cloud_ids in ((), known.cloud_ids):
                return False
            if known.page != name:  # The replica's app lost its state, and has adopted the replica.
                self.pages[known.page].replicas.remove(replica)
                cloud_ids = cloud_ids or (known.cloud_ids if self.group_of(key) == page.group else ())
            self._remove(key, instances, now)
        self.by_key[key] = Placement(name, cloud_ids=cloud_ids)
        if cloud_ids:
            self._locate(key, instances, now)
        elif claim.adopted:
            self.unlocated.add(key)
        else:
            self.waiting[key] = None
        return True

    def _locate(self, key: str, instances: InstanceRegistry, now: float) -> None:
        cloud_ids = self.by_key[key].cloud_ids
        self.assign(key, [instances.find(cloud_id) for cloud_id in cloud_ids], now)
        for cloud_id in dict.fromkeys(cloud_ids):
            if (instance := instances.find(cloud_id)) is None:
                self.unreported.setdefault(cloud_id, []).append(key)
            else:
                instances.changed.add(instance.id)

    def _drop(self, keys: list[str], instances: InstanceRegistry, now: float) -> None:
        """Removes replicas. Others on the same queued instances are unassigned, since a cheaper type may now do."""
        instance_ids = dict.fromkeys(instance_id for key in keys for instance_id in self.by_key[key].instance_ids)
        for key in keys:
            self._remove(key, instances, now)
        for instance in (instances.live[instance_id] for instance_id in instance_ids if instance_id in instances.live):
            for key in list(instance.replicas) if instance.state == "queued" else ():
                self.unassign(key, instances, now)

    def _remove(self, key: str, instances: InstanceRegistry, now: float) -> None:
        self.unassign(key, instances, now)
        for cloud_id in self.unreported.keys() & self.by_key.pop(key).cloud_ids:
            self.unreported[cloud_id].remove(key)
            if not self.unreported[cloud_id]:
                del self.unreported[cloud_id]
        self.waiting.pop(key, None)
        self.unlocated.discard(key)

    def _notify(self, key: str, notice: Notice | None) -> None:
        placement = self.by_key[key]
        if placement.notice != notice:
            placement.notice = notice
            self.dirty_pages.add(placement.page)


def members(group: GroupShape) -> Iterator[ResourceShape]:
    return (shape for shape, count in group for _ in range(count))
