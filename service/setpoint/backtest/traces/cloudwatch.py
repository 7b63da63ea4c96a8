"""What `aws cloudwatch get-metric-statistics` and `aws cloudwatch get-metric-data` print."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from setpoint.backtest.traces.rows import Row, read_rows
from setpoint.backtest.traces.trace import Kind, ReadOptions, Traffic
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown

_NOT_JSON = re.compile(r"(DATAPOINTS|METRICDATARESULTS)\t|(- )?(Datapoints|MetricDataResults):|\|\s+GetMetric\w+\s+\|")


class _Result(Struct, rename="pascal"):
    id: str
    timestamps: list[Any]
    values: list[Any]
    status_code: str = "Complete"


class _Reply(Struct, rename="pascal"):
    datapoints: list[dict[str, Any]] = []
    metric_data_results: list[_Result] = []
    next_token: str | None = None


def is_reply(document: object) -> bool:
    return isinstance(document, dict) and ("Datapoints" in document or "MetricDataResults" in document)


def refuse_other_output(head: list[str]) -> None:
    """The text and table forms do not say which statistic they hold."""
    if any(map(_NOT_JSON.match, head)):
        raise Refused("it is a reply from CloudWatch as text, YAML or a table; ask for it with --output json")


def read_reply(document: dict[str, Any], options: ReadOptions) -> Traffic:
    try:
        reply = msgspec.convert(document, _Reply)
    except msgspec.ValidationError as error:
        raise Refused(f"it is not a reply from CloudWatch: {error}") from None
    if options.kind == "requests":
        raise Refused("--kind: a CloudWatch reply holds a count, a rate or a counter")
    if reply.next_token:
        raise Refused("it is only the first page of a reply from CloudWatch; ask again without limits on paging")
    kind: Kind = "count"
    if reply.datapoints:
        name, kind = _statistic(reply.datapoints[0], options)
        points = [(point.get("Timestamp"), point.get(name)) for point in reply.datapoints]
    else:
        name, points = _query_points(reply.metric_data_results, options)
    rows: list[Row] = [(f"data point {number}", point) for number, point in enumerate(points, start=1)]
    options = replace(options, kind=options.kind or kind, time_column="Timestamp", value_column=name)
    traffic = read_rows(["Timestamp", name], rows, options, usually_point=True)
    return replace(traffic, notes=[f"The values are {shown(name)} in a reply from CloudWatch.", *traffic.notes])


def _statistic(point: dict[str, Any], options: ReadOptions) -> tuple[str, Kind]:
    """The statistic that counts requests. A metric such as a latency has one sample for each request."""
    unit = point.get("Unit", "None")
    kind: Kind = "rate" if unit == "Count/Second" else "count"
    if options.value_column is not None:
        if options.value_column not in point:
            raise Refused(
                f"--value-column: it has no statistic {shown(options.value_column)} among {shown(list(point))}"
            )
        return options.value_column, kind
    name = "Average" if kind == "rate" else "Sum" if unit in ("Count", "None") else "SampleCount"
    if name not in point:
        raise Refused(
            f"for a metric with the unit {shown(unit)}, the traffic is in {name}; ask with --statistics {name}"
        )
    return name, kind


def _query_points(results: list[_Result], options: ReadOptions) -> tuple[str, list[tuple[Any, Any]]]:
    """The id and the points of one query, whose results may be several pages or several series."""
    ids = sorted({result.id for result in results})
    if options.value_column not in ids and (len(ids) > 1 or options.value_column):
        raise Refused(f"it holds the queries {shown(ids)}; name the one that counts requests with --value-column")
    points: list[tuple[Any, Any]] = []
    for result in (result for result in results if options.value_column in (None, result.id)):
        if result.status_code not in ("Complete", "PartialData"):  # Each page but the last is partial.
            raise Refused(f"the query {shown(result.id)} failed with {shown(result.status_code)}")
        if len(result.timestamps) != len(result.values):
            raise Refused(f"the query {shown(result.id)} has not as many values as timestamps")
        points += zip(result.timestamps, result.values, strict=True)
    if not points:
        raise Refused("it has no data points; check the metric's namespace and dimensions, the region and the times")
    return options.value_column or ids[0], points
