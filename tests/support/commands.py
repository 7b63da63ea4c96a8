"""Commands as a worker would make them, for the actuators' tests."""

import itertools

from setpoint_schemas import commands
from setpoint_schemas.specs import NodeType

_numbers = itertools.count(1)


def _make(kind, fields, **defaults):
    seq = next(_numbers)
    if issubclass(kind, commands.DeploymentCommand):
        defaults |= {"app": "chat", "deployment": "llm", "workload": {}}
    else:
        defaults |= {"pool": "gpu"}
    return kind(**{"ts": 0.0, "id": f"c{seq}", "seq": seq, "expires": 1e10, "reason": "load", **defaults, **fields})


def scale(replicas, **fields):
    return _make(commands.Scale, fields, replicas=replicas, previous=None, control="count", detail="")


def start(replica, **fields):
    empty = {"template": {}, "resources": {}, "roles": {}, "placement": []}
    return _make(commands.ReplicaStart, fields, replica=replica, ordinal=0, version="v1", market="on_demand", **empty)


def stop(replica, **fields):
    return _make(commands.ReplicaStop, fields, replica=replica, ordinal=0)


def update(values, **fields):
    return _make(commands.ConfigUpdate, fields, set=values, unset=[])


def launch(shape, **fields):
    node_types = dict.fromkeys(shape, NodeType(resources={"gpu": 1}, price=1))
    return _make(commands.InstanceLaunch, fields, request_id="r1", shape=shape, node_types=node_types)


def drain(cloud_id, **fields):
    return _make(commands.InstanceDrain, fields, instance=f"of-{cloud_id}", cloud_id=cloud_id)


def terminate(cloud_id, **fields):
    return _make(commands.InstanceTerminate, fields, instance=f"of-{cloud_id}", cloud_id=cloud_id)
