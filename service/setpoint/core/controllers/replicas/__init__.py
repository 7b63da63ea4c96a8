"""`control: replicas`: Setpoint starts and stops each replica, and makes the rollouts.

The state is a set of replicas (state.py), each moving through the table in lifecycle.py, with the health of their
versions (versions.py) and their claims on a pool (placement_requests.py). Reports change only that state. At a tick,
controller.py sorts the replicas against the target (classification.py), asks the pure rules in rollout_rules.py what
to stop and to start, and sends the commands (actions.py). A rollout has no script: each step follows from the state.

No two live replicas share an ordinal, and no id is used twice. A replica with a pool is started only once it has a
place, and keeps its claim until it has ended. An event costs time in proportion to the classes of replicas (index.py),
not to their number.
"""
