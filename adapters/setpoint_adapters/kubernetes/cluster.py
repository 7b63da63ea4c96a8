"""A connection to one API server.

lightkube brings the kubeconfig, TLS and credentials. The requests are plain ones, because its typed client has no
discovery and no strict validation, and would silently drop the fields of a user's template that it does not know.
"""

import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from json import JSONDecodeError
from pathlib import Path
from typing import Generic, TypeVar

import httpx2
import msgspec
from lightkube import ConfigError, KubeConfig
from lightkube.config.client_adapter import ConnectionParams
from lightkube.config.kubeconfig import SingleConfig
from msgspec import Struct

from setpoint_adapters.kubernetes.objects import Metadata, Object
from setpoint_adapters.tls import TOO_STRICT
from setpoint_schemas import Refused
from setpoint_schemas.convert import suggest
from setpoint_schemas.ports import Unreachable

T = TypeVar("T")

_TIMEOUT_S = 15.0
_PAGE = 500
_WRITE = {"fieldManager": "setpoint", "fieldValidation": "Strict"}
_PERMANENT_CODES = {400, 403, 405, 413, 415, 422}


class NotFound(Refused):
    """There is no such object."""


class Unavailable(Unreachable):
    """The API server is down, busy or blocked. The same request may work later."""


class AlreadyExists(Refused):
    """An object of that name is there already."""


class _Continuation(Struct, rename={"token": "continue"}):
    token: str = ""


class _Page(Struct, Generic[T]):
    items: list[T]
    metadata: _Continuation


class _Resource(Struct):
    name: str
    kind: str


class _Resources(Struct):
    resources: list[_Resource]


class _Status(Struct):
    message: str
    reason: str = ""


class _WatchEvent(Struct):
    type: str
    object: msgspec.Raw


class Cluster:
    """A client of one API server. `namespace` is the default one of its kubeconfig."""

    def __init__(self, http: httpx2.AsyncClient, namespace: str) -> None:
        self.namespace = namespace
        self._http = http
        self._plurals: dict[str, dict[str, str]] = {}

    async def collection(self, api_version: str, kind: str, namespace: str) -> str:
        """The path under which a namespace's objects of this kind are."""
        root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        if kind not in self._plurals.get(root, {}):
            try:
                served = (await self.get(root, _Resources)).resources
            except NotFound:
                raise NotFound(f"the cluster does not serve {api_version}") from None
            self._plurals[root] = {each.kind: each.name for each in served if "/" not in each.name}
        if kind not in self._plurals[root]:
            raise NotFound(f"{api_version} has no kind {kind}; {suggest(kind, self._plurals[root])}")
        return f"{root}/namespaces/{namespace}/{self._plurals[root][kind]}"

    async def get(self, path: str, kind: type[T], **query: str) -> T:
        answer = await self._request("GET", path, query)
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            raise Unavailable(f"{self._http.base_url} does not answer as an API server does: {error}") from None

    async def find(self, path: str, kind: type[T], *, labels: str = "", fields: str = "") -> list[T]:
        query = {"labelSelector": labels, "fieldSelector": fields, "limit": str(_PAGE)}
        found: list[T] = []
        while True:
            page = await self.get(path, _Page[kind], **query)  # type: ignore[valid-type]
            found += page.items
            if not page.metadata.token:
                return found
            query["continue"] = page.metadata.token

    async def create(self, path: str, body: object) -> None:
        await self._request("POST", path, _WRITE, body)

    async def patch(self, path: str, body: object) -> None:
        await self._request("PATCH", path, _WRITE, body, "application/merge-patch+json")

    async def set_field(self, path: str, field: str, value: object) -> None:
        """Replace a top-level field whole, where a merge patch would keep the keys that `value` lacks."""
        operation = {"op": "add", "path": f"/{field}", "value": value}
        await self._request("PATCH", path, _WRITE, [operation], "application/json-patch+json")

    async def delete(self, path: str) -> None:
        await self._request("DELETE", path, {})

    async def changes(self, path: str, labels: str, fields: str, for_s: int) -> AsyncIterator[Metadata]:
        """Yield each object of a collection, then each that changes, until the server ends the watch."""
        query = {"watch": "true", "labelSelector": labels, "fieldSelector": fields, "timeoutSeconds": str(for_s)}
        timeout = httpx2.Timeout(_TIMEOUT_S, read=for_s + _TIMEOUT_S)
        with self._transport_errors():
            async with self._http.stream("GET", path, params=query, timeout=timeout) as response:
                if response.is_error:
                    raise _error(response.status_code, await response.aread())
                async for change in _lines(response):
                    if change.type == "ERROR":
                        raise _error(500, bytes(change.object))
                    yield msgspec.json.decode(change.object, type=Object).metadata

    async def _request(
        self, method: str, path: str, query: dict[str, str], body: object = None, media: str = "application/json"
    ) -> bytes:
        content = None if body is None else msgspec.json.encode(body)
        with self._transport_errors():
            response = await self._http.request(
                method, path, params=query, content=content, headers={"Content-Type": media}
            )
        if not response.is_success:
            raise _error(response.status_code, response.content)
        return response.content

    @contextmanager
    def _transport_errors(self) -> Iterator[None]:
        try:
            yield
        except httpx2.RequestError as error:
            raise Unavailable(f"cannot reach {self._http.base_url}: {_cause(error)}") from None
        except (ConfigError, OSError, JSONDecodeError, KeyError) as error:  # From a credential plugin or a token file.
            raise Unavailable(f"cannot get credentials for {self._http.base_url}: {_cause(error)}") from None


