"""The process that consumes events, folds them, commits the state and publishes what was decided.

`Worker` is the member of the consumer group, and keeps a `PartitionRunner` for each partition that it holds. The
runner does all the waiting. Its `Partition` does the work and never waits. Nothing is published before the commit
that holds it, so a successor always knows what may have gone out.
"""
