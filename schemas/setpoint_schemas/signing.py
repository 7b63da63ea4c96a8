"""The signature that an event needs, unless it is a metric, once a key is set."""

import hmac
import re
from collections.abc import Sequence

from setpoint_schemas.errors import Refused
from setpoint_schemas.ports import Headers, Outgoing, Record

SIGNATURE = "setpoint-signature"
SIGNED_PREFIX = "setpoint-"
MIN_KEY_BYTES = 16
# Early and late together stay under the hour in which a repeated event counts once, so a copy achieves nothing.
VALID_S = 20 * 60

_FORMAT = re.compile(rb"t=(\d{1,12}),v1=([0-9a-f]{64})")


class Keyring:
    """The signing keys. The first signs, and any of them verifies. With none, nothing is signed or checked."""

    def __init__(self, keys: Sequence[str | bytes] = ()) -> None:
        self._keys = [key.encode() if isinstance(key, str) else key for key in keys]
        if any(len(key) < MIN_KEY_BYTES for key in self._keys):
            raise Refused(f"a signing key needs at least {MIN_KEY_BYTES} bytes: make one with `openssl rand -hex 32`")

    def __bool__(self) -> bool:
        return bool(self._keys)

    def sign(self, record: Outgoing, now: float) -> Outgoing:
        if not self._keys:
            return record
        mac = _mac(self._keys[0], int(now), record.topic, record.headers, record.value)
        headers = [*record.headers, (SIGNATURE, b"t=%d,v1=%s" % (int(now), mac))]
        return Outgoing(record.topic, record.key, record.value, headers, record.partition)

    def verify(self, topic: str, record: Record) -> None:
        """Raise `Refused` unless the signature holds. Its age counts from the append, so a replay judges alike."""
        if not self._keys:
            return
        signature = dict(record.headers).get(SIGNATURE)
        if not signature:
            raise Refused("not signed: the workers have a signing key, so every event but a metric needs it")
        if not (parts := _FORMAT.fullmatch(signature)):
            raise Refused(f"the {SIGNATURE} header is not of the form t=SECONDS,v1=HEX")
        signed_at, value = int(parts[1]), record.value or b""
        expected = (_mac(key, signed_at, topic, record.headers, value) for key in self._keys)
        if not any(hmac.compare_digest(mac, parts[2]) for mac in expected):
            raise Refused("the signature matches none of the workers' signing keys")
        if (age_s := abs(record.timestamp / 1000 - signed_at)) > VALID_S:
            raise Refused(f"signed {age_s:.0f} s from the broker's time, and a signature holds for {VALID_S} s")


def _mac(key: bytes, signed_at: int, topic: str, headers: Headers, value: bytes) -> bytes:
    """The HMAC of a record. Its parts are netstrings, so that no byte can be moved from one part to the next."""
    parts = [b"%d" % signed_at, topic.encode(), value]
    for name, text in headers:
        if name.startswith(SIGNED_PREFIX) and name != SIGNATURE:
            parts += name.encode(), text or b""
    return hmac.digest(key, b"".join(b"%d:%s," % (len(part), part) for part in parts), "sha256").hex().encode()
