"""Settings from where they are written: flags over `SETPOINT_*` variables over the config file."""

import difflib
import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import inspect

from setpoint_adapters.secret import Secret
from setpoint_adapters.settings import Settings
from setpoint_schemas import Refused
from setpoint_schemas.codec import decode_json
from setpoint_schemas.convert import convert
from setpoint_schemas.errors import join, refusal

MAX_SECRET_BYTES = 64 * 1024

_SHAPE = inspect.type_info(Settings)


def load_settings(
    config: Path | None = None,
    environ: Mapping[str, str] = os.environ,
    *,
    default_state: str | None = None,
    **flags: object,
) -> Settings:
    """Merge the file, the variables and the flags. Raises `Refused`, naming the setting.

    `default_state` is used when none of them names a state folder, Kafka or Redis.
    """
    layers: list[Any] = [
        _from_file(config) if config else {},
        _prepared(_from_variables(environ), _SHAPE, "", Path()),
        _prepared({name: value for name, value in flags.items() if value is not None}, _SHAPE, "", Path()),
    ]
    written: dict[str, Any] = {"state": default_state}
    for layer in layers:
        if layer.get("kafka") or layer.get("redis"):
            if layer.get("state"):
                raise Refused("settings: state stands in place of kafka and redis, so set one or the other")
            written["state"] = None
        written = _merged(written, layer)
    # An empty prefix is most often a variable that a script forgot to set, and the default is production's.
    if any(layer.get("prefix", True) in (None, "") for layer in layers) or environ.get("SETPOINT_PREFIX") == "":
        raise Refused(f"settings: prefix: it is empty; name one, or leave it out to use {Settings().prefix}")
    try:
        return convert(written, Settings)
    except Refused as error:
        raise Refused(f"settings: {error}") from None


def misspelt_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Unknown `SETPOINT_*` variables that are close to a known one, each with that name.

    They are no error, because Kubernetes sets `SETPOINT_PORT` and others.
    """
    known = [_variable(path) for path, _ in _leaves(_SHAPE)]
    unknown = (name for name in environ if name.startswith("SETPOINT_") and name not in known)
    return {name: near[0] for name in unknown if (near := difflib.get_close_matches(name, known, 1, cutoff=0.92))}


def _from_file(config: Path) -> Any:
    from setpoint_adapters.files.documents import read_documents

    documents = list(read_documents(config))
    if not documents:
        raise Refused(f"{config}: it holds no settings; write {{}} in it if you mean the defaults")
    if len(documents) > 1 or not all(isinstance(document, dict) for document in documents):
        raise Refused(f"{config}: expected one mapping of settings")
    return _prepared(documents[0], _SHAPE, "", config.parent)


def _from_variables(environ: Mapping[str, str]) -> dict[str, Any]:
    written: dict[str, Any] = {}
    for path, kind in _leaves(_SHAPE):
        if text := environ.get(_variable(path)):
            section = written
            for name in path[:-1]:
                section = section.setdefault(name, {})
            try:
                nested = isinstance(kind, inspect.CollectionType | inspect.DictType)
                section[path[-1]] = decode_json(os.fsencode(text)) if nested else text
            except Refused as error:
                raise Refused(f"{_variable(path)}: {error}") from None
    return written


def _leaves(kind: inspect.Type, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], inspect.Type]]:
    kind = _bare(kind)
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            yield from _leaves(field.type, (*path, field.encode_name))
        return
    yield path, kind
    if _is_secret(kind):
        yield (*path[:-1], f"{path[-1]}_file"), inspect.StrType()


def _variable(path: tuple[str, ...]) -> str:
    return "_".join(("setpoint", *path)).upper()


def _prepared(written: Any, kind: inspect.Type, path: str, folder: Path) -> Any:
    """Written settings, with paths resolved from `folder` and secrets wrapped before an error can quote them."""
    match written, _bare(kind):
        case dict(), inspect.StructType(fields=fields):
            return _prepared_section(written, {field.encode_name: field.type for field in fields}, path, folder)
        case dict(), inspect.DictType(value_type=values):
            return {key: _prepared(item, values, join(path, key), folder) for key, item in written.items()}
        case list(), inspect.CollectionType(item_type=items):
            return [_prepared(item, items, f"{path}[{index}]", folder) for index, item in enumerate(written)]
    if written is not None and _is_secret(kind):
        return _secret(written, path)
    if isinstance(written, str) and (path.endswith("_file") or (path == "state" and written)):
        return str(folder / os.path.expanduser(written))  # noqa: PTH111 (Path's raises for an unknown user)
    return written


def _prepared_section(written: dict[str, Any], kinds: dict[str, inspect.Type], path: str, folder: Path) -> Any:
    section = {
        key: _prepared(item, kinds.get(key, inspect.AnyType()), join(path, key), folder)
        for key, item in written.items()
    }
    for name in (name for name, kind in kinds.items() if _is_secret(kind)):
        if file := section.pop(f"{name}_file", None):
            if section.get(name):
                raise refusal(join(path, name), f"set this or {name}_file, not both")
            read = partial(_read_secret, Path(str(file)), join(path, f"{name}_file"))
            section[name] = Secret(read().reveal(), read)
    return section


def _read_secret(file: Path, path: str) -> Secret:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_SECRET_BYTES + 1)
        text = data.decode("utf-8-sig").strip("\r\n")
    except OSError as error:
        raise refusal(path, f"cannot read the file: {error.strerror}") from None
    except ValueError:
        raise refusal(path, "the file is not UTF-8 text") from None
    if len(data) > MAX_SECRET_BYTES:
        raise refusal(path, f"the file is over {MAX_SECRET_BYTES // 1024} KB")
    return _secret(text, path)


def _secret(written: object, path: str) -> Secret:
    if not isinstance(written, str):
        raise refusal(path, "expected text; put it in quotes")
    if not written:
        raise refusal(path, "it is empty")
    if not written.isprintable():
        raise refusal(path, "expected one line of printable text")
    return Secret(written)


def _merged(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merged(below.get(key), item) for key, item in above.items()}
    return above


def _is_secret(kind: inspect.Type) -> bool:
    return _bare(kind) == inspect.CustomType(Secret)


def _bare(kind: inspect.Type) -> inspect.Type:
    """A type without its description, and without its None."""
    match kind:
        case inspect.Metadata(type=inner) | inspect.UnionType(types=(inner, inspect.NoneType())):
            return _bare(inner)
    return kind
