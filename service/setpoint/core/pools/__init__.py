"""Pools: the capacity that deployments run on.

A fixed pool divides a given capacity. An elastic pool turns requests for room into cloud instances. Room is requested
as bundles, which the requester places itself, or as claims for managed replicas, which the pool places. Events only
record what was requested or reported. Each tick then times out instances, enforces the limits, schedules, drains what
is unused, and launches what was queued.

No instance is given more than it holds, nothing is launched past a limit, and every deployment that asks for room is
answered. A request states all that its sender needs, so a lost or overtaken one is made good by the next.

`fixed` and `pool` are the entry points. The packages import one way: `scheduling`, `instances`, `state`, `budgets`,
`packing`.
"""
