"""What the default policy has learned, as labelled figures."""

from collections.abc import Callable

from setpoint.console.figures import figure, percent
from setpoint_schemas.status import Learned
from setpoint_schemas.times import format_duration


def describe_learned(learned: Learned | None) -> dict[str, str]:
    """Returns each figure that is known, by its label."""
    if learned is None:
        return {}
    figures: list[tuple[str, float | None, Callable[[float], str]]] = [
        ("On time, in about a day", learned.on_time, percent),
        ("A replica serves", learned.replica_rps, lambda rps: f"{figure(rps)} requests a second"),
        ("A replica's safe load", learned.safe_load, lambda share: f"{share:.0%}"),
        ("A start takes", learned.startup, lambda seconds: format_duration(round(seconds))),
        ("An empty step takes", learned.step_seconds, _milliseconds),
        ("A prompt token adds", learned.prompt_token_seconds, _milliseconds),
        ("An output token adds", learned.output_token_seconds, _milliseconds),
        ("A full KV cache adds", learned.full_cache_seconds, _milliseconds),
    ]
    return {label: written(value) for label, value, written in figures if value is not None}


def _milliseconds(seconds: float) -> str:
    return f"{figure(1000 * seconds)} ms"
