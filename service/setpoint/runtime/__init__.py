"""Runs the engine and users' policies in this process, with no broker or store.

`local_driver` does for an engine what a worker and its broker would. `Replay` and the backtest are built on the
driver, and `playback` on `Replay`. `policy_runner` calls custom policies, for the driver and for the worker.
"""
