"""One line for each thing that happens, on stderr: text on a terminal, JSON elsewhere."""

import logging
import os
import sys

import structlog
from opentelemetry import trace
from structlog.typing import EventDict, Processor

from setpoint_schemas import Refused

LEVELS = ("debug", "info", "warning", "error")
FORMATS = ("auto", "json", "text")


def configure_logs(default_level: str = "info") -> None:
    level = _choice("SETPOINT_LOG_LEVEL", LEVELS, default_level).upper()
    style = _choice("SETPOINT_LOG_FORMAT", FORMATS, "auto")
    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", key="time"),
        structlog.processors.format_exc_info,  # Without local variables, which may hold secrets.
        _add_trace,
    ]
    renderer: Processor = structlog.processors.JSONRenderer()
    if style == "text" or (style == "auto" and sys.stderr.isatty()):
        renderer = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), timestamp_key="time", repr_native_str=True)
    structlog.configure(
        processors=[*common, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()
    libraries = [structlog.stdlib.add_logger_name, *common]
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(renderer, foreign_pre_chain=libraries))
    # Never lower: at debug, clients print what they send, passwords included.
    logging.basicConfig(handlers=[handler], level="ERROR" if level == "ERROR" else "WARNING", force=True)
    # aiokafka logs every failed connection, many times a second. The call that fails reports it once.
    logging.getLogger("aiokafka").setLevel("WARNING" if level == "DEBUG" else "CRITICAL")


def _choice(variable: str, choices: tuple[str, ...], default: str) -> str:
    value = os.environ.get(variable, "").strip().lower() or default
    if value not in choices:
        raise Refused(f"{variable}: expected one of {', '.join(choices)}, got {value!r}")
    return value


def _add_trace(logger: object, method: str, line: EventDict) -> EventDict:
    if (context := trace.get_current_span().get_span_context()).is_valid:
        line["trace_id"] = trace.format_trace_id(context.trace_id)
        line["span_id"] = trace.format_span_id(context.span_id)
    return line
