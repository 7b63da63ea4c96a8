"""The demo's steps. Each changes the traffic or the cloud, waits for Setpoint's response, and reports it."""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Literal, NamedTuple, TypeVar

from setpoint.demo.specs import (
    APP,
    ASSISTANT,
    BATCH,
    DEPLOYMENT,
    FIXED_FLEET_SPECS,
    FIXED_GPUS,
    FIXED_POOL,
    MAX_WAIT_S,
    POOL,
    POOL_SPEC,
    app_spec,
)
from setpoint.demo.system import System
from setpoint_adapters.simulated.deployments import Replica
from setpoint_schemas.commands import (
    Command,
    InstanceLaunch,
    InstanceTerminate,
    InstanceTransition,
    ReplicaStart,
    ReplicaStop,
    Scale,
)
from setpoint_schemas.errors import counted
from setpoint_schemas.events import Apply, Bundle, Demand
from setpoint_schemas.status import Decision
from setpoint_schemas.values import Opaque

C = TypeVar("C", bound=Command)
T = TypeVar("T")
LineKind = Literal["title", "world", "setpoint", "outcome", "surprise"]

STEP_TIMEOUT_S = 300
LOG_RESOLUTION_S = 0.001
LOW_RPS, HIGH_RPS = 16, 56
BATCH_GPUS = 5
ASSISTANT_RPS = 8
SHORT_PROMPT, LONG_PROMPT = 900, 1800
GROWTH_S = 150


class Line(NamedTuple):
    at_s: float
    kind: LineKind
    text: str


class _TimedOut(Exception):
    pass


