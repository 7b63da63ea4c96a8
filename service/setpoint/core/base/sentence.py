"""Explanations that cost little until somebody reads them."""

from functools import partial
from typing import TYPE_CHECKING


class Sentence(partial[str]):
    """A function and its arguments, such as `Sentence("A load of {} needs {}".format, 30, 8)`. `str` calls it.

    Most decisions change nothing, and their explanation is never read. The arguments must be immutable, so that the
    text is the same whenever it is built.
    """

    __slots__ = ()

    def __str__(self) -> str:
        return self()


# A sentence is stored as its text, so the decoder knows only `str`.
if TYPE_CHECKING:
    Text = str | Sentence
else:
    Text = str
