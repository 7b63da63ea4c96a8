"""Bearer tokens for SASL/OAUTHBEARER. aiokafka asks for one each time that it opens a connection."""

import asyncio
import time
from base64 import b64encode
from pathlib import Path
from urllib.parse import quote_plus

import msgspec
from aiokafka.abc import AbstractTokenProvider

from setpoint_adapters.extras import needs_extra
from setpoint_adapters.secret import revealed
from setpoint_adapters.settings import Settings

MAX_TOKEN_BYTES = 64 * 1024
FETCH_TIMEOUT_S = 5
_REUSED_SHARE = 0.5  # A connection ends when its token expires, so a new one gets at least half a lifetime.


class TokenUnavailable(OSError):
    """No token can be had now. It is an `OSError` because aiokafka then connects again, and other errors end it."""


class TokenRefused(TokenUnavailable):
    """The token endpoint refused the client's credentials."""


def token_provider(settings: Settings) -> AbstractTokenProvider | None:
    if settings.kafka_token_file:
        return _FileToken(Path(settings.kafka_token_file))
    if settings.kafka_aws_region:
        return _MskToken(settings.kafka_aws_region)
    return _ClientCredentialsToken(settings) if settings.kafka_token_url else None


class _FileToken(AbstractTokenProvider):  # type: ignore[misc]
    """A token that another program keeps fresh, as the kubelet does a service account's."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def token(self) -> str:
        try:
            with self._path.open("rb") as file:
                return file.read(MAX_TOKEN_BYTES).decode("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise TokenUnavailable(f"cannot read kafka_token_file: {error.strerror}") from None


class _MskToken(AbstractTokenProvider):  # type: ignore[misc]
    """A request that is signed with this process's AWS credentials, which MSK takes as a token."""

    def __init__(self, region: str) -> None:
        with needs_extra("msk"):
            from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import generate_auth_token

        self._generate, self._region = generate_auth_token, region

    async def token(self) -> str:
        try:
            token, _ = await asyncio.to_thread(self._generate, self._region)
        except Exception as error:  # Each of botocore's sources of credentials has errors of its own.
            raise TokenUnavailable(f"cannot sign in with AWS credentials: {error}") from None
        return str(token)


class _Granted(msgspec.Struct):
    access_token: str
    expires_in: float = 0


class _ClientCredentialsToken(AbstractTokenProvider):  # type: ignore[misc]
    """A token from OAuth's client credentials grant (RFC 6749, section 4.4)."""

    def __init__(self, settings: Settings) -> None:
        self._url = settings.kafka_token_url or ""
        self._client = quote_plus(settings.kafka_username or ""), quote_plus(revealed(settings.kafka_password) or "")
        self._form = {"grant_type": "client_credentials"}
        if settings.kafka_token_scope:
            self._form["scope"] = settings.kafka_token_scope
        self._token, self._reuse_until = "", 0.0
        self._fetching = asyncio.Lock()

    async def token(self) -> str:
        async with self._fetching:
            if time.monotonic() >= self._reuse_until:
                granted = await self._fetch()
                self._token = granted.access_token
                self._reuse_until = time.monotonic() + _REUSED_SHARE * granted.expires_in
        return self._token

    async def _fetch(self) -> _Granted:
        import aiohttp

        headers = {"Authorization": f"Basic {b64encode(':'.join(self._client).encode()).decode()}"}
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=FETCH_TIMEOUT_S)) as session,
                session.post(self._url, data=self._form, headers=headers, allow_redirects=False) as reply,
            ):
                if reply.status != 200:
                    failure = TokenRefused if reply.status in (400, 401) else TokenUnavailable
                    raise failure(f"kafka_token_url answered with HTTP {reply.status}")
                body = b""
                while len(body) < MAX_TOKEN_BYTES and (chunk := await reply.content.read(MAX_TOKEN_BYTES)):
                    body += chunk
            return msgspec.json.decode(body, type=_Granted, strict=False)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError) as error:
            raise TokenUnavailable(f"kafka_token_url gave no token: {str(error) or 'no answer in time'}") from None
