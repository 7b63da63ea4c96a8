"""The `variants` allocator: one model on hardware of unequal speed and price, under one service level.

Each variant runs the predictive policy on its own share of the traffic, and so learns what its replicas serve. The
allocator forecasts the sum of the shares, and covers it with the variants that serve a request for the least. A variant
shrinks only as far as the ready replicas still cover the demand.
"""

from setpoint.core.apps.variants.allocator import VariantsAllocator

__all__ = ["VariantsAllocator"]
