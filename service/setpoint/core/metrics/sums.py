"""The sums over a deployment's fresh sources."""

from collections.abc import Sequence
from operator import add

from msgspec import Struct

from setpoint.core.metrics.concurrency import Concurrency
from setpoint.core.metrics.counters import Names
from setpoint.core.metrics.reading import Measure, Reading
from setpoint.core.metrics.source import Source
from setpoint_schemas.values import MAX_GAUGES

_CLEARLY_MORE = 1.25


class Sums(Struct, frozen=True, gc=False):
    """The totals over the sources of one kind. `loads` and `rates` count the sources that reported those."""

    sources: int = 0
    ongoing: float = 0.0
    queued: float = 0.0
    loads: int = 0
    rate: float = 0.0
    rates: int = 0
    rate_pending: bool = False
    late_rate: float | None = None
    gauges: dict[str, tuple[float, int]] = {}  # Each total, with the number of sources behind it.
    counter_rates: dict[str, float] = {}
    overdue_rate: float = 0.0  # The part of `rate` that stands from sources which have missed their reports.
    busiest: tuple[float, float] | None = None  # The most `ongoing` of one source, and that source's `queued`.


NO_SOURCES = Sums()


def sum_sources(sources: list[Source], since: float, now: float) -> Sums:
    ongoing = queued = rate = overdue_rate = 0.0
    most, most_queued = -1.0, 0.0
    loads = rates = 0
    rate_pending, late_rate = False, None
    gauges: dict[str, tuple[float, int]] = {}
    group_rates: dict[Names, Sequence[float]] = {}
    for source in sources:
        if (held := source.ongoing) is not None or source.queued is not None:
            waiting = source.queued or 0.0
            if held is not None and (held > most or (held == most and waiting > most_queued)):
                most, most_queued = held, waiting
            ongoing += held or 0.0
            queued += waiting
            loads += 1
        if (requests := source.requests) is not None and requests.received_at > since:
            if (own := requests.update_rate()) is None:
                rate_pending = True
            else:
                rate += own
                rates += 1
                if now > source.overdue_at:
                    overdue_rate += own
        if (late := source.late) is not None and late.received_at > since and (own := late.update_rate()) is not None:
            late_rate = (late_rate or 0.0) + own
        if source.gauges:
            _add_gauges(gauges, source.gauges)
        for group in source.counters:
            if group.received_at > since and (added := group.update_rate()):
                totals = group_rates.get(group.names)
                group_rates[group.names] = tuple(map(add, totals, added)) if totals else added
    counter_rates = _by_name(group_rates) if group_rates else {}
    counts = len(sources), ongoing, queued, loads, rate, rates, rate_pending, late_rate
    return Sums(*counts, gauges, counter_rates, overdue_rate, (most, most_queued) if most >= 0 else None)


def _add_gauges(sums: dict[str, tuple[float, int]], gauges: dict[str, float]) -> None:
    for name, value in gauges.items():
        if name in sums or len(sums) < MAX_GAUGES:
            total, count = sums.get(name, (0.0, 0))
            sums[name] = (total + value, count + 1)


def _by_name(group_rates: dict[Names, Sequence[float]]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for names, rates in group_rates.items():
        for name, rate in zip(names, rates, strict=True):
            sums[name] = sums.get(name, 0.0) + rate
    return sums


def combine(
    gateways: Sums, replicas: Sums, ready: int, concurrency: Concurrency, queued_before: float, elapsed_s: float
) -> Reading:
    """Gateways and replicas see the same requests, so the larger of the two sums counts, and they are not added."""
    load = None
    if gateways.loads or replicas.loads:
        load = _larger(gateways.ongoing, replicas.ongoing + replicas.queued, replicas.loads, ready, gateways.queued)
    ongoing, queued = max(gateways.ongoing - replicas.queued, replicas.ongoing), gateways.queued + replicas.queued
    late_rate = gateways.late_rate
    if replicas.late_rate is not None:
        late_rate = max(late_rate or 0.0, replicas.late_rate)
    gauges, counter_rates = {}, replicas.counter_rates
    if gateways.gauges or replicas.gauges:
        for name in gateways.gauges | replicas.gauges:
            at_gateways, _ = gateways.gauges.get(name, (0.0, 0))
            gauges[name] = _larger(at_gateways, *replicas.gauges.get(name, (0.0, 0)), ready)
    if gateways.counter_rates:
        larger = {name: max(own, counter_rates.get(name, 0.0)) for name, own in gateways.counter_rates.items()}
        counter_rates = counter_rates | larger
    silent_replicas = ready - replicas.sources if ready > replicas.sources > 0 else 0
    rate_pending = gateways.rate_pending or replicas.rate_pending
    started_rate = counter_rates.get("started", 0.0) - max(0.0, queued_before - queued) / elapsed_s
    least_replicas = concurrency.observe(
        replicas.ongoing if replicas.busiest else ongoing, queued, replicas.busiest, ready, elapsed_s
    )
    return Reading(
        load,
        _arrivals(gateways, replicas, ready, started_rate) if gateways.rates or replicas.rates else None,
        ongoing,
        queued,
        late_rate,
        gauges,
        silent_replicas,
        rate_pending,
        counter_rates,
        replicas.sources,
        replicas.queued,
        bool(gateways.busiest or replicas.busiest),
        concurrency.slots,
        least_replicas,
    )


def _arrivals(gateways: Sums, replicas: Sums, ready: int, started_rate: float) -> Measure:
    """The rate of requests.

    An overdue source may have ended, with its traffic now on the others, so its rate is only imputed. A counter that
    leaves out abandoned requests falls short of those that have started and did not come from the queue.
    """
    rate = _larger(gateways.rate, replicas.rate, replicas.rates, ready)
    if gateways.overdue_rate or replicas.overdue_rate:
        punctual = max(gateways.rate - gateways.overdue_rate, replicas.rate - replicas.overdue_rate)
        rate = Measure(punctual, rate.imputed) if punctual > 1e-9 else rate
    if started_rate > _CLEARLY_MORE * rate.imputed:
        return Measure(started_rate, started_rate)
    return rate


def _larger(at_gateways: float, at_replicas: float, reporting: int, ready: int, plus: float = 0.0) -> Measure:
    reported = imputed = plus + (at_gateways if at_gateways > at_replicas else at_replicas)
    if ready > reporting > 0:
        imputed = plus + max(at_gateways, at_replicas * ready / reporting)
    return Measure(reported, imputed)
