"""The path of every field that an owner can store, by the names and positions under which it is stored.

Run as a module, it prints the list that a release keeps in `names/`.
"""

from msgspec import inspect


def stored_paths(owner_class):
    return sorted(_paths(inspect.type_info(owner_class), ""))


def _paths(info, path):
    match info:
        case inspect.StructType() if not info.cls.__module__.startswith("setpoint_schemas"):  # Those names are public.
            path += f"<{info.tag}>" if info.tag else ""
            for position, field in enumerate(info.fields):
                yield (inner := f"{path}/{f'{position}:' if info.array_like else ''}{field.encode_name}")
                yield from _paths(field.type, inner)
        case inspect.UnionType():
            for each in info.types:
                yield from _paths(each, path)
        case inspect.DictType():
            yield from _paths(info.value_type, f"{path}/*")
        case inspect.CollectionType():
            yield from _paths(info.item_type, f"{path}/*")
        case inspect.TupleType():
            for position, each in enumerate(info.item_types):
                yield from _paths(each, f"{path}/{position}")


if __name__ == "__main__":
    from setpoint.core.engine.owner import Owner

    print(*stored_paths(Owner), sep="\n")
