"""Adds the dashboard to a process's HTTP server, beside its probes."""

from aiohttp import web

from setpoint.console.queries import StatusQueries
from setpoint.web.api import Api
from setpoint.web.assets import Assets
from setpoint.web.events import EventsApi, turned_off
from setpoint.web.guard import Guard, add_safety_headers
from setpoint_adapters.secret import Secret
from setpoint_schemas.ports import Clock, Store


def mount_console(
    app: web.Application, store: Store, clock: Clock, token: Secret | None = None, events: EventsApi | None = None
) -> None:
    """Adds the page and its API. `clock` is the workers'. The page holds no data, so only the API needs the token."""
    api = web.Application(middlewares=[Guard(token).check])
    Api(StatusQueries(store, clock)).add_to(api)
    api.router.add_post("/events", events.receive if events else turned_off)
    app.add_subapp("/api", api)
    Assets().add_to(app)
    app.on_response_prepare.append(add_safety_headers)
