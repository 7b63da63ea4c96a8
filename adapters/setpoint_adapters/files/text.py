"""Opens a file or standard input as text, whatever its compression, byte-order mark and line ends."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

from setpoint_schemas import Refused

_GZIP = b"\x1f\x8b"
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def name_of(path: Path | str) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def open_text(path: Path | str) -> Iterator[TextIO]:
    """Open a file, or standard input for `-`.

    Bytes that are not UTF-8 arrive as lone surrogates, so that the caller can name their line.
    """
    try:
        with ExitStack() as stack:
            source: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(Path(path).open("rb"))
            source = source if hasattr(source, "peek") else io.BufferedReader(source)
            if source.peek(2).startswith(_GZIP):
                source = stack.enter_context(gzip.open(source))
            text = io.TextIOWrapper(source, _encoding(source.peek(4)[:4]), errors="surrogateescape")
            stack.callback(text.detach)  # Standard input is not ours to close.
            yield text
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise Refused(f"{name_of(path)}: the gzip data is damaged or cut short ({error})") from None
    except UnicodeDecodeError as error:
        raise Refused(f"{name_of(path)}: it is not valid {error.encoding}; save it as UTF-8") from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise Refused(f"{error.filename or name_of(path)}: {str(error.strerror).lower()}") from None


def _encoding(start: bytes) -> str:
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    zeros = "".join("x" if byte else "0" for byte in start)
    return {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(zeros, "utf-8-sig")
