"""A whole run shares these servers: name things with `prefix`, and start your own server to stop or flush one."""

import os
import uuid

import pytest
from hypothesis import HealthCheck, settings

from support import servers
from support.environment import isolate

SKIPS_FAIL = os.environ.get("CI", "").lower() in {"true", "1"}

isolate()

settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=2000)
settings.load_profile("quick")


def shared(server_type):
    @pytest.fixture(scope="session")
    def running():
        with server_type() as server:
            yield server

    return running


kafka = shared(servers.Kafka)
secure_kafka = shared(servers.SecureKafka)
redis = shared(servers.Redis)
secure_redis = shared(servers.SecureRedis)
redis_cluster = shared(servers.RedisCluster)
kubernetes = shared(servers.Kubernetes)


@pytest.fixture(scope="session")
def ec2():
    from support.ec2 import Ec2Server

    with Ec2Server() as server:
        yield server


@pytest.fixture
def prefix():
    """A name that no other test has, valid for topics, keys and namespaces."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(servers.Unavailable):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, str(call.excinfo.value))
    return refuse_skip(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return refuse_skip((yield))


def refuse_skip(report):
    if SKIPS_FAIL and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[-1]}"
    return report
