"""Programs that the tests need, found on PATH or fetched once into `.servers/`."""

import fcntl
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

CACHE = Path(__file__).resolve().parents[3] / ".servers"


class Unavailable(Exception):
    """A program cannot be had on this machine. The message says how to get it."""


def program(name: str, package: str | None = None) -> Path:
    """The executable `name` from PATH, or else from conda-forge's `package` (by default, of the same name)."""
    found = shutil.which(name)
    return Path(found) if found else conda_program(name, package or name)


def conda_program(name: str, package: str) -> Path:
    def install(folder: Path) -> None:
        if not shutil.which("micromamba"):
            raise Unavailable(f"{name} is missing: put it on PATH, or install micromamba so that it can be fetched")
        run("micromamba", "create", "--yes", "--prefix", folder, "--override-channels", "-c", "conda-forge", package)

    folder = fetched(re.sub(r"[^\w.]+", "-", package), install)
    found = shutil.which(name, path=folder / "bin")
    if not found:
        raise Unavailable(f"conda-forge's {package} has no {name}: install it and put it on PATH")
    return Path(found)


def debian_program(name: str, *packages: str) -> Path:
    """For what conda-forge lacks. The first of `packages` that this release has is unpacked, so no service starts."""

    def unpack(folder: Path) -> None:
        if not shutil.which("apt-get"):
            raise Unavailable(f"{name} is missing: put it on PATH")
        (folder / "lists" / "partial").mkdir(parents=True)
        own_lists = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}/lists"]  # Needs no root.
        run("apt-get", *own_lists, "update")
        known = run("apt-cache", *own_lists, "search", "--names-only", f"^({'|'.join(packages)})$").split()
        run("apt-get", *own_lists, "download", min(packages, key=lambda each: each not in known), cwd=folder)
        shutil.rmtree(folder / "lists")
        run("dpkg-deb", "--extract", *folder.glob("*.deb"), folder)

    found = shutil.which(name) or shutil.which(name, path=fetched(f"debian-{packages[0]}", unpack) / "usr/bin")
    if not found:
        raise Unavailable(f"Debian's {packages[0]} has no {name}: install it and put it on PATH")
    return Path(found)


def fetched(name: str, fetch: Callable[[Path], None]) -> Path:
    """The folder that `fetch` creates, made once however many runs ask for it at the same time."""
    # Conda packages hold their own path and cannot be moved, so a link is what appears when the folder is complete.
    complete, folder = CACHE / name, CACHE / "store" / name
    if complete.exists():
        return complete
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            complete.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            fetch(folder)
            complete.symlink_to(folder.relative_to(CACHE))
    return complete


def run(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if result.returncode:
        output = (result.stdout + result.stderr)[-2000:]
        raise Unavailable(f"`{' '.join(map(str, command))}` failed:\n{output}")
    return result.stdout
