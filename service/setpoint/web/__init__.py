"""The read-only dashboard and its JSON API."""

from setpoint.web.events import EventsApi
from setpoint.web.guard import warn_if_unguarded
from setpoint.web.mount import mount_console

__all__ = ["EventsApi", "mount_console", "warn_if_unguarded"]
