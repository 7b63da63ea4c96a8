import bz2
import gzip
import json
import lzma
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from setpoint.backtest.traces.files import read_trace
from setpoint.backtest.traces.trace import ReadOptions
from setpoint_schemas import Refused

START = 1_768_478_400  # 2026-01-15T12:00:00Z
COUNTS = [1200, 300, 0, 4500, 720, 60, 2400, 900]
BINS = [(START + 60 * index, count) for index, count in enumerate(COUNTS)]
TOTALS = [(START + 60 * index, sum(COUNTS[:index])) for index in range(len(COUNTS) + 1)]


def at(second, spelling="%Y-%m-%d %H:%M:%S", hours=0):
    return datetime.fromtimestamp(second, timezone(timedelta(hours=hours))).strftime(spelling)


def table(header="timestamp,count", row=lambda second, count: f"{at(second)},{count}", rows=BINS):
    return "".join(f"{line}\n" for line in [header, *(row(*each) for each in rows)])


def dated(spelling, hours=0):
    return table(row=lambda second, count: f'"{at(second, spelling, hours)}",{count}')


def lines(documents):
    return "".join(json.dumps(each) + "\n" for each in documents)


def reply(*series, **options):
    result = [{"metric": labels, "values": [[ts, str(value)] for ts, value in values]} for labels, values in series]
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": result}}, **options)


def metrics(source, readings=TOTALS, **more):
    about = {"type": "metric", "app": "chat", "deployment": "llm", "source": source}
    return [about | {"ts": ts, "requests": total} | more for ts, total in readings]


def statistics(name="Sum", unit="Count", points=BINS):
    points = [{"Timestamp": at(ts, "%FT%T+00:00"), name: float(value), "Unit": unit} for ts, value in points]
    return json.dumps({"Label": "RequestCount", "Datapoints": points[::-1]}, indent=4)


def metric_data(*queries, status="Complete", **more):
    results = [
        {"Id": name, "Timestamps": [at(ts) for ts, _ in bins], "Values": [n for _, n in bins], "StatusCode": status}
        for name, bins in queries
    ]
    return json.dumps({"MetricDataResults": results, "Messages": [], **more}, indent=4)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "trace"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, ReadOptions(**options))

    return read


