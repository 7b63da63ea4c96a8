"""The same simulation on the SQLite adapters: `PYTHONPATH=tests python -m simulation.on_sqlite FIRST [COUNT]`."""

import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from setpoint_adapters.memory.store import Slot
from setpoint_adapters.sqlite import Database, SqliteLog, SqliteStore
from setpoint_adapters.sqlite.log import SqliteTopic
from simulation.run import main, simulate
from simulation.world import Plan

ONLY_IN_REDIS = {"lost writes", "flush"}  # The log and the store are one file, so neither can fall behind the other.


class Log(SqliteLog):
    """It shows its records to the judge as the log in memory does."""

    @property
    def topics(self):
        names = self._database.query("SELECT DISTINCT topic FROM partitions")
        return {name: TopicView(self._watched(name)) for (name,) in names}


class TopicView:
    def __init__(self, topic: SqliteTopic):
        self.fetch, self.highwater, self.waiters = topic.fetch, topic.highwater, topic.waiters
        self.partitions = [PartitionView(topic, number) for number in range(len(topic.partitions))]


class PartitionView:
    def __init__(self, topic: SqliteTopic, number):
        self._topic, self._number = topic, number

    @property
    def end(self):
        return len(self.records)

    @property
    def records(self):
        records = []
        while batch := self._topic.fetch(self._number, len(records)):
            records += batch
        return records


class Store(SqliteStore):
    @property
    def slots(self):
        rows = self._database.query("SELECT partition, checkpoint FROM heads")
        return {partition: Slot(checkpoint=checkpoint) for partition, checkpoint in rows}


def simulate_on_sqlite(plan, store_type=Store, quiet=True):
    plan = replace(plan, odds={fault: odds for fault, odds in plan.odds.items() if fault not in ONLY_IN_REDIS})
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        Database.create(folder, "setpoint")
        store = store_type(folder, "setpoint")
        stack.enter_context(closing(store._database))

        def open_log(clock):
            log = Log(folder, "setpoint", clock)
            stack.enter_context(closing(log._database))
            return log

        return simulate(plan, store, quiet, open_log=open_log)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:]), run=lambda seed, quiet: simulate_on_sqlite(Plan.drawn(seed), quiet=quiet)))
