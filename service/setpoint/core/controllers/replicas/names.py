"""Replica ids, such as `chat-llm-hef3k2m9x1`: the owner's sequence number, which never repeats, in base 36."""

import re
import string

_DIGITS = string.digits + string.ascii_lowercase
_WIDTH = 10
_SUFFIX = re.compile(rf"[{_DIGITS}]{{{_WIDTH},}}")


def replica_id(app: str, deployment: str, seq: int) -> str:
    digits = ""
    while seq or len(digits) < _WIDTH:
        seq, digit = divmod(seq, len(_DIGITS))
        digits = _DIGITS[digit] + digits
    return f"{app}-{deployment}-{digits}"


def started_by_us(app: str, deployment: str, replica: str) -> bool:
    """Told from the id, because a replica that is adopted after state was lost is still ours."""
    stem, _, suffix = replica.rpartition("-")
    return stem == f"{app}-{deployment}" and _SUFFIX.fullmatch(suffix) is not None