HALVES = [(ts, total / 2) for ts, total in TOTALS]
SAME_TRAFFIC = {
    "plain": table(),
    "a data frame's index": table(",count"),
    "gzip": gzip.compress(table().encode()),
    "UTF-16 with Windows line ends": table().replace("\n", "\r\n").encode("utf-16"),
    "semicolons and decimal commas": table("Time;Value", lambda second, count: f"{at(second)};{count},0"),
    "tabs, reversed columns": table("REQUESTS\tTime (UTC)", lambda second, count: f"{count}\t{at(second)}"),
    "thousands": table(row=lambda second, count: f'{at(second)},"{count:,}.0"'),
    "thousands by spaces": table(row=lambda second, count: f"{at(second)}," + f"{count:_}".replace("_", "\u202f")),
    "unsorted": table(rows=BINS[::-1]),
    "empty bins left out": table(rows=[each for each in BINS if each[1]]),
    "a row for each pod": table(rows=[(second, count // 2) for second, count in BINS] * 2),
    "titles, blanks and a total": f"Traffic\nDate,2026-02-01\n\n{table()}\n,\nTotal,{sum(COUNTS)}\n",
    "two files joined": table(rows=BINS[:4]) + "\ufeff" + table(rows=BINS[4:]),
    "no header": table(""),
    "a date and a time": table("date,time,count", lambda second, count: f"{at(second, '%F,%T')},{count}"),
    "a rate": table("time,rps", lambda second, count: f"{at(second)},{count / 60}"),
    "a counter": table("time,requests_total", rows=TOTALS),
    "Unix seconds": table(row=lambda second, count: f"{second},{count}"),
    "Unix milliseconds": table(row=lambda second, count: f"{second}000,{count}"),
    "day first": dated("%d/%m/%Y %H:%M"),
    "month first": dated("%m/%d/%Y %I:%M:%S %p"),
    "dots": dated("%d.%m.%Y %H:%M:%S"),
    "a month's name": dated("%b %d, %Y @ %H:%M:%S.000"),
    "an offset": dated("%Y-%m-%dT%H:%M:%S%z", hours=5.5),
    "as in an access log": dated("%d/%b/%Y:%H:%M:%S %z", hours=-7),
    "as in HTTP": dated("%a, %d %b %Y %H:%M:%S GMT"),
    "JSON Lines": "// traffic\n" + lines({"@timestamp": at(ts), "Count": count} for ts, count in BINS),
    "a JSON list": json.dumps([{"ts": ts, "requests": count} for ts, count in BINS], indent=1),
    "a Prometheus rate": reply(({}, [(ts, count / 60) for ts, count in BINS]), indent=2),
    "Prometheus counters": reply(*(({"__name__": "hits_total", "pod": pod}, HALVES) for pod in "ab")),
    "CloudWatch's sums": statistics(),
    "CloudWatch's samples of a latency": statistics("SampleCount", "Seconds"),
    "CloudWatch's rate": statistics("Average", "Count/Second", [(ts, count / 60) for ts, count in BINS]),
    "CloudWatch's pages of metric data": metric_data(("m1", BINS[4:]), ("m1", BINS[:4])),
    "a recording": lines([{"type": "tick", "ts": START}, *metrics("a", HALVES), *metrics("b", HALVES)]),
    "a recording with both views": lines([*metrics("gateway"), *metrics("pod", HALVES, kind="replica")]),
    "a recording with a restart": lines(metrics("a", [(ts, n - 6000 * (n > 6000)) for ts, n in TOTALS])),
}


@pytest.mark.parametrize("content", SAME_TRAFFIC.values(), ids=SAME_TRAFFIC)
def test_every_form_gives_the_same_traffic(read, content):
    trace = read(content)
    assert trace.start == START
    assert trace.arrivals.reshape(-1, 60).sum(axis=1).tolist() == COUNTS


def test_the_order_of_rows_does_not_move_a_request(read):
    assert np.array_equal(read(table()).arrivals, read(table(rows=BINS[::-1])).arrivals)


EARLY = [(second - 10 * 86_400, count) for second, count in BINS]  # On the 5th, which could be a month.
NEEDS_A_HINT = {
    "day or month": (
        table(row=lambda second, count: f"{at(second, '%d/%m/%Y %H:%M')},{count}", rows=EARLY),
        "line 2: '05/01/2026 12:00' can be read in two ways.*--time-format day-first or --time-format month-first",
        {"time_format": "day-first"},
    ),
    "thousands or a fraction": (
        table("time;count", lambda second, count: f"{at(second)};{count:,}".replace(",", ".")),
        "line 2: '1.200' can be read in two ways.*--decimal point or --decimal comma",
        {"decimal": "comma"},
    ),
    "a spreadsheet's days": (
        table(row=lambda second, count: f"{second / 86_400 + 25_569:.10f},{count}"),
        "line 2: '46037.5000000000' is no Unix time.*spreadsheet",
        {"time_format": "spreadsheet"},
    ),
    "time since the start": (
        table(row=lambda second, count: f"{(second - START) * 1000},{count}"),
        "line 2: '0' is no Unix time",
        {"time_format": "milliseconds"},
    ),
    "digits that are a date": (dated("%Y%m%d%H%M"), "is no Unix time", {"time_format": "%Y%m%d%H%M"}),
    "a short year": (dated("%d/%m/%y %H:%M"), "is not a time", {"time_format": "%d/%m/%y %H:%M"}),
    "an unknown time column": (table("wann,count"), "no column.*'wann'.*--time-column", {"time_column": "Wann"}),
    "an unknown count": (table("time,calls"), "evenly spaced", {"value_column": "calls", "kind": "count"}),
    "a counter under another name": (table(rows=TOTALS), "keeps rising", {"kind": "counter"}),
    "a sum of counters": (reply(({}, TOTALS)), "keep rising", {"kind": "counter"}),
    "two CloudWatch queries": (metric_data(("a", HALVES), ("b", BINS)), "--value-column", {"value_column": "b"}),
    "two deployments": (
        lines([*metrics("a"), *metrics("a", HALVES, deployment="embed")]),
        "2 deployments.*--deployment",
        {"deployment": "chat/llm"},
    ),
}


@pytest.mark.parametrize(("content", "message", "options"), NEEDS_A_HINT.values(), ids=NEEDS_A_HINT)
def test_what_is_ambiguous_is_refused_until_the_user_says(read, content, message, options):
    with pytest.raises(Refused, match=message):
        read(content)
    assert read(content, **options).arrivals.reshape(-1, 60).sum(axis=1).tolist() == COUNTS


REFUSED = {
    "nothing": ("\n", "it is empty"),
    "no rows": ("time,count\n", "no rows"),
    "no requests": (table(rows=[(second, 0) for second, _ in BINS]), "no requests"),
    "one bin": (table(rows=BINS[:1]), "only one time"),
    "a stray year": (table() + "2062-01-15 12:00:00,1\n", "to 2062-01-15.*between 1m and 45d"),
    "a negative count": (table().replace(",300", ",-300"), "line 3: '-300' is not a number"),
    "a spreadsheet's error": (table().replace(",300", ",#DIV/0!"), "line 3: '#DIV/0!' is not a number"),
    "unquoted thousands": (table().replace("4500", "4,500"), "line 5: it has more than 2 cells"),
    "a row of units": (table("time,count\n,per minute"), "line 2: it has no time"),
    "a stray quote": (table().replace(",300", ',"300'), "line 3: not valid CSV"),
    "a zone's nickname": (dated("%Y-%m-%d %H:%M PST"), "line 2: .* is not a time"),
    "both orders of date": ("time\n15/01/2026 10:00\n01/16/2026 10:00\n", "line 3: .*going by .* at line 2"),
    "two counts": (table("time,count,rps", lambda second, count: f"{second},{count},1"), "--value-column"),
    "a value of each request": (table(rows=[(START + n**2, n % 3) for n in range(30)]), "too uneven"),
    "a workbook": (b"PK\x03\x04\x00", "a workbook"),
    "bzip2": (bz2.compress(table().encode()), "packed with bzip2"),
    "xz": (lzma.compress(table().encode()), "packed with xz"),
    "zstd": (b"\x28\xb5\x2f\xfd\x04", "packed with zstd"),
    "spaces between columns": (table().replace(",", " "), "line 1: 'timestamp count' is read as one column"),
    "cut JSON": (lines(metrics("a"))[:-9], "line 9, column .*not valid JSON"),
    "deep JSON": ("[" * 100_000, "nested too deeply"),
    "a bad event": (lines(metrics("a", requests=-1)), "line 1: requests"),
    "a recording with no counter": (lines(metrics("a", requests=None, ongoing=1)), "counter `requests`"),
    "a failed query": ('{"status": "error", "errorType": "bad_data", "error": "parse error"}', "parse error"),
    "an instant query": ('{"data": {"resultType": "vector", "result": []}}', "query_range"),
    "CloudWatch's average of a count": (statistics("Average"), "--statistics Sum"),
    "CloudWatch's sum of a latency": (statistics("Sum", "Seconds"), "--statistics SampleCount"),
    "CloudWatch with no points": (statistics(points=[]), "no data points; check the metric's namespace"),
    "CloudWatch's first page": (metric_data(("m1", BINS), NextToken="x"), "only the first page"),
    "CloudWatch's refusal": (metric_data(("m1", []), status="Forbidden"), "failed with 'Forbidden'"),
    "CloudWatch as text": ("RequestCount\nDATAPOINTS\t600.0\t2026-01-15T12:00:00+00:00\tCount\n", "--output json"),
    "a log with no times": ('INFO: 192.0.2.1:4 - "POST /v1/completions HTTP/1.1" 200 OK\n', "--timestamps"),
    "an empty reply": (reply(), "matched no series"),
    "a histogram": (reply(({"le": "1"}, BINS), ({"le": "+Inf"}, BINS)), "count a request twice"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_bad_trace_is_refused_with_its_cause(read, content, message):
    with pytest.raises(Refused, match=f"trace: .*{message}"):
        read(content)


def test_the_only_column_beside_the_times_needs_no_naming(read):
    export = table('"Time","sum(increase(requests_total[1m]))"')
    with pytest.raises(Refused, match="give --kind count or rate"):
        read(export)
    assert read(export, kind="count").arrivals.reshape(-1, 60).sum(axis=1).tolist() == COUNTS


def test_each_request_falls_in_its_own_second(read):
    offsets = [0.97, 70.5, 0.99, 3.0, 41.2]
    rows = "".join(f"{at(START + offset, '%F %T.%f')}0,4808,10\n" for offset in offsets)
    trace = read("TIMESTAMP,ContextTokens,GeneratedTokens\n" + rows)
    assert {second: count for second, count in enumerate(trace.arrivals) if count} == {0: 2, 3: 1, 41: 1, 70: 1}


POST = '"POST /v1/completions HTTP/1.1"'
ACCESS_LOGS = {
    "nginx and Apache": f'2001:db8::1 - ann [%d/%b/%Y:%T %z] {POST} 200 512 "-" "client/1.0 (a, b; c)"',
    "Envoy": f'[%FT%T.310%z] {POST} 200 - 154 0 226 100 "192.0.2.1" "client"',
    "HAProxy": f"%b %d %T lb haproxy[14]: 192.0.2.1:33 [%d/%b/%Y:%T.655 %z] in llm/a 10/0/30/69/109 200 0/0 {POST}",
    "an AWS load balancer": f'h2 %FT%T.186641%z app/chat/5 192.0.2.1:28 0.0 200 {POST} "curl" 2020-01-01T00:00:00Z',
    "kubectl logs --timestamps": f"%FT%T.123456789%z INFO:     192.0.2.1:4 - {POST} 200 OK",
    "nginx as JSON": '{"time_local": "%d/%b/%Y:%T %z", "request": ' + POST + "}",
    "a table with request lines": f"%FT%T%z, {POST}, 200, 512",
}


@pytest.mark.parametrize("spelling", ACCESS_LOGS.values(), ids=ACCESS_LOGS)
def test_each_line_of_an_access_log_is_a_request(read, spelling):
    trace = read("".join(at(START + offset, spelling, hours=1) + "\n" for offset in (0, 70, 0, 3)))
    assert trace.start == START
    assert {second: count for second, count in enumerate(trace.arrivals) if count} == {0: 2, 3: 1, 70: 1}


def test_an_access_log_says_what_is_not_traffic(read):
    targets = ["/v1/chat", "/health", "/metrics?x=1", "http://chat:80/healthz", "/v1/health-advice"]
    log = [f'- [{at(START + 20 * n, "%d/%b/%Y:%T")}] "GET {target} HTTP/2.0" 200' for n, target in enumerate(targets)]
    trace = read("\n".join(["Loading weights", *log, "", '- [15/Jan/2026:12:00:00] "-" 400']))
    assert trace.arrivals.sum() == 2
    assert [note.rpartition(": ")[2] for note in trace.notes[2:]] == ["3 lines.", "2 lines."]


def test_a_table_of_log_lines_is_read_by_its_own_times(read):
    rows = "".join(f"{START + offset}\tINFO: 192.0.2.1 - {POST} 200\n" for offset in (0, 70, 3))
    assert read("timestamp\tmessage\n" + rows).arrivals.sum() == 3


def test_token_counts_stay_with_their_requests(read):
    rows = f"{START + 70.5},30,3\n{START + 0.25},10,\n{START + 3},20,1\n"
    trace = read("time,Input Tokens,completion_tokens\n" + rows, tokens=True)
    requests = trace.requests
    assert [*zip(requests.times, requests.prompts, requests.outputs, strict=True)] == [
        (0.25, 10, 2),
        (3, 20, 1),
        (70.5, 30, 3),
    ]
    assert "No 'completion_tokens' is given for 1 request, taken as the mean." in trace.notes
    with pytest.raises(Refused, match="name the other with --output-column"):
        read("time,input_tokens,reply\n" + rows, tokens=True)
    assert read("time,input_tokens,reply\n" + rows, tokens=True, output_column="reply").requests.outputs[-1] == 3


def test_requests_without_seconds_do_not_arrive_all_at_once(read):
    trace = read("time\n" + "".join(f"{at(second, '%F %H:%M')}\n" * count for second, count in BINS))
    assert trace.arrivals.reshape(-1, 60).sum(axis=1).tolist() == COUNTS
    assert trace.arrivals.max() < max(COUNTS) / 30


def test_what_was_taken_for_granted_is_said(read):
    rows = [(START, "1.500"), (START + 60, ""), (START + 120, "2.250"), (START + 240, "1.000")]
    trace = read(table("time,rps", rows=rows))
    assert trace.arrivals.sum() == 285
    assert "No value is given for 2 bins" in trace.notes[1]
    assert "The point in 1.500 is read as a decimal point" in trace.notes[2]


def test_a_time_zone_applies_only_to_times_that_name_none(read):
    assert read(table(), timezone="Europe/Paris").start == START - 3600
    assert read(dated("%FT%TZ"), timezone="Europe/Paris").start == START
    assert datetime.fromtimestamp(read(table()).start, UTC).hour == 12


TEXTS = [content for content in SAME_TRAFFIC.values() if isinstance(content, str)]


@given(st.sampled_from(TEXTS), st.floats(0, 1), st.integers(0, 12), st.text('019e.,;:-/"{}[]\n\0 T', max_size=4))
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, content, where, cut, inserted):
    path, place = tmp_path_factory.getbasetemp() / "damaged", int(where * len(content))
    path.write_text(content[:place] + inserted + content[place + cut :], encoding="utf-8")
    try:
        arrivals = read_trace(path, ReadOptions()).arrivals
    except Refused:
        return
    assert arrivals.min() >= 0
    assert arrivals.sum() >= 1
