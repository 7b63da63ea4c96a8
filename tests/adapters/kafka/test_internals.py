"""Setpoint's use of aiokafka's private members. test_log.py has what they achieve against a failing broker."""

import ast
import hashlib
import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.producer import message_accumulator
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from setpoint_adapters.bus import read_to_end
from setpoint_adapters.kafka import internals
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_log
from setpoint_schemas.ports import Topic

# The library's code that gives each private member its meaning, with a digest of its source. When a digest changes,
# read the new code, check that internals.py still fits it, and only then update the digest.
RELIED_ON = {
    "admin.client:AIOKafkaAdminClient._send_request": ("_client", "1ed126f1"),
    "client:AIOKafkaClient": ("_bootstrap_servers _conns _get_conn _metadata_update", "6a437b50"),
    "producer.producer:AIOKafkaProducer.stop": ("_closed _sender", "43ef9714"),
    "producer.producer:AIOKafkaProducer.flush": ("_message_accumulator", "d70a0cb5"),
    "producer.message_accumulator:MessageAccumulator": ("_batches _pending_batches", "9966c487"),
    "consumer.consumer:AIOKafkaConsumer.stop": ("_client _coordinator _fetcher", "bc5da9c9"),
    "consumer.fetcher:Fetcher._fetch_requests_routine": (
        "_fetch_requests_routine _pending_tasks _proc_fetch_request",
        "2a8ec593",
    ),
    "consumer.fetcher:Fetcher._proc_fetch_request": ("_proc_fetch_request", "59bf948f"),
    "consumer.fetcher:Fetcher._get_actions_per_node": ("_fetch_max_wait_ms _fetch_min_bytes", "1dab2cf9"),
    "consumer.fetcher:Fetcher.close": ("_fetch_task", "1cd24bc1"),
    "consumer.fetcher:PartitionRecords": ("_records _unpack_records", "3e117e02"),
    "consumer.group_coordinator:GroupCoordinator.close": ("_coordination_task", "f30d8310"),
    "consumer.group_coordinator:GroupCoordinator._coordination_routine": ("_coordination_routine", "75273e12"),
    "record.memory_records:_MemoryRecordsPy": ("_MemoryRecordsPy _cache_next _next_slice", "795a0314"),
    "record.default_records:_DefaultRecordBatchPy": ("_DefaultRecordBatchPy _buffer", "257340d9"),
}

IMPORT_EVERYTHING = """
import importlib, logging, pkgutil, sys
import aiokafka, aiokafka.admin

def state():
    modules = [module for name, module in sys.modules.items() if name.startswith("aiokafka")]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    owners = modules + [each for each in classes if each.__module__.startswith("aiokafka")]
    found = {(repr(owner), name): id(value) for owner in owners for name, value in vars(owner).items()}
    loggers = [logging.getLogger(name) for name in ("aiokafka", "asyncio")]
    return found | {each.name: (each.level, [*each.handlers], [*each.filters]) for each in loggers}

before = state()
for package in map(importlib.import_module, ["setpoint", "setpoint_adapters", "setpoint_schemas"]):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
after = state()
print([key for key in before if before[key] != after[key]])
"""


def private_members(path):
    """The private names that a file imports or reaches through another object."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    imported = {node.name for node in nodes if isinstance(node, ast.alias)}
    own = ("self", "super()") if path.name != "internals.py" else ()
    reached = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in own}
    return {name for name in imported | reached if re.match("_[^_]", name)}


@pytest.mark.parametrize("name", RELIED_ON)
def test_the_library_is_as_it_was_read(name):
    members, digest = RELIED_ON[name]
    source = inspect.getsource(pkgutil.resolve_name(f"aiokafka.{name}"))
    assert set(members.split()) <= set(re.findall(r"\w+", source))
    assert hashlib.sha256(source.encode()).hexdigest()[:8] == digest


def test_one_module_uses_private_members_and_each_is_checked_above():
    used = {path.name: private_members(path) for path in Path(internals.__file__).parent.glob("*.py")}
    assert used.pop("internals.py") == {member for members, _ in RELIED_ON.values() for member in members.split()}
    assert not any(used.values()), used


def test_importing_setpoint_changes_nothing_in_aiokafka_or_its_logging():
    assert subprocess.check_output([sys.executable, "-c", IMPORT_EVERYTHING], text=True) == "[]\n"


class Latin1Builder(_DefaultRecordBatchBuilderPy):
    def build(self):
        self._buffer = self._buffer.replace(b"cafe", "café".encode("latin-1"))
        return super().build()


@pytest.mark.parametrize("compression", [None, "gzip"])
async def test_a_name_that_is_not_utf_8_costs_us_no_record_and_leaves_a_users_consumer_as_it_was(
    kafka, prefix, monkeypatch, compression
):
    monkeypatch.setattr(message_accumulator, "DefaultRecordBatchBuilder", Latin1Builder)
    batches = [["a", "b"], ["c", "cafe", "d"], ["e"]]
    async with open_log(Settings(kafka=kafka.address)) as log:
        await log.create([Topic(name=prefix, partitions=1)])
        async with AIOKafkaProducer(bootstrap_servers=kafka.address, compression_type=compression) as producer:
            for names in batches:
                batch = producer.create_batch()
                for name in names:
                    batch.append(timestamp=None, key=None, value=b"x" * 100, headers=[(name, b"1")])
                await (await producer.send_batch(batch, prefix, partition=0))
        found = [(record.headers[0][0], record.value) async for record in read_to_end(log, prefix)]
    assert found == [(name, b"x" * 100) for name in ("a", "b", "c", "caf\ufffd", "d", "e")]
    async with AIOKafkaConsumer(bootstrap_servers=kafka.address, auto_offset_reset="earliest") as users_own:
        users_own.assign([TopicPartition(prefix, 0)])
        assert [(await users_own.getone()).headers[0][0] for _ in "abc"] == ["a", "b", "c"]
        with pytest.raises(UnicodeDecodeError):
            await users_own.getone()
