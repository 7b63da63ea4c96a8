"""Whether a Pod that is deleted finishes its requests first, as far as its spec tells."""

import re

from setpoint_adapters.kubernetes.objects import Container, Hook, Pod

DRAINS = "setpoint/drains"  # The annotation by which a user vouches for a Pod.

_VLLM = re.compile(r"vllm-openai|\bvllm serve\b|\bvllm\.entrypoints\b")
_SHUTDOWN_TIMEOUT = re.compile(r"--shutdown[-_]timeout[= ]+(\S+)")
_ONLY_SLEEPS = re.compile(r"(?:\S*sh -c )?\S*sleep (\d{1,9})s?")
_LONG_REQUEST_S = 60


def drain_warning(pod: Pod) -> str | None:
    """Why deleting this Pod, or one made from this template, would cut requests off."""
    if pod.metadata.annotations.get(DRAINS, "").lower() == "true":
        return None
    grace_s = pod.spec.termination_grace_period_seconds
    return next(filter(None, (_warning(container, grace_s) for container in pod.spec.containers)), None)


def _warning(container: Container, grace_s: int) -> str | None:
    command_line = " ".join([container.image, *container.command, *container.args])
    sleep_s, timeout_s = _sleep_s(container.lifecycle.pre_stop), _shutdown_timeout_s(command_line)
    if sleep_s is None or timeout_s is None:
        return None
    subject = f"container {container.name}"
    if (needed_s := sleep_s + timeout_s) > grace_s:
        return f"{subject} takes up to {needed_s}s to stop, but terminationGracePeriodSeconds is {grace_s}"
    if _VLLM.search(command_line) and not timeout_s and sleep_s < _LONG_REQUEST_S:
        hook = f"a preStop hook that only sleeps for {sleep_s}s" if sleep_s else "no preStop hook"
        return f"vLLM aborts its requests on SIGTERM, and {subject} has no --shutdown-timeout and {hook}"
    return None


def _sleep_s(hook: Hook | None) -> int | None:
    """How long the hook delays SIGTERM. None for a hook that does more than sleep, which is taken to drain."""
    if hook is None:
        return 0
    if hook.sleep is not None:
        return hook.sleep.seconds
    sleeps = _ONLY_SLEEPS.fullmatch(" ".join(hook.exec.command).strip())
    return int(sleeps[1]) if sleeps else None


def _shutdown_timeout_s(command_line: str) -> int | None:
    """The value of vLLM's flag. None if the value is a variable."""
    if (flag := _SHUTDOWN_TIMEOUT.search(command_line)) is None:
        return 0
    return int(flag[1]) if re.fullmatch(r"[0-9]{1,9}", flag[1]) else None