@asynccontextmanager
async def open_cluster(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Cluster]:
    """Connect with `kubeconfig`, else `KUBECONFIG`, else the Pod's service account, else `~/.kube/config`."""
    try:
        config = _configuration(kubeconfig, context)
        connection = ConnectionParams(timeout=httpx2.Timeout(_TIMEOUT_S)).httpx_params(config)
    except Exception as error:  # lightkube lets out whatever its YAML parser, its models and `ssl` raise.
        raise Refused(f"cannot load the Kubernetes configuration (see --kubeconfig): {_cause(error)}") from None
    connection["verify"].verify_flags &= ~TOO_STRICT  # As kubectl verifies. Some EKS authorities lack key identifiers.
    limits = httpx2.Limits(max_connections=None, max_keepalive_connections=32)  # Each watch holds a connection.
    async with httpx2.AsyncClient(**connection, limits=limits) as http:
        yield Cluster(http, config.namespace)


def _configuration(kubeconfig: Path | None, context: str | None) -> SingleConfig:
    listed = [name for name in os.environ.get("KUBECONFIG", "").split(os.pathsep) if name]
    if kubeconfig is None and len(listed) > 1:
        raise ValueError("KUBECONFIG lists several files")
    file = kubeconfig or next(iter(listed), None)
    whole = KubeConfig.from_file(file) if file else KubeConfig.from_env()
    if context is not None and context not in whole.contexts:
        raise ValueError(f"it has no context {context}; {suggest(context, whole.contexts)}")
    config = whole.get(context)
    assert config is not None
    if config.user and (plugin := config.user.exec) and plugin.apiVersion.endswith("/v1"):
        plugin.apiVersion += "beta1"  # lightkube refuses v1, though a token is handed over in the same way.
    return config


def _cause(error: Exception) -> str:
    return str(error).partition("\n")[0] or type(error).__name__  # Later lines may quote a token.


async def _lines(response: httpx2.Response) -> AsyncIterator[_WatchEvent]:
    # Not `aiter_lines`, which also splits at the Unicode line breaks that an annotation may hold.
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            yield msgspec.json.decode(line, type=_WatchEvent)


def _error(code: int, body: bytes) -> Exception:
    try:
        status = msgspec.json.decode(body, type=_Status)
    except ValueError:
        status = _Status(f"the API server answered {code}: {body[:200].decode(errors='replace').strip()}")
    message = status.message
    if status.reason == "AlreadyExists":
        return AlreadyExists(message)
    if code == 404:
        return NotFound(message)
    return Refused(message) if code in _PERMANENT_CODES and "exceeded quota" not in message else Unavailable(message)
