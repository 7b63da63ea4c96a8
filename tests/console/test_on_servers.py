"""`status`, `explain` and the API of a real worker, on Kafka and Redis."""

import json
import time
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

import pytest

from setpoint import Replay
from setpoint.console.freshness import SILENT_S
from support.installation import Installation
from support.servers import free_port

SPEC = {
    "app": "chat",
    "deployments": {"llm": {"max_replicas": 4, "stale_after": "1h", "policy": {"type": "kpa", "target": 2}}},
}


def timeless(document):
    """Without the fields that say when."""
    if isinstance(document, dict):
        times = {"as_of", "ts", "since", "until", "heard_at", "observed_at"}
        return {name: timeless(value) for name, value in document.items() if name not in times}
    return [timeless(each) for each in document] if isinstance(document, list) else document


def test_an_operator_asks_a_worker_and_then_its_remains(kafka, redis, prefix, tmp_path):
    address = f"127.0.0.1:{free_port()}"

    def api(path, token="sesame"):
        with urlopen(Request(f"http://{address}/api/{path}", headers={"Authorization": f"Bearer {token}"})) as answer:
            return json.load(answer)

    def at_max():
        try:
            return [row["conditions"] for row in api("deployments")["rows"]] == [["AtMax"]]
        except URLError:
            return False

    def until(condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, "it never came"
            time.sleep(0.3)

    now, about = time.time(), {"app": "chat", "deployment": "llm"}
    events = [
        {"type": "apply", "ts": now, "spec": SPEC},
        {"type": "scale.observed", "ts": now, "replicas": 4, "ready": 4, **about},
        {"type": "metric", "ts": now, "source": "edge", "ongoing": 30, **about},
    ]
    (tmp_path / "token").write_text("sesame\n")
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as site:
        nothing = site.attempt("status")
        assert (nothing.returncode, nothing.stdout) == (1, "")
        assert "no worker has saved anything" in nothing.stderr

        worker = site.start("serve", "--http", address, http_token_file=tmp_path / "token")
        site.run("publish", "-", stdin="\n".join(map(json.dumps, events)))
        until(at_max)
        with pytest.raises(HTTPError, match="401"):
            api("fleet", token="guess")
        assert "max_replicas is 4" in site.run("explain", "chat/llm")
        over_http = api("status/chat")
        worker.stop()

        time.sleep(SILENT_S)
        no_kafka = {"kafka": f"127.0.0.1:{free_port()}"}
        assert site.run("status", **no_kafka).startswith("Warning   No worker has saved this state for ")
        left = site.attempt("status", "chat", "--json", **no_kafka)
        assert "No worker has saved" in left.stderr

    replay = Replay()
    for event in events:
        replay.send(event)
    replay.advance(now + 10)
    documents = [timeless(each) for each in (json.loads(left.stdout), over_http, replay.status("chat"))]
    assert documents[0] == documents[1] == documents[2]
