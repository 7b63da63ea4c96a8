"""Rows under named columns, from CSV or JSON: which columns matter, and what they mean."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from setpoint.backtest.traces import series
from setpoint.backtest.traces.columns import Column, number_column, time_column
from setpoint.backtest.traces.trace import MAX_ROWS, Floats, Integers, Kind, ReadOptions, Requests, Traffic
from setpoint_schemas import Refused
from setpoint_schemas.errors import counted, shown

Row = tuple[str, Sequence[object]]  # Where it is, and its cells.

_TIME_NAMES = (
    *("arrivaltime", "arrival", "arrivedat", "starttime", "startedat", "start"),
    *("timestamp", "ts", "datetime", "time", "createdat", "date", "epoch", "unixtime", "bucket", "minute", "hour", "t"),
    *("timelocal", "timeiso8601"),  # As nginx names them.
)
_VALUE_NAMES: dict[str, Kind] = {
    **dict.fromkeys(("count", "requests", "requestcount", "numrequests", "arrivals", "hits", "sum", "value"), "count"),
    **dict.fromkeys(("rate", "rps", "qps", "requestrate", "requestspersecond", "requestss"), "rate"),
    "requeststotal": "counter",
}
_TOKEN_NAMES = {
    "--prompt-column": (
        *("prompttokens", "inputtokens", "contexttokens", "requesttokens", "numprompttokens", "numprefilltokens"),
        *("inputlength", "promptlength", "inputlen", "promptlen", "isl"),
    ),
    "--output-column": (
        *("outputtokens", "completiontokens", "generatedtokens", "responsetokens", "numoutputtokens"),
        *("numdecodetokens", "generationtokens", "outputlength", "outputlen", "osl"),
    ),
}
_MAX_TOKENS = 10**9


def key(name: object) -> str:
    """A column's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def time_columns(names: Sequence[str], options: ReadOptions) -> list[int]:
    """The indexes of the columns that hold the time: one, or a date and a time of day, or none."""
    if options.time_column is not None:
        return [index for index, name in enumerate(names) if key(name) == key(options.time_column)][:1]
    keys = [re.sub("(utc|ms|us|ns)$", "", key(re.sub(r"[(\[].*", "", name))) for name in names]
    best = next((name for name in _TIME_NAMES if name in keys), None)
    if best == "time" and "date" in keys:
        return [keys.index("date"), keys.index("time")]
    return [] if best is None else [keys.index(best)]


def read_rows(names: Sequence[str], rows: Iterable[Row], options: ReadOptions, *, usually_point: bool) -> Traffic:
    """The traffic in a table. `usually_point` says that the kind of file makes 1.234 a fraction."""
    if not (when := time_columns(names, options)):
        wanted = "such as timestamp or time" if options.time_column is None else f"named {shown(options.time_column)}"
        raise Refused(f"it has no column {wanted} among {shown(list(names))}; name one with --time-column")
    what = _value_column(names, when, options)
    times, values = time_column(options.time_format, options.timezone), number_column(options.decimal)
    token_indexes = _token_columns(names, options) if what is None else []
    tokens = [(index, number_column(options.decimal)) for index in token_indexes if options.tokens]
    numbers = tokens if what is None else [(what, values)]
    number = 0
    for number, (place, cells) in enumerate(rows, start=1):
        if number > MAX_ROWS:
            raise Refused(f"it has over {MAX_ROWS:,} rows; count the requests of each second, and give the counts")
        if cells[when[0]] in ("", None):
            raise Refused(f"{place}: it has no time under {shown(names[when[0]])}; remove it if it is not traffic")
        times.add(place, cells[when[0]] if len(when) == 1 else f"{cells[when[0]]} {cells[when[1]]}")
        for index, column in numbers:
            column.add(place, cells[index])
    if not number:
        raise Refused("it has column names, but no rows")
    notes = []
    for _, column in numbers:
        if usually_point and "." in str(cell := column.ambiguous_cell):
            column.choose("point")
            notes.append(f"The point in {cell} is read as a decimal point; --decimal comma makes it mark thousands.")
    if what is not None:
        traffic = _measured(times.values(), values.values(), names[what], options)
    else:
        traffic = _requests(times.values(), names, options)
    if tokens:
        notes.append(f"Prompt and output tokens are from {' and '.join(shown(names[index]) for index, _ in tokens)}.")
        prompts, outputs = (_token_counts(column, names[index], notes) for index, column in tokens)
        traffic = replace(traffic, requests=Requests(times.values(), prompts, outputs))
    elif token_indexes:
        notes.append("Its token counts are used only with --max-ttft, --max-tpot or --hardware.")
    return replace(traffic, notes=traffic.notes + notes)


