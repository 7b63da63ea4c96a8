"""The read-only dashboard and its JSON API."""

from setpoint.web.guard import warn_if_unguarded
from setpoint.web.mount import mount_console

__all__ = ["mount_console", "warn_if_unguarded"]
