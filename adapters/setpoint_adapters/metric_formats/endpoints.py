"""The addresses to scrape, and the source that each stands for."""

from collections.abc import Iterable, Mapping

from msgspec import Struct

from setpoint_adapters.metric_formats.settings import Target
from setpoint_adapters.metric_formats.translator import Origin
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest

VLLM_PORT = 8000


class Endpoint(Struct, frozen=True):
    origin: Origin
    url: str
    target: Target
    ready: bool = True  # A Pod that is still loading its model is not expected to answer.
    namespace: str = ""  # These two name its Pod, if it has one.
    pod: str = ""


def static_endpoints(targets: Iterable[Target]) -> list[Endpoint]:
    """The endpoints that the targets list by URL: one for each source, however often it is listed."""
    found = {}
    for target in targets:
        for url in target.urls:
            address, _, path = url.partition("://")[2].partition("/")
            source = address if path in ("", "metrics", "metrics/") else f"{address}/{path}"
            origin = Origin(target.app, target.deployment, source[:253])
            found[origin] = Endpoint(origin, url if path else f"{url.rstrip('/')}/metrics", target)
    return list(found.values())


def pod_url(target: Target, ip: str, ports: Mapping[str, int], annotations: Mapping[str, str]) -> str:
    """The URL of a Pod's page: from the target, else Prometheus's customary annotations, else the Pod's ports."""
    port = str(target.port or annotations.get("prometheus.io/port") or _likeliest(ports))
    number = ports.get(port) or (int(port) if port.isascii() and port.isdigit() and len(port) <= 5 else 0)
    if not 0 < number < 65_536:
        raise Refused(f"it has no port {port[:63]}; {suggest(port, ports)}")
    path = target.path or annotations.get("prometheus.io/path") or "/metrics"
    scheme = "https" if annotations.get("prometheus.io/scheme") == "https" else "http"
    return f"{scheme}://{f'[{ip}]' if ':' in ip else ip}:{number}/{path.removeprefix('/')}"


def _likeliest(ports: Mapping[str, int]) -> int:
    return ports.get("metrics") or ports.get("http") or next(iter(ports.values()), VLLM_PORT)
