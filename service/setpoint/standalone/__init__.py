"""`setpoint run`: the whole system in one process, with its log and its store in one SQLite file."""
