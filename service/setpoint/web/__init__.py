"""The read-only dashboard and its JSON API."""

from setpoint.web.mount import mount_console

__all__ = ["mount_console"]
