"""The access log of a proxy or a web server, such as nginx, Apache, Envoy, HAProxy or an AWS load balancer.

Their formats differ and can be configured, but each writes a time and then the request line in quotes.
"""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from setpoint.backtest.traces.columns import time_column
from setpoint.backtest.traces.series import from_requests
from setpoint.backtest.traces.trace import MAX_ROWS, ReadOptions, Traffic
from setpoint_schemas import Refused
from setpoint_schemas.errors import counted

# A space comes before the quote, where a CSV file would have its separator.
_REQUEST = re.compile(r'(?<=[^,;|\s]) +"[A-Z]{3,7} (?P<target>[^\s"]+) HTTP/[\d.]+"')
_TIME = re.compile(
    r"\[(\d\d?/\w{2,3}/\d{4}[^\]]{0,40})\]|(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[-+]\d\d:?\d\d)?)"
)
_BRACKETED = re.compile(r"\[([^\]]{1,64})\]")
_PROBE = re.compile(r"(?:https?://[^/]*)?/(?:healthz?|livez|readyz?|ping|metrics)/?(?:\?.*)?")


def is_access_log(head: list[str]) -> bool:
    return any(map(_REQUEST.search, head))


def read_access_log(lines: Iterable[str], options: ReadOptions) -> Traffic:
    times = time_column(options.time_format, options.timezone)
    requests = probes = others = 0
    for number, line in enumerate(lines, start=1):
        if number > MAX_ROWS:
            raise Refused(f"it has over {MAX_ROWS:,} lines; count the requests of each second, and give the counts")
        request = _REQUEST.search(line)
        if request is None or (written := _find_time(line[: request.start()], options)) is None:
            others += bool(line.strip())
        elif _PROBE.fullmatch(request["target"]):
            probes += 1
        else:
            times.add(f"line {number}", written)
            requests += 1
    if not requests:
        if probes:
            raise Refused("it is an access log of nothing but health checks and scrapes")
        raise Refused(
            "it is an access log, but no request follows a time such as [31/Jan/2026:08:00:00 +0100]; give "
            "--time-format for another spelling in brackets, or have kubectl logs add times with --timestamps"
        )
    traffic = from_requests(times.values())
    notes = ["It is read as an access log.", *traffic.notes]
    if probes:
        notes.append(f"Health checks and scrapes are left out: {counted(probes, 'line')}.")
    if others:
        notes.append(f"Lines without both a time and a request are left out: {counted(others, 'line')}.")
    return replace(traffic, notes=notes)


def _find_time(text: str, options: ReadOptions) -> str | None:
    found = _TIME.search(text) or (_BRACKETED.search(text) if options.time_format else None)
    return found[found.lastindex or 0] if found else None
