"""What every part of the core shares: the context of a tick, its effects, and small rules of time and order.

A part changes its own state when it folds an event, and reaches the world only through the `TickContext` that it is
given at a tick. Nothing here knows about apps, pools or policies, and nothing reads a clock: `now` is an argument.
"""
