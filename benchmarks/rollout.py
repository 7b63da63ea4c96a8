"""The CPU time of a rolling update, as the replicas grow tenfold. In proportion it would be 10; the limit is 15."""

import json
import statistics
import sys
import time
from collections import deque

from setpoint import Replay

SMALL, LARGE = 500, 5000
LIMIT = 15
EPOCH = 1_800_000_000.0
ROLLOUTS = {
    "one at a time": {"max_surge": 1, "max_unavailable": 0},
    "a quarter at a time": {"max_surge": "25%", "max_unavailable": "25%"},
    "blue/green": {"strategy": "blue_green"},
}


class Platform:
    """Obeys every command. Each report comes at an instant of its own, so each costs a tick: the worst case."""

    def __init__(self) -> None:
        self.replay = Replay()
        self.now = EPOCH
        self.versions: dict[str, str] = {}

    def deploy(self, replicas: int, version: str, rollout: dict[str, object]) -> None:
        llm = {"min_replicas": replicas, "max_replicas": replicas, "version": version, "rollout": rollout}
        spec = {"app": "chat", "deployments": {"llm": {"control": "replicas", **llm}}}
        commands = deque(self._send(type="apply", spec=spec))
        while commands:
            command = commands.popleft()
            if command.type == "replica.start":
                self.versions[command.replica] = command.version
                commands += self._report(command.replica, "starting") + self._report(command.replica, "ready")
            elif command.type == "replica.stop" and self.versions.pop(command.replica, None):
                commands += self._report(command.replica, "stopped")
        if list(self.versions.values()) != [version] * replicas:
            sys.exit(f"the rollout to {replicas} replicas of {version} did not finish")

    def _report(self, replica: str, status: str) -> list:
        return self._send(type="replica.status", app="chat", deployment="llm", replica=replica, status=status)

    def _send(self, **event: object) -> list:
        self.now += 0.001
        return self.replay.send({"ts": self.now, **event}) + self.replay.advance(self.now)


def measure(replicas: int, rollout: dict[str, object]) -> float:
    platform = Platform()
    platform.deploy(replicas, "old", rollout)
    began = time.process_time()
    platform.deploy(replicas, "new", rollout)
    return time.process_time() - began


def main() -> None:
    results = {}
    for name, rollout in ROLLOUTS.items():
        # A short run is noisy, so the small deployment is rolled several times, on both sides of the large one.
        sizes = [SMALL] * 3 + [LARGE] + [SMALL] * 3
        times = [measure(size, rollout) for size in sizes]
        large = times.pop(sizes.index(LARGE))
        small = statistics.mean(times)
        results[name] = {"cpu_s": [round(small, 3), round(large, 3)], "ratio": round(large / small, 1)}
        print(f"{name:20} {SMALL}: {small:.2f} s   {LARGE}: {large:.2f} s   ratio {large / small:.1f}")
    worst = max(result["ratio"] for result in results.values())
    print(json.dumps({"replicas": [SMALL, LARGE], "rollouts": results, "worst_ratio": worst, "limit": LIMIT}))
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
