"""YAML and JSON documents, within limits. Errors name the line but never quote it, as it may hold a password."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from setpoint_adapters.files.text import name_of, open_text
from setpoint_schemas import Refused
from setpoint_schemas.errors import shown
from setpoint_schemas.values import MAX_DEPTH

MAX_FILE_CHARS = 4 * 1024 * 1024
MAX_VALUES = 1_000_000

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_UNREADABLE = re.compile("[\ud800-\udfff\x00-\x08\x0b\x0e-\x1f]")
_NOT_SPACE = re.compile(r"\S")
_ODD_INDENT = re.compile("^[ ]*[\t\u00a0]")


class _Int(int):
    """A number that remembers its spelling, for where text is wanted: version `1.10` is not `1.1`."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _Float(float):
    spelling: str

    def __str__(self) -> str:
        return self.spelling


def read_documents(path: Path | str) -> list[Any]:
    """The documents in a file, without the empty ones. `str` of a number gives the number as it was written."""
    with open_text(path) as file:
        text = file.read(MAX_FILE_CHARS + 1).rstrip("\x1a")
    try:
        if len(text) > MAX_FILE_CHARS:
            raise Refused(f"it is over the limit of {MAX_FILE_CHARS // 1024**2} MB")
        if unreadable := _UNREADABLE.search(text):
            line = text.count("\n", 0, unreadable.start()) + 1
            raise Refused(f"line {line}: this is not UTF-8 text; save the file as UTF-8")
        return [document for document in _parse(text, str(path)) if document is not None]
    except RecursionError:
        raise Refused(f"{name_of(path)}: {_TOO_DEEP}") from None
    except Refused as error:
        raise Refused(f"{name_of(path)}: {error}") from None


def _parse(text: str, name: str) -> list[Any]:
    if text.lstrip().startswith(("{", "[")):
        try:
            return _parse_json(text)
        except json.JSONDecodeError as error:
            if name.lower().endswith((".json", ".jsonl")) and "\n---" not in text:
                raise Refused(f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from None
    return _parse_yaml(text)


def _parse_json(text: str) -> list[Any]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_unique,
        parse_float=lambda written: _with_spelling(float(written), written),
        parse_int=lambda written: int(written) if len(written) < 100 else float(written),
    )
    documents, position = [], 0
    while start := _NOT_SPACE.search(text, position):
        document, position = decoder.raw_decode(text, start.start())
        documents.append(document)
    return documents


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise Refused(f"the key {shown(key)} appears twice in one object")
        mapping[key] = value
    return mapping


class _Constructor(SafeConstructor):
    pass


for _tag, _build in {
    "int": lambda self, node: _with_spelling(self.construct_yaml_int(node), node.value),
    "float": lambda self, node: _with_spelling(self.construct_yaml_float(node), node.value),
    "timestamp": lambda self, node: node.value,
    "value": lambda self, node: node.value,
}.items():
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _build)


def _parse_yaml(text: str) -> list[Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(yaml.compose_all(text))
            sizes: dict[int, int] = {}
            if sum(_expanded_size(node, sizes, 0) for node in nodes) > MAX_VALUES:
                raise Refused(f"its aliases expand to more than {MAX_VALUES} values")
            return [yaml.constructor.construct_document(node) for node in nodes]
    except (MarkedYAMLError, DuplicateKeyError) as error:
        raise Refused(_explained(error, text)) from None
    except Refused:
        raise
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError) as error:
        raise Refused(f"not valid YAML: a character, tag or key cannot be read ({type(error).__name__})") from None


def _expanded_size(node: Node, sizes: dict[int, int], depth: int) -> int:
    if isinstance(node, ScalarNode):
        return 1
    if depth > MAX_DEPTH:
        raise Refused(f"line {node.start_mark.line + 1}: {_TOO_DEEP}, or an alias holds itself")
    if id(node) not in sizes:
        assert isinstance(node, MappingNode | SequenceNode)
        children = node.value if isinstance(node, SequenceNode) else [part for pair in node.value for part in pair]
        sizes[id(node)] = 1 + sum(_expanded_size(child, sizes, depth + 1) for child in children)
    return sizes[id(node)]


def _explained(error: Any, text: str) -> str:
    mark = error.problem_mark or error.context_mark
    line = mark.line if mark else 0
    if isinstance(error, DuplicateKeyError):
        return f"line {line + 1}: this key appears twice in one mapping; between two documents, put ---"
    if _ODD_INDENT.match("".join(text.split("\n")[line : line + 1])):
        return f"line {line + 1}: YAML is indented with plain spaces, and this line has a tab or a no-break space"
    problem = re.sub(r"""(['"])\S{4,}\1""", "...", error.problem or error.context)
    return f"line {line + 1}: not valid YAML: {problem}; text with special characters needs quotes"


def _with_spelling(number: float, written: str) -> float:
    if str(number) == written:
        return number
    spelt = _Int(number) if isinstance(number, int) else _Float(number)
    spelt.spelling = written
    return spelt
