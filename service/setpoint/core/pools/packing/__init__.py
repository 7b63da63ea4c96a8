"""The arithmetic of fitting resource shapes on priced node types.

These are pure functions that know nothing of a pool's state. Amounts are whole millionths, so sums are exact. Every
search has a fixed bound on its steps, and returns the best result found within that bound.
"""
