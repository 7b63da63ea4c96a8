"""The name under which each attribute is stored, wherever that differs from the attribute's own.

Stored names are part of a released format and never change. To rename an attribute, map its new name to its stored
name here, and pass the table to its struct as `rename=`. `tests/formats` fails if a stored name is lost.
"""

# core/base
INVENTORY_TRACKER = {"received_at": "heard_at"}
OBSERVE_ERROR = {"condition": "trouble"}

# core/metrics

# core/policies

# core/target

# core/controllers

# core/pools

# core/apps

# core/engine
