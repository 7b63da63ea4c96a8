"""`setpoint actuate`, as a process on real Kafka and Redis."""

import json
import re
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from setpoint_schemas.topics import partition_of
from support.ec2 import IMAGE
from support.installation import Installation
from support.pages import document
from support.servers import free_port, wait_until

A10, L4 = "g5.xlarge", "g6.xlarge"
POOL = {
    "pool": "gpu",
    "max_instances": 9,
    "idle_timeout": "1s",
    "backoff": "20m",
    "node_types": {
        "a10": {"resources": {"a10": 1}, "price": 1, "template": {"ImageId": IMAGE, "InstanceType": A10}},
        "l4": {"resources": {"l4": 1}, "price": 1, "template": {"ImageId": IMAGE, "InstanceType": L4}},
    },
}


def demand(setpoint, **counts):
    bundles = [{"resources": {name: 1}, "count": count} for name, count in counts.items()]
    setpoint.send({"type": "demand", "pool": "gpu", "requester": "jobs", "bundles": bundles})


def deliver_the_launch_again(kafka, prefix):
    topic, partition = f"{prefix}.commands", partition_of("gpu", 3)
    consumer = Consumer({"bootstrap.servers": kafka.address, "group.id": prefix})
    consumer.assign([TopicPartition(topic, partition, 0)])
    while json.loads(command := wait_until(lambda: consumer.poll(1), "a command").value())["type"] != "instance.launch":
        pass
    consumer.close()
    producer = Producer({"bootstrap.servers": kafka.address})
    producer.produce(topic, command, b"gpu", partition)
    producer.flush(60)


@pytest.mark.slow
def test_a_pool_on_ec2_grows_shrinks_and_fails(kafka, redis, ec2, prefix, tmp_path):
    ec2.reset()
    address = f"127.0.0.1:{free_port()}"
    with Installation(tmp_path, kafka=kafka.address, redis=redis.url, prefix=prefix) as setpoint:
        setpoint.start("serve", "--http", address)
        actuator = setpoint.start("actuate", "ec2", "--endpoint-url", ec2.url)
        setpoint.apply(POOL)

        demand(setpoint, a10=2, l4=1)
        actuator.wait_until(lambda: ec2.states(prefix) == ["running"] * 3)

        actuator.kill()
        deliver_the_launch_again(kafka, prefix)
        actuator = setpoint.start("actuate", "ec2", "--endpoint-url", ec2.url)
        actuator.wait_until(lambda: re.search('"outcome": "done".*"instance.launch"', actuator.output))
        assert sorted(each["InstanceType"] for each in ec2.instances(prefix).values()) == [A10, A10, L4]

        demand(setpoint)
        actuator.wait_until(lambda: ec2.states(prefix) == ["terminated"] * 3)

        ec2.capacity[A10], ec2.errors[L4] = 0, "VcpuLimitExceeded"
        demand(setpoint, a10=2, l4=1)
        actuator.wait_until(lambda: len(document(address, "/api/status/gpu")["launch_errors"]) == 2)
        status = document(address, "/api/status/gpu")
        errors = sorted((each["node_type"], each["count"], each["codes"]) for each in status["launch_errors"])
        assert errors == [("a10", 2, ["InsufficientInstanceCapacity"]), ("l4", 1, ["VcpuLimitExceeded"])]
        assert len({each["request_id"] for each in status["launch_errors"]}) == 1
        assert actuator.stop() == 0


@pytest.mark.parametrize(
    ("arguments", "module", "extra"),
    [
        (["actuate", "kubernetes"], "lightkube", "kubernetes"),
        (["actuate", "kubernetes", "--cloud", "ec2"], "aiobotocore", "ec2"),
        (["actuate", "ec2"], "aiobotocore", "ec2"),
    ],
)
def test_a_missing_extra_is_named_with_its_install_command(arguments, module, extra):
    without = f"import sys; sys.modules[{module!r}] = None; from setpoint.cli.main import main; main()"
    nowhere = ["--kafka", f"127.0.0.1:{free_port()}"]
    done = subprocess.run([sys.executable, "-c", without, *arguments, *nowhere], capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert (done.returncode, f"pip install '.[{extra}]'" in line) == (1, True)
