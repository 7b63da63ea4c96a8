"""Applies the specs in the `-f` files, at the start and whenever a file changes."""

import time
from collections.abc import Sequence
from pathlib import Path

import structlog

from setpoint.core.apps.admission import validate_spec
from setpoint_adapters.bus import Bus
from setpoint_adapters.files.specs import SpecDocument, read_spec_file, spec_files
from setpoint_adapters.receipts import submit
from setpoint_adapters.retry import retry_forever
from setpoint_schemas import Refused
from setpoint_schemas.accepted import AcceptedSpec
from setpoint_schemas.events import Apply
from setpoint_schemas.ports import OffsetLost, Unreachable
from setpoint_schemas.specs import Spec

CHECK_EVERY_S = 1.0
ANSWER_TIMEOUT_S = 30.0

logger = structlog.get_logger()


class SpecFiles:
    """Watches files and folders by polling, which also sees a ConfigMap's volume change.

    A spec that is wrong, or gone from the files, stays as it was last applied, and holds up no other.
    """

    def __init__(self, bus: Bus, paths: Sequence[Path]) -> None:
        self._bus = bus
        self._paths = paths
        self._names: set[str] = set()

    async def run(self) -> None:
        """Runs until cancelled."""
        seen, applied = self._versions(), None
        while True:
            # A file is read once it has stood still for a whole interval, because half of one may be a valid spec.
            if seen != applied and seen == self._versions():
                errors = Unreachable, OffsetLost
                applied = seen if await retry_forever(self.apply_changes, self._bus.clock, errors=errors) else None
            seen = self._versions()
            await self._bus.clock.sleep(CHECK_EVERY_S)

    async def apply_changes(self) -> bool:
        """Applies each spec that differs from the accepted one. Returns whether the worker has answered for all."""
        found, complete = self._read()
        gone = self._names - found.keys() if complete else set()
        self._names = (self._names | found.keys()) - gone
        for name in sorted(gone):
            logger.warning("a spec is gone from the files, and stays applied", remedy=f"setpoint delete {name}")
        accepted = {name: each.spec for name, each in (await self._bus.specs()).items() if not each.deleting}
        changed = [document for name, (document, spec) in found.items() if accepted.get(name) != spec]
        changed.sort(key=lambda each: "app" in each.written)  # Pools first: an app's demand is lost on a missing one.
        receipts = await submit(self._bus, list(map(_event, changed)), ANSWER_TIMEOUT_S)
        for document, receipt in zip(changed, receipts, strict=True):
            if isinstance(receipt, AcceptedSpec):
                logger.info("applied a spec", owner=receipt.owner, file=document.where)
            elif receipt:
                _report(f"{document.where}: {receipt.error}")
        return None not in receipts

    def _read(self) -> tuple[dict[str, tuple[SpecDocument, Spec]], bool]:
        """Returns the valid specs by name, and whether there was nothing else."""
        documents, errors = [], []
        for file in self._files():
            try:
                documents += read_spec_file(file)
            except (Refused, OSError) as error:
                errors.append(str(error))
        found: dict[str, tuple[SpecDocument, Spec]] = {}
        repeated = set()
        for document in documents:
            try:
                spec = validate_spec(document.written)
                self._bus.address(_event(document))  # An event that is too large would take the others with it.
                if spec.name in found:
                    repeated.add(spec.name)
                    raise Refused(f"{spec.name} is also defined in {found[spec.name][0].where}")
                found[spec.name] = document, spec
            except Refused as error:
                errors.append(f"{document.where}: {error}")
        for message in errors:
            _report(message)
        return {name: each for name, each in found.items() if name not in repeated}, not errors

    def _files(self) -> list[Path]:
        files = []
        for path in self._paths:
            try:
                files += spec_files(path)
            except OSError:
                files.append(path)  # Reading it fails too, and reports the cause.
        return list(dict.fromkeys(files))

    def _versions(self) -> dict[Path, tuple[int, ...] | None]:
        return {file: _version(file) for file in self._files()}


def _version(file: Path) -> tuple[int, ...] | None:
    try:
        stat = file.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _event(document: SpecDocument) -> Apply:
    return Apply(ts=time.time(), spec=document.written)


def _report(error: str) -> None:
    logger.error("a spec was not applied; what was applied before still holds", error=error)
