"""Draws the manual's reference tables from the structs. `make docs` rewrites them in place.

A page holds `<!-- fields NAME... -->` or `<!-- messages NAME... -->`, then the tables, then `<!-- end -->`.
"""

import json
import re
from pathlib import Path
from typing import Annotated, Literal, get_args, get_origin

import msgspec

from setpoint_adapters import settings
from setpoint_adapters.secret import Secret
from setpoint_schemas import commands, events, policies, specs
from setpoint_schemas.times import format_duration

PAGES = sorted((Path(__file__).parents[2] / "docs").glob("*.md"))
STRUCTS = vars(events) | vars(commands) | vars(specs) | vars(policies) | vars(settings)
MARKED = re.compile(r"(<!-- (fields|messages) ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def redrawn(page):
    def draw(found):
        part = {"fields": table, "messages": message}[found[2]]
        return found[1] + "\n".join(part(STRUCTS[name]) for name in found[3].split()) + found[4]

    return MARKED.sub(draw, page)


def message(struct):
    about = struct.__doc__.splitlines()[0]
    return f"### `{struct.__struct_config__.tag}`\n{about}\n" + (f"\n{table(struct)}" if own_fields(struct) else "")


def table(struct):
    sent = issubclass(struct, commands.Command) or struct is commands.Place  # It always has every field.
    rows = [["Field", "Meaning"] if sent else ["Field", "Default", "Meaning"]]
    rows.append(["---"] * len(rows[0]))
    for field in own_fields(struct):
        rows.append([f"`{field.encode_name}`", *([] if sent else [default(field)]), meaning(field)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def own_fields(struct):
    """The fields that a struct declares. A private base has no table of its own, so its described fields count too."""
    declaring = [struct, *(base for base in struct.__bases__ if base.__name__.startswith("_"))]
    declared_by = {name: each for each in declaring for name in vars(each).get("__annotations__", ())}
    fields = [field for field in msgspec.structs.fields(struct) if field.name in declared_by]
    return [field for field in fields if declared_by[field.name] is struct or description(field)]


def description(field):
    return next((part.description for part in parts(field.type) if getattr(part, "description", None)), None)


def default(field):
    if field.required:
        return "required"
    value = field.default_factory() if field.default is msgspec.NODEFAULT else field.default
    value = value.reveal() if isinstance(value, Secret) else value
    if value is None or isinstance(value, msgspec.Struct) or value in ((), {}):
        return ""
    if any(isinstance(part, msgspec.Meta) and part.extra == {"kind": "duration"} for part in parts(field.type)):
        return f"`{format_duration(value)}`"
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value).strip(chr(34))}`"


def meaning(field):
    text = description(field)
    words = [f"`{word}`" for part in parts(field.type) if get_origin(part) is Literal for word in get_args(part)]
    return text if all(word in text for word in words) else f"{', '.join(words[:-1])} or {words[-1]}. {text}"


def parts(annotation):
    yield annotation
    if get_origin(annotation) is Annotated:
        yield from annotation.__metadata__
    if get_origin(annotation) is not Literal:
        for inner in get_args(annotation):
            yield from () if isinstance(inner, msgspec.Meta) else parts(inner)


if __name__ == "__main__":
    for path in PAGES:
        if (text := redrawn(path.read_text())) != path.read_text():
            path.write_text(text)
