"""What a pool stores: its instances, the requests for room, and its launch errors.

An instance changes state only by the table in `lifecycle`, and each change is sent as one `instance.transition`. An
instance's `used` is the sum of the bundles and replica members reserved on it. A granted placement never moves: its
replica is given notice, and its deployment replaces it.
"""
