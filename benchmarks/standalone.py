"""The CPU, the memory and the disk that `setpoint run` needs for a small fleet. It needs Linux."""

import argparse
import asyncio
import json
import time
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from load import peak_rss_mb, require, usage
from traffic import STEPS_PER_S, Gateways, Traffic, app_name, events_per_s

from setpoint.storage.reader import StateReader
from setpoint_adapters.bus import Bus
from setpoint_adapters.settings import Settings
from setpoint_adapters.wiring import open_bus, open_store
from setpoint_schemas import decode_command
from support.installation import Installation
from support.servers import Process, free_port, wait_until

WARM_UP_S = 30


async def send_traffic(url: str, bus: Bus, traffic: Traffic, posts_per_s: int) -> None:
    """Posts the gateways' reports in bursts, and lets the traffic follow the commands."""
    async with (
        aiohttp.ClientSession(raise_for_status=True) as session,
        bus.log.read(bus.topics.commands, {0: 0}) as log,
    ):
        while True:
            events = [value for _ in range(STEPS_PER_S // posts_per_s) for _, value in traffic.step()]
            await asyncio.sleep(traffic.now - time.time())
            if metrics := [each for each in events if b'"metric"' in each]:  # The actuator makes its own reports.
                async with session.post(url, data=b"\n".join(metrics)):
                    pass
            for record in (await log.poll(0)).get(0, []):
                traffic.obey(decode_command(record.value))


def folder_mb(folder: Path) -> float:
    return round(sum(each.stat().st_size for each in folder.iterdir()) / 1e6, 1)


async def measure(process: Process, address: str, state: Path, options: argparse.Namespace) -> dict[str, object]:
    settings = Settings(state=str(state))
    async with open_bus(settings) as bus, open_store(settings) as store, asyncio.TaskGroup() as tasks:
        traffic = Gateways(options.deployments, 1, time.time())
        sending = tasks.create_task(send_traffic(f"http://{address}/api/events", bus, traffic, options.posts_per_s))
        await asyncio.sleep(WARM_UP_S)
        before, sizes = await asyncio.to_thread(usage, process), []
        for minute in range(1, options.minutes + 1):
            await asyncio.sleep(60)
            sizes.append(folder_mb(state))
            print(f"minute {minute}: {sizes[-1]} MB on disk, at most {peak_rss_mb(process)} MB in memory", flush=True)
        used = await asyncio.to_thread(usage, process) - before
        deployments = [each for app in await StateReader(store).summaries() for each in app.deployments]
        sending.cancel()
    rate = used["events"] / used["wall_s"]
    require(isclose(rate, events_per_s(options.deployments), rel_tol=0.1), f"it read {rate:.0f} events a second")
    require(used["commands"] and not used["rejections"], "it sent no command, or rejected an event")
    require(sum(bool(each.rate and each.ready) for each in deployments) == options.deployments, "some were not scaled")
    return {
        "cores": round(used["cpu_s"] / used["wall_s"], 3),
        "rss_mb": peak_rss_mb(process),
        "events_per_s": round(rate),
        "disk_mb_by_minute": sizes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deployments", type=int, default=200)
    parser.add_argument("--minutes", type=int, default=22, help="the longest history is full after 20")
    parser.add_argument(
        "--posts-per-s", type=int, default=2, choices=[1, 2, 5, 10, 25, 50], help="2 is one for each gateway every 5 s"
    )
    parser.add_argument("--state-max-mb", type=int, default=32, help="small, so that the run reaches it")
    options = parser.parse_args()
    with (
        TemporaryDirectory() as name,
        Installation(folder := Path(name), state_max_mb=options.state_max_mb) as setpoint,
    ):
        specs = [
            {"app": app_name(number), "deployments": {"model-0": Gateways.spec}}
            for number in range(options.deployments)
        ]
        (folder / "specs.json").write_text(json.dumps(specs))
        address = f"127.0.0.1:{free_port()}"
        process = setpoint.start("run", "-f", "specs.json", "--platform", "simulated", "--http", address)
        wait_until(lambda: process.check() or process.output.count("applied a spec") == len(specs), "the specs")
        print(json.dumps(asyncio.run(measure(process, address, folder / ".setpoint", options))))


if __name__ == "__main__":
    main()
