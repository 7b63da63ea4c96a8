"""Watching the `-f` files, in virtual time."""

import asyncio
import json
from contextlib import asynccontextmanager

from structlog.testing import capture_logs

from setpoint.standalone.spec_files import ANSWER_TIMEOUT_S, SpecFiles
from support.rig import app, virtually


@asynccontextmanager
async def watching(rig, *paths):
    with capture_logs() as logs:
        task = asyncio.create_task(SpecFiles(rig.bus, paths).run())
        await asyncio.sleep(3)
        yield logs
        assert not task.done()
        task.cancel()


async def write(file, *specs):
    file.write_text(json.dumps(specs))
    await asyncio.sleep(3)


async def maximums(rig):
    return {name: each.app.deployments["llm"].max_replicas for name, each in (await rig.bus.specs()).items()}


@virtually
async def test_new_and_changed_files_are_applied_and_nothing_else(rig, tmp_path):
    await rig.serve()
    await rig.apply(app("chat"))
    await write(tmp_path / "chat.json", app("chat"))
    async with watching(rig, tmp_path):
        assert len(rig.records("specs")) == 1
        await write(tmp_path / "more.json", app("search"))
        await write(tmp_path / "chat.json", app("chat", max_replicas=7))
        assert (await maximums(rig), len(rig.records("specs"))) == ({"chat": 7, "search": 50}, 3)


@virtually
async def test_it_sees_a_config_maps_volume_change(rig, tmp_path):
    await rig.serve()
    for version in 1, 2:
        (tmp_path / f"..{version}").mkdir()
        await write(tmp_path / f"..{version}/specs.json", app(max_replicas=version))
    (tmp_path / "..data").symlink_to("..1")
    (tmp_path / "specs.json").symlink_to("..data/specs.json")
    async with watching(rig, tmp_path):
        (tmp_path / "..new").symlink_to("..2")
        (tmp_path / "..new").replace(tmp_path / "..data")
        await asyncio.sleep(3)
        assert await maximums(rig) == {"chat": 2}


@virtually
async def test_a_bad_or_missing_spec_stays_as_it_was_and_holds_up_no_other(rig, tmp_path):
    await rig.serve()
    await write(file := tmp_path / "specs.json", app("bad"), app("good"), app("gone"), app("twice"))
    async with watching(rig, tmp_path) as logs:
        (broken := tmp_path / "broken.yaml").write_text("app: [")
        twice = app("twice", max_replicas=1), app("twice", max_replicas=2)
        await write(file, app("bad", max_replicas="many"), app("good", max_replicas=3), *twice)
        assert await maximums(rig) == {"bad": 50, "good": 3, "gone": 50, "twice": 50}
        errors = " ".join(line["error"] for line in logs if line["log_level"] == "error")
        assert all(cause in errors for cause in ("broken.yaml", "max_replicas", "twice is also defined"))

        broken.unlink()
        await write(file, app("bad"), app("good"), app("twice"))
        assert [line["remedy"] for line in logs if "remedy" in line] == ["setpoint delete gone"]
        assert "gone" in await maximums(rig)


@virtually
async def test_a_file_is_not_read_while_it_is_being_written(rig, tmp_path):
    await rig.serve()
    await write(file := tmp_path / "chat.json", app())
    async with watching(rig, file):
        for step in range(1, 9):
            file.write_text(json.dumps(app(max_replicas=step)) + " " * step)
            await asyncio.sleep(0.7)
        await asyncio.sleep(3)
        assert (await maximums(rig), len(rig.records("specs"))) == ({"chat": 8}, 2)


@virtually
async def test_a_change_is_applied_once_the_log_can_be_written_again(rig, tmp_path):
    await rig.serve()
    await write(file := tmp_path / "chat.json", app())
    rig.log.down = ("events",)
    async with watching(rig, file):
        await asyncio.sleep(ANSWER_TIMEOUT_S)
        rig.log.down = ()
        await asyncio.sleep(5)
        assert await maximums(rig) == {"chat": 50}
