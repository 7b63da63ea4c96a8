import pytest
from structlog.testing import capture_logs

from setpoint.web import warn_if_unguarded
from setpoint_adapters.secret import Secret

PRIVATE = ["127.0.0.1:8080", ":8080", "[::1]:8080", "localhost:8080"]
OPEN = ["0.0.0.0:8080", "[::]:8080", "worker.example:8080"]


@pytest.mark.parametrize("token", [None, Secret("sesame")])
def test_only_a_dashboard_beyond_loopback_with_no_token_is_warned_of(token):
    with capture_logs() as logs:
        for address in PRIVATE + OPEN:
            warn_if_unguarded(address, token)
    assert [each["http"] for each in logs] == ([] if token else OPEN)
