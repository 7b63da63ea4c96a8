"""The files of one format. They use only plain JSON, so no change to Setpoint changes how they are read."""

import gzip
import json
from base64 import b64decode, b64encode
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Specimen:
    """
    | File | Holds |
    |---|---|
    | `redis` | Every hash, caught between a commit and its publishing |
    | `meaning` | Each of those values and of the specs topic's, field by field; and each owner's status |
    | `topics` | The specs and commands topics at that instant, and the events topic until a minute later |
    | `recording` | What `setpoint record` made of those events |
    | `commands` | All that was sent, from the start to the end of that minute |
    """

    folder: Path

    def lines(self, name):
        return gzip.decompress(self._path(name).read_bytes()).splitlines()

    def document(self, name):
        return json.loads(self.lines(name)[0], object_hook=_revived)

    def write_lines(self, name, lines):
        self._path(name).write_bytes(gzip.compress(b"".join(line + b"\n" for line in lines), mtime=0))

    def write_document(self, name, document):
        self.write_lines(name, [json.dumps(document, default=lambda data: {"$": b64encode(data).decode()}).encode()])

    def _path(self, name):
        return self.folder / f"{name}.jsonl.gz"


def _revived(document):
    return b64decode(document["$"]) if document.keys() == {"$"} else document
