"""The source of each released version, for tests that run it beside today's code."""

import subprocess
from pathlib import Path

from support.servers import Unavailable

REPOSITORY = Path(__file__).parents[2]
SOURCE_ROOTS = "schemas", "adapters", "service"

RELEASES = ["8aa7d33"]  # Add the commit of every release, and remove none.


def unpack(commit: str, folder: Path) -> str:
    """Unpacks a commit's source and chart into a new folder, and returns the PYTHONPATH that runs it."""
    try:
        archive = subprocess.run(
            ["git", "-C", REPOSITORY, "archive", commit, *SOURCE_ROOTS, "deploy"], capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        raise Unavailable(f"commit {commit} is missing: this needs git, and `git fetch --unshallow`") from None
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return ":".join(str(folder / root) for root in SOURCE_ROOTS)
