"""The public Python API, as data. A release saves this module's output as tests/public_api.json."""

import importlib
import inspect
import json

EXPORTED = ["setpoint", "setpoint.client", "setpoint_schemas"]
WHOLE = [f"setpoint_schemas.{name}" for name in ("events", "commands", "messages", "config_paths")]


def public_api():
    """Each public name with its parameters, or None if it is not called."""
    found = {"setpoint_schemas.topics:partition_of"}
    for module in map(importlib.import_module, EXPORTED):
        found |= {f"{module.__name__}:{name}" for name in module.__all__}
    for module in map(importlib.import_module, WHOLE):
        own = (name for name, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__)
        found |= {f"{module.__name__}:{name}" for name in own if not name.startswith("_")}
    api = {}
    for path in sorted(found):
        module, name = path.split(":")
        value = getattr(importlib.import_module(module), name)
        api[path] = _parameters(value)
        if isinstance(value, type) and not issubclass(value, Exception):
            members = {*dir(value), *value.__annotations__} - set(getattr(value, "__struct_fields__", ()))
            for member in sorted(each for each in members if not each.startswith("_")):
                api[f"{path}.{member}"] = _parameters(getattr(value, member, None))
    return api


def _parameters(value):
    """The parameters' names. `=` follows one that is given only by keyword, and `?` one that has a default."""
    is_error = isinstance(value, type) and issubclass(value, Exception)
    if is_error or not (inspect.isfunction(value) or isinstance(value, type)):
        return None
    parameters = inspect.signature(value).parameters.values()
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    return [
        marks.get(each.kind.name, "")
        + each.name
        + "=" * (each.kind is each.KEYWORD_ONLY)
        + "?" * (each.default is not each.empty)
        for each in parameters
    ]


if __name__ == "__main__":
    print(
        "{\n" + ",\n".join(f"  {json.dumps(path)}: {json.dumps(each)}" for path, each in public_api().items()) + "\n}"
    )
