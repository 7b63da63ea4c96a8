"""What a check of a server found."""

from typing import Literal

from msgspec import Struct


class Finding(Struct, frozen=True, omit_defaults=True):
    subject: str
    level: Literal["ok", "warning", "error"]
    text: str
    remedy: str | None = None
