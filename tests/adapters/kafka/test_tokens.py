"""SASL/OAUTHBEARER, against a real broker."""

import asyncio
from base64 import b64decode, urlsafe_b64decode
from urllib.parse import parse_qs, urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as HttpServer

from setpoint_adapters.kafka.tokens import token_provider
from setpoint_adapters.settings_loader import load_settings
from setpoint_adapters.wiring import open_log
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Topic, Unreachable


@pytest.fixture
def connect(secure_kafka):
    return lambda **more: open_log(
        load_settings(kafka=secure_kafka.address, kafka_ca_file=str(secure_kafka.ca_file), **more)
    )


@pytest.fixture
async def endpoint(secure_kafka):
    """A token endpoint, with the forms that it has granted in `granted`."""

    async def grant(request):
        if b64decode(request.headers["Authorization"].removeprefix("Basic ")) != b"client:a%3Ab":
            return web.json_response({"error": "invalid_client"}, status=401)
        server.granted.append(dict(await request.post()))
        return web.json_response({"access_token": secure_kafka.token(secure_kafka.username), "expires_in": "3600"})

    app = web.Application()
    app.router.add_post("/token", grant)
    async with HttpServer(app, host="127.0.0.1") as server:
        server.granted = []
        yield server


@pytest.mark.slow
async def test_a_token_file_is_read_again_when_the_broker_ends_the_session(secure_kafka, connect, prefix, tmp_path):
    file = tmp_path / "token"
    async with connect(kafka_username=secure_kafka.username, kafka_password=secure_kafka.password) as log:
        await log.create([Topic(name=prefix, partitions=1)])
    file.write_text(f"{secure_kafka.token(secure_kafka.username, lifetime_s=4)}\r\n")
    async with connect(kafka_token_file=str(file)) as log:
        record = Outgoing(topic=prefix, partition=0, key=b"key", value=b"value")
        await log.send([record])
        file.write_text(secure_kafka.token(secure_kafka.username))
        await asyncio.sleep(4)
        await log.send([record])
        assert await log.offsets(prefix) == {0: range(2)}


@pytest.mark.slow
async def test_a_clients_token_is_fetched_once_for_many_connections(connect, endpoint, prefix):
    client = {"kafka_username": "client", "kafka_password": "a:b", "kafka_token_scope": "kafka"}
    async with connect(kafka_token_url=str(endpoint.make_url("/token")), **client) as log:
        await log.create([Topic(name=prefix, partitions=1)])
    assert endpoint.granted == [{"grant_type": "client_credentials", "scope": "kafka"}]


@pytest.mark.slow
async def test_each_failure_to_sign_in_names_its_cause(connect, endpoint, prefix, tmp_path):
    (tmp_path / "nonsense").write_text("nonsense")
    client = {"kafka_username": "client", "kafka_password": "wrong"}
    for settings, error, cause in [
        ({"kafka_token_url": str(endpoint.make_url("/token")), **client}, Refused, "HTTP 401; check kafka_username"),
        ({"kafka_token_url": str(endpoint.make_url("/other")), **client}, Unreachable, "HTTP 404"),
        ({"kafka_token_file": str(tmp_path / "absent")}, Unreachable, "cannot read kafka_token_file"),
        ({"kafka_token_file": str(tmp_path / "nonsense")}, Refused, "or the token"),
    ]:
        async with connect(**settings) as log:
            with pytest.raises(error, match=cause):
                await log.offsets(prefix)


async def test_msks_token_is_a_request_signed_for_the_region():
    token = await token_provider(load_settings(kafka_aws_region="eu-west-1")).token()
    query = parse_qs(urlsplit(urlsafe_b64decode(f"{token}==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"]
    assert "/eu-west-1/kafka-cluster/" in query["X-Amz-Credential"][0]
