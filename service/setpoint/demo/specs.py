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
