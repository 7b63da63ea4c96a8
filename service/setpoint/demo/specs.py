"""What the demo's user applies."""

from setpoint_schemas.values import Opaque

APP, DEPLOYMENT, POOL = "chat", "llm", "gpu"
CAPACITY_RPS = 10
MAX_WAIT_S = 2

POOL_SPEC: Opaque = {
    "pool": POOL,
    "max_instances": 30,
    "idle_timeout": "40s",
    "node_types": {
        "a10": {"resources": {"gpu": 1}, "price": 1.0},
        "a10x4": {"resources": {"gpu": 4}, "price": 3.8},
        "l40": {"resources": {"gpu": 1}, "price": 1.4},
        "a10-spot": {"resources": {"gpu": 1}, "price": 0.35, "market": "spot"},
        "l40-spot": {"resources": {"gpu": 1}, "price": 0.5, "market": "spot"},
    },
}


def app_spec(version: str) -> Opaque:
    deployment = {
        "min_replicas": 2,
        "overprovision": 1,
        "max_replicas": 16,
        "initial_replicas": 2,
        "policy": {"type": "predictive", "capacity_rps": CAPACITY_RPS, "max_wait": MAX_WAIT_S, "startup": "40s"},
        "control": "replicas",
        "version": version,
        "pool": POOL,
        "resources": {"gpu": 1},
        "spot": {"base_on_demand": 1, "fallback": False},
        "rollout": {"max_surge": 3},
    }
    return {"app": APP, "deployments": {DEPLOYMENT: deployment}}


FIXED_POOL, FIXED_GPUS = "h100", 32
ASSISTANT, BATCH = "assistant", "reports"
MAX_TTFT_S, MAX_TPOT_S = 2.5, 0.1
BATCH_BACKLOG = 64

# An LLM that is told only its service level, and a batch job that would take every GPU if it could.
FIXED_FLEET_SPECS: list[Opaque] = [
    {"pool": FIXED_POOL, "capacity": {"gpu": FIXED_GPUS}},
    {
        "app": ASSISTANT,
        "deployments": {
            DEPLOYMENT: {
                "min_replicas": 2,
                "max_replicas": 8,
                "policy": {"max_ttft": MAX_TTFT_S, "max_tpot": MAX_TPOT_S, "objective": 0.95},
                "pool": FIXED_POOL,
                "resources": {"gpu": 4},
                "priority": 10,
            }
        },
    },
    {
        "app": BATCH,
        "deployments": {
            DEPLOYMENT: {
                "min_replicas": 0,
                "max_replicas": 20,
                "policy": {"type": "ray", "target_ongoing_requests": 4, "upscale_delay_s": 0},
                "pool": FIXED_POOL,
                "resources": {"gpu": 2},
            }
        },
    },
]