class Script:
    def __init__(self, system: System, listener: Callable[[Line], None]) -> None:
        self._system = system
        self._listener = listener
        self._began_at = system.clock.now()
        self._late_before = self._requests_before = 0

    async def run(self) -> None:
        steps = {
            "A cold start": self._cold_start,
            "A surge": self._surge,
            "Two node types sell out": self._shortage,
            "A rollout": self._rollout,
            "A spot instance is reclaimed": self._interruption,
            "The worker is killed": self._restart,
            "The surge passes": self._decline,
            "Prompts get longer, on a fixed fleet": self._longer_prompts,
        }
        system = self._system
        for number, (title, step) in enumerate(steps.items(), 1):
            self._begin()
            self._report("title", f"{number}/{len(steps)} {title}")
            try:
                await step()
            except _TimedOut as awaited:
                self._report("surprise", f"Waited {STEP_TIMEOUT_S} s for {awaited}, in vain.")
            await system.clock.sleep(15)

    async def keep_running(self) -> None:
        self._report("title", "The end. Traffic comes and goes until you press Ctrl-C")
        for rps, prompt_tokens in cycle(((HIGH_RPS, SHORT_PROMPT), (LOW_RPS, LONG_PROMPT))):
            self._system.gateway.ramp(rps, over_s=240)
            await self._change_prompts(prompt_tokens)
            await self._system.clock.sleep(420 - GROWTH_S)

    async def _cold_start(self) -> None:
        system = self._system
        self._report("world", f"You apply a pool, {POOL}, and a deployment, {APP}/{DEPLOYMENT}.")
        self._report("world", f"Beside them, {ASSISTANT} and {BATCH} share {FIXED_GPUS} GPUs in the pool {FIXED_POOL}.")
        await self._apply(POOL_SPEC, app_spec("v1"), *FIXED_FLEET_SPECS)
        system.assistant.rps, system.assistant.prompt_tokens = ASSISTANT_RPS, SHORT_PROMPT
        await self._until("a launch", lambda: self._sent(InstanceLaunch))
        self._report("setpoint", f"Launches the cheapest mix that fits: {_mix(self._sent(InstanceLaunch)[0].shape)}.")
        await self._until("the first replicas", lambda: system.ready >= system.target)
        self._report(
            "outcome", f"{system.ready} replicas are ready after {self._took}, at ${system.hourly_cost:.2f}/h."
        )
        system.gateway.ramp(LOW_RPS, over_s=1)
        await system.clock.sleep(30)

    async def _surge(self) -> None:
        system, before = self._system, self._system.target
        system.gateway.ramp(HIGH_RPS, over_s=210)
        self._report("world", f"Traffic climbs from {LOW_RPS} to {HIGH_RPS} requests a second.")
        rises = await self._until("a scale-up", lambda: [each for each in self._sent(Scale) if each.replicas > before])
        self._report("setpoint", _decision(rises[0]))
        await self._until("the peak", lambda: system.gateway.rps >= HIGH_RPS)
        await self._until("the queue to clear", lambda: system.ready >= system.target and not system.gateway.queued)
        self._report("outcome", f"From {before} replicas to {system.ready}. {self._service()}")

    async def _shortage(self) -> None:
        system = self._system
        system.cloud.profile.capacity = {"a10": 0, "a10x4": 0}
        self._report("world", f"A batch job asks for {BATCH_GPUS} GPUs, just as a10 and a10x4 sell out.")
        await self._demand(BATCH_GPUS)
        failed = await self._until("a launch to fail", lambda: self._moved("allocation_failed"))
        await system.clock.sleep(3)
        for launch in self._sent(InstanceLaunch):
            if errors := [each for each in self._moved("allocation_failed") if each.request_id == launch.request_id]:
                self._report("setpoint", f"One request fails for {_mix(_by_type(errors))}: {errors[0].code}.")
            elif launch.ts >= failed[0].ts:
                delay = f"{launch.ts - failed[0].ts:.0f} s later" if launch.ts - failed[0].ts >= 1 else "at once"
                self._report("setpoint", f"Falls over to {_mix(launch.shape)} {delay}.")

        def on_demand() -> list[InstanceTransition]:
            running = [each for each in self._moved("running") if not each.node_type.endswith("-spot")]
            return running if len(running) >= BATCH_GPUS else []

        running = await self._until("the job's GPUs", on_demand)
        self._report("outcome", f"The job runs on {_mix(_by_type(running))} after {self._took}.")
        await system.clock.sleep(15)
        system.cloud.profile.capacity = {}
        await self._demand(0)

    async def _rollout(self) -> None:
        system, now = self._system, self._system.clock.now
        self._report("world", "You apply version v2.")
        await self._apply(app_spec("v2"))
        stop = (await self._until("the first old replica to stop", lambda: self._sent(ReplicaStop, "rollout")))[0]
        first = sum(each.version == "v2" and each.ts < stop.ts for each in self._sent(ReplicaStart))
        self._report("setpoint", f"Starts {counted(first, 'new replica')}, and only then stops an old one.")

        def done() -> list[int]:
            live = system.deployment.live(now())
            settled = all(each.start_command.version == "v2" and each.status(now()) == "ready" for each in live)
            ordinals = sorted(each.start_command.ordinal for each in live)
            return ordinals if settled and ordinals == list(range(system.target)) else []

        ordinals = await self._until("the rollout", done)
        self._report("outcome", f"v2 runs on ordinals 0 to {ordinals[-1]} after {self._took}. {self._service()}")

    async def _interruption(self) -> None:
        system, now = self._system, self._system.clock.now

        def on_spot() -> list[Replica]:
            ready = (each for each in system.deployment.live(now()) if each.status(now()) == "ready")
            return [each for each in ready if each.start_command.market == "spot"]

        await self._settle()
        victim = (await self._until("a replica on spot", on_spot))[0]
        host, notice_s = victim.hosts[0], system.cloud.profile.notice_s
        host.interrupt(now(), notice_s)
        self._report("world", f"The cloud will take back {host.cloud_id} ({host.node_type}) in {notice_s:.0f} s.")
        await self._until("an answer", lambda: self._sent(ReplicaStart) or now() >= victim.ended_at)
        if starts := self._sent(ReplicaStart):
            hosts = {each.cloud_id: each.node_type for each in system.cloud.instances(now())}
            place = hosts[starts[0].placement[0].cloud_id]
            meanwhile = "still serves" if victim.status(now()) == "ready" else "is gone"
            self._report("setpoint", f"Starts a replacement on {place}. The old one {meanwhile}.")
        else:
            self._report(
                "setpoint", f"Starts no replacement: {system.ready} are ready for a target of {system.target}."
            )
        await self._until("the old replica to stop", lambda: now() >= victim.ended_at)
        spare_s = host.noticed_at + notice_s - victim.ended_at
        self._report("outcome", f"It stops with {spare_s:.0f} s to spare. {self._service()}")

    async def _restart(self) -> None:
        system = self._system
        await self._settle()
        target = system.target
        before = {each.start_command.replica for each in system.deployment.live(system.clock.now())}
        system.kill_worker()
        self._report("world", "The worker dies, with no time to save. Metrics pile up in the log.")
        await system.clock.sleep(30)
        system.start_worker()
        restarted_at = system.clock.now()
        await system.clock.sleep(30)
        if (status := await system.state.status(APP)) and status.as_of > restarted_at:
            self._report("setpoint", "A new worker loads the last checkpoint, catches up, and is deciding again.")
        kept = before & {each.start_command.replica for each in system.deployment.live(system.clock.now())}
        starts, stops = len(self._sent(ReplicaStart)), len(self._sent(ReplicaStop))
        moved = "" if system.target == target else f", as the forecast took the target to {system.target}"
        self._report(
            "outcome", f"{len(kept)} of {len(before)} replicas kept: {starts} started, {stops} stopped{moved}."
        )

    async def _decline(self) -> None:
        system, before, cost = self._system, self._system.target, self._system.hourly_cost
        system.gateway.ramp(LOW_RPS, over_s=30)
        self._report("world", f"Traffic falls back to {LOW_RPS} requests a second.")
        falls = await self._until("a scale-down", lambda: [e for e in self._sent(Scale) if e.replicas < before])
        self._report("setpoint", _decision(falls[0]))
        await system.clock.sleep(120)
        await self._until(
            "idle instances to go", lambda: len(system.cloud.instances(system.clock.now())) <= system.target
        )
        gone = len(self._sent(InstanceTerminate))
        self._report("outcome", f"{gone} instances given back: from ${cost:.2f}/h to ${system.hourly_cost:.2f}/h.")

    async def _longer_prompts(self) -> None:
        system, now = self._system, self._system.clock.now
        assistant, batch = (system.cloud.deployment(app, DEPLOYMENT) for app in (ASSISTANT, BATCH))
        before, lent = assistant.ready(now()), batch.ready(now())
        self._report(
            "world",
            f"At the same rate, {ASSISTANT}'s prompts go from {SHORT_PROMPT} to {LONG_PROMPT:,} tokens."
            " Its spec has only a service level and a priority.",
        )
        await self._change_prompts(LONG_PROMPT)
        await self._until("more replicas", lambda: assistant.ready(now()) > before)
        self._report("setpoint", _decision((await system.status(ASSISTANT)).decisions[-1]))
        await system.clock.sleep(30)
        self._report(
            "outcome",
            f"{ASSISTANT} goes from {before} replicas to {assistant.ready(now())},"
            f" and {BATCH} from {lent} to {batch.ready(now())}.",
        )
        for condition in (await system.status(BATCH)).conditions:
            self._report("outcome", f"{BATCH} needs attention, with {condition.type}: {condition.message}")

    async def _change_prompts(self, tokens: float) -> None:
        assistant = self._system.assistant
        step = (tokens - assistant.prompt_tokens) / GROWTH_S
        for _ in range(GROWTH_S):
            assistant.prompt_tokens += step
            await self._system.clock.sleep(1)

    async def _settle(self) -> None:
        """Begins the step anew once nothing moves, so that what follows has one cause."""
        await self._until("a steady target", self._steady)
        self._begin()

    def _begin(self) -> None:
        self._began_at, gateway = self._system.clock.now(), self._system.gateway
        self._late_before, self._requests_before = gateway.late, gateway.requests

    async def _apply(self, *specs: Opaque) -> None:
        await self._system.bus.publish([Apply(ts=self._system.clock.now(), spec=spec) for spec in specs])

    async def _demand(self, gpus: int) -> None:
        bundles = [Bundle(resources={"gpu": 1}, count=gpus, market="on_demand")] if gpus else []
        await self._system.bus.publish(
            [Demand(ts=self._system.clock.now(), pool=POOL, requester="batch", bundles=bundles)]
        )

    async def _until(self, awaited: str, seen: Callable[[], T]) -> T:
        for _ in range(STEP_TIMEOUT_S):
            if found := seen():
                return found
            await self._system.clock.sleep(1)
        raise _TimedOut(awaited)

    def _sent(self, kind: type[C], reason: str | None = None) -> list[C]:
        """Returns the commands of this kind that were sent during the current step."""
        recent = (each for each in self._system.commands if each.ts >= self._began_at - LOG_RESOLUTION_S)
        return [each for each in recent if isinstance(each, kind) and reason in (None, each.reason)]

    def _steady(self) -> bool:
        since = self._system.clock.now() - 30
        return not any(
            isinstance(each, Scale | ReplicaStart | ReplicaStop) and each.ts > since for each in self._system.commands
        )

    def _moved(self, to: str) -> list[InstanceTransition]:
        return [each for each in self._sent(InstanceTransition) if each.to == to]

    @property
    def _took(self) -> str:
        return f"{self._system.clock.now() - self._began_at:.0f} s"

    def _service(self) -> str:
        gateway = self._system.gateway
        late, requests = gateway.late - self._late_before, gateway.requests - self._requests_before
        return f"{late:,} of {requests:,} requests waited over {MAX_WAIT_S} s."

    def _report(self, kind: LineKind, text: str) -> None:
        self._listener(Line(self._system.clock.now() - self._system.began_at, kind, text))


def _decision(scale: Scale | Decision) -> str:
    return f"Goes from {scale.previous} to {scale.replicas}. {scale.detail}"


def _by_type(transitions: list[InstanceTransition]) -> Counter[str]:
    return Counter(each.node_type for each in transitions)


def _mix(shape: Mapping[str, int]) -> str:
    return " and ".join(f"{count} {node_type}" for node_type, count in shape.items())
