"""The first step of a decision: from the reports of many sources to one reading of a deployment's traffic.

A source is a gateway or a replica. Each `metric` replaces its source's last report, and moves its counters. When the
policy is due, the fresh sources are summed by kind, and the larger of the two sums counts, because gateways and
replicas see the same requests. A figure that nobody reported is None and never zero, and a source that has been silent
for `stale_after` counts for nothing.
"""
