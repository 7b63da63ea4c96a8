"""Prometheus's query API. A reply that is failed, partial, empty or ambiguous raises `Refused`."""

import asyncio
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TypeVar

import msgspec
from msgspec import Struct

from setpoint_adapters.metric_formats.samples import Sample
from setpoint_adapters.metric_formats.scrape_client import ScrapeClient
from setpoint_adapters.metric_formats.settings import PrometheusSettings
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

T = TypeVar("T")
_Point = tuple[float, str]  # A time, and a number as text.


class _Series(Struct):
    metric: dict[str, str]
    value: _Point | None = None
    values: list[_Point] = []


class _Data(Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Reply(Struct, rename="camel"):
    data: _Data
    warnings: list[str] | None = None
    is_partial: bool = False  # VictoriaMetrics says so here, and Thanos in a warning.


class Scrape(Struct, frozen=True):
    """The samples that Prometheus took from one target at one time."""

    ts: float
    samples: list[Sample]
    interval_s: float  # The time since the scrape before, or 0 if there was none.


class PrometheusApi:
    def __init__(self, client: ScrapeClient, settings: PrometheusSettings) -> None:
        self._client = client
        self._settings = settings

    async def value(self, query: str) -> float:
        """The one number that a query gives now."""
        data = await self._query(query)
        if data.result_type == "scalar":
            points = [_decode(data.result, tuple[float, str])]
        elif data.result_type == "vector":
            points = [each.value for each in _decode(data.result, list[_Series]) if each.value]
        else:
            raise Refused(f"the query gives a {data.result_type[:20]}, and a gauge needs one number")
        if not points:
            raise Refused("the query finds no series; if that means zero, end it with `or vector(0)`")
        if len(points) > 1:
            raise Refused(f"the query gives {len(points)} series, and a gauge needs one; wrap it in sum() or max()")
        return Sample("the query", {}, _number(points[0][1])).checked()

    async def pod_scrapes(
        self, names: Collection[str], namespace: str, pods: Collection[str]
    ) -> dict[str, list[Scrape]]:
        settings = self._settings
        return await self.scrapes(names, {settings.namespace_label: namespace}, _any_of(settings.pod_label, pods))

    async def scrapes(self, names: Collection[str], labels: Mapping[str, str], *more: str) -> dict[str, list[Scrape]]:
        """The last whole scrape of each target that has these metrics and labels, by its Pod or else its instance."""
        # A range gives each sample its own time. An instant query would stamp an old sample with the present.
        equal = [f"{name}={_quoted(value)}" for name, value in {**labels, **self._settings.match}.items()]
        data = await self._query(f"{{{','.join([_any_of('__name__', names), *equal, *more])}}}[{self._max_age}]")
        return await asyncio.to_thread(_group, data.result, self._settings.pod_label)

    async def _query(self, query: str) -> _Data:
        settings = self._settings
        assert settings.url
        reply = await self._client.fetch(
            f"{settings.url.rstrip('/')}/api/v1/query",
            settings.token,
            form={"query": query, "lookback_delta": self._max_age},
            headers={"X-Scope-OrgID": settings.tenant} if settings.tenant else {},
        )
        decoded = _decode(reply, _Reply)
        # Some versions put advice on a query's style among the warnings.
        warnings = [each for each in decoded.warnings or () if not each.startswith("PromQL info")]
        if warnings or decoded.is_partial:
            raise Refused(": ".join(["the reply may be partial", *warnings[:1]])[:300])
        return decoded.data

    @property
    def _max_age(self) -> str:
        return f"{max(round(self._settings.max_age), 1)}s"


def _decode(data: bytes | msgspec.Raw, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Refused(f"not a reply of Prometheus's query API: {str(error)[:200]}") from None


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise Refused(f"expected a number, got {shown(text)}") from None


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _any_of(label: str, values: Collection[str]) -> str:
    return f"{label}=~{_quoted('|'.join(map(re.escape, sorted(values))))}"


def _group(result: msgspec.Raw, pod_label: str) -> dict[str, list[Scrape]]:
    by_target: dict[tuple[str, str, str], list[_Series]] = defaultdict(list)
    for series in _decode(result, list[_Series]):
        if series.values:
            job, instance = series.metric.pop("job", ""), series.metric.pop("instance", "")
            by_target[series.metric.get(pod_label) or instance or "prometheus", job, instance].append(series)
    scrapes = defaultdict(list)
    for (name, *_), of_target in sorted(by_target.items()):
        scrapes[name].append(_last_whole_scrape(of_target))
    return dict(scrapes)


def _last_whole_scrape(of_target: Iterable[_Series]) -> Scrape:
    """Remote write delivers a scrape's series one by one, so the newest scrape counts only if it is no smaller."""
    by_time: dict[float, list[Sample]] = defaultdict(list)
    for series in of_target:
        name = series.metric.pop("__name__", "")
        for ts, value in series.values[-2:]:
            by_time[ts].append(Sample(name, series.metric, _number(value)))
    latest = sorted(by_time)[-2:]
    before, newest = latest[0], latest[-1]
    ts = newest if len(by_time[newest]) >= len(by_time[before]) else before
    return Scrape(ts, by_time[ts], newest - before)