def _token_columns(names: Sequence[str], options: ReadOptions) -> list[int]:
    """The indexes of the columns of prompt and of output tokens, or none."""
    keys, found = [key(name) for name in names], {}
    for (option, known), named in zip(
        _TOKEN_NAMES.items(), (options.prompt_column, options.output_column), strict=True
    ):
        if named is not None and key(named) not in keys:
            raise Refused(f"{option}: it has no column named {shown(named)} among {shown(list(names))}")
        found[option] = next((keys.index(name) for name in ([key(named)] if named else known) if name in keys), None)
    missing = [option for option, index in found.items() if index is None]
    if len(missing) == 1 and options.tokens:
        raise Refused(f"only one of {shown(list(names))} is known to hold tokens; name the other with {missing[0]}")
    return [] if missing else [index for index in found.values() if index is not None]


def _token_counts(column: Column, name: str, notes: list[str]) -> Integers:
    """A request has at least one token. A missing count is taken as the mean, and a note says so."""
    counts = column.values()
    if (missing := np.isnan(counts)).all():
        raise Refused(f"its column {shown(name)} has no values")
    if missing.any():
        notes.append(f"No {shown(name)} is given for {counted(int(missing.sum()), 'request')}, taken as the mean.")
    filled = np.where(missing, np.nanmean(counts), counts)
    return np.clip(np.rint(filled), 1, _MAX_TOKENS).astype(np.int64)


def _value_column(names: Sequence[str], when: list[int], options: ReadOptions) -> int | None:
    if options.kind == "requests":
        return None
    wanted = _VALUE_NAMES if options.value_column is None else [key(options.value_column)]
    found = [index for index, name in enumerate(names) if key(name) in wanted]
    if len(found) > 1:
        raise Refused(f"the traffic could be in any of {[names[index] for index in found]}; give --value-column")
    others = [index for index in range(len(names)) if index not in when]
    if options.kind and options.value_column is None and len(others) == 1:  # Grafana names it after the whole query.
        return others[0]
    if not found and (options.value_column or options.kind):
        lacking = f"named {shown(options.value_column)}" if options.value_column else "such as count, value or rps"
        raise Refused(f"it has no column {lacking} among {shown(list(names))}; name one with --value-column")
    return found[0] if found else None


def _requests(times: Floats, names: Sequence[str], options: ReadOptions) -> Traffic:
    if options.kind is None and series.looks_like_bins(times):
        raise Refused(
            f"its times are evenly spaced, like bins, but no column of {shown(list(names))} is known to hold their "
            f"counts; give {'--value-column and ' if len(names) > 2 else ''}--kind count or rate, "
            "or --kind requests if each row is one request"
        )
    return series.from_requests(times)


def _measured(times: Floats, values: Floats, name: str, options: ReadOptions) -> Traffic:
    if np.isnan(values).all():
        raise Refused(f"its column {shown(name)} has no values")
    kind = options.kind or _infer_kind(times, values, name)
    if kind != "counter":
        return series.from_bins(times, values, kind)
    if len(np.unique(times)) < len(np.unique(np.column_stack((times, np.nan_to_num(values))), axis=0)):
        raise Refused(f"the counter {shown(name)} has two values at one time; add up the counters, or keep one")
    return series.from_counter(times, values)


def _infer_kind(times: Floats, values: Floats, name: str) -> Kind:
    if (kind := _VALUE_NAMES.get(key(name))) is None:
        raise Refused(f"say what the column {shown(name)} holds, with --kind count, rate or counter")
    if kind != "counter" and series.looks_like_counter(times, values):
        raise Refused(f"its column {shown(name)} keeps rising, like a counter; give --kind counter, or --kind {kind}")
    if kind != "counter" and not series.on_a_grid(times):
        raise Refused(
            f"it has a column {shown(name)}, but its times are too uneven for bins; "
            f"give --kind requests if each row is one request, or else --kind {kind}"
        )
    return kind
