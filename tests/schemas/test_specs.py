import pytest

from setpoint_schemas import Refused, parse_spec

POOL = {"pool": "gpu", "max_instances": 4, "node_types": {"a10": {"resources": {"gpu": 1}, "price": 1.2}}}


def app(**fields):
    return {"app": "chat", "deployments": {"llm": {"max_replicas": 5, "policy": {"capacity_rps": 10}, **fields}}}


def llm(**fields):
    return parse_spec(app(**fields)).deployments["llm"]


def test_the_defaults():
    spec = llm()
    assert (spec.min_replicas, spec.stale_after, spec.control, spec.mode) == (1, 30, "count", "active")
    assert (spec.policy.type, spec.policy.max_wait, spec.policy.objective) == ("predictive", 2, 0.99)


def test_quotes_durations_and_empty_keys_are_forgiven():
    spec = llm(max_replicas="7", stale_after="1m30s", workload=None, control="replicas", version=3)
    assert (spec.max_replicas, spec.stale_after, spec.workload, spec.version) == (7, 90, {}, "3")


def test_a_version_left_out_follows_only_what_a_replica_runs():
    def version(template, **fields):
        return llm(control="replicas", template=template, **fields).version

    first = version({"image": "a", "port": 1})
    assert first == version({"port": 1, "image": "a"}, max_replicas=9, rollout={"max_surge": 2})
    assert first != version({"image": "b", "port": 1}) != version({"image": "b", "port": 1}, resources={"gpu": 1})


REFUSALS = {
    "deployments.llm.max_replica: unknown field; did you mean max_replicas?": app(max_replica=5),
    "deployments.llm.minReplicas: unknown field; did you mean min_replicas?": app(minReplicas=5),
    "deployments.llm.max_replicas: this field is required": app(max_replicas=None),
    "deployments.llm.max_replicas: expected a whole number from 0 and up to 1000000, got 2.5": app(max_replicas=2.5),
    "deployments.llm.min_replicas: 6 is above max_replicas (5)": app(min_replicas=6),
    "deployments.llm.policy: required when": app(policy=None),
    "deployments.llm.policy.type: unknown type 'rey'; did you mean ray?": app(policy={"type": "rey"}),
    "deployments.llm.policy.objective: expected a number above 0 and below 1, got 99": app(
        policy={"capacity_rps": 1, "objective": 99}
    ),
    "deployments.llm.stale_after: expected a number of seconds, or a duration": app(stale_after="soon"),
    "deployments.llm.resources: required with a pool": app(pool="gpu"),
    "deployments.llm.rollout: max_surge and max_unavailable cannot both be 0": app(
        control="replicas", rollout={"max_surge": "0%"}
    ),
    "deployments.llm.template.x: expected a finite number": app(template={"x": float("nan")}),
    "deployments.llm.template.x: the number does not fit in 64 bits": app(template={"x": 2**64}),
    "spec: it is 293 KB as JSON, and the limit is 256 KB": app(template={"x": "x" * 300_000}),
    "policy.denominator: the app has no deployment lm; did you mean llm?": app()
    | {"policy": {"type": "ratio", "numerator": "llm", "denominator": "lm", "min_ratio": 1}},
    "a spec has an `app` or a `pool`, not both": app() | POOL,
    "a spec is a mapping": ["app"],
    "node_types: needs at least 1 entry": POOL | {"node_types": {}},
    "node_types.a10.price: this field is required": POOL | {"node_types": {"a10": {"resources": {}}}},
}


@pytest.mark.parametrize(("message", "written"), REFUSALS.items(), ids=REFUSALS)
def test_a_refusal_names_the_field(message, written):
    with pytest.raises(Refused) as refusal:
        parse_spec(written)
    assert str(refusal.value).startswith(message)
