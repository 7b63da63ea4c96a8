"""The `scrape`, `prometheus` and `ingest` sections of the config file."""

from collections.abc import Sequence
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

from setpoint_adapters.metric_formats.built_in import AUTO, candidate_mappings, find_mapping
from setpoint_adapters.metric_formats.mapping import MetricMapping
from setpoint_adapters.secret import Secret
from setpoint_schemas import Refused
from setpoint_schemas.specs import LabelName, Labels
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
            _check_url("urls", url)


class ScrapeSettings(Struct, frozen=True, kw_only=True):
    interval: Annotated[Period, doc("The time between scrapes of one source.")] = 5.0
    timeout: Annotated[Period, doc("A scrape that takes longer has failed.")] = 4.0
    mapping: Annotated[Name, doc("For targets that name none. `auto` tells the engine from its page.")] = AUTO
    ca_file: Annotated[str | None, doc("The authorities to trust, as PEM. Unset: the system's.")] = None
    targets: Annotated[tuple[Target, ...], doc("Static addresses, and exceptions for Pods.")] = ()


class PrometheusSettings(Struct, frozen=True, kw_only=True):
    url: Annotated[str | None, doc("Of Prometheus, or of any server with its query API.")] = None
    token: Annotated[Secret | None, doc("Sent as a bearer token.")] = None
    tenant: Annotated[Name | None, doc("Sent as `X-Scope-OrgID`, for Mimir and Cortex.")] = None
    ca_file: Annotated[str | None, doc("The authorities to trust, as PEM. Unset: the system's.")] = None
    cert_file: Annotated[str | None, doc("A client certificate, as PEM.")] = None
    key_file: Annotated[str | None, doc("Its key, unless that is in the same file.")] = None
    pods: Annotated[bool, doc("Read the Pods' metrics from it. With `false`, Setpoint scrapes them itself.")] = True
    namespace_label: Annotated[LabelName, doc("The label that holds a Pod's namespace.")] = "namespace"
    pod_label: Annotated[LabelName, doc("The label that holds a Pod's name.")] = "pod"
    match: Annotated[Labels, doc("Labels that all Pods and `sources` must have, such as a cluster's name.")] = {}
    max_age: Annotated[Period, doc("How far back a query looks for a sample.")] = 90.0

    def __post_init__(self) -> None:
        if self.url is not None:
            _check_url("url", self.url)
        if self.key_file and not self.cert_file:
            raise ValueError("key_file: it needs a cert_file")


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
    scraped = {"scrape": scrape.mapping}
    scraped |= {f"scrape.targets[{index}]": each.mapping for index, each in enumerate(scrape.targets) if each.mapping}
    routed = {f"ingest[{index}]": each.mapping for index, each in enumerate(ingest)}
    for path, name in (scraped | routed).items():
        try:
            (candidate_mappings if path in scraped else find_mapping)(name, mappings)
        except Refused as error:
            raise Refused(f"{path}.mapping: {error}") from None
    formats: dict[str, str] = {}
    for route in ingest:
        if formats.setdefault(route.topic, route.format) != route.format:
            raise Refused(f"ingest: the topic {route.topic} is given two formats")


def _check_url(field: str, url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise ValueError(f"{field}: expected http://HOST:PORT/PATH or https://HOST:PORT/PATH")
    if "@" in parts.netloc:
        raise ValueError(f"{field}: a URL shows in logs and in the status, so it may hold no password; use `token`")
