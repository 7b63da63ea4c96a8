"""Who may read the API, and what a browser may do with the page."""

import hmac
from ipaddress import ip_address

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from setpoint.web.api import failure
from setpoint_adapters.secret import Secret
from setpoint_adapters.telemetry.health import parse_address

EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds its rules to an empty <style>.
SAFETY_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' {EMPTY_STYLE}; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

logger = structlog.get_logger()


class Guard:
    def __init__(self, token: Secret | None) -> None:
        self._token = token

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._token and not _has_token(request, self._token):
            refusal = failure(401, "send the http_token, as `Authorization: Bearer TOKEN`")
            refusal.headers["WWW-Authenticate"] = "Bearer"
            return refusal
        if not self._token and _is_rebound(request):
            return failure(403, "on loopback and with no http_token, use localhost or an IP address as the host")
        return await handler(request)


def warn_if_unguarded(address: str, token: Secret | None, *, accepts_events: bool = False) -> None:
    host, _ = parse_address(address)
    try:
        private = ip_address(host).is_loopback
    except ValueError:
        private = host.lower() == "localhost"
    if not (token or private):
        rights = "read the whole fleet" + (", and send metrics that scale it" if accepts_events else "")
        logger.warning(f"no http_token is set: whoever can reach the dashboard may {rights}", http=address)


async def add_safety_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(SAFETY_HEADERS)


def _has_token(request: web.Request, token: Secret) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(errors="surrogateescape"), token.reveal().encode())
    return matches and scheme.lower() == "bearer"


def _is_rebound(request: web.Request) -> bool:
    """Detects DNS rebinding: a web site points its own name at loopback, and reads it through a visitor's browser."""
    local, *_ = request.get_extra_info("sockname") or ["::1"]
    if not ip_address(local).is_loopback:
        return False
    host = request.host.lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    try:
        ip_address(name)
    except ValueError:
        return name.rpartition(".")[2] != "localhost"
    return False
