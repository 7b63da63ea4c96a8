"""The loop that applies and deletes the specs of custom resources, and writes their status and Events."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf

import structlog
from msgspec.structs import replace

from setpoint.custom_resources import status
from setpoint.custom_resources.admission import check_takeover, written_spec
from setpoint.custom_resources.status import Verdict
from setpoint.storage.reader import StateReader, StoredOwner
from setpoint_adapters.bus import Bus
from setpoint_adapters.kubernetes.cluster import Cluster, NotFound
from setpoint_adapters.kubernetes.custom_resources import FINALIZER, CustomResources, SpecObject
from setpoint_adapters.kubernetes.objects import Metadata
from setpoint_adapters.receipts import Receipt, submit
from setpoint_schemas import Refused
from setpoint_schemas.convert import convert
from setpoint_schemas.events import Apply, Delete
from setpoint_schemas.ports import Store, Unreachable
from setpoint_schemas.rejected import Rejected

logger = structlog.get_logger()

_PASS_EVERY_S = 3.0
_OBJECTS_PER_S = 20  # With many objects, passes are further apart, so that their cost stays level.
_DEBOUNCE_S = 0.2
_ANSWER_TIMEOUT_S = 15.0
_RESEND_S = 30.0  # A worker's refusal may end by itself, as when the replicas that stood in the way have stopped.
_REWORD_S = 60.0


@dataclass
class _Progress:
    """What has been done about one generation of an object. Losing this only makes the reconciler repeat itself."""

    generation: int
    verdict: Verdict = status.UNANSWERED
    sent_at: float = -inf
    delete_answered: bool = False
    written_at: float = -inf


class Reconciler:
    """Serves the objects in `namespaces`, or in all if there are none, whose names `allows` accepts."""

    def __init__(
        self, bus: Bus, store: Store, cluster: Cluster, namespaces: Collection[str], allows: Callable[[str], bool]
    ) -> None:
        self._bus = bus
        self._clock = bus.clock
        self._states = StateReader(store, bus.partitions)
        self._resources = CustomResources(cluster, namespaces)
        self._allows = allows
        self._progress: dict[str, _Progress] = {}  # By uid.
        self._errors: dict[str, str] = {}  # Those of this pass, by subject.
        self._logged: dict[str, str] = {}
        self._edited = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for collection in self._resources.collections:
                tasks.create_task(self._resources.watch(collection, self._on_change))
            while True:
                self._edited.clear()
                await self.reconcile()
                await self._clock.sleep(_DEBOUNCE_S)
                with suppress(TimeoutError):
                    async with self._clock.timeout(max(_PASS_EVERY_S, len(self._progress) / _OBJECTS_PER_S)):
                        await self._edited.wait()

    async def reconcile(self) -> None:
        """Makes one pass over all objects. What goes wrong with one of them holds up no other."""
        self._logged, self._errors = self._errors, {}
        resources = await self._find()
        requests: list[tuple[SpecObject, Apply | Delete]] = []
        for resource in resources:
            with self._isolated(str(resource)):
                stored = await self._states.get(resource.name)
                if request := await self._next_request(resource, stored):
                    requests.append((resource, request))
                else:
                    await self._report(resource, stored)
        if requests:
            with self._isolated("the events topic"):
                await self._send(requests)

    def _on_change(self, metadata: Metadata) -> None:
        """An edit or a deletion raises the generation, and the reconciler's own writes do not."""
        progress = self._progress.get(metadata.uid)
        if self._allows(metadata.name) and (progress is None or progress.generation != metadata.generation):
            self._edited.set()

    async def _find(self) -> list[SpecObject]:
        found: list[SpecObject] = []
        for collection in self._resources.collections:
            with self._isolated(collection):
                try:
                    found += [each for each in await self._resources.find(collection) if self._allows(each.name)]
                except NotFound:
                    raise Refused("the kind is not defined; run `setpoint schema crds | kubectl apply -f -`") from None
        known, self._progress = self._progress, {}
        for each in found:
            progress = known.get(each.metadata.uid)
            current = progress if progress and progress.generation == each.generation else _Progress(each.generation)
            self._progress[each.metadata.uid] = current
        return found

    async def _next_request(self, resource: SpecObject, stored: StoredOwner | None) -> Apply | Delete | None:
        """The event that the object calls for. A spec is applied only once its object has the finalizer."""
        progress = self._progress[resource.metadata.uid]
        request: Apply | Delete | None = None
        if not resource.deleting:
            if (request := self._apply(resource, stored, progress)) or _owns(resource, stored):
                await self._resources.set_finalizer(resource, True)
        elif FINALIZER in resource.metadata.finalizers:
            request = self._delete(resource, stored, progress)
            if request is None and not _owns(resource, stored):
                await self._resources.set_finalizer(resource, False)
        return request if self._clock.monotonic() >= progress.sent_at + _RESEND_S else None

    def _apply(self, resource: SpecObject, stored: StoredOwner | None, progress: _Progress) -> Apply | None:
        if stored is not None and stored.owner.managed_by == resource.manager:
            progress.verdict, progress.sent_at = status.ACCEPTED, -inf
            return None
        try:
            if stored is not None:
                check_takeover(resource, stored.owner, self._resources.default_namespace)
            return Apply(ts=self._clock.now(), spec=written_spec(resource), managed_by=resource.manager)
        except Refused as error:
            progress.verdict = status.refused(str(error))
            return None

    def _delete(self, resource: SpecObject, stored: StoredOwner | None, progress: _Progress) -> Delete | None:
        """A worker is asked even about a name that the store lacks, since the store may just have been lost."""
        if progress.delete_answered and (stored is None or stored.status.deleting or not _owns(resource, stored)):
            progress.verdict = status.DELETING
            return None
        owner = convert({"ts": self._clock.now(), resource.owner_field: resource.name}, Delete)
        return replace(owner, managed_by=resource.manager)

    async def _send(self, requests: list[tuple[SpecObject, Apply | Delete]]) -> None:
        for resource, _ in requests:  # If sending fails, the next pass says so on each object.
            self._progress[resource.metadata.uid].sent_at = self._clock.monotonic()
        receipts = await submit(self._bus, [request for _, request in requests], _ANSWER_TIMEOUT_S)
        for (resource, request), receipt in zip(requests, receipts, strict=True):
            progress = self._progress[resource.metadata.uid]
            progress.verdict = _verdict(receipt)
            if resource.deleting and receipt is not None:
                # A worker refuses to delete what is not this object's, and then there is nothing to wait for.
                progress.delete_answered = not isinstance(receipt, Rejected) or receipt.cause == "refused"
            logger.info(request.type, object=str(resource), outcome=progress.verdict.reason)
        self._edited.set()  # The next pass reports the outcomes.

    async def _report(self, resource: SpecObject, stored: StoredOwner | None) -> None:
        """Events go first. If the status then fails to be written, they are recorded again, under the same names."""
        progress, now = self._progress[resource.metadata.uid], self._clock.now()
        stored = stored if _owns(resource, stored) else None
        if resource.deleting and stored is None:
            return
        before, after = resource.last_status(), status.object_status(resource, progress.verdict, stored, now)
        recently_written = self._clock.monotonic() < progress.written_at + _REWORD_S
        if before == after or (recently_written and status.differs_only_in_wording(before, after)):
            return
        with self._isolated(f"the Events of {resource}"):  # A namespace that is being deleted takes none.
            for event in status.events(before, after, stored.status if stored else None, now):
                await self._resources.record(resource, event)
        await self._resources.write_status(resource, after)
        progress.written_at = self._clock.monotonic()

    @contextmanager
    def _isolated(self, subject: str) -> Iterator[None]:
        """Logs an error once for as long as it lasts. The next pass tries again."""
        try:
            yield
        except Exception as error:
            self._errors[subject] = cause = str(error) or type(error).__name__
            if self._logged.get(subject) != cause:
                expected = isinstance(error, Refused | Unreachable)
                logger.warning("cannot reconcile", subject=subject, cause=cause, exc_info=not expected)


def _owns(resource: SpecObject, stored: StoredOwner | None) -> bool:
    manager = stored.owner.managed_by if stored else None
    return manager is not None and manager.name == str(resource)


def _verdict(receipt: Receipt | None) -> Verdict:
    if receipt is None:
        return status.UNANSWERED
    return status.refused(receipt.error) if isinstance(receipt, Rejected) else status.ACCEPTED
