"""From all of one source's samples to its `metric` event."""

from collections import defaultdict
from contextlib import suppress

from msgspec import Struct

from setpoint_adapters.metric_formats.histograms import TailCounter
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.samples import SamplesByName, select
from setpoint_schemas import Refused
from setpoint_schemas.events import Metric
from setpoint_schemas.values import COUNTER_RESET_BELOW

# A worker takes a small fall for a correction, and counts on from the new value. Half way to the threshold of a reset
# leaves a margin for a report that is lost.
_CORRECTION_ABOVE = (1 + COUNTER_RESET_BELOW) / 2
_PLAIN_COUNTERS = ("requests", "completed", "refused", "late", "prompt_tokens", "output_tokens", "itl_seconds")


class Origin(Struct, frozen=True):
    app: str
    deployment: str
    source: str


class LatencyLimits(Struct, frozen=True):
    """The limits of a deployment's policy, in seconds."""

    max_wait: float | None = None
    max_ttft: float | None = None
    max_tpot: float | None = None


class MetricTranslator:
    """Adds up the rises of one source's counters, and reports the totals with its levels."""

    def __init__(self, origin: Origin, mapping: MetricMapping) -> None:
        self.mapping = mapping
        self._origin = origin
        self._totals: dict[str, float] = defaultdict(float)
        self._late, self._slow = TailCounter(), TailCounter()
        self._arrivals = self._finished = 0.0
        self._is_first = True

    @property
    def approximation(self) -> str | None:
        """Why `late` or `slow` is an estimate, if it is one."""
        return "; ".join(filter(None, (self._late.approximation, self._slow.approximation))) or None

    def read(self, levels: SamplesByName, rises: SamplesByName, ts: float, limits: LatencyLimits) -> Metric:
        """Raises `Refused` rather than report part of the load, which would pass for less load."""
        mapping, totals = self.mapping, self._add(rises, limits)
        missing = 0.0 if select(mapping.marker, levels) is not None else None
        ongoing, queued = _load(mapping.ongoing, levels, missing), _load(mapping.queued, levels, missing)
        finished = self._count_finished(totals, ongoing or 0.0)
        requests = totals.get("requests", missing if mapping.requests else None)
        if finished is not None:
            requests = self._count_arrivals(totals, ongoing or 0.0, queued or 0.0)
        elif requests is not None:
            requests += self._totals["refused"]
        gauges = _gauges(mapping, levels)
        if ongoing is None and queued is None and not totals and not gauges:
            raise Refused(f"found no value for any of {', '.join(sorted(mapping.names))}")
        return Metric(
            ts=ts,
            app=self._origin.app,
            deployment=self._origin.deployment,
            source=self._origin.source,
            kind=mapping.kind,
            ongoing=ongoing,
            queued=queued,
            requests=requests,
            late=totals.get("late"),
            gauges=gauges or None,
            started=totals.get("started"),
            finished=finished,
            slow=totals.get("slow"),
            prompt_tokens=totals.get("prompt_tokens"),
            output_tokens=totals.get("output_tokens"),
            ttft_seconds=totals.get("ttft_seconds"),
            itl_seconds=totals.get("itl_seconds"),
        )

    def _add(self, rises: SamplesByName, limits: LatencyLimits) -> dict[str, float]:
        """Adds to the totals, and returns those whose metrics are present."""
        mapping = self.mapping
        counted = {name: select(getattr(mapping, name), rises) for name in _PLAIN_COUNTERS}
        counted["started"] = select(mapping.ttft, rises, "_count")
        counted["ttft_seconds"] = select(mapping.ttft, rises, "_sum")
        over = {"slow": self._slow.count(mapping.tpot, rises, limits.max_tpot)}
        if mapping.late is None and (late := self._count_late(rises, limits)) is not None:
            over["late"] = late + (counted["refused"] or 0.0)
        # These two start at zero. The next scraper would judge the past differently, and the gap would pass for news.
        counted |= {name: count and (0.0 if self._is_first else count) for name, count in over.items()}
        self._is_first = False
        for name, rise in counted.items():
            self._totals[name] += rise or 0.0
        return {name: self._totals[name] for name, rise in counted.items() if rise is not None}

    def _count_late(self, rises: SamplesByName, limits: LatencyLimits) -> float | None:
        """Where first tokens are not timed, a request that waited for all of `max_ttft` is still known to be late."""
        late = self._late.count(self.mapping.ttft, rises, limits.max_ttft)
        if late is None:
            return self._late.count(self.mapping.wait, rises, limits.max_ttft or limits.max_wait)
        return late

    def _count_finished(self, totals: dict[str, float], ongoing: float) -> float | None:
        """Engines do not count a stream that its client closes as completed. But it started, and is not ongoing."""
        if "completed" not in totals:
            return None
        self._finished = max(self._finished, totals["completed"], self._totals["started"] - ongoing)
        return self._finished

    def _count_arrivals(self, totals: dict[str, float], ongoing: float, queued: float) -> float:
        """Whatever has arrived has ended, was refused or is still here. Completions alone would hide an overload.

        The sum dips when a waiting request is abandoned, and that must not pass for a reset.
        """
        arrivals = max(totals["completed"] + ongoing, self._totals["started"]) + queued + self._totals["refused"]
        if arrivals >= self._arrivals * _CORRECTION_ABOVE:
            self._arrivals = arrivals
        return self._arrivals


def _load(selector: str | None, levels: SamplesByName, missing: float | None) -> float | None:
    value = select(selector, levels)
    if selector is None or value is not None:
        return value
    if missing is None:
        raise Refused(f"found no {selector}")
    return missing


def _gauges(mapping: MetricMapping, levels: SamplesByName) -> dict[str, float]:
    gauges = {}
    for name, selector in mapping.gauges.items():
        with suppress(Refused):  # A mean over no requests is NaN, and says nothing against the other figures.
            if (value := select(selector, levels)) is not None:
                gauges[name] = value
    return gauges
