"""From the successive pages of one source to its `metric` events. A page is all of its samples at one time."""

from collections.abc import Iterable, Sequence
from itertools import islice

from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.metric_formats.samples import (
    MAX_SOURCE_SERIES,
    MAX_VALUE,
    Sample,
    SamplesByName,
    by_name,
    select,
)
from setpoint_adapters.metric_formats.translator import LatencyLimits, MetricTranslator, Origin
from setpoint_schemas import Refused
from setpoint_schemas.events import Metric

_REMEMBERED_SERIES = 2 * MAX_SOURCE_SERIES


class PageTranslator:
    """Follows each series of a counter by itself, because a sum falls when any one of its series resets or is missing.

    One process's counters are reported at their own values, so that a second scraper would report the same. Series
    with an `instance` label are several processes', as on Prometheus's `/federate`, and count from when they are seen.
    """

    def __init__(self, origin: Origin, mappings: Sequence[MetricMapping]) -> None:
        self._origin = origin
        self._mappings = mappings
        self._translator = MetricTranslator(origin, mappings[0])
        self._values: dict[int, float] = {}  # By series, with the most recently seen last.
        self._instances: set[str | None] = set()

    @property
    def approximation(self) -> str | None:
        return self._translator.approximation

    def read(self, page: Sequence[Sample], ts: float, limits: LatencyLimits) -> Metric:
        levels = by_name(page)
        mapping = self._recognise(levels)
        names = mapping.counter_names
        counters = [(each.series, each) for each in page if each.name in names and 0 <= each.value <= MAX_VALUE]
        if mapping is not self._translator.mapping or not self._continues(counters):
            self._translator, self._values, self._instances = MetricTranslator(self._origin, mapping), {}, set()
        rises = by_name(self._rise(series, sample) for series, sample in counters)
        self._remember(counters, page)
        return self._translator.read(levels, rises, ts, limits)

    def _recognise(self, levels: SamplesByName) -> MetricMapping:
        if len(self._mappings) == 1:
            return self._mappings[0]
        for mapping in self._mappings:
            if select(mapping.ongoing, levels) is not None or (not mapping.ongoing and mapping.names & levels.keys()):
                return mapping
        raise Refused("found no running requests of an engine that Setpoint knows; turn its metrics on, or map them")

    def _continues(self, counters: Iterable[tuple[int, Sample]]) -> bool:
        """Whether the page carries on from the last. It does not if all that was counted has fallen or is missing."""
        if not any(self._values.values()):
            return bool(self._values)
        return any(0 < self._values.get(series, 0.0) <= sample.value for series, sample in counters)

    def _rise(self, series: int, sample: Sample) -> Sample:
        before, instance = self._values.get(series), sample.labels.get("instance")
        if before is None:  # A process makes some series on their first use, so those have risen from zero.
            before = 0.0 if instance is None or instance in self._instances else sample.value
        return Sample(sample.name, sample.labels, sample.rise_since(before))

    def _remember(self, counters: Iterable[tuple[int, Sample]], page: Iterable[Sample]) -> None:
        for series, sample in counters:
            self._values.pop(series, None)
            self._values[series] = sample.value
        for series in list(islice(self._values, max(len(self._values) - _REMEMBERED_SERIES, 0))):
            del self._values[series]
        self._instances = {sample.labels.get("instance") for sample in page}
