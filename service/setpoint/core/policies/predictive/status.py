"""What the status document says of the predictive policy."""

from setpoint.core.policies.predictive.policy import Obstacle, PredictivePolicy
from setpoint_schemas.conditions import Condition
from setpoint_schemas.policies import PredictiveSpec
from setpoint_schemas.status import Learned

_MAX_NAMED = 3

_CAUSES: dict[Obstacle, str] = {
    "hardware": "a step with nothing else in it takes {step_ms:.0f} ms, which passes max_tpot on any count",
    "replicas": "the trouble is on {replicas} alone",
    "maximum": "the deployment is at max_replicas",
    "shortage": "the replicas that were ordered have not come",
    "elsewhere": "more replicas do not help; look for very long prompts or a slow dependency",
}


def learned(policy: PredictivePolicy, spec: PredictiveSpec) -> Learned:
    tokens = policy.tokens
    step_s, output_s, cache_s, prompt_s = tokens.costs.seconds if tokens else (None, None, None, None)
    counted = tokens.traffic.requests > 0 if tokens else policy.replica_rps > 0
    return Learned(
        on_time=policy.budget.on_time if policy.budget.rate else None,
        startup=policy.startup.seconds(spec.startup),
        replica_rps=policy.replica_rps if counted else None,
        safe_load=tokens.safe.load if tokens else None,
        step_seconds=step_s,
        prompt_token_seconds=prompt_s,
        output_token_seconds=output_s,
        full_cache_seconds=cache_s,
    )


def conditions(policy: PredictivePolicy, spec: PredictiveSpec) -> list[Condition]:
    if policy.obstacle is None:
        return []
    troubled = policy.health.troubled
    others = f" and {len(troubled) - _MAX_NAMED} more" if len(troubled) > _MAX_NAMED else ""
    step_ms = 1000 * policy.tokens.costs.step_s if policy.tokens else 0.0
    cause = _CAUSES[policy.obstacle].format(step_ms=step_ms, replicas=", ".join(troubled[:_MAX_NAMED]) + others)
    message = f"Fewer than {100 * spec.objective:g}% of the recent requests were on time, and {cause}."
    return [Condition("LevelNotMet", policy.obstacle_since, message)]
