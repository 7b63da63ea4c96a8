"""The state machine of one partition, which the worker, `Replay`, the demo and the backtest all drive.

An owner is an app or a pool. The `Engine` folds each event into its owner, which sends nothing, and at a tick lets each
owner that is due decide. The same events, in the same order and at the same times, give the same commands to the byte,
whether or not the owners were stored and loaded in between. A fault in one owner stops no other.
"""
