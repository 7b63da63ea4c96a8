"""The `scrape` and `ingest` sections of the config file."""

from collections.abc import Sequence
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from setpoint_adapters.metric_formats.mapping import MetricMapping, find_mapping
from setpoint_adapters.secret import Secret
from setpoint_schemas import Refused
from setpoint_schemas.values import Duration, Id, Name, Period, doc

_Port = Annotated[int, Meta(ge=1, le=65_535)]
_Path = Annotated[str, Meta(pattern=r"^/[!-~]*$")]
_Template = Annotated[str, Meta(min_length=1, max_length=1000)]


class Target(Struct, frozen=True, kw_only=True):
    """Where one deployment's metrics are served."""

    app: Name
    deployment: Name
    urls: Annotated[tuple[str, ...], doc("One for each source. Left out: the Pods of its workload.")] = ()
    mapping: Annotated[Name | None, doc("Left out: `scrape.mapping`.")] = None
    port: Annotated[_Port | Name | None, doc("Of each Pod: a number, or the name of a container's port.")] = None
    path: Annotated[_Path | None, doc("Of each Pod.")] = None
    token: Annotated[Secret | None, doc("Sent as a bearer token.")] = None

    def __post_init__(self) -> None:
        if self.urls and (self.port or self.path):
            raise ValueError("`port` and `path` are for Pods; with `urls`, put them in each URL")
        for url in self.urls:
            _check_url(url)


class ScrapeSettings(Struct, frozen=True, kw_only=True):
    interval: Annotated[Period, doc("The time between scrapes of one source.")] = 5.0
    timeout: Annotated[Period, doc("A scrape that takes longer has failed.")] = 4.0
    mapping: Annotated[Name, doc("For targets that name none.")] = "vllm"
    ca_file: Annotated[str | None, doc("The authorities to trust, as PEM. Unset: the system's.")] = None
    targets: Annotated[tuple[Target, ...], doc("Static addresses, and exceptions for Pods.")] = ()


class Route(Struct, frozen=True, kw_only=True):
    """How the records of a foreign topic become events. In `app`, `deployment` and `source`, `{name}` is a label."""

    topic: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_.-]{1,249}$(?!\n)")]
    format: Literal["otlp", "telegraf", "prometheus", "ec2"]
    mapping: Annotated[Name, doc("Which metrics to read.")] = "vllm"
    match: Annotated[dict[Id, str], doc("Only samples with these labels.")] = {}
    app: _Template = "{app}"
    deployment: _Template = "{deployment}"
    source: Annotated[_Template, doc("It must tell one process from another.")] = "{pod}"
    linger: Annotated[Duration, doc("How long a report waits for the rest of its samples.")] = 5.0


def check_sections(mappings: dict[str, MetricMapping], scrape: ScrapeSettings, ingest: Sequence[Route]) -> None:
    """Raises `Refused` for what only the sections together can show."""
    named = {"scrape": scrape.mapping}
    named |= {f"scrape.targets[{index}]": each.mapping for index, each in enumerate(scrape.targets) if each.mapping}
    named |= {f"ingest[{index}]": each.mapping for index, each in enumerate(ingest)}
    for path, name in named.items():
        try:
            find_mapping(name, mappings)
        except Refused as error:
            raise Refused(f"{path}.mapping: {error}") from None
    formats: dict[str, str] = {}
    for route in ingest:
        if formats.setdefault(route.topic, route.format) != route.format:
            raise Refused(f"ingest: the topic {route.topic} is given two formats")


def _check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError("urls: expected http://HOST:PORT/PATH or https://HOST:PORT/PATH")
    if "@" in parts.netloc:
        raise ValueError("urls: a URL shows in logs and in the status, so it may hold no password; use `token`")
