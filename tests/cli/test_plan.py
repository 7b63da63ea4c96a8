"""`setpoint plan` on real servers."""

import json
import time

from redis import Redis as Client

from support.installation import Installation
from support.servers import free_port

SPECS = """
app: chat
deployments:
  llm:
    control: replicas
    min_replicas: 2
    max_replicas: 2
    version: {version}
    template: {{image: "{image}"}}
---
pool: gpu
max_instances: 4
node_types:
  a10: {{resources: {{gpu: 1}}, price: 1.2}}
"""
UPDATE = """\
app chat: update
  ~ deployments.llm.template.image: "vllm:1" -> "vllm:2\\u001b[2J"
  ~ deployments.llm.version: "1" -> "2"
  Effects:
    llm: It replaces 2 replicas with version 2, with at most 1 extra and 0 unavailable.

pool gpu: no change
0 to create, 1 to update, 1 unchanged.
"""
FIRST, SECOND = SPECS.format(version=1, image="vllm:1"), SPECS.format(version=2, image=r"vllm:2\e[2J")


def test_plans_before_and_after_an_apply_and_with_redis_behind_lost_and_away(tmp_path, kafka, redis, prefix):
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix, partitions=1) as setpoint:

        def plan(specs, *options, **settings):
            return setpoint.attempt("plan", "-f", "-", *options, stdin=specs, **settings)

        def as_json(specs, **settings):
            done = plan(specs, "--json", **settings)
            return done.returncode, [json.loads(line) for line in done.stdout.splitlines()]

        worker, client = setpoint.serve(), setpoint.enter_context(Client.from_url(redis.url))
        key = f"{prefix}:{{0}}:snapshots"
        while not client.exists(f"{prefix}:{{0}}:head"):
            time.sleep(0.1)
        status, plans = as_json(FIRST)
        assert (status, [each["action"] for each in plans]) == (2, ["create", "create"])

        setpoint.run("apply", "-f", "-", "--timeout", "2m", stdin=FIRST)
        assert plan(FIRST).returncode == 0
        update = plan(SECOND)
        assert (update.returncode, update.stdout) == (2, UPDATE)
        refused = plan(SPECS.format(version=1, image="other"))
        assert (refused.returncode, refused.stdout) == (1, "")
        assert "deployments.llm.template: it differs" in refused.stderr

        earlier = client.hgetall(key)
        setpoint.run("apply", "-f", "-", "--timeout", "2m", stdin=SECOND)
        worker.kill()
        client.hset(key, mapping=earlier)
        assert plan(SECOND).returncode == 0

        client.delete(key)
        status, (app, pool) = as_json(FIRST)
        assert (status, app["action"], app["live"], pool["action"]) == (2, "update", False, "none")
        assert [(each["type"], each["count"]) for each in app["effects"]] == [("replace", None)]

        away = plan(SECOND, redis=f"redis://127.0.0.1:{free_port()}")
        assert away.returncode == 0
        assert "from the specs topic alone" in away.stderr
