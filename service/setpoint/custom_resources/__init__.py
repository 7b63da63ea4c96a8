"""Keeps apps and pools in step with their Kubernetes custom resources. It needs the `kubernetes` extra.

Specs go in through the events topic, as those of the command line do, and status comes back from the store. The
reconciler keeps nothing of its own: each pass compares the objects with the store, so it may be killed at any time.
"""
