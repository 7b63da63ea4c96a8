"""What only a file can do: outlive its process, be shared with another, fill up, and be the wrong file."""

import sqlite3
from contextlib import aclosing, closing

import pytest

from setpoint_adapters.clock import SystemClock
from setpoint_adapters.sqlite import FILE_NAME, Database, SqliteLog, exclusively
from setpoint_schemas import Refused
from setpoint_schemas.ports import Outgoing, Topic, Unreachable
from support.cli import setpoint
from support.logs import Listener, take


@pytest.fixture
def folder(tmp_path):
    Database.create(tmp_path, "setpoint")
    return tmp_path


def opened(folder):
    return aclosing(SqliteLog(folder, "setpoint", SystemClock()))


async def test_a_reader_hears_another_connection_and_offsets_outlive_both(folder):
    async with opened(folder) as log, opened(folder) as other:
        await log.create([Topic(name="topic", partitions=1)])
        async with log.join("topic", "group", Listener()) as consumer:
            consumer.seek(0, 0)
            await other.send([Outgoing("topic", None, b"hello")])
            assert [each.value for each in await take(consumer, 1)] == [b"hello"]
            await consumer.commit({0: 1})
    async with opened(folder) as log, log.join("topic", "group", Listener()) as consumer:
        assert (await log.offsets("topic"), await consumer.committed(0)) == ({0: range(1)}, 1)


def test_a_write_that_does_not_fit_changes_nothing_and_says_what_to_do(folder):
    def write():
        with database.transaction() as connection:
            connection.executemany("INSERT INTO meta VALUES (?, ?)", [("small", "x"), ("large", "x" * 100_000)])

    with closing(Database(folder, "setpoint")) as database:
        database.query("PRAGMA max_page_count = 1")
        with pytest.raises(Unreachable, match="the disk is full: free some space"):
            write()
        assert database.query("SELECT name FROM meta") == [("prefix",)]
        database.query("PRAGMA max_page_count = 1000")
        write()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA user_version = 2", "has layout 2, and this release reads up to 1"),
        ("PRAGMA application_id = 7", "is not Setpoint's"),
        ("UPDATE meta SET value = 'staging'", "add --prefix staging"),
        ("INSERT INTO meta VALUES ('moved_to', 'Kafka at kafka:9092')", "has moved to Kafka at kafka:9092"),
    ],
)
def test_a_file_that_must_not_be_used_is_refused(folder, change, cause):
    with closing(sqlite3.connect(folder / FILE_NAME, isolation_level=None)) as connection:
        connection.execute(change)
    with pytest.raises(Refused, match=cause):
        Database(folder, "setpoint")


def test_a_damaged_file_is_refused_and_left_as_it_is(tmp_path):
    (tmp_path / FILE_NAME).write_text("not a database" * 100)
    with pytest.raises(Refused, match="restore a backup"):
        Database.create(tmp_path, "setpoint")
    assert (tmp_path / FILE_NAME).read_text() == "not a database" * 100


def test_a_migration_waits_for_the_process_to_stop_and_happens_once(folder):
    command = "migrate", folder, "--kafka", "127.0.0.1:9", "--redis", "127.0.0.1:9"
    with exclusively(folder):
        assert "stop it first" in setpoint(*command).stderr
    with closing(Database(folder, "setpoint")) as database:
        database.mark_moved("Kafka at 127.0.0.1:9")
    again = setpoint(*command)
    assert (again.exit_code, "has moved" in again.stdout) == (0, True)
