"""What an apply would do, for `setpoint plan`.

spec_diff.py lists the paths at which two specs differ. dry_run.py applies the new spec to a copy of the owner's state,
in a real engine, and describes what that engine does and an untouched one does not. So a plan has no rules of its own
that could disagree with a worker's. It sends nothing, and never changes the state that it is given.
"""
