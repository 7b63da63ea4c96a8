"""The process that consumes events, folds them, commits the state and publishes what was decided."""
