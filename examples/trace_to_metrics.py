"""Turn a request trace into `metric` events, sped up, and print them as JSON Lines.

    setpoint apply -f examples/trace.yaml
    python examples/trace_to_metrics.py TRACE.csv --speedup 30 | setpoint publish - --speed 1

The trace is a CSV with a row for each request, such as one of Microsoft's Azure LLM inference traces
(https://github.com/Azure/AzurePublicDataset, CC BY 4.0). `TIMESTAMP` is its arrival, as ISO 8601 or Unix seconds.
It is in flight for a second, plus 50 ms for each of its `GeneratedTokens` if there is such a column.
"""

import argparse
import csv
import json
import math
import signal
import sys
import time
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

FIRST_TOKEN_S = 1.0
PER_TOKEN_S = 0.05


def read_requests(trace: Path) -> Iterator[tuple[float, float]]:
    """When each arrived, and when it ended."""
    with trace.open(newline="", encoding="utf-8-sig") as stream:
        rows = csv.DictReader(stream, restval="", skipinitialspace=True)
        if "TIMESTAMP" not in (rows.fieldnames or ()):
            raise ValueError("it has no TIMESTAMP column")
        for row in rows:
            try:
                arrived = parse_time(row["TIMESTAMP"].strip())
                ended = arrived + FIRST_TOKEN_S + PER_TOKEN_S * int(row.get("GeneratedTokens") or 0)
            except ValueError as error:
                raise ValueError(f"line {rows.line_num}: {error}") from None
            yield arrived, ended


def parse_time(text: str) -> float:
    if text.replace(".", "", 1).isdigit():
        return float(text)
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def samples(requests: list[tuple[float, float]], step_s: float) -> Iterator[tuple[int, int]]:
    """For each step of the trace's time: the requests in flight, and the arrivals so far."""
    if not requests:
        raise ValueError("it has no requests")
    arrivals, ends = (sorted(times) for times in zip(*requests, strict=True))
    for step in range(math.ceil((ends[-1] - arrivals[0]) / step_s) + 1):
        now = arrivals[0] + step * step_s
        arrived = bisect_right(arrivals, now)
        yield arrived - bisect_right(ends, now), arrived


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--speedup", type=float, default=30, help="seconds of the trace for each second of events")
    parser.add_argument("--app", default="chat")
    parser.add_argument("--deployment", default="llm")
    options = parser.parse_args()
    if not 0 < options.speedup < math.inf:
        parser.error("--speedup must be above 0")

    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    metric = {"type": "metric", "app": options.app, "deployment": options.deployment, "source": "trace"}
    start = int(time.time())
    try:
        for second, (ongoing, arrived) in enumerate(samples(list(read_requests(options.trace)), options.speedup)):
            print(json.dumps(metric | {"ts": start + second, "ongoing": ongoing, "requests": arrived}))
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{options.trace}: {getattr(error, 'strerror', error)}")


if __name__ == "__main__":
    main()
